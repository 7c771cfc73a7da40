"""`tf.data` pipelines, run aside to find the element that a step was fed and what made it."""
