"""What only Keras knows."""
