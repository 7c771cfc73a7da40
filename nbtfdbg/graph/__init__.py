"""TensorFlow's graph model, and the interface through which ops are defined."""
