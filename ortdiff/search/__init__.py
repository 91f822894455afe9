"""Experiments that explain. Each search proposes them to the lab, and returns facts."""
