"""The eager ops of one thread since its last step ended.

It holds only what a replay needs, and the tensors that nothing has used yet. All else is freed when
the program would have freed it.
"""

from __future__ import annotations

import bisect
import operator
import sys
import weakref
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.keras import lines, origins
from nbtfdbg.engines.keras.training import KerasJob
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager import kinds, naming
from nbtfdbg.engines.tensorflow.eager.kinds import Kind, Use
from nbtfdbg.engines.tensorflow.eager.nodes import (
    Callee,
    Constant,
    Feed,
    Node,
    Variable,
)
from nbtfdbg.engines.tensorflow.eager.sites import NO_SITE, Site, as_written, frames_named
from nbtfdbg.engines.tensorflow.internals import uid_of
from nbtfdbg.graph.model_spec import DataField
from nbtfdbg.graph.source import SourceLine, callers

# Ops with no gradient are cut where their loop comes round, after this many, and else after twice
# as many.
MANY_OPS = 2000
CALLBACK_FRAMES = 2  # the callback and its caller, which a site does not count
FIRST_INPUT = 3  # among the arguments of the C function that runs an op
_SWEPT_EVERY, _LARGE = 50, 2**18  # ops, and bytes
_MOST_VALUES = 3  # of a constant. After that it is a feed.
_FIRST_OUTPUT = operator.attrgetter("first_output")


class Op(NamedTuple):
    """As TensorFlow reports it."""

    type: str | bytes
    inputs: Sequence[tf.Tensor]
    attrs: tuple[Any, ...] | None
    outputs: Sequence[tf.Tensor]
    name: str | None = None


def op_key(site: Site, op_type: str | bytes) -> list[object]:
    """How a node's `signature` begins."""
    return [site[1], site[0], op_type]


class Tree:
    """All the paths of one thread. Once it `is_full`, new nodes serve one step only."""

    def __init__(self) -> None:
        self.root = Node()
        self.size = 0
        self.dtypes: dict[int, int] = {}  # of the variables that were written, by uid
        self.is_full = False
        self.badness: set[tuple[bool, bool]] = set()  # of the last step that there was no room for
        self._stacks: dict[tuple[int, ...], tuple[SourceLine, ...]] = {}

    def stack(self) -> tuple[SourceLine, ...]:
        stack = tuple(lines.within_step(as_written(list(callers()))))
        # By identity, since equal lines may differ in their columns.
        return stack if self.is_full else self._stacks.setdefault(tuple(map(id, stack)), stack)


class OpenStep:
    """Tensors go by their slots, and in `slots` by TensorFlow's own numbers for them.

    `leaves` are results that no op has used, and `results` those that count even if one has.
    `trained` are the variables that gradients were taken for, and `gradients` those gradients.
    `before` has the tensors of the step before.
    """

    def __init__(self, tree: Tree, before: Container[int] = ()) -> None:
        self.tree, self.before = tree, before
        self.node = tree.root
        self.path: list[Node] = []
        self.is_new = False  # its path is not in the tree
        self.started = 0.0
        self.job: KerasJob | None = None
        self.slots: dict[int, int] = {}
        self.held_bytes = 0
        self.feeds: dict[int, tf.Tensor] = {}
        self.copies: dict[int, np.ndarray] = {}  # of the feeds whose memory the program may change
        self.handles: dict[int, tf.Tensor] = {}
        self.drawn: dict[int, Sequence[tf.Tensor]] = {}  # by the number of the random op
        self.leaves: dict[int, tf.Tensor] = {}
        self.results: dict[int, tf.Tensor] = {}
        self.names: dict[int, str] = {}  # of some results
        self.fields: dict[int, DataField] = {}  # by uid, of Keras's batch
        self.written: set[int] = set()
        self.trained: set[int] = set()
        self.gradients: set[int] = set()
        self.has_updated = self.computes = False
        self.error: Exception | None = None
        self.is_torn = False  # an interrupt left an op half added, or a write unreported
        self._attrs: list[object] = []

    def follow(
        self, op_type: Any, inputs: Sequence[Any], attrs: Any, outputs: Any, given: Sequence[Any]
    ) -> Site | None:
        """Adds an op if it is the plain one that came next last time, as nearly all are. Or else it
        gives the op's site if it has come by that, or `NO_SITE`. `given` are the log's `arguments`.

        This is `site_of`, `child_for` and `add` in one, for the op callback alone, and is most of
        what an op costs. The op has just emptied the processor's caches, so each further builtin,
        even `map`, `zip` or `uid_of`, takes a microsecond or more.
        """
        if (node := self.node.latest) is None or self.is_torn:
            return NO_SITE
        try:
            frame = sys._getframe(node.height)
        except ValueError:
            return NO_SITE
        slots, seen = self.slots, [frame.f_lasti, id(frame.f_code), op_type, attrs]
        if node.read_for and seen[:3] == node.read_for:
            node = self._follow_reads(node, inputs, given)
        for tensor in inputs:
            seen.append(slots.get(tensor._id))  # noqa: SLF001
        if seen != node.signature:
            return NO_SITE
        if not node.is_plain or (node.constants and not node.has_constants_of(inputs)):
            return node.site
        if node.variables:
            if not node.has_variables_of(inputs):
                return node.site
            self.add(node, inputs, attrs, outputs)
            return None
        leaves, slot = self.leaves, node.first_output
        for used in node.consumed:
            if used in leaves:
                del leaves[used]
        if node.leaves:
            leaves[slot] = outputs[0]
        for tensor in outputs:
            slots[tensor._id] = slot  # noqa: SLF001
            slot += 1
        if node.computes:
            self.computes = True
        self._attrs.append(attrs)
        self.path.append(node)
        self.node = node
        return None

    def _follow_reads(self, node: Node, inputs: Sequence[Any], given: Sequence[Any]) -> Node:
        """Adds those of the variables that the op was given, as far as they are the same as last
        time. Gives the node that should come next."""
        slots, taker = self.slots, node.read_for
        while given and node.read_for == taker and node.latest:
            variable = given[FIRST_INPUT + node.read_into]
            if not isinstance(variable, internals.ResourceVariable):
                break
            if slots.get(variable._handle._id) != node.wiring[0]:  # noqa: SLF001
                break
            slots[inputs[node.read_into]._id] = node.first_output  # noqa: SLF001
            self._attrs.append(None)
            self.path.append(node)
            self.node, node = node, node.latest
        return node

    def add(self, node: Node, inputs: Sequence[Any], attrs: object, outputs: Sequence[Any]) -> None:
        slots, slot = self.slots, self.slot_count
        for number, variable in node.variables:
            slots[variable.uid], self.handles[slot] = slot, inputs[number]
            slot += 1
        for number, _ in node.feeds:
            tensor = self.feeds[slot] = inputs[number]
            slots[uid_of(tensor)] = slot
            if uid_of(tensor) not in self.before:  # or it is held already, as a whole data set is
                self.held_bytes += internals.size_of(tensor)
            slot += 1
        for used in node.consumed:
            self.leaves.pop(used, None)
        for index in node.leaves:
            self.leaves[slot + index] = outputs[index]
        if node.kind is Kind.RANDOM:
            self.drawn[len(self.path)] = tuple(outputs)
            self.held_bytes += internals.size_of(outputs[0])
        for tensor in outputs:
            slots[uid_of(tensor)] = slot
            slot += 1
        if node.computes:
            self.computes = True
        if node.written:
            self.written.update(node.written)
        self._attrs.append(attrs)
        self.path.append(node)
        self.node = node

    @property
    def slot_count(self) -> int:
        return self.node.first_output + len(self.node.output_types)

    def made(self) -> range:
        """The uids of its ops' outputs are among these."""
        for uid, slot in self.slots.items():
            if self.maker_of(slot):
                return range(uid, max(self.slots) + 1)
        return range(0)

    def maker_of(self, slot: int) -> Node | None:
        """None for a feed or a variable."""
        number = bisect.bisect(self.path, slot, key=_FIRST_OUTPUT) - 1
        node = self.path[number] if number >= 0 else None
        return node if node and slot < node.first_output + len(node.output_types) else None

    def derived_slot(self, tensor: object) -> int | None:
        """That of a floating tensor that the step computed."""
        is_floating = isinstance(tensor, internals.EagerTensor) and kinds.is_inexact(tensor)
        slot = self.slots.get(uid_of(tensor)) if is_floating else None
        maker = None if slot is None else self.maker_of(slot)
        return slot if maker and maker.is_derived else None

    def new_node(self, op: Op, site: Site, is_inner: bool, callee: Callee | None) -> Node:
        """An op `is_inner` if it is part of a gradient or of an optimizer's update."""
        wiring = [self.slots.get(uid_of(each)) for each in op.inputs]
        node = Node(op.type, op.attrs, site, wiring, kind=kinds.KINDS[op.type], callee=callee)
        self._connect(node, op)
        name, slots = node.type_name, [each for each in node.sources if isinstance(each, int)]
        node.use = kinds.use_of(name, op.outputs)
        node.consumed = tuple(slots) if node.use is Use.WHOLE else ()
        if node.kind is Kind.WRITE or (callee and callee.writes):
            pairs = zip(node.sources, op.inputs)
            node.written = [n for n, x in pairs if isinstance(n, int) and x.dtype == tf.resource]
        node.output_types = [each.dtype.as_datatype_enum for each in op.outputs]
        node.computes = callee is not None or kinds.computes(name, op.inputs, op.outputs)
        makers = filter(None, map(self.maker_of, slots if node.use is not Use.SHAPE else ()))
        node.is_derived = node.computes or any(each.is_derived for each in makers)
        if node.is_derived and not is_inner and node.kind is not Kind.RANDOM:
            outputs = op.outputs if name in kinds.SPLITTERS else op.outputs[:1]
            node.leaves = tuple(range(sum(map(kinds.is_inexact, outputs))))
        is_large = any(internals.size_of(op.outputs[n]) > _LARGE for n in node.leaves)
        node.sweeps = is_large or len(self.path) % _SWEPT_EVERY == 0
        # The log must see an op at which it may begin a step.
        may_begin = site == self.path[0].site and len(self.path) >= MANY_OPS if self.path else True
        has_news = node.feeds or len(node.leaves) > 1
        node.is_plain = node.kind is Kind.PURE and not (may_begin or has_news or node.sweeps)
        node.height = site[2] + CALLBACK_FRAMES + 1
        node.signature = [*op_key(site, op.type), op.attrs, *wiring]
        node.name = naming.op_name(op.name, "call" if callee else name)
        node.frames, node.forward = self.tree.stack(), self._forward_number() if is_inner else None
        node.called = self._called()
        if self.tree.is_full or self.is_new:
            self.is_new = True
        else:
            self.node.adopt(node)
            self.tree.size += 1 + sum(len(x.node_def) for x in callee.definitions) if callee else 1
        return node

    def _connect(self, node: Node, op: Op) -> None:
        siblings = sum((n.site, n.op_type) == (node.site, op.type) for n in self.node.children)
        constants, variables, feeds = [], [], []
        for number, (slot, tensor) in enumerate(zip(node.wiring, op.inputs)):
            if slot is not None:
                continue
            if tensor.dtype == tf.resource and (kind := internals.variable_type(tensor)):
                name = naming.variable_name(tensor)
                variables.append((number, Variable(uid_of(tensor), name, kind[0])))
            elif (
                siblings < _MOST_VALUES
                and uid_of(tensor) not in self.before
                and Constant.suits(
                    tensor, not siblings and node.type_name.startswith(kinds.MASKERS)
                )
            ):
                constants.append((number, Constant(tensor)))
            else:
                feeds.append((number, Feed(tensor.dtype.as_datatype_enum)))
        new = {n: slot for slot, (n, _) in enumerate([*variables, *feeds], self.slot_count)}
        known: dict[int, Any] = dict(enumerate(node.wiring)) | new | dict(constants)
        node.constants, node.variables, node.feeds = constants or (), variables or (), feeds or ()
        node.sources, node.first_output = list(known.values()), self.slot_count + len(new)

    def _called(self) -> tuple[weakref.ref[object], ...]:
        frames = frames_named(sys._getframe(), ("__call__", "apply", "apply_gradients"))
        owners = (
            frame.f_locals.get("self") for frame in frames if "keras" in frame.f_code.co_filename
        )
        return tuple(map(weakref.ref, filter(origins.role_of, owners)))[::-1]

    def _forward_number(self) -> int | None:
        """A tape hands an op's gradient function the very tuple of attributes that we saw."""
        for frame in frames_named(sys._getframe(), (internals.TAPE_FRAME,))[:1]:
            attrs = frame.f_locals[internals.TAPE_ATTRS]
            numbers = (n for n in reversed(range(len(self._attrs))) if self._attrs[n] is attrs)
            return next(numbers, None) if attrs else None
        return None
