"""Recording programs that run on real TensorFlow and Keras.

TensorFlow runs every step itself. `functions` and `sessions` note what goes in and comes out, a
`Journal` keeps that with keyframes of the variables, and `replay` recomputes the steps that
someone opens, op by op on our executor. Only `activation` may be imported before TensorFlow is.
"""
