"""All that rules know of a model's layers, loss and optimizer, whatever it was read from."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbtfdbg.diagnosis.training.values import size_of
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.model_spec import FitSpec, ModelSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.source import Stack
from nbtfdbg.runs.trace import Event, Value


class Layer(NamedTuple):
    """A trained matrix or filter, with its units along `unit_axis`. `product` is its first use."""

    product: Event
    unit_axis: int
    fan_in: float
    is_hidden: bool  # a later layer computes with its output


class Activation(NamedTuple):
    event: Event
    is_hidden: bool
    follows_layer: bool  # directly, with no normalisation in between
    is_gate: bool


class LossKind(enum.Enum):
    SOFTMAX = enum.auto()
    SPARSE_SOFTMAX = enum.auto()
    SIGMOID = enum.auto()
    LOG = enum.auto()  # labels * log(predictions), written out
    DISTANCE = enum.auto()


class Term(NamedTuple):
    """How the objective depends on a value: with which sign, and whether elements count alike."""

    sign: int
    is_unweighted: bool


class Output(NamedTuple):
    """Predictions, their labels, and the `event` that compares them.

    `sign` is 1 if the objective grows with their error, -1 if it falls, and 0 if that is unknown.
    """

    loss_kind: LossKind
    event: Event
    predictions: Value
    labels: Value
    sign: int
    is_unweighted: bool


class Head(NamedTuple):
    """One output of a model. `task` is what its labels ask for, and `loss_task` what its loss is
    made for. That `takes_logits`, or else probabilities or plain numbers.

    Keras gives a loss the `scores` from before a softmax or a sigmoid, which then `is_bypassed`.
    """

    task: Task
    scores: Value
    activation: Event | None
    predictions: Value
    labels: Value
    loss: Operation
    loss_task: Task
    takes_logits: bool = False
    is_bypassed: bool = False

    @property
    def is_sparse(self) -> bool:
        """Whether its labels are the numbers of classes."""
        return size_of(self.labels) < size_of(self.predictions)


class Optimizer(NamedTuple):
    op: Operation  # what a finding blames
    learning_rate: float | None
    rates: Sequence[Tensor]  # what the update takes that rate from
    stack: Stack  # where it was made
    is_plain: bool  # its step is the rate times the gradient, or near that
    settings: Mapping[str, object] = {}  # of one of Keras's, by its arguments' names


class ModelInfo(NamedTuple):
    """The model on one replayed step. A variable is known by the op that declares it."""

    inputs: list[Value]  # the data as it enters the model, after any preprocessing
    layers: dict[Operation, Layer]  # by variable, in the order of first use
    products: set[Operation]  # every use of a layer, and products without weights, as in attention
    activations: dict[Operation, Activation]  # those of layers, and not a hinge in a loss
    outputs: list[Output]
    objectives: list[Value]  # what gradients were taken of
    loss: Value | None  # the first objective, without any loss scale
    terms: dict[Event, Term]  # the events from which only sums and weights lead to an objective
    fetched_losses: list[Tensor]  # what the program reports as its loss
    optimizers: dict[Operation, Optimizer]  # by variable, for each one that the step trained
    trainable: set[Operation]
    frozen: set[Operation]  # a variable of an imported graph is in neither set
    heads: Sequence[Head] = ()
    variable_stacks: Mapping[Operation, Stack] = {}  # where those of TensorFlow 2 were made
    # The rest is known only where Keras can be asked. `spec` has its layers, losses and metrics.
    spec: ModelSpec | None = None
    phase: str | None = None
    fit: FitSpec | None = None
    predictions: Sequence[Value] = ()  # as the model gives them, which its loss may not use
    targets: Sequence[Value] = ()
