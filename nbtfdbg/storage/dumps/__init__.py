"""Reads the dumps that we and TensorFlow write, as recordings."""
