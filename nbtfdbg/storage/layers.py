"""What was measured of the layers, to and from JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.diagnosis.layers.history import QUANTITIES, Layer, Loop
from nbtfdbg.diagnosis.layers.survey import Surveys
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.kernels.statistics import FIELDS, MIN
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.storage.container import ArrayReader, ArrayWriter
from nbtfdbg.storage.values import ints, optional


def loops_to_save(surveys: Surveys) -> Sequence[Loop] | None:
    """None if the file can measure them itself, as it can the steps of our own runtime."""
    is_foreign = any(series.runs[-1].is_recomputed for series in surveys.training())
    return surveys.loops() if is_foreign else None


def encode_loops(
    loops: Sequence[Loop], arrays: ArrayWriter, disclosure: Disclosure
) -> list[dict[str, Any]]:
    return [
        {
            "run": loop.series.runs[0].index,
            "layers": [layer._asdict() for layer in loop.layers],
            "steps": list(loop.steps),
            "rows": arrays.add(loop.rows),
            "lead_up": [loop.lead_up.start, loop.lead_up.stop],
            "doubt": loop.doubt and disclosure.text(loop.doubt),
        }
        for loop in loops
    ]


def decode_loops(
    encoded: Sequence[Mapping[str, Any]], runs: Sequence[StoredRun], arrays: ArrayReader
) -> list[Loop]:
    loops = []
    for each in encoded:
        layers, steps = list(map(_layer, each["layers"])), list(ints(each["steps"]))
        shape = len(layers), len(steps), len(QUANTITIES), len(FIELDS)
        rows = arrays[each["rows"]].astype(float).reshape(shape)
        if not np.isfinite(rows[..., :MIN]).all():
            raise ValueError("a count of elements is not finite")
        lead_up, doubt = range(*ints(each["lead_up"])), optional(str, each["doubt"])
        loops.append(Loop(runs[each["run"]].series, layers, steps, rows, lead_up, doubt))
    return loops


def _layer(encoded: Mapping[str, Any]) -> Layer:
    name, path, kind = (str(encoded[field]) for field in ("name", "path", "kind"))
    return Layer(name, path, kind, optional(str, encoded["parent"]))
