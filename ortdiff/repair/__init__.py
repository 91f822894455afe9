"""Rewrites of a model, one a file. Each computes what the original does, in a way that suits WebGPU better."""
