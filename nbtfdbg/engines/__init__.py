"""What runs the user's steps. Only these modules import TensorFlow and Keras."""
