"""A finding as a small script that reproduces it."""
