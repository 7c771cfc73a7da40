"""`tf.nn`, losses and metrics."""
