"""Function calls and TensorFlow 2's control flow, rewritten as plain nodes.

A call's body goes under the call's name as a scope. `If`, `Case` and `While` become `Switch`,
`Merge` and the loop nodes. The call itself stays as an identity of its results, which waits for
its side effects, so whatever used it, fetches it or feeds it needs no change.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.formats.functions import ARGUMENT, Function, Library, construct_of
from nbtfdbg.formats.node_records import Endpoint, Node
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.operation import Origin


class _Outcome(NamedTuple):
    """What a body gives, and the nodes that must have run before it is done."""

    results: list[Endpoint]
    effects: list[str]


class _Branch(NamedTuple):
    label: str
    function: Function
    predicate: Endpoint
    side: int  # the output of a `Switch` that leads into it


def inline_functions(nodes: dict[str, Node], library: Library) -> None:
    """Replaces every call among `nodes`, and every call that this brings in."""
    library.check_expansion(nodes.values())
    _Inliner(nodes, library).run()


class _Inliner:
    def __init__(self, nodes: dict[str, Node], library: Library) -> None:
        self._nodes = nodes
        self._library = library
        self._repeats: Counter[str] = Counter()
        # Each call, and whether it must wait for all of its arguments; see `_await_arguments`.
        self._pending = deque((node, True) for node in nodes.values() if library.callees(node))

    def run(self) -> None:
        while self._pending:
            call, is_strict = self._pending.popleft()
            functions = [self._library[name] for name in self._library.callees(call)]
            construct = construct_of(call)
            _check_fit(call, functions, has_selector=construct in ("If", "Case"))
            call.origin = call.origin or Origin("", call.name, "")
            if is_strict:
                self._await_arguments(call, functions[0])
            if construct == "If":
                outcome = self._choice(call, self._if_branches(call, *functions))
            elif construct == "Case":
                outcome = self._choice(call, self._case_branches(call, functions))
            elif construct == "While":
                outcome = self._loop(call, *functions)
            else:
                outcome = self._body(call, "", functions[0], call.inputs, call.controls)
            _become_identity(call, outcome, functions[-1].result_types)

    def _place(self, node: Node) -> Node:
        """Adds a node, with a number after its name if that is taken."""
        wanted = node.name
        while node.name in self._nodes:
            self._repeats[wanted] += 1
            node.name = f"{wanted}_{self._repeats[wanted]}"
        self._nodes[node.name] = node
        return node

    def _add(
        self,
        call: Node,
        name: str,
        op_type: str,
        inputs: Sequence[Endpoint],
        controls: Iterable[str] = (),
        **attrs: Any,
    ) -> Endpoint:
        """Adds a node that routes the call's values, and gives its first output."""
        node = Node(f"{call.name}/{name}", op_type, attrs, list(inputs), list(controls))
        node.origin = call.origin
        return self._place(node).name, 0

    def _integer(self, call: Node, name: str, number: int) -> Endpoint:
        value = np.array(number, np.int32)
        return self._add(call, name, "Const", [], call.controls, value=value, dtype=dtypes.int32)

    def _await_arguments(self, call: Node, function: Function) -> None:
        """Makes the whole body wait for the arguments that other nodes compute.

        That orders side effects, and puts the body into any `cond` or loop that the call is in.
        TensorFlow 2 states such an order itself, but only between the nodes of a function.
        """
        first = len(call.inputs) - len(function.argument_names)
        arguments = zip(function.argument_names, function.argument_types)
        for index, (name, dtype) in enumerate(arguments, first):
            producer = self._nodes.get(call.inputs[index][0])
            if producer is not None and (producer.inputs or producer.controls):
                call.inputs[index] = self._add(
                    call, name, "Identity", [call.inputs[index]], T=dtype
                )
                call.controls.append(call.inputs[index][0])
        if len(call.controls) > 1:
            call.controls = [self._add(call, "start", "NoOp", [], call.controls)[0]]

    def _body(
        self,
        call: Node,
        label: str,
        function: Function,
        arguments: Sequence[Endpoint],
        gates: list[str],
    ) -> _Outcome:
        """Adds a copy of a function's nodes, none of which runs before `gates` or without them."""
        scope = f"{call.name}/{label}/" if label else f"{call.name}/"
        if len(gates) > 1:
            gates = [self._add(call, "start", "NoOp", [], gates)[0]]
        copies = {
            key: self._place(Node(scope + node.name, node.type, dict(node.attrs), [], []))
            for key, node in function.nodes.items()
        }

        def outside(endpoint: Endpoint) -> Endpoint:
            name, index = endpoint
            return arguments[index] if name == ARGUMENT else (copies[name].name, index)

        has_v1_control_flow = any(n.type.endswith("Switch") for n in function.nodes.values())
        for node, copy in zip(function.nodes.values(), copies.values()):
            copy.device, copy.origin = node.device, Origin(function.name, node.name, call.name)
            copy.inputs = [outside(endpoint) for endpoint in node.inputs]
            copy.controls = [copies[control].name for control in node.controls]
            is_call = bool(self._library.callees(node))
            is_first = not node.controls and all(source == ARGUMENT for source, _ in node.inputs)
            if is_first or (is_call and not has_v1_control_flow):
                copy.controls += gates
            if "frame_name" in copy.attrs:
                copy.attrs["frame_name"] = f"{scope}{copy.attrs['frame_name']}"
            if is_call:
                self._pending.append((copy, has_v1_control_flow))
        results = [outside(endpoint) for endpoint in function.results]
        for index, (source, _) in enumerate(function.results):
            if source == ARGUMENT:
                name, dtype = f"{label}/result".lstrip("/"), function.result_types[index]
                results[index] = self._add(call, name, "Identity", [results[index]], gates, T=dtype)
        return _Outcome(results, [copies[name].name for name in function.effects])

    def _as_bool(self, call: Node, value: Endpoint, dtype: Any) -> Endpoint:
        if dtype is dtypes.bool:
            return value
        if not isinstance(dtype, DType):
            raise ValueError(f"node {call.name} does not say what type its condition has")
        return self._add(call, "ToBool", "ToBool", [value], T=dtype)

    def _if_branches(self, call: Node, then: Function, otherwise: Function) -> list[_Branch]:
        predicate = self._as_bool(call, call.inputs[0], call.attrs.get("Tcond"))
        return [_Branch("then", then, predicate, 1), _Branch("else", otherwise, predicate, 0)]

    def _case_branches(self, call: Node, functions: list[Function]) -> list[_Branch]:
        """The last branch also serves every index that is out of range."""

        def compare(op_type: str, number: int) -> Endpoint:
            operands = [call.inputs[0], self._integer(call, "index", number)]
            return self._add(call, op_type, op_type, operands, T=dtypes.int32)

        last = len(functions) - 1
        predicates = [compare("Equal", number) for number in range(last)]
        outside = [compare("Less", 0), compare("GreaterEqual", last)]
        predicates.append(self._add(call, "LogicalOr", "LogicalOr", outside))
        return [
            _Branch(f"branch_{number}", function, predicate, 1)
            for number, (function, predicate) in enumerate(zip(functions, predicates))
        ]

    def _choice(self, call: Node, branches: list[_Branch]) -> _Outcome:
        switches: dict[Endpoint, list[str]] = {}
        outcomes, pivots = [], []
        for label, function, predicate, side in branches:
            if predicate not in switches:
                names = ["predicate", *function.argument_names]
                types = [dtypes.bool, *function.argument_types]
                switches[predicate] = [
                    self._add(call, f"Switch/{name}", "Switch", [value, predicate], T=dtype)[0]
                    for name, dtype, value in zip(names, types, [predicate, *call.inputs[1:]])
                ]
            taken, *arguments = [(name, side) for name in switches[predicate]]
            pivot = self._add(
                call, f"{label}/pivot", "Identity", [taken], call.controls, T=dtypes.bool
            )
            pivots.append(pivot)
            outcomes.append(self._body(call, label, function, arguments, [pivot[0]]))

        def merge(name: str, values: Sequence[Endpoint], dtype: DType) -> Endpoint:
            return self._add(call, name, "Merge", values, T=dtype, N=len(values))

        types = branches[0].function.result_types
        columns = zip(*(outcome.results for outcome in outcomes))
        results = [merge("Merge", values, dtype) for values, dtype in zip(columns, types)]
        if results and not any(outcome.effects for outcome in outcomes):
            return _Outcome(results, [])
        ends = [
            self._add(call, f"{branch.label}/done", "Identity", [pivot], effects, T=dtypes.bool)
            for branch, pivot, (_, effects) in zip(branches, pivots, outcomes)
        ]
        return _Outcome(results, [merge("done", ends, dtypes.bool)[0]])

    def _loop(self, call: Node, condition: Function, body: Function) -> _Outcome:
        """Only the values that the body changes go round. Weights and handles enter once."""
        names, types = list(body.argument_names), list(body.argument_types)
        if body.result_types != types or len(condition.results) != 1:
            raise ValueError(f"the functions of loop {call.name} do not fit each other")
        count = len(names)
        initial = list(call.inputs)
        carried = [index for index in range(count) if not body.returns_argument(index)]
        if not carried:  # something must go round for there to be another pass
            names, types, carried = [*names, "token"], [*types, dtypes.int32], [count]
            initial.append(self._integer(call, "token", 0))

        def route(
            op_type: str, index: int, inputs: list[Endpoint], after: Iterable[str] = (), **more: Any
        ) -> Endpoint:
            name = f"{op_type}/{names[index]}"
            return self._add(call, name, op_type, inputs, after, T=types[index], **more)

        frame, changing = {"frame_name": call.name, "parallel_iterations": 10}, set(carried)
        values = [
            route("Enter", i, [value], call.controls, is_constant=i not in changing, **frame)
            for i, value in enumerate(initial)
        ]
        for index in carried:
            values[index] = route("Merge", index, [values[index]], N=2)
        merges, first = [self._nodes[values[index][0]] for index in carried], carried[0]
        tested = self._body(call, "cond", condition, values, [merges[0].name])
        predicate = self._as_bool(call, tested.results[0], condition.result_types[0])
        go_on = self._add(call, "LoopCond", "LoopCond", [predicate], tested.effects)
        for index in carried:
            switch, _ = route("Switch", index, [values[index], go_on])
            values[index], initial[index] = (switch, 1), route("Exit", index, [(switch, 0)])
        pivot = self._add(call, "body/pivot", "Identity", [values[first]], T=types[first])
        results, effects = self._body(call, "body", body, values, [pivot[0]])
        for index, merge in zip(carried, merges):
            following = results[index] if index < count else pivot
            after = effects if index == first else ()
            merge.inputs.append(route("NextIteration", index, [following], after))
        return _Outcome(initial[:count], [initial[first][0]])


def _check_fit(call: Node, functions: list[Function], has_selector: bool) -> None:
    for function in functions:
        if len(call.inputs) != has_selector + len(function.argument_names):
            raise ValueError(f"the inputs of {call.name} do not fit function {function.name}")
        if has_selector and function.result_types != functions[0].result_types:
            raise ValueError(f"the branches of {call.name} give different types")


def _become_identity(call: Node, outcome: _Outcome, types: list[DType]) -> None:
    call.inputs = outcome.results
    call.controls = outcome.effects if outcome.results else [*outcome.effects, *call.controls]
    if not types:
        call.type, call.attrs = "NoOp", {}
    elif len(types) == 1:
        call.type, call.attrs = "Identity", {"T": types[0]}
    else:
        call.type, call.attrs = "IdentityN", {"T": list(types)}
