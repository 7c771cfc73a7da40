"""Compiled loops on NumPy arrays. They know nothing of graphs; see docs/kernels.md."""
