"""`tf.version`."""

VERSION = "1.15.0"  # the release whose API this is, for programs that check
