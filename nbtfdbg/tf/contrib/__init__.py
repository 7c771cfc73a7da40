"""`tf.contrib`: the few parts that most TensorFlow 1 projects use."""

from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf.contrib import framework, layers, rnn

__all__ = ["framework", "layers", "rnn"]
__getattr__, __dir__ = namespace(__name__)
