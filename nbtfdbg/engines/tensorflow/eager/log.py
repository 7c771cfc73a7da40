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
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot, watches
from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.data import fields_in
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager import kinds, leaves
from nbtfdbg.engines.tensorflow.eager.nodes import Callee, Node
from nbtfdbg.engines.tensorflow.eager.open_step import (
    FIRST_INPUT,
    MANY_OPS,
    Op,
    OpenStep,
    Tree,
    op_key,
)
from nbtfdbg.engines.tensorflow.eager.publishing import publish
from nbtfdbg.engines.tensorflow.eager.sites import NO_SITE, Site, frames_named, site_of
from nbtfdbg.engines.tensorflow.functions import functions_of, unpublished
from nbtfdbg.engines.tensorflow.internals import uid_of
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard

_MOST_OPS = 100_000  # in a training step, which is far more than any model's
_MANY_BYTES = 2**25
_INTERRUPTED = "An eager step was interrupted, so not all of it was checked."


class End(enum.Enum):
    """Why a step ends, which decides what its leaves count as."""

    UPDATE = enum.auto()  # no fault, unless Python reads them later
    CUT = enum.auto()  # faults if they are bad, unless the next step uses them
    FINAL = enum.auto()  # faults if they are bad


class Log:
    """It is a journal of each store, which may ask for the open step at any time.

    Hold `lock` around each use, since a recording that ends takes the open step of every thread.
    Only `step.follow` is too brief for a lock: its thread sets `is_following`, and then goes ahead
    unless the step `is_ending`. Whoever ends the step sets that, and then waits for the other.
    """

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.lock = threading.RLock()
        self.pauses = 0  # what runs meanwhile is part of another op
        self.depth = 0  # of calls that take or apply gradients
        self.writing: Site | None = None  # that of the running op, if it is a write of the step's
        self.callee: Callee | None = None  # the function that is running as an op of the step
        self.arguments: Sequence[Any] = ()  # of the op that is running, as they were given
        self.objection: Exception | None = None  # for the program, at its next op
        self.step = OpenStep(Tree())
        self._earlier: dict[int, tf.Tensor] = {}  # this step's variables among the `unpublished`
        self._cut: OpenStep | None = None  # the step before, if this one may yet use its leaves
        self._sighted: set[tuple[Site, bool]] = set()
        self.is_following = self.is_ending = False

    def add(
        self, op_type: Any, inputs: Sequence[Any], attrs: Any, outputs: Any, name: Any, site: Site
    ) -> None:
        step = self._whole_step()
        if len(step.path) >= MANY_OPS or step.held_bytes > _MANY_BYTES:
            step = self._step_with_room(op_type, site)
        wiring = [*map(step.slots.get, map(uid_of, inputs))]
        node = step.node.child_for(op_type, attrs, site, wiring, inputs)
        if node is None:
            if None in wiring and self._add_reads(op_type, inputs, site):
                return self.add(op_type, inputs, attrs, outputs, name, site)
            op = Op(op_type, inputs, attrs, outputs, name)
            node = step.new_node(op, site, self.depth > 0, self.callee)
        if not step.path:
            self._open()
        step.add(node, inputs, attrs, outputs)
        if node.feeds:
            self._note_feeds(node, inputs)
        if node.sweeps and len(step.leaves) > 1:
            leaves.sweep(step, self.is_in_training() or bool(step.gradients))

    def _whole_step(self) -> OpenStep:
        if self.step.is_torn:
            self.end(End.CUT)
        return self.step

    def _step_with_room(self, op_type: str | bytes, site: Site) -> OpenStep:
        step = self.step
        count, first = len(step.path), step.path[0]
        if self.writing or self.is_in_training() or (step.gradients and not step.has_updated):
            is_over = count >= _MOST_OPS and not self.writing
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

    def is_idle(self) -> bool:
        """As it is all through a `fit` whose steps are compiled."""
        return not (self._has_begun() or unpublished or self.depth or internals.is_tape_active())

    def _given(self) -> Iterator[Any]:
        """The inputs of the op that is running, before they were converted."""
        if arguments := self.arguments:
            for is_list, given in zip(kinds.takes_lists(arguments[1]), arguments[FIRST_INPUT:]):
                yield from given if is_list else [given]

    def _add_reads(self, op_type: Any, inputs: Sequence[tf.Tensor], site: Site) -> bool:
        """TensorFlow does not report the read of a variable that is given straight to an op."""
        has_read = False
        for number, (variable, value) in enumerate(zip(self._given(), inputs)):
            if (
                isinstance(variable, internals.ResourceVariable)
                and value.dtype is not tf.resource
                and uid_of(value) not in self.step.slots
            ):
                self.add(
                    "ReadVariableOp", [variable.handle], ("dtype", value.dtype), [value], None, site
                )
                read, has_read = self.step.node, True
                if read.is_plain and not (read.variables or any(kinds.takes_lists(op_type))):
                    read.read_for, read.read_into = op_key(site, op_type), number
        return has_read

    def _note_feeds(self, node: Node, inputs: Sequence[tf.Tensor]) -> None:
        self.use(inputs)
        # An array that is given straight to an op may share its memory with the tensor.
        if any(isinstance(each, np.ndarray) for each in self._given()):
            for number, _ in node.feeds:
                if internals.is_on_host(tensor := inputs[number]) and tensor.dtype.is_numeric:
                    self.step.copies[node.slot_of(number)] = np.array(internals.view_of(tensor))
        if not self.step.fields and running_job():
            for frame in frames_named(sys._getframe(), versions.STEP_FUNCTIONS)[:1]:
                found = fields_in(frame.f_locals["data"])
                fields = ((x, field) for field, x in found if isinstance(x, internals.EagerTensor))
                self.step.fields = {uid_of(tensor): field for tensor, field in fields}

    def use(self, tensors: Iterable[tf.Tensor]) -> None:
        """What is recorded next takes these, so a fault in one will show there."""
        if (cut := self._cut) is not None:
            for tensor in tensors:
                cut.leaves.pop(cut.slots.get(uid_of(tensor), -1), None)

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
        step = self._whole_step()
        is_of_step = not self.pauses and (step.computes or is_arithmetic)
        self.writing = site_of(sys._getframe()) if is_of_step else None
        if not self.writing:
            if not self.pauses and any(uid_of(each) in step.slots for each in handles):
                self.end(End.CUT)
            for watch in watches():
                functions_of(watch).before_writes(handles)
        for handle in handles if self.writing else ():
            if (uid := uid_of(handle)) not in unpublished and (dtype := self._dtype_of(handle)):
                self._earlier[uid] = handle
                is_spared = all(functions_of(each).can_do_without(handle) for each in watches())
                unpublished[uid] = None if is_spared else internals.read_variable(handle, dtype)

    def _dtype_of(self, handle: tf.Tensor) -> int | None:
        """Asking TensorFlow takes longer than the write."""
        dtypes = self.step.tree.dtypes
        if uid_of(handle) not in dtypes and (kind := internals.variable_type(handle)):
            dtypes[uid_of(handle)] = kind[0]
        return dtypes.get(uid_of(handle))

    def after_write(self) -> None:
        step, self.writing = self.step, None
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
        """Python has the value now."""
        if self.is_ending or not has_nonfinite(array):
            return
        site = site_of(sys._getframe())
        if site and (slot := self.step.derived_slot(tensor)) is not None:
            self.step.results[slot] = tensor
        elif site:
            self.use([tensor])
            self._sight(tensor, array, site)

    def _sight(self, tensor: tf.Tensor, array: np.ndarray, site: Site) -> None:
        """Has the run that made a bad tensor examined, the first time that a line comes by one."""
        key = site, bool(np.isnan(array).any())
        if key not in self._sighted:
            self._sighted.add(key)
            for watch in watches():
                watch.store.lineage.sight(uid_of(tensor), array)

    def end(self, why: End) -> None:
        if not (self._has_begun() or unpublished):
            return
        is_ours = threading.current_thread() is self.thread
        with self.lock:
            if self.is_ending or (is_ours and self.pauses):
                return
            if is_ours:
                self._end_dead_threads()
            try:
                self.is_ending = True
                while self.is_following and not is_ours and self.thread.is_alive():
                    time.sleep(0)
                if self._has_begun():
                    self._end(why)
            except BaseException:
                admit_blind_spot(_INTERRUPTED)
                raise
            finally:
                self.is_ending = False

    def _has_begun(self) -> bool:
        return bool(self.step.path or self._cut or self._earlier or self.step.is_torn)

    def _end(self, why: End) -> None:
        cut, self._cut = self._cut, None
        for slot, tensor in leaves.bad_leaves(cut).items() if cut else ():
            maker = cut and cut.maker_of(slot)
            self._sight(tensor, internals.view_of(tensor), maker.site if maker else NO_SITE)
        step, earlier, is_whole = self.step, self._earlier, False
        following = OpenStep(step.tree, step.slots)
        self.step, following.is_torn = following, True  # until `earlier` is dealt with
        try:
            if step.is_torn:
                if step.computes or earlier:
                    admit_blind_spot(_INTERRUPTED)
                return
            if why is End.FINAL and not step.has_updated:
                step.results |= leaves.final_results(step)
            if step.computes:
                self.objection = publish(step, earlier) or self.objection
            # An interrupt can come between a write and its report.
            is_whole = step.computes and len(earlier) <= len(step.written)
        finally:
            for key in earlier:
                unpublished.pop(key, None)
            for watch in watches():
                watch.store.journals.pop(self, None)
                if earlier and not is_whole:
                    functions_of(watch).after_writes(list(earlier.values()))
            self._earlier, following.is_torn = {}, False
        if why is End.CUT and step.leaves and not step.has_updated:
            step.feeds, step.handles, step.before, self._cut = {}, {}, (), step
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
        is_idle = is_ours and not (self.writing or self.is_in_training() or self.step.gradients)
        if is_idle or not self.thread.is_alive():
            with guard("An eager step was not recorded", admit_blind_spot):
                self.end(End.FINAL)
