"""Experiments that explain what was observed: where a defect hides, what it costs, and how to avoid it."""
