"""Inputs and graphs that nobody gave: varied inputs for a model, and random graphs for an op."""

from ortdiff.callable_package import call_as

call_as(__name__, "workflows.hunt")
