"""Arithmetic, linear algebra and random numbers."""
