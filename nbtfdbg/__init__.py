"""A debugger for TensorFlow graphs."""
