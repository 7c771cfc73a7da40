"""The helpers of `tensorflow.python.autograph.utils`, for graphs of the embedded runtime."""

from nbtfdbg.autograph.utils.misc import (
    alias_tensors,
    control_dependency_on_returns,
    fake_tf,
    is_tensor,
)
from nbtfdbg.autograph.utils.py_func import MatchDType, wrap_py_func
from nbtfdbg.autograph.utils.tensor_list import TensorList, dynamic_list_append

__all__ = [
    "MatchDType",
    "TensorList",
    "alias_tensors",
    "control_dependency_on_returns",
    "dynamic_list_append",
    "fake_tf",
    "is_tensor",
    "wrap_py_func",
]
