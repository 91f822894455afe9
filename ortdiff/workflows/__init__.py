"""Whole jobs, with no rules of their own."""
