"""The ops that one run needs, and what can be known about each before it."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import InvalidArgumentError, NotFoundError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import variable_name
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.ops.control.control_flow import role_of

# Gives the definition whose kernel runs an op. Another engine's kernels can come in this way.
KernelProvider = Callable[[Operation], OpDef | None]


class Level(enum.IntEnum):
    """How early a value is settled. All but `DYNAMIC` ones are folded while binding."""

    CONSTANT = 0
    SHAPED = 1  # integers that depend only on shapes
    DYNAMIC = 2


@dataclass(eq=False)
class Frame:
    """One loop, or the top level."""

    name: str = ""
    parent: Frame | None = None
    nodes: list[Node] = field(default_factory=list)
    children: dict[str, Frame] = field(default_factory=dict)
    may_be_dead: bool = False


@dataclass(eq=False, slots=True)
class Slot:
    """The place of one value during a run: an op's output, a feed, or a mark that an op ran."""

    index: int
    tensor: Tensor | None = None
    producer: Node | None = None
    level: Level = Level.DYNAMIC
    # The value is dead unless all of these conditions hold.
    guard: frozenset[Any] = frozenset()
    # The variable that this is the handle of, if that can be told.
    variable: str | None = None
    # The value may be a variable's own memory, not a copy.
    shares_variable: bool = False
    is_fetched: bool = False
    consumers: list[Node] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Node:
    op: Operation
    definition: OpDef
    role: str
    frame: Frame
    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    controls: list[Slot] = field(default_factory=list)  # of control inputs that may be dead
    done: Slot | None = None
    after: list[Node] = field(default_factory=list)
    level: Level = Level.DYNAMIC
    guard: frozenset[Any] = frozenset()
    # Positions of inputs: references that stand for their values, values that binding reads,
    # and variables that the op writes.
    dereferenced: tuple[int, ...] = ()
    static: tuple[int, ...] = ()
    updated: tuple[int, ...] = ()
    copies_output: bool = False
    can_bind: bool = False
    # A bit for each variable that must have a value if this node runs, since it was read before.
    variables_read: int = 0

    @property
    def output_frame(self) -> Frame:
        return self.frame.parent if self.role == "Exit" and self.frame.parent else self.frame


class Subgraph:
    """The nodes behind some fetches and targets, producers first, cut off at the fed tensors."""

    def __init__(
        self,
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        fed: Sequence[Tensor],
        provider: KernelProvider,
    ) -> None:
        self.slots: list[Slot] = []
        self.root = Frame()
        self._variable_bits: dict[str, int] = {}
        self.nodes: dict[Operation, Node] = {}
        self.feeds = {tensor: self._new_slot(tensor) for tensor in fed}
        wanted = [tensor.op for tensor in fetches if tensor not in self.feeds]
        ops = self._needed([*wanted, *filter(self._must_run, targets)])
        definitions = {op: op.definition if role_of(op) else provider(op) for op in ops}
        _refuse_unsupported([op for op, definition in definitions.items() if definition is None])
        for op, definition in definitions.items():
            assert definition is not None
            self.nodes[op] = self._new_node(op, definition)
        for node in self.nodes.values():
            self._close_loop(node)
        self.fetches = [self._slot_of(tensor) for tensor in fetches]
        for slot in self.fetches:
            slot.is_fetched = True
        for op in (*wanted, *targets):
            if op in self.nodes and self.nodes[op].output_frame is not self.root:
                message = f"{op.name} is inside a loop, so it cannot be fetched."
                fix = Fix("fetch_inside_loop")
                raise InvalidArgumentError(None, op, message, fix=fix)

    def _must_run(self, op: Operation) -> bool:
        return not (op.type == "Placeholder" and op.outputs[0] in self.feeds)

    def _producers(self, op: Operation) -> list[Operation]:
        data = [tensor.op for tensor in op.inputs if tensor not in self.feeds]
        return [*data, *filter(self._must_run, op.control_inputs)]

    def _needed(self, roots: Iterable[Operation]) -> list[Operation]:
        """A depth-first walk that leaves each loop's back edges for later."""
        order: list[Operation] = []
        finished: dict[Operation, bool] = {}
        pending = list(roots)
        while pending:
            path: list[tuple[Operation | None, Iterator[Operation]]] = [(None, iter(pending))]
            pending = []
            while path:
                consumer, producers = path[-1]
                op = next(producers, None)
                if op is None:
                    path.pop()
                    if consumer is not None:
                        finished[consumer] = True
                        order.append(consumer)
                elif consumer is not None and _is_back_edge(op, consumer):
                    pending.append(op)
                elif op not in finished:
                    finished[op] = False
                    path.append((op, iter(self._producers(op))))
                elif not finished[op]:
                    raise InvalidArgumentError(None, op, f"{op.name} depends on its own output.")
        return order

    def _new_slot(self, tensor: Tensor | None, producer: Node | None = None) -> Slot:
        self.slots.append(Slot(len(self.slots), tensor, producer))
        return self.slots[-1]

    def _slot_of(self, tensor: Tensor) -> Slot:
        return self.feeds.get(tensor) or self.nodes[tensor.op].outputs[tensor.value_index]

    def _new_node(self, op: Operation, definition: OpDef) -> Node:
        after = [self.nodes[p] for p in self._producers(op) if not _is_back_edge(p, op)]
        node = Node(op, definition, role_of(op), self._frame_of(op, after), after=after)
        node.frame.nodes.append(node)
        node.inputs = [self._slot_of(t) for t in op.inputs if not _is_back_edge(t.op, op)]
        node.outputs = [self._new_slot(tensor, node) for tensor in op.outputs]
        for control in filter(self._must_run, op.control_inputs):
            source = self.nodes[control]
            # It matters only if it can be dead while the inputs are alive.
            if source.guard and not any(source.guard <= slot.guard for slot in node.inputs):
                source.done = source.done or self._new_slot(None, source)
                source.done.guard = source.guard
                node.controls.append(source.done)
        for slot in (*node.inputs, *node.controls):
            slot.consumers.append(node)
        _classify_inputs(node)
        _assign_level(node)
        _assign_guard(node)
        _follow_variables(node)
        self._assign_binding(node)
        return node

    def _assign_binding(self, node: Node) -> None:
        """An assignment that may be a variable's first has no memory yet to be bound to."""
        definition = node.definition
        if node.role not in ("Merge", "ControlTrigger"):  # whose inputs need not all have run
            for before in node.after:
                node.variables_read |= before.variables_read
        for index in (0,) if reads_resource(node) else node.dereferenced:
            node.variables_read |= self._bit_of(node.inputs[index])
        node.can_bind = definition.can_bind(node.op) and (
            not definition.initializes or bool(node.variables_read & self._bit_of(node.inputs[0]))
        )

    def _bit_of(self, handle: Slot) -> int:
        if handle.variable is None:
            return 0
        return self._variable_bits.setdefault(handle.variable, 1 << len(self._variable_bits))

    def _frame_of(self, op: Operation, after: list[Node]) -> Frame:
        frames = {node.output_frame for node in after}
        frames.update(self.root for tensor in op.inputs if tensor in self.feeds)
        if len(frames) > 1:
            message = f"{op.name} mixes values from inside and outside a loop."
            raise InvalidArgumentError(None, op, message, fix=Fix("feed_inside_loop"))
        frame = frames.pop() if frames else self.root
        if role_of(op) == "Enter":
            name = op.attrs["frame_name"]
            return frame.children.setdefault(name, Frame(name, frame))
        if role_of(op) in ("Exit", "NextIteration") and frame is self.root:
            raise InvalidArgumentError(None, op, f"{op.name} belongs in a loop, but is in none.")
        return frame

    def _close_loop(self, node: Node) -> None:
        if len(node.inputs) == len(node.op.inputs):
            return
        node.inputs = [self._slot_of(tensor) for tensor in node.op.inputs]
        for slot in node.inputs:
            if slot.producer is not None and slot.producer.role == "NextIteration":
                slot.consumers.append(node)
                slot.producer.after.append(node)  # the old value is read before it is replaced


def only_carries(op: Operation) -> bool:
    """Whether the op only moves values that were made elsewhere: round a loop, or by container."""
    if op.type in ("Identity", "IdentityN"):  # of arrays, they are part of a compiled program
        return any(tensor.dtype is dtypes.variant for tensor in op.outputs)
    return bool(role_of(op)) or isinstance(op.definition, ContainerOp)


def _is_back_edge(producer: Operation, consumer: Operation) -> bool:
    return producer.type.endswith("NextIteration") and role_of(consumer) == "Merge"


def _refuse_unsupported(ops: list[Operation]) -> None:
    if not ops:
        return
    first = {op.type: op for op in reversed(ops)}
    counts = sorted(Counter(op.type for op in ops).items())
    listed = ", ".join(
        f"{kind} ({first[kind].name}{f' and {count - 1} more' if count > 1 else ''})"
        for kind, count in counts
    )
    fix = Fix("unknown_ops")
    message = f"This run needs op types that nbtfdbg cannot run: {listed}."
    raise NotFoundError(None, ops[0], message, fix=fix)


def _classify_inputs(node: Node) -> None:
    definition = node.definition
    arguments = list(enumerate(node.op.input_arguments()))
    node.dereferenced = tuple(
        i for i, argument in arguments if node.op.inputs[i].dtype.is_ref and not argument.is_ref
    )
    node.static = tuple(i for i, arg in arguments if arg.name in definition.static_inputs)
    node.updated = tuple(i for i, arg in arguments if arg.name in definition.updates)


def _assign_level(node: Node) -> None:
    definition = node.definition
    if node.role:
        passes_on = node.role == "Switch" or node.op.attrs.get("is_constant")
        level = node.inputs[0].level if passes_on and not node.dereferenced else Level.DYNAMIC
    elif definition.reads_only_shapes:
        level = Level.SHAPED
    elif definition.stateful or node.dereferenced:
        level = Level.DYNAMIC
    else:
        level = max((slot.level for slot in node.inputs), default=Level.CONSTANT)
    if level is Level.SHAPED and not all(t.dtype.is_integer for t in node.op.outputs):
        level = Level.DYNAMIC
    node.level = level
    for index, slot in enumerate(node.outputs):
        is_passed = definition.is_pairwise and index not in node.dereferenced
        slot.level = node.inputs[index].level if is_passed else level
        if isinstance(definition, ContainerOp) and _serves_as_shape(node.op.outputs[index]):
            slot.level = Level.SHAPED


def _serves_as_shape(tensor: Tensor) -> bool:
    """A loop's gradient takes the forward pass's shapes out of a container. They seldom change,
    so the ops that use them are better bound once for each value than run one at a time."""
    return tensor.dtype.is_integer and any(
        user.type == "BroadcastGradientArgs"
        or (user.type == "Reshape" and user.inputs[1] is tensor)
        for user in tensor.consumers()
    )


def _assign_guard(node: Node) -> None:
    """Ops with equal guards are all dead or all alive, so they can share a compiled program."""
    guards = [slot.guard for slot in (*node.inputs, *node.controls) if slot.guard]
    guard = guards[0].union(*guards[1:]) if guards else frozenset()
    if node.role == "Merge":
        guard = _merge_guard(node)
    elif node.role == "Enter":
        node.frame.may_be_dead |= bool(guard)
        guard |= set() if node.op.attrs["is_constant"] else {node}  # alive in the first pass only
    elif node.role == "Exit":
        guard = frozenset([node.frame] if node.frame.may_be_dead else [])
    elif node.role == "ControlTrigger":
        guard = frozenset()
    node.guard = guard
    for branch, slot in enumerate(node.outputs):
        slot.guard = guard | {(_predicate(node), branch)} if node.role == "Switch" else guard


def _predicate(switch: Node) -> Slot:
    slot = switch.inputs[1]
    while slot.producer is not None and slot.producer.op.type == "Identity":
        slot = slot.producer.inputs[0]
    return slot


def _merge_guard(merge: Node) -> frozenset[Any]:
    guards = [slot.guard for slot in merge.inputs]
    if not guards:
        message = f"{merge.op.name} has no value when its loop starts: the loop is miswired."
        raise InvalidArgumentError(None, merge.op, message)
    if len(guards) == 1:  # a loop's, whose back edge keeps it alive after the first pass
        return guards[0] - {merge.inputs[0].producer}
    differing = guards[0] ^ guards[1]
    is_branch = all(isinstance(condition, tuple) for condition in differing)
    if len(guards) == len(differing) == 2 and is_branch and len({c[0] for c in differing}) == 1:
        return guards[0] & guards[1]
    return frozenset([merge])


def _follow_variables(node: Node) -> None:
    names = {slot.variable for slot in node.inputs if _is_handle(slot)}
    reads_variable = bool(node.dereferenced) or (bool(names) and node.definition.stateful)
    shares = reads_variable or any(slot.shares_variable for slot in node.inputs)
    for index, slot in enumerate(node.outputs):
        if not _is_handle(slot):
            slot.shares_variable = shares and node.definition.is_view
        elif node.definition.is_pairwise:
            slot.variable = node.inputs[index].variable
        elif not node.inputs:
            slot.variable = variable_name(node.op)
        elif len(names) == 1:
            slot.variable = next(iter(names))


def reads_resource(node: Node) -> bool:
    definition = node.definition
    return definition.is_view and definition.stateful and node.op.inputs[0].dtype is dtypes.resource


def _is_handle(slot: Slot) -> bool:
    tensor = slot.tensor
    return tensor is not None and (tensor.dtype.is_ref or tensor.dtype is dtypes.resource)
