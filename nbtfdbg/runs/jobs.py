"""One call of Keras's `fit`, `evaluate` or `predict`, which many runs are part of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nbtfdbg.graph.model_spec import DataField, FitSpec
from nbtfdbg.graph.source import SourceLine

TRAINING, VALIDATION, PREDICTION = PHASES = "training", "validation", "prediction"
Batch = Mapping[DataField, np.ndarray]


class UserData(Protocol):
    """The arrays or frames that the user passed. Examples go by their positions in those."""

    def examples_in(self, batch: Batch) -> Sequence[Sequence[int]] | None:
        """For each row, the examples that are equal to it. None if that cannot be told."""

    def nonfinite_examples(self, batch: Batch, field: DataField) -> Sequence[int]:
        """All that have NaN or Inf in one field, as the model gets it. `batch` is any of them."""

    def column(self, field: DataField, number: int) -> str | None:
        """A frame's name for it."""


@dataclass(eq=False)
class Job:
    """`stack` is where it was called. The validation within a `fit` is a job of its own."""

    phase: str
    stack: tuple[SourceLine, ...] = ()
    data: UserData | None = None
    is_keras2: bool = False  # or `tf_keras`. Advice must name other functions there.
    fit_spec: FitSpec | None = None  # once a `fit` has ended
