"""Run both sides, and hand what they computed to the judge."""
