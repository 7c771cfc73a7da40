"""Control flow, its containers, and calls of Python."""
