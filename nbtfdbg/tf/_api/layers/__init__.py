"""`tf.layers` and recurrent cells."""
