"""TensorFlow's files and messages, to and from our graphs and arrays."""
