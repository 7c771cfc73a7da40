"""What TensorFlow does in one call, as a part of a graph of ours."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.bridge import kernels, provenance
from nbtfdbg.bridge.kernels import Reach, reach_of
from nbtfdbg.debug.recording import Recording
from nbtfdbg.debug.run import Series
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.variables import Declaration
from nbtfdbg.runtime.nodes import Subgraph


def definition_of(theirs: Any) -> GraphDef:
    """A TensorFlow graph's message, in the class that our importer takes."""
    return GraphDef.FromString(theirs.as_graph_def().SerializeToString())


class Translation:
    """A TensorFlow graph as ours. `graph_def` is its message, perhaps with nodes renamed."""

    def __init__(self, theirs: Any, graph_def: GraphDef, old_names: dict[str, str]) -> None:
        self.graph = Graph()
        self._theirs = theirs
        self._old_names = old_names
        import_graph(self.graph, graph_def, lookup=kernels.describe)

    @functools.cached_property
    def annotated(self) -> Graph:
        """The graph with its source lines, layers and gradients' ties, which are slow to find."""
        provenance.annotate(self.graph, self._theirs, self._old_names)
        return self.graph


@dataclass(eq=False)
class Step:
    """One function, or one set of fetches and fed tensors of a session.

    `taps` are the ops whose results are kept with each call, since they cannot be computed again.
    """

    translation: Translation
    series: Series
    fed: Sequence[Tensor]
    taps: list[Operation] = field(default_factory=list)
    callers: frozenset[Tensor | Operation] | None = None  # as in a `Request`

    def __post_init__(self) -> None:
        series = self.series
        nodes = Subgraph(series.fetches, series.targets, self.fed, kernels.provider).nodes
        self.has_one_device = len({op.device for op in nodes} - {""}) <= 1
        self.variables = [op for op in nodes if isinstance(op.definition, Declaration)]
        self.writes = any(node.definition.updates for node in nodes.values())
        owned = (Reach.NOTHING, Reach.VARIABLES)
        self.outside = [op for op in nodes if reach_of(op.type) not in owned]

    @property
    def can_advance(self) -> bool:
        return False

    def advance(self, feeds: dict[Tensor, Any], handles: dict[Operation, Any]) -> None:
        """Has TensorFlow take the step again on other variables, with the same bits."""
        raise NotImplementedError

    def worth_tapping(self) -> list[Operation]:
        return [
            op
            for op in self.outside
            if reach_of(op.type) is not Reach.OTHER_WORKERS
            and any(tensor.consumers() and tensor.dtype.name != "resource" for tensor in op.outputs)
        ]

    def inexact(self) -> list[Operation]:
        """The ops whose results a replay lacks."""
        collectives = [op for op in self.outside if reach_of(op.type) is Reach.OTHER_WORKERS]
        return [op for op in self.worth_tapping() if op not in self.taps] + collectives


@contextlib.contextmanager
def translating(recording: Recording, subject: str) -> Iterator[None]:
    """What we cannot follow must still run, so a failure here only leaves it unrecorded."""
    try:
        yield
    except Exception as error:
        recording._blind_spots[f"{subject} could not be followed ({error!r:.200})."] = None


def admit_inexact(recording: Recording, step: Step, subject: str) -> None:
    if ops := step.inexact():
        kinds = ", ".join(sorted({op.type for op in ops}))
        sentence = (
            f"Steps of {subject} cannot be replayed exactly, since the results of {kinds} are not "
            "kept. Their outputs and variables were checked, but what lies inside may differ."
        )
        recording._blind_spots[sentence] = None
