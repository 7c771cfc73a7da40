"""Gathers one run's statistics in bounded memory, even if a loop in it never ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.runs.memory import table_bytes
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runtime.observer import Table


class RunTables:
    """Keeps every table until those of loops fill `room` bytes. From then on it keeps, for each
    group of ops, its last pass and those in which one of its tensors first has a NaN or Inf."""

    def __init__(self, room: int) -> None:
        self.is_cut = False
        self._room = room
        self._early: list[Table] = []
        self._late: dict[Any, Table] = {}
        self._seen_bad: dict[Any, np.ndarray] = {}

    def add(self, tables: Sequence[Table]) -> None:
        for table in tables:
            if self.is_cut:
                self._add_late(table)
                continue
            self._early.append(table)
            if table.iteration:
                self._room -= table_bytes(table)
                self.is_cut = self._room < 0

    def in_order(self) -> list[Table]:
        return [*self._early, *self._late.values()] if self.is_cut else self._early

    def _add_late(self, table: Table) -> None:
        layout = table.layout  # of which there is one for each set of shapes, so it is no key
        ops = (*layout.rows, *layout.variables, *layout.fixed)
        self._late.pop(ops, None)
        is_bad = table.rows[:, NONFINITE] > 0
        if np.count_nonzero(is_bad):
            seen = self._seen_bad.setdefault(ops, np.zeros_like(is_bad))
            if (is_bad > seen).any():
                seen |= is_bad
                self._late[ops, table.iteration] = table
                return
        self._late[ops] = table
