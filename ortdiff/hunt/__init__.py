"""Inputs and graphs that nobody gave: varied inputs for a model, and random graphs for an op."""
