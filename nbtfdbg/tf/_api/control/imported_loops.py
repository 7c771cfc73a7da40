"""Makes a `Loop` of the bare nodes that a file has for one, so that it can be differentiated."""

from __future__ import annotations

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.tf._api.control.regions import (
    Loop,
    LoopVariable,
    Region,
    Switched,
    building_in,
    dummy_of,
    plumb,
)

# For each cond around something, outermost first, its predicate and the side that is meant.
Gates = tuple[tuple[Tensor, int], ...]


class ImportedLoop(Loop):
    """Its nodes stay as they are, so a random op in it draws once for both directions.

    Its conds stay bare nodes too, which have gradient rules of their own.
    """

    def __init__(self, enter: Operation) -> None:
        super().__init__(enter.attrs["parallel_iterations"])
        self.name = self._attrs["frame_name"] = enter.attrs["frame_name"]
        self.has_loop_in_branch = False
        self._gates: dict[Tensor | Operation, Gates] = {}
        self._merges: list[Operation] = []

    def take(self, op: Operation) -> None:
        role = role_of(op)
        op.context = self.outer if role == "Exit" else self
        if role == "Exit":
            self.results[op] = None
        elif role == "Enter" and op.attrs["is_constant"]:
            self.origins[op.outputs[0]] = op.inputs[0]
        elif role == "LoopCond":
            self._condition = op.outputs[0]
        elif role == "Merge" and sorted(_roles_behind(op)) == ["Enter", "NextIteration"]:
            self._merges.append(op)
        elif role == "Merge":
            self._place(op, self._gates.get(op.inputs[0], ())[:-1])
        else:
            self._place(op, self.gates_before(op))

    def gates_before(self, op: Operation) -> Gates:
        sources: list[Tensor | Operation] = [*op.inputs, *op.control_inputs]
        return max((self._gates.get(each, ()) for each in sources), key=len, default=())

    def _place(self, op: Operation, gates: Gates) -> None:
        self._gates[op] = gates
        for side, tensor in enumerate(op.outputs):
            self._gates[tensor] = (*gates, (op.inputs[1], side)) if _branches(op) else gates

    def as_switched(self, tensor: Tensor) -> Switched | None:
        """A list must get something in every pass, so the other side supplies a dummy."""
        if not (gates := self._gates.get(tensor)):
            return None
        (predicate, side), op = gates[-1], tensor.op
        if _branches(op):
            return Switched(op.inputs[0], predicate, side)
        if op.type == "Identity" and self._gates.get(op.inputs[0]) == gates:  # as of a handle
            return self.as_switched(op.inputs[0])
        with self.inside():
            dummy = apply("Switch", dummy_of(tensor.dtype.base_dtype), predicate)[1 - side]
            merge = plumb(self, "Merge", [tensor, dummy])
        self._place(merge, gates[:-1])
        return Switched(merge.outputs[0], predicate, side)

    def finish(self) -> None:
        if self._condition is None or not self._merges:
            raise LookupError(f"The loop {self.name} is miswired, so it cannot be differentiated.")
        self.variables = [self._variable_of(merge, self._condition) for merge in self._merges]
        self.pivot = plumb(self, "Identity", self.variables[0].value)

    def _variable_of(self, merge: Operation, condition: Tensor) -> LoopVariable:
        """A file lacks the nodes that nothing used."""
        ends = {role_of(tensor.op): tensor.op.inputs[0] for tensor in merge.inputs}
        variable = LoopVariable(ends["Enter"], merge.outputs[0])
        switches = (op for op in variable.merged.consumers() if role_of(op) == "Switch")
        switch = next((op for op in switches if op.inputs[1] is condition), None)
        leaving, variable.value = (
            switch or plumb(self, "Switch", variable.merged, condition)
        ).outputs
        exits = [op for op in leaving.consumers() if op in self.results]
        exit_op = exits[0] if exits else plumb(self.outer, "Exit", leaving)
        self.results[exit_op] = None
        variable.exit, variable.next = exit_op.outputs[0], ends["NextIteration"]
        return variable


def _branches(op: Operation) -> bool:
    return role_of(op) == "Switch" and role_of(op.inputs[1].op) != "LoopCond"


def _roles_behind(op: Operation) -> list[str]:
    return [role_of(tensor.op) for tensor in op.inputs]


def adopt_loops(graph: Graph) -> None:
    """Of the ops that are in no region yet. Each comes after its inputs, but for back edges."""
    loops: dict[tuple[Region | None, str], ImportedLoop] = {}
    for op in graph.get_operations():
        if op.context is not None:
            continue
        loop = next((each for each in _loops_before(op) if each in loops.values()), None)
        if role_of(op) == "Enter":
            if loop is not None and loop.gates_before(op):
                loop.has_loop_in_branch = True
            if (key := (loop, op.attrs["frame_name"])) not in loops:
                with building_in(graph, loop):
                    loops[key] = ImportedLoop(op)
            loop = loops[key]
        if loop is not None:
            loop.take(op)
    for each in loops.values():
        each.finish()


def _loops_before(op: Operation) -> list[ImportedLoop]:
    producers = (*(tensor.op for tensor in op.inputs), *op.control_inputs)
    return [each.context for each in producers if isinstance(each.context, ImportedLoop)]
