"""The sequences of ops that steps have taken, as a tree. A loop's steps follow one path.

Within a step, tensors are numbered in the order in which they turn up: their slots.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager.kinds import KINDS, Kind, Use, name_of
from nbtfdbg.engines.tensorflow.eager.sites import NO_SITE, Site
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.graph.source import SourceLine

_MOST_IN_CONSTANT = 8  # integers, as in a shape. Of floats, only a scalar is one.
_MOST_CHILDREN = 16


class Constant:
    """A small input, such as an axis or a Python number. Other values of it are other paths."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.array = np.array(internals.view_of(tensor))
        self._shape, self._bytes = self.array.shape, self.array.tobytes()
        # A bare buffer is quicker than an array, but has no format for a type such as bfloat16.
        self._view_of: Any = memoryview if self.array.dtype.isbuiltin == 1 else internals.view_of

    def accepts(self, tensor: tf.Tensor) -> bool:
        """It must have the same dtype."""
        view = self._view_of(tensor)
        return bool(view.tobytes() == self._bytes and view.shape == self._shape)

    @functools.cached_property
    def tensor(self) -> tf.Tensor:
        return internals.new_tensor(self.array)

    @staticmethod
    def suits(tensor: tf.Tensor, may_mask: bool) -> bool:
        dtype, shape = tensor.dtype, tensor.shape
        if dtype.is_integer or dtype.is_bool:
            return shape.rank <= 2 and shape.num_elements() <= _MOST_IN_CONSTANT
        if not dtype.is_floating or shape.rank:
            return False
        # To compare one on a device, each step would wait for it. Only a mask is worth that.
        value = internals.view_of(tensor)
        return bool(
            internals.is_on_host(tensor) if np.isfinite(value) else may_mask and np.isinf(value)
        )


class Variable(NamedTuple):
    uid: int  # of its handle
    name: str
    dtype: int


class Feed(NamedTuple):
    dtype: int


class Callee:
    """A function that is called within a step, as under a gradient tape. It keeps no variables."""

    def __init__(self, atomic: AtomicFunction) -> None:
        functions = internals.descendants([atomic])
        self.name = atomic.name.decode()
        self.definitions = [each.cached_definition for each in functions]
        self.tracebacks = internals.Tracebacks(functions=functions)
        self.call = internals.RuntimeFunction(atomic)
        types = {node.op for each in self.definitions for node in each.node_def}
        self.writes = any(KINDS[each] is Kind.WRITE for each in types)
        self.is_repeatable = all(map(_is_repeatable, types))


def _is_repeatable(op_type: str) -> bool:
    is_call = op_type in ("StatefulPartitionedCall", "If", "While", "Case")
    is_stateful = getattr(internals.op_def_registry.get(op_type), "is_stateful", False)
    return is_call or not is_stateful or KINDS[op_type] in (Kind.PURE, Kind.WRITE)


@dataclass(eq=False, slots=True)
class Node:
    """One op of a step. `wiring` has the slot of each input, or None for one that is new to the
    step. Those are among the `constants`, `variables` or `feeds`, by their input numbers.

    `sources` has every input's slot or constant. The variables and feeds take the next slots, and
    the outputs those from `first_output` on. A node `is_derived` if a step's computing led to it.
    """

    op_type: str | bytes = ""
    attrs: tuple[Any, ...] | None = ()
    site: Site = NO_SITE
    wiring: list[int | None] = field(default_factory=list)
    constants: Sequence[tuple[int, Constant]] = ()
    variables: Sequence[tuple[int, Variable]] = ()
    feeds: Sequence[tuple[int, Feed]] = ()
    sources: Sequence[int | Constant] = ()
    consumed: Sequence[int] = ()
    written: Sequence[int] = ()
    first_output: int = 0
    output_types: Sequence[int] = ()
    kind: Kind = Kind.PURE
    computes: bool = False
    is_derived: bool = False
    is_plain: bool = False  # it is pure, and takes no feed, so the log need not see it
    # For `OpenStep.follow`: how many frames up the site is, and all that must be the same.
    height: int = 0
    signature: Sequence[object] = ()
    # If it reads a variable that was given straight to an op: that op's key, and which input.
    read_for: Sequence[object] = ()
    read_into: int = 0
    use: Use = Use.WHOLE
    leaves: Sequence[int] = ()  # the outputs that are results unless something uses them
    sweeps: bool = False  # after it, the leaves that the program has let go of are freed
    name: str = ""  # with its scopes, but not unique
    frames: Sequence[SourceLine] = ()
    forward: int | None = None  # the number of the op whose gradient it is part of
    callee: Callee | None = None
    called: Sequence[weakref.ref[object]] = ()  # Keras's layers, losses and optimizers around it
    children: Sequence[Node] = ()
    latest: Node | None = None  # of those

    def adopt(self, child: Node) -> None:
        self.children, self.latest = [child, *self.children[: _MOST_CHILDREN - 1]], child

    def child_for(
        self,
        op_type: str | bytes,
        attrs: tuple[Any, ...] | None,
        site: Site,
        wiring: list[int | None],
        inputs: Sequence[tf.Tensor],
    ) -> Node | None:
        for node in self.children:
            if node.wiring != wiring or node.site != site or node.op_type != op_type:
                continue
            if (
                node.attrs == attrs
                and node.has_constants_of(inputs)
                and node.has_variables_of(inputs)
            ):
                return node
        return None

    def has_constants_of(self, inputs: Sequence[tf.Tensor]) -> bool:
        """A generator for `all` would be slow, on a path that most ops take."""
        for number, constant in self.constants:  # noqa: SIM110
            if not constant.accepts(inputs[number]):
                return False
        return True

    def has_variables_of(self, inputs: Sequence[tf.Tensor]) -> bool:
        for number, variable in self.variables:
            if internals.uid_of(inputs[number]) != variable.uid:
                return False
        return True

    def slot_of(self, number: int) -> int:
        """Of an input that is no constant."""
        slot = self.sources[number]
        assert isinstance(slot, int)
        return slot

    @property
    def type_name(self) -> str:
        return name_of(self.op_type)

    def attr_values(self) -> dict[str, Any]:
        pairs = zip((self.attrs or ())[::2], (self.attrs or ())[1::2])
        return {name: value for name, value in pairs if value is not None}
