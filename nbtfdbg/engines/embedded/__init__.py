"""Recording our own runtime."""
