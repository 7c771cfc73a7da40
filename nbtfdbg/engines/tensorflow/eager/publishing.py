"""Hands a step that has ended to each recording, as if it were a call of a function."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import Watch, watches
from nbtfdbg.engines.keras.specs import spec_of
from nbtfdbg.engines.tensorflow import internals, taps
from nbtfdbg.engines.tensorflow.calls import Listener, Plan, Taken, listened_to
from nbtfdbg.engines.tensorflow.eager.graphs import Result
from nbtfdbg.engines.tensorflow.eager.nodes import Node
from nbtfdbg.engines.tensorflow.eager.open_step import OpenStep
from nbtfdbg.engines.tensorflow.eager.sites import Site
from nbtfdbg.engines.tensorflow.eager.steps import EagerStep
from nbtfdbg.engines.tensorflow.functions import Resource, functions_of, unpublished
from nbtfdbg.engines.tensorflow.internals import uid_of
from nbtfdbg.engines.tensorflow.kernels import as_array, value_of
from nbtfdbg.engines.tensorflow.transfers import array_for
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard

# A step that is like no earlier one takes memory that is never freed: about this much for each op.
_NODE_BYTES, _BUDGET_SHARE, _FEWEST_NODES = 1200, 0.25, 30_000
_OPS_PER_FEED = 2


class _Known(NamedTuple):
    step: EagerStep
    variables: dict[Operation, Resource]


class _Ended(NamedTuple):
    step: OpenStep
    results: tuple[Result, ...]
    values: list[tf.Tensor]
    is_kept: bool


def publish(step: OpenStep, earlier: Iterable[int]) -> Exception | None:
    """`earlier` are its variables among the `unpublished`, which it takes out of those. Gives an
    error for the program, if it is to stop."""
    tensors = dict(sorted(step.results.items()))
    results = tuple(
        Result(slot, step.names.get(slot, "result"), internals.dtype_number_of(x))
        for slot, x in tensors.items()
    )
    is_kept = not step.is_new or step.error is not None or _is_news(step, tensors.values())
    ended = _Ended(step, results, list(tensors.values()), is_kept)
    listeners = []
    for watch in watches():
        with guard("An eager step was not recorded", watch.store.admit) as attempt:
            listeners.append(watch.part(_Eager, lambda w=watch: _Eager(w)).listener_for(ended))  # type: ignore[misc]
        if attempt.has_failed:
            functions_of(watch).after_writes([step.handles[slot] for slot in step.written])

    def reveal() -> list[tf.Tensor]:
        for key in earlier:
            unpublished.pop(key, None)
        return ended.values

    try:
        listened_to(listeners, reveal, lambda: step.error)
    except Exception as objection:
        return objection
    return None


def _is_news(step: OpenStep, results: Iterable[tf.Tensor]) -> bool:
    """Whether a step that there is no room for has a NaN or Inf that the one before it lacked."""
    handles = (step.handles[slot] for slot in step.written)
    left = (value_of(x, kind[0]) for x in handles if (kind := internals.variable_type(x)))
    arrays = [*((True, as_array(x)) for x in results), *((False, x) for x in left)]
    now = {(is_result, bool(np.isnan(x).any())) for is_result, x in arrays if has_nonfinite(x)}
    before, step.tree.badness = step.tree.badness, now
    return not now <= before


class _Eager:
    """What one recording knows of eager steps."""

    def __init__(self, watch: Watch) -> None:
        self._store, self._functions = watch.store, functions_of(watch)
        self._known: dict[Hashable, _Known] = {}
        self._runs: dict[Hashable, Runs] = {}
        self._loops: dict[Site, Hashable] = {}  # by where their steps start
        self._most_nodes = max(
            watch.store.memory.budget * _BUDGET_SHARE / _NODE_BYTES, _FEWEST_NODES
        )

    def listener_for(self, ended: _Ended) -> tuple[Listener, Plan]:
        step, loop = ended.step, _loop_of(ended.step)
        start = next(node.site for node in step.path if node.computes)
        if step.error is not None and step.job is None:  # so it never came to its update
            loop = self._loops.get(start, loop)
        self._loops[start] = loop
        if not ended.is_kept:
            return self._functions.listener, self._unkept_plan(ended, loop)
        key = loop, step.node, ended.results
        if (known := self._known.get(key)) is None:
            known = self._known[key] = self._new_step(step, loop, step.path, ended.results)
            step.tree.size += _OPS_PER_FEED * (
                len(step.feeds) + len(step.handles) + len(ended.results)
            )
            step.tree.is_full = step.tree.size > self._most_nodes
        outline = known.step.outline
        fed = {op.outputs[0]: slot for slot, op in outline.feeds.items()}
        feeds = {
            t: step.copies[n] if n in step.copies else _kept(step.feeds[n]) for t, n in fed.items()
        }
        uids = {tensor: uid_of(step.feeds[slot]) for tensor, slot in fed.items()}
        drawn = taps.by_op(known.step.taps, [x for each in step.drawn.values() for x in each])
        taken = [Taken(None if step.error else ended.values, drawn, made=step.made())]
        seconds = time.perf_counter() - step.started
        plan = Plan(
            known.step,
            feeds,
            known.variables,
            lambda _: taken,
            seconds=seconds,
            job=step.job,
            uids=uids,
        )
        return self._functions.listener, plan

    def _unkept_plan(self, ended: _Ended, loop: Hashable) -> Plan:
        """It has no new NaN or Inf. All that is kept is that it used its variables."""
        key = loop, frozenset(map(uid_of, ended.step.handles.values()))
        if (known := self._known.get(key)) is None:
            step = ended.step
            known = self._known[key] = self._new_step(step, loop, _reads_in(step.path), ())
            known.step.written, known.step.writes = known.step.variables, True
        return Plan(
            known.step,
            {},
            known.variables,
            lambda _: [Taken([], is_kept=False, made=ended.step.made())],
            job=ended.step.job,
        )

    def _new_step(
        self, step: OpenStep, loop: Hashable, path: list[Node], results: tuple[Result, ...]
    ) -> _Known:
        job, runs = step.job, self._runs.setdefault(loop, Runs())
        fields = {step.slots[uid]: field for uid, field in step.fields.items() if uid in step.slots}
        name = job.phase if job else "eager step" if step.has_updated else "eager ops"
        made = EagerStep(name, runs, path, results, list(fields))
        outline = made.outline
        ops = {id(step.handles[slot]): op for slot, op in outline.variables.items()}
        with guard("Keras could not be asked about an eager step", self._store.admit):
            outline.graph.model = spec = spec_of(job.model() if job else None, ops, _called(path))
            fed = ((outline.feeds.get(slot), field) for slot, field in fields.items())
            spec.fields = {op.outputs[0]: field for op, field in fed if op}
        if not made.can_advance:
            self._store.admit(
                "An eager step calls a function that draws random numbers or reads from outside, "
                "so it cannot be replayed exactly. Its results and variables were checked."
            )
        with self._store.lock:
            self._store.add_series(made, made.series)
        variable = self._functions.variable
        return _Known(made, {op: variable(step.handles[n]) for n, op in outline.variables.items()})


def _called(path: list[Node]) -> list[object] | None:
    """What a function calls was not seen."""
    if any(node.callee for node in path):
        return None
    found = {id(each): each for node in path for ref in node.called if (each := ref()) is not None}
    return list(found.values())


def _reads_in(path: list[Node]) -> list[Node]:
    """A path that only reads the same variables, in the same slots."""
    return [
        Node(
            "ReadVariableOp",
            ("dtype", variable.dtype),
            variables=[(0, variable)],
            sources=[node.sources[position]],
            first_output=-1,
            output_types=[variable.dtype],
            name="ReadVariableOp",
        )
        for node in path
        for position, variable in node.variables
    ]


def _loop_of(step: OpenStep) -> Hashable:
    """What is the same for the steps of one loop, whichever paths they take."""
    if job := step.job:
        return job.model, job.phase
    if step.has_updated:
        return frozenset(uid_of(step.handles[slot]) for slot in step.trained or step.written)
    return next(node.site for node in step.path if node.computes)


def _kept(tensor: tf.Tensor) -> object:
    return None if tensor.dtype is tf.resource else array_for(tensor)
