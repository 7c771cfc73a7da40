"""What TensorFlow does in one call, as a part of a graph of ours."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import tensorflow as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.engines.tensorflow import internals, kernels, provenance
from nbtfdbg.engines.tensorflow.kernels import Reach, reach_of, source_of
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import users_files
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.runs.calls import Call
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.nodes import Subgraph

# Updates that can overwrite a NaN or Inf, and ops that pass one on into an assignment.
_ASSIGNMENTS = ("Assign", "AssignVariableOp")
ARITHMETIC = ("Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Identity", "Cast")
_READINGS = ("Identity", "Cast", "DivNoNan", "Const", "ReadVariableOp")  # as in a mean of Keras's
_IN_PART = re.compile("Scatter.*Update|SliceAssign")
_MOST_STEPS_BACK = 32


def definition_of(theirs: tf.Graph) -> GraphDef:
    """A TensorFlow graph's message, in the class that our importer takes."""
    return GraphDef.FromString(theirs.as_graph_def().SerializeToString())


class Annotatable(Protocol):
    @property
    def annotated(self) -> Graph:
        """A step's graph, with what is slow to add to it."""


class Translation:
    """A TensorFlow graph as ours. `graph_def` is its message, perhaps with nodes renamed.

    It keeps nothing of `theirs` alive, which would keep the model's variables too.
    """

    def __init__(self, theirs: tf.Graph, graph_def: GraphDef, old_names: dict[str, str]) -> None:
        self.graph = Graph()
        self._tracebacks = internals.Tracebacks(theirs)
        self._old_names = old_names
        self._files = users_files()  # now, since a module may be reloaded before `annotated`
        import_graph(self.graph, graph_def, lookup=kernels.describe)

    @functools.cached_property
    def annotated(self) -> Graph:
        """The graph with its source lines, layers and gradients' ties, which are slow to find."""
        provenance.annotate(self.graph, self._tracebacks, self._old_names, self._files)
        return self.graph


@dataclass(eq=False)
class Step:
    """One function, or one set of fetches and fed tensors of a session.

    `taps` are the ops whose results are kept with each call, since they cannot be computed again.
    Those of the `seeded` ops can, unless the recording `has_lost_count` of their draws.
    Of the `variables`, the step may change the `written`. It sets the `replaced` anew, so that a
    NaN which one call leaves in them may be gone after the next.
    """

    # Whether others may change its variables unseen, so that all are read after a write.
    shares_variables: ClassVar[bool] = True

    translation: Annotatable
    series: Series
    fed: Sequence[Tensor]
    taps: list[Operation] = field(default_factory=list)
    seeded: Sequence[Operation] = ()
    has_lost_count: bool = False
    callers: frozenset[Tensor | Operation] | None = None  # as in a `Request`
    returns_containers: bool = False  # whose contents are not checked
    returns_scalars: bool = False  # and nothing else, so that its results take no room

    def __post_init__(self) -> None:
        series, translation = self.series, self.translation
        series.finish = lambda: translation.annotated
        nodes = Subgraph(series.fetches, series.targets, self.fed, kernels.provider).nodes
        self.has_one_device = len({op.device for op in nodes} - {""}) <= 1
        self.variables = [op for op in nodes if isinstance(op.definition, Declaration)]
        self.ops = list(nodes)
        owned = (Reach.NOTHING, Reach.VARIABLES)
        self.outside = [op for op in nodes if reach_of(op) not in owned]
        updates = [(node.op, node.op.inputs[i]) for node in nodes.values() for i in node.updated]
        # An op such as `ReduceDataset` hands variables to a function that we do not look into.
        handles = ((op, t) for op in self.outside for t in op.inputs if t.dtype is dtypes.resource)
        hidden = [(op, t) for op, t in handles if source_of(t).op in self.variables]
        self._hidden_writers = [op for op, _ in hidden]
        targets = {source_of(handle).op for _, handle in updates + hidden}
        self.writes = bool(targets)
        is_known = targets.issubset(self.variables)
        self.written = [op for op in self.variables if op in targets or not is_known]
        replaced = {source_of(handle).op for op, handle in updates if _replaces(op)}
        self.replaced = [op for op in self.variables if op in replaced]
        self.partly_replaced = {source_of(t).op for op, t in updates if _IN_PART.search(op.type)}

    @functools.cached_property
    def leaves_faults_in_variables(self) -> bool:
        """Whether a NaN or Inf in a result or a variable is still to be seen after later calls."""
        pending = [each.op for each in self.series.fetches if each.dtype.is_floating]
        for op in pending:
            if op.type not in _READINGS:
                return False
            pending += (each.op for each in op.inputs if each.dtype.is_floating)
        return not self.replaced

    @functools.cached_property
    def is_routine(self) -> bool:
        """Whether a call leaves nothing that must be read, counted or let go before the next."""
        leads_on = self.can_advance or not self.writes
        return leads_on and self.returns_scalars and not (self.replaced or self.seeded or self.taps)

    @property
    def can_advance(self) -> bool:
        return False

    def advance(self, call: Call, handles: Mapping[Operation, tf.Tensor]) -> list[tf.Tensor]:
        """Has TensorFlow take the step again on other variables. Gives the same results."""
        raise NotImplementedError

    def worth_tapping(self) -> list[Operation]:
        return [
            op
            for op in self.outside
            if reach_of(op) is not Reach.OTHER_WORKERS
            and any(tensor.consumers() and tensor.dtype.name != "resource" for tensor in op.outputs)
        ]

    def inexact(self) -> list[Operation]:
        """The ops whose results a replay lacks."""
        collectives = [op for op in self.outside if reach_of(op) is Reach.OTHER_WORKERS]
        had = [*self.taps, *(() if self.has_lost_count else self.seeded)]
        untapped = [op for op in self.worth_tapping() if op not in had]
        opaque = [op for t in self.fed if t.dtype is dtypes.variant for op in t.consumers()]
        return [*untapped, *collectives, *self._hidden_writers, *opaque]


def _replaces(update: Operation) -> bool:
    if update.type not in _ASSIGNMENTS or not update.inputs[1].dtype.is_floating:
        return False
    variable = source_of(update.inputs[0])
    return all(source_of(term) is not variable for term in _terms_of(update.inputs[1]))


def _terms_of(tensor: Tensor) -> Iterator[Tensor]:
    pending = [tensor]
    for term in pending:
        yield term
        if term.op.type in ARITHMETIC and len(pending) < _MOST_STEPS_BACK:
            pending += term.op.inputs


def lose_count(store: RunStore, step: Step) -> None:
    """From now on, replays lack what its seeded ops draw."""
    if not step.has_lost_count:
        step.has_lost_count = True
        admit_gaps(store, step, step.series.names[0])


def admit_gaps(store: RunStore, step: Step, subject: str) -> None:
    if step.returns_containers:
        store.admit(f"The list or optional that {subject} returns was not read.")
    if ops := step.inexact():
        kinds = ", ".join(sorted({op.type for op in ops}))
        store.admit(
            f"Steps of {subject} cannot be replayed exactly, since the results of {kinds} are not "
            "kept. Their outputs and variables were checked, but what lies inside may differ."
        )
