"""Tensor Tracer: a few numbers, or the values, of chosen tensors in every run."""
