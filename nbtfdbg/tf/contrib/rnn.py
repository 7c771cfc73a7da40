"""`tf.contrib.rnn`."""

from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf.nn import rnn_cell, static_bidirectional_rnn, static_rnn
from nbtfdbg.tf.nn.rnn_cell import *  # noqa: F403

__all__ = ["static_bidirectional_rnn", "static_rnn"]
__all__ += rnn_cell.__all__
__getattr__, __dir__ = namespace(__name__)
