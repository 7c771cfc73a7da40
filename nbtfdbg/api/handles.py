"""Runs, findings and the results of experiments, as users hold them."""

from __future__ import annotations

import dataclasses
import functools
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from nbtfdbg.api.display import mimebundle, views
from nbtfdbg.diagnosis import findings
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.risks.witness import Witness
from nbtfdbg.experiments import comparing, precision, what_if
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.graph import Graph
from nbtfdbg.kernels.statistics import TensorStats
from nbtfdbg.runs.handles import Handle, held
from nbtfdbg.runs.run import IterationChoice, StoredRun, TensorName

Member = TypeVar("Member")
Name = TypeVar("Name", bound=TensorName)  # so that a `dict[str, ...]` will do


class forwarded(Generic[Member]):
    """A member that is read from what the handle stands for."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, handle: Any, owner: type | None = None) -> Member:
        value: Any = self if handle is None else getattr(held(handle), self._name)
        return handle_of(value) if isinstance(value, StoredRun) else value  # type: ignore[return-value]

    def __set__(self, handle: Any, value: Member) -> None:
        raise AttributeError(f"{self._name} cannot be set.")


class Run(Handle[StoredRun]):
    """One call. `index` counts all runs, and `step` those with the same fetches, both from 0.

    `error` is what the call raised, if anything. In Keras, `phase` is "training", "validation" or
    "prediction".
    """

    index = forwarded[int]()
    step = forwarded[int]()
    error = forwarded[BaseException | None]()
    graph = forwarded[Graph]()
    phase = forwarded[str | None]()

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """The data that the call was given, by tensor name: feeds, or a function's arguments."""
        fed = self._held.fed_values().items()
        return {tensor.name: x.copy() for tensor, x in fed if isinstance(x, np.ndarray)}

    def tensor(self, name: TensorName, iteration: IterationChoice = None) -> np.ndarray:
        """The value that a tensor had. A variable's is the one that the run began with.

        A Keras layer, or its name, stands for its output.

        In a loop, `iteration` says which pass; in nested loops it is a tuple, outermost first.
        Negative numbers count from the end.
        """
        return self._held.tensor(name, iteration)

    def stats(self, name: TensorName, iteration: IterationChoice = None) -> TensorStats:
        """The statistics that a tensor had. Those that were not kept come from a replay."""
        return self._held.stats(name, iteration)

    def what_if(self, replacements: Mapping[Name, Any]) -> WhatIf:
        """This step with some feeds, variables or other tensors replaced. No session sees it.

        Each value is an array, a number for every element, or a function of the tensor's array.
        """
        return WhatIf(what_if.WhatIf(self._held, replacements))

    def check_precision(self, dtype: Any = "float64") -> PrecisionCheck:
        """Ranks ops by the error that each adds, against a replay in float64. With float16 or
        bfloat16, shows what would overflow or vanish under mixed precision."""
        return PrecisionCheck(precision.PrecisionCheck(self._held, dtype))

    def __index__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return repr(self._held)


# By the identity of what each holds, so that one run has one handle at a time.
_runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()


def handle_of(run: StoredRun) -> Run:
    return _runs.get(id(run)) or _runs.setdefault(id(run), Run(run))


@dataclasses.dataclass(frozen=True)
class Finding(findings.Finding):
    run: Run  # type: ignore[assignment]
    witness: WhatIf | None = dataclasses.field(default=None, repr=False, compare=False)  # type: ignore[assignment]

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Writes a small script that reproduces this fault, and its data as a `.npz` beside it."""
        from nbtfdbg.diagnosis.export.script import export  # which is slow to import

        fields = dict[str, Any](vars(self), run=held(self.run), witness=None)
        if self.witness is not None:
            fields.update(kind="nonfinite", run=held(self.witness))
        return export(findings.Finding(**fields), path)


Finding.__doc__ = findings.Finding.__doc__


def with_handle(finding: findings.Finding) -> Finding:
    witness = finding.witness and _Witness(finding.witness)
    return Finding(**dict[str, Any](vars(finding), run=handle_of(finding.run), witness=witness))


class _Summarised:
    """Prints, and shows in a notebook, as sentences and a table."""

    _held: Any

    def __repr__(self) -> str:
        return views().as_text(self._held.summary())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return mimebundle(self._held.summary())


class WhatIf(_Summarised, Run):
    """A run that never happened. It is in no recording, and has the original's `step`.

    `nonfinite` names the fetches and variables that end with NaN or Inf. `fault_is_gone` is true
    if the original had such a value or an error, and this has neither.
    """

    nonfinite = forwarded[list[str]]()
    fault_is_gone = forwarded[bool]()
    caveats = forwarded[list[str]]()


class _Witness(WhatIf):
    """It is replayed when it is first used."""

    def __init__(self, witness: Witness) -> None:
        self._witness = witness

    @functools.cached_property
    def _held(self) -> what_if.WhatIf:  # type: ignore[override]
        return self._witness.replayed


class PrecisionCheck(_Summarised, Handle[precision.PrecisionCheck]):
    """`ops` are ranked by the harm that rounding does in each."""

    dtype = forwarded[DType]()
    ops = forwarded[list[precision.Rounding]]()
    caveats = forwarded[list[str]]()


class Comparison(_Summarised, Handle[comparing.Comparison]):
    """`tensors` has all that the runs `a` and `b` both have, in the order of `a`. `first` is where
    they part, and `step` its step, or None. `only_in_a` and `only_in_b` name the rest. `layers` has
    the Keras layers that both have."""

    a = forwarded[Run]()
    b = forwarded[Run]()
    step = forwarded[int | None]()
    first = forwarded[comparing.Difference | None]()
    tensors = forwarded[list[comparing.Difference]]()
    layers = forwarded[list[comparing.LayerDifference]]()
    only_in_a = forwarded[list[str]]()
    only_in_b = forwarded[list[str]]()
    caveats = forwarded[list[str]]()


def compare(
    a: Run | Handle[Analysis], b: Run | Handle[Analysis], tolerance: float | None = None
) -> Comparison:
    """Compares two runs tensor by tensor, or two recordings at the first step that differs.

    Runs of one engine must be equal, and those of two may differ by rounding. `tolerance` allows
    that share of a tensor's largest magnitude instead.
    """
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance!r}.")
    first, second = held(a), held(b)
    if isinstance(first, StoredRun) and isinstance(second, StoredRun):
        return Comparison(comparing.Comparison(first, second, tolerance))
    if isinstance(first, Analysis) and isinstance(second, Analysis):
        return Comparison(comparing.first_that_differs(first.store, second.store, tolerance))
    kinds = f"{type(a).__name__} and {type(b).__name__}"
    raise TypeError(f"compare takes two runs or two recordings, not {kinds}.")
