"""The half of `DebugDumpDir` that answers questions about the dumped graphs."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.formats.dump_graphs import without_debug_nodes
from nbtfdbg.formats.graph_import import split_tensor_name
from nbtfdbg.graph import registry
from nbtfdbg.graph.graph import Graph
from nbtfdbg.storage.dumps.folder import DebugTensorDatum

Item = TypeVar("Item")


def only_device(by_device: Mapping[str, Item], what: str, device: str | None) -> Item | None:
    """The item on `device`, which need not be given if there is only one."""
    if device is None and len(by_device) > 1:
        raise ValueError(f"{what} is on several devices, so give device_name: {list(by_device)}.")
    return next(iter(by_device.values()), None) if device is None else by_device.get(device)


@dataclass
class _Node:
    proto: Any
    device: str
    inputs: list[str]
    controls: list[str]
    recipients: list[str] = field(default_factory=list)
    control_recipients: list[str] = field(default_factory=list)

    @property
    def is_merge(self) -> bool:
        return self.proto.op in ("Merge", "RefMerge")

    @property
    def gives_reference(self) -> bool:
        definition = registry.lookup(self.proto.op)
        return bool(definition and any(output.is_ref for output in definition.arguments.outputs))


class GraphQueries:
    """TensorFlow's copy and debug nodes are hidden. `device_name` is for a name on two devices."""

    def __init__(self, graphs: Mapping[str, GraphDef]) -> None:
        self._graphs = dict(graphs)
        self._python_graph: Graph | None = None
        self._plain: dict[str, GraphDef] = {}
        self._nodes: dict[str, dict[str, _Node]] = collections.defaultdict(dict)
        for device, graph in graphs.items():
            if not isinstance(graph, GraphDef):  # TensorFlow's own class of the same message
                graph = GraphDef.FromString(graph.SerializeToString())
            self._plain[device] = without_debug_nodes(graph)
            self._add(device, self._plain[device])

    def _add(self, device: str, graph: GraphDef) -> None:
        nodes: dict[str, _Node] = {}
        for proto in graph.node:
            if proto.name in nodes:
                raise ValueError(f"the graph of {device} has two nodes named {proto.name}.")
            inputs = [name for name in proto.input if not name.startswith("^")]
            controls = [name[1:] for name in proto.input if name.startswith("^")]
            nodes[proto.name] = _Node(proto, device, inputs, controls)
        for name, node in nodes.items():
            self._nodes[name][device] = node
            for producer in filter(nodes.__contains__, map(_node_name, node.inputs)):
                nodes[producer].recipients.append(name)
            for producer in filter(nodes.__contains__, node.controls):
                nodes[producer].control_recipients.append(name)

    def loaded_partition_graphs(self) -> bool:
        return bool(self._graphs)

    def partition_graphs(self) -> list[Any]:
        self._need_graphs()
        return list(self._graphs.values())

    def reconstructed_non_debug_partition_graphs(self) -> dict[str, GraphDef]:
        return dict(self._plain)

    def nodes(self, device_name: str | None = None) -> list[str]:
        self._need_graphs(device_name)
        graphs = (graph for at, graph in self._plain.items() if device_name in (None, at))
        return [node.name for graph in graphs for node in graph.node]

    def node_exists(self, node_name: str, device_name: str | None = None) -> bool:
        self._need_graphs(device_name)
        return any(device_name in (None, device) for device in self._nodes.get(node_name, ()))

    def node_op_type(self, node_name: str, device_name: str | None = None) -> str:
        return self._node(node_name, device_name).proto.op

    def node_attributes(self, node_name: str, device_name: str | None = None) -> Any:
        return self._node(node_name, device_name).proto.attr

    def node_device(self, node_name: str) -> str | list[str]:
        """A list if a node of this name is on several."""
        devices = list(self._nodes.get(node_name, ()))
        return devices if len(devices) > 1 else self._node(node_name, None).device

    def node_inputs(
        self, node_name: str, is_control: bool = False, device_name: str | None = None
    ) -> list[str]:
        node = self._node(node_name, device_name)
        return list(node.controls if is_control else node.inputs)

    def node_recipients(
        self, node_name: str, is_control: bool = False, device_name: str | None = None
    ) -> list[str]:
        node = self._node(node_name, device_name)
        return list(node.control_recipients if is_control else node.recipients)

    def transitive_inputs(
        self,
        node_name: str,
        include_control: bool = True,
        include_reversed_ref: bool = False,
        device_name: str | None = None,
    ) -> list[str]:
        """Depth first, and not through a `Merge`. Reversed edges go from variables to users."""
        start = self._node(node_name, device_name)
        return [path[-1] for path in self._walk(start, include_control, include_reversed_ref)]

    def find_some_path(
        self,
        src_node_name: str,
        dst_node_name: str,
        include_control: bool = True,
        include_reversed_ref: bool = False,
        device_name: str | None = None,
    ) -> list[str] | None:
        """The names from source to destination, or None if there is no path."""
        start = self._node(dst_node_name, device_name)
        if self._node(src_node_name, device_name) is start:
            return [dst_node_name]
        for path in self._walk(start, include_control, include_reversed_ref):
            if _node_name(path[-1]) == src_node_name:
                return [_node_name(name) for name in reversed(path)]
        return None

    def set_python_graph(self, python_graph: Graph) -> None:
        self._python_graph = python_graph

    @property
    def python_graph(self) -> Graph | None:
        return self._python_graph

    def node_traceback(self, element_name: str) -> Any:
        if self._python_graph is None:
            raise LookupError("Tracebacks come from the Python graph: call set_python_graph first.")
        return self._python_graph.get_operation_by_name(_node_name(element_name)).traceback

    def _walk(self, start: _Node, controls: bool, reversed_refs: bool) -> Iterator[list[str]]:
        """The path from `start` to each node behind it. The list is reused."""

        def edges(node: _Node | None) -> Iterator[str]:
            if node is not None and not node.is_merge:
                yield from node.inputs
                yield from node.controls if controls else ()
                yield from node.recipients if reversed_refs and node.gives_reference else ()

        path, pending, seen = [start.proto.name], [edges(start)], {start.proto.name}
        while pending:
            name = next(pending[-1], None)
            if name is None:
                path.pop()
                pending.pop()
            elif _node_name(name) not in seen:
                seen.add(_node_name(name))
                path.append(name)
                yield path
                pending.append(edges(self._nodes.get(_node_name(name), {}).get(start.device)))

    def _node(self, name: str, device: str | None) -> _Node:
        self._need_graphs(device)
        node = only_device(self._nodes.get(name, {}), f"Node {name}", device)
        if node is None:
            raise ValueError(f"The dump's graphs have no node named {name!r}.")
        return node

    def _need_graphs(self, device: str | None = None) -> None:
        if not self._graphs:
            raise LookupError("This dump has no graph, and no partition_graphs were given.")
        if device is not None and device not in self._graphs:
            raise ValueError(f"The dump has no graph for {device}, only for {list(self._graphs)}.")

    def _validate(self, data: Sequence[DebugTensorDatum]) -> None:
        firsts: dict[tuple[str, str, int], int] = {}
        for datum in data:
            key = datum.device_name, datum.node_name, datum.output_slot
            firsts.setdefault(key, datum.timestamp)
        for (device, name, _), time in firsts.items():
            if device not in self._graphs:
                continue
            if device not in self._nodes.get(name, ()):
                raise ValueError(f"{name} was dumped, but is not in the graph of {device}.")
            node = self._nodes[name][device]
            times = {
                source: firsts[key]
                for source in node.inputs
                if (key := (device, *split_tensor_name(source))) in firsts
                and key[1] in self._nodes
                and not self.node_op_type(key[1], device).endswith(("Enter", "NextIteration"))
            }
            late = [source for source, other in times.items() if other > time]
            if late and (not node.is_merge or len(late) == len(node.inputs)):
                raise ValueError(
                    f"Causality is violated: {name} was dumped before its input {late[0]}."
                )


def _node_name(name: str) -> str:
    return split_tensor_name(name)[0]
