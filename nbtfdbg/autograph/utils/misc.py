"""Aliases, control dependencies and type tests."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

from nbtfdbg import tf
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor


def alias_tensors(*args: Any) -> Any:
    """Each tensor behind a new `Identity`, and anything else as it is.

    Several arguments give a generator, which makes each op only when it gets there.
    """
    if not args:
        raise ValueError("alias_tensors needs at least one argument.")
    aliases = (tf.identity(arg) if isinstance(arg, Tensor) else arg for arg in args)
    return aliases if len(args) > 1 else next(aliases)


def control_dependency_on_returns(return_value: Any) -> contextlib.AbstractContextManager[None]:
    """Ops made inside run after a value, or after each of a list or tuple of values."""
    if return_value is None:
        return_value = []
    values = return_value if isinstance(return_value, list | tuple) else [return_value]
    return tf.control_dependencies([v.flow if isinstance(v, tf.TensorArray) else v for v in values])


def is_tensor(*args: Any) -> bool:
    """Whether any argument is a tensor, a variable or a sparse tensor."""
    return any(isinstance(arg, Operand | SparseTensor) for arg in args)


def fake_tf() -> ModuleType:
    """A new module called `tensorflow` with the names of `nbtfdbg.tf`, for a test to change."""
    module = ModuleType("tensorflow")
    vars(module).update({name: value for name, value in vars(tf).items() if name[0] != "_"})
    return module
