"""`tf.nn.rnn_cell`."""

from nbtfdbg.tf._api.layers.cell_wrappers import DeviceWrapper, DropoutWrapper, ResidualWrapper
from nbtfdbg.tf._api.layers.cells import (
    BasicLSTMCell,
    BasicRNNCell,
    GRUCell,
    LSTMCell,
    LSTMStateTuple,
    MultiRNNCell,
    RNNCell,
)
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "BasicLSTMCell", "BasicRNNCell", "DeviceWrapper", "DropoutWrapper", "GRUCell", "LSTMCell",
    "LSTMStateTuple", "MultiRNNCell", "RNNCell", "ResidualWrapper",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
