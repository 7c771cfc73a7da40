"""An eager op that raised. TensorFlow does not report it, so it is rebuilt from its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager.log import End, Log
from nbtfdbg.engines.tensorflow.eager.sites import Site

_FAILED = "failed"  # an empty attribute, so that it is not taken for the op that succeeds


def note(log: Log, op_type: str, arguments: Sequence[Any], error: Exception, site: Site) -> None:
    """Ends the step with that op. One whose inputs' types do not fit could be in no graph, and
    libraries try such ops on purpose, so it is left to the traceback."""
    declared = internals.op_def_registry.get(op_type).input_arg
    given, pairs = arguments[: len(declared)], arguments[len(declared) :]
    attrs: dict[str, Any] = dict(zip(pairs[::2], pairs[1::2]))
    groups = [[*x] if each.number_attr else [x] for each, x in zip(declared, given)]
    typed = [(each, x) for each, group in zip(declared, groups) for x in group]
    for argument, value in typed:
        if argument.type_attr and isinstance(value, tf.Tensor | tf.Variable):
            attrs.setdefault(argument.type_attr, value.dtype)
    inputs = []
    for argument, value in typed:
        dtype = attrs.get(argument.type_attr) or argument.type or None
        own = tf.as_dtype(value.dtype) if hasattr(value, "dtype") else dtype
        if argument.type_list_attr or (dtype is not None and own != dtype):
            return
        inputs.append(tf.convert_to_tensor(value, dtype))
        attrs.setdefault(argument.type_attr, inputs[-1].dtype)
    attrs |= {each.number_attr: len(group) for each, group in zip(declared, groups)}
    flat = tuple(item for pair in attrs.items() if pair[0] for item in pair)
    log.add(op_type, inputs, (*flat, _FAILED, None), (), None, site)
    log.step.computes, log.step.error = True, internals.as_op_error(error)
    log.end(End.UPDATE if log.is_in_training() else End.CUT)
