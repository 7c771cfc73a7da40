"""One thread's eager ops, and where its steps end.

A step ends with its update: when an optimizer has applied the gradients, or the program has written
each variable that they were taken for. In Keras it ends with its batch. Other ops are cut into runs
before a function is called, or when they are many.
"""

from __future__ import annotations

import enum
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot, watches
from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.data import fields_in
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager.nodes import Callee
from nbtfdbg.engines.tensorflow.eager.open_step import MANY_OPS, Op, OpenStep, Tree
from nbtfdbg.engines.tensorflow.eager.publishing import publish
from nbtfdbg.engines.tensorflow.eager.sites import NO_SITE, Site, frames_named, site_of
from nbtfdbg.engines.tensorflow.functions import functions_of, unpublished
from nbtfdbg.engines.tensorflow.internals import uid_of
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard

_MOST_OPS = 100_000  # in a training step, which is far more than any model's
_MANY_BYTES = 2**25


class End(enum.Enum):
    """Why a step ends, which decides what its unused results count as."""

    UPDATE = enum.auto()  # nothing, unless Python reads them later
    CUT = enum.auto()  # results, unless the next ops use them
    FINAL = enum.auto()  # results


class Log:
    """It is a journal of each store, which may ask for the open step at any time."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.pauses = 0  # what runs meanwhile is part of another op, or of our own work
        self.depth = 0  # of calls that take or apply gradients
        self.is_writing = False  # the op that is running is a write of the step's
        self.callee: Callee | None = None  # the function that is running as an op of the step
        self.arguments: Sequence[Any] = ()  # of the op that is running, as they were given
        self.objection: Exception | None = None  # for the program, at its next op
        self.step = OpenStep(Tree())
        self._earlier: list[int] = []  # the keys of this step's variables among the `unpublished`
        self._last_slots: Mapping[int, int] = {}
        self._carried: dict[int, tf.Tensor] = {}  # by uid, from the step before
        self._is_awaiting = False  # those are results, unless this step uses them

    def add(
        self, op_type: Any, inputs: Sequence[Any], attrs: Any, outputs: Any, name: Any, site: Site
    ) -> None:
        step = self.step
        if len(step.path) >= MANY_OPS or step.held_bytes > _MANY_BYTES:
            step = self._step_with_room(op_type, site)
        wiring = [*map(step.slots.get, map(uid_of, inputs))]
        node = step.node.child_for(op_type, attrs, site, wiring, inputs)
        if node is None:
            if None in wiring and self._add_reads(inputs, site):
                return self.add(op_type, inputs, attrs, outputs, name, site)
            op = Op(op_type, inputs, attrs, outputs, name)
            node = step.new_node(op, site, self._last_slots, self.depth > 0, self.callee)
        if node.feeds:
            self._note_feeds(inputs)
        if not step.path:
            self._open()
        step.add(node, inputs, attrs, outputs)

    def _step_with_room(self, op_type: str | bytes, site: Site) -> OpenStep:
        step = self.step
        count, first = len(step.path), step.path[0]
        if self.is_writing or self.is_in_training() or (step.gradients and not step.has_updated):
            is_over = count >= _MOST_OPS and not self.is_writing
        else:
            is_round = (first.op_type, first.site) == (op_type, site)
            is_over = is_round or count >= 2 * MANY_OPS or step.held_bytes > 2 * _MANY_BYTES
        if is_over:
            self.end(End.CUT)
        return self.step

    def is_in_training(self) -> bool:
        return bool(
            self.depth or internals.is_tape_active() or (self.step.computes and running_job())
        )

    def _add_reads(self, inputs: Sequence[tf.Tensor], site: Site) -> bool:
        """TensorFlow does not report the read of a variable that is given straight to an op."""
        given: list[Any] = []
        for argument in self.arguments[3:]:
            given += argument if type(argument) in (list, tuple) else [argument]
        self.arguments, has_read = (), False
        for variable, value in zip(given, inputs):
            if isinstance(variable, internals.ResourceVariable) and value.dtype is not tf.resource:
                self.add(
                    "ReadVariableOp", [variable.handle], ("dtype", value.dtype), [value], None, site
                )
                self.step.node.is_plain, has_read = False, True
        return has_read

    def _note_feeds(self, inputs: Sequence[tf.Tensor]) -> None:
        self.use(inputs)
        if not self.step.fields and running_job():
            for frame in frames_named(sys._getframe(), versions.STEP_FUNCTIONS)[:1]:
                found = fields_in(frame.f_locals["data"])
                fields = ((x, field) for field, x in found if isinstance(x, internals.EagerTensor))
                self.step.fields = {uid_of(tensor): field for tensor, field in fields}

    def use(self, tensors: Iterable[tf.Tensor]) -> None:
        """What is recorded next takes these, so a fault in one will show there."""
        for tensor in tensors if self._carried else ():
            self._carried.pop(uid_of(tensor), None)

    def _open(self) -> None:
        self.step.started, self.step.job = time.perf_counter(), running_job()
        self._end_dead_threads()
        for watch in watches():
            watch.store.journals[self] = None

    def _end_dead_threads(self) -> None:
        """What they wrote comes before this thread's next step."""
        for watch in watches()[:1] if unpublished else ():
            for log in list(watch.store.journals):
                if isinstance(log, Log) and log is not self and not log.thread.is_alive():
                    log.end(End.FINAL)

    def before_write(self, handles: Sequence[tf.Tensor], is_arithmetic: bool) -> None:
        """Keeps the values that the step began with. A bare assignment is no step."""
        step = self.step
        self.is_writing = not self.pauses and site_of(sys._getframe()) is not None
        self.is_writing &= step.computes or is_arithmetic
        if not self.is_writing:
            if not self.pauses and any(uid_of(each) in step.slots for each in handles):
                self.end(End.CUT)
            for watch in watches():
                functions_of(watch).before_writes(handles)
        for handle in handles if self.is_writing else ():
            if (uid := uid_of(handle)) not in unpublished and (dtype := self._dtype_of(handle)):
                self._earlier.append(uid)
                unpublished[uid] = internals.read_variable(handle, dtype)

    def _dtype_of(self, handle: tf.Tensor) -> int | None:
        """Asking TensorFlow takes longer than the write."""
        dtypes = self.step.tree.dtypes
        if uid_of(handle) not in dtypes and (kind := internals.variable_type(handle)):
            dtypes[uid_of(handle)] = kind[0]
        return dtypes.get(uid_of(handle))

    def after_write(self) -> None:
        step, self.is_writing = self.step, False
        if step.trained and not step.trained.isdisjoint(step.written):
            step.has_updated = True
            if not self.depth and step.trained <= step.written:
                self._end_update()

    def took_gradients(
        self, target: object, sources: Sequence[Any], gradients: Sequence[Any]
    ) -> None:
        step = self.step
        if (slot := step.derived_slot(target)) is not None and not running_job():
            step.results[slot], step.names[slot] = target, "loss"
        for source, gradient in zip(sources, gradients):
            values = getattr(gradient, "values", gradient)
            if (slot := step.derived_slot(values)) is not None:
                step.leaves[slot] = values
                step.held_bytes += internals.size_of(values)
                is_variable = hasattr(source, "assign")
                handles = versions.handles_of(source) if is_variable else []
                trained = {step.slots[x] for x in map(uid_of, handles) if x in step.slots}
                step.trained |= trained
                step.gradients |= {slot} if trained else set()

    def applied_gradients(self) -> None:
        """A step with two optimizers goes on until the other has had its gradients too."""
        step = self.step
        step.has_updated = step.computes
        if not self.depth and step.has_updated and step.gradients.isdisjoint(step.leaves):
            self._end_update()

    def before_tape(self) -> None:
        if self.step.has_updated and not (self.depth or internals.is_tape_active()):
            self._end_update()
        elif self.step.gradients and self._is_large() and not self.is_in_training():
            self.end(End.CUT)  # a loop that takes gradients, and may never apply them

    def _is_large(self) -> bool:
        return len(self.step.path) >= MANY_OPS or self.step.held_bytes > _MANY_BYTES

    def _end_update(self) -> None:
        if not (running_job() or internals.is_tape_active()):
            self.end(End.UPDATE)

    def end_batch(self, logs: object) -> None:
        step = self.step
        for name, value in logs.items() if isinstance(logs, dict) else ():
            if (slot := step.derived_slot(value)) is not None:
                step.results[slot], step.names[slot] = value, str(name)
        self.end(End.UPDATE if step.results else End.FINAL)

    def was_read(self, tensor: tf.Tensor, array: np.ndarray) -> None:
        """Python has the value now. One that is finite need not be kept to be checked."""
        step, uid = self.step, uid_of(tensor)
        if uid in self._carried:
            del self._carried[uid]
            if has_nonfinite(np.asarray(array)):
                self._take_up(tensor)
        elif (slot := step.derived_slot(tensor) if uid in step.slots else None) is not None:
            if has_nonfinite(np.asarray(array)):
                step.results[slot] = tensor
            elif len(step.leaves) > 1 and slot not in step.gradients:
                step.leaves.pop(slot, None)

    def _take_up(self, tensor: tf.Tensor) -> None:
        """Makes a result of what the step before left. The diagnosis follows it back there."""
        step, copy = self.step, internals.copy_of(tensor)
        op = Op("Identity", [tensor], ("T", tensor.dtype), [copy])
        node = step.new_node(op, NO_SITE, {uid_of(tensor)}, False, None)
        node.computes = node.is_derived = True
        self._open()
        step.add(node, op.inputs, op.attrs, op.outputs)
        step.results[node.first_output] = copy

    def end(self, why: End) -> None:
        if not self.pauses and self.thread.is_alive():
            self._end_dead_threads()
        if self.pauses or not (self.step.path or self._is_awaiting):
            return
        try:
            self.pauses += 1
            self._end(why)
        except BaseException:
            admit_blind_spot("An eager step was interrupted, so not all of it was checked.")
            raise
        finally:
            self.pauses -= 1

    def _end(self, why: End) -> None:
        if self._is_awaiting:
            for tensor in self._carried.values():
                if has_nonfinite(internals.view_of(tensor)):
                    self._take_up(tensor)
        step, earlier, self._earlier = self.step, self._earlier, []
        self.step, self._last_slots = OpenStep(step.tree), step.slots
        why = End.UPDATE if step.has_updated or step.error else why
        if why is End.FINAL:
            step.results |= step.leaves
        unused = {slot: x for slot, x in step.leaves.items() if slot not in step.results}
        self._carried = {uid_of(tensor): tensor for tensor in unused.values()}
        self._is_awaiting = why is End.CUT and bool(unused)
        is_whole = False
        try:
            if step.computes:
                self.objection = publish(step, unused, earlier)
            # An interrupt can come between a write and its report.
            is_whole = step.computes and len(earlier) <= len(step.written)
        finally:
            for key in earlier:
                unpublished.pop(key, None)
            for watch in watches():
                watch.store.journals.pop(self, None)
                if earlier and not is_whole:
                    functions_of(watch).after_writes(list(step.handles.values()))
        if self._is_awaiting:
            self._open()

    def raise_objection(self) -> None:
        """A step may end anywhere in our code, and an error must not be raised from there."""
        if self.objection is not None and not self.pauses:
            objection, self.objection = self.objection, None
            raise objection

    def flush(self) -> None:
        self.finalize()

    def finalize(self) -> None:
        """Another thread's step is not cut short, and nor is one that is training."""
        is_ours = threading.current_thread() is self.thread
        is_idle = is_ours and not (self.is_writing or self.is_in_training() or self.step.gradients)
        if is_idle or not self.thread.is_alive():
            with guard("An eager step was not recorded", admit_blind_spot):
                self.end(End.FINAL)
