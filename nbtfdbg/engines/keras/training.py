"""Follows `fit`, `evaluate` and `predict`: the job, epoch and batch that each step belongs to."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from nbtfdbg.engines.activation import admit_blind_spot, this_thread, watches
from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.data import Arrays, OneBatch, stream_in
from nbtfdbg.engines.keras.specs import fit_spec_of
from nbtfdbg.engines.patches import Patches
from nbtfdbg.graph.source import user_stack
from nbtfdbg.runs.jobs import PREDICTION, TRAINING, VALIDATION, Job
from nbtfdbg.runtime.guard import guard

JOB_METHODS = {
    "fit": TRAINING,
    "evaluate": VALIDATION,
    "predict": PREDICTION,
    "train_on_batch": TRAINING,
    "test_on_batch": VALIDATION,
    "predict_on_batch": PREDICTION,
}
_NOT_FOLLOWED = "A call of Keras was not followed"
_epochs: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class Fit:
    model: weakref.ref[versions.Model]
    is_running: bool = True

    def stop(self) -> bool:
        """Has it return, as early stopping does. False if it has ended already."""
        if self.is_running and (model := self.model()) is not None:
            model.stop_training = True
        return self.is_running


@dataclass(eq=False, kw_only=True)
class KerasJob(Job):
    """`fit` is the one that it is, or is part of."""

    model: weakref.ref[versions.Model]
    fit: Fit | None = None
    has_progress_bar: bool = False
    is_one_batch: bool = False
    has_begun: bool = False
    validation: KerasJob | None = None
    stream: weakref.ref[object] | None = None  # what it draws from, unless that is arrays


def running_job() -> KerasJob | None:
    """The one whose step this thread is taking. Callbacks run between steps."""
    job = this_thread.job
    return job if isinstance(job, KerasJob) and (job.is_one_batch or this_thread.position) else None


def fit_around(job: Job | None) -> Fit | None:
    """The one that a run's job is part of, or else the one whose callback this thread is in."""
    jobs = (each for each in (job, this_thread.job) if isinstance(each, KerasJob))
    return next((each.fit for each in jobs if each.fit), None)


def is_drawing_progress() -> bool:
    return isinstance(this_thread.job, KerasJob) and this_thread.job.has_progress_bar


def install(patches: Patches, keras: ModuleType) -> None:
    for method in JOB_METHODS:
        patches.wrap(keras.Model, method, functools.partial(_follow, method))
    callbacks = keras.callbacks.CallbackList
    patches.observe(callbacks, "on_epoch_begin", before=_begin_epoch)
    for phase in ("train", "test", "predict"):
        patches.observe(callbacks, f"on_{phase}_batch_begin", after=_begin_batch)
    # A batch that finds the data at an end has no end of its own.
    for ending in ("train_batch", "test_batch", "predict_batch", "epoch", "test", "predict"):
        patches.observe(callbacks, f"on_{ending}_end", before=_leave_batch)
    patches.observe(keras.Model, versions.totals_method(keras), before=_leave_batch)
    patches.observe(callbacks, "on_train_end", before=_end_training)
    patches.on_undo(_leave_batch)


def _follow(method: str, original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    outer, position, job = this_thread.job, this_thread.position, None
    with guard(_NOT_FOLLOWED, admit_blind_spot):
        given = _by_name(original, arguments, keywords)
        job = _job_for(method, arguments[0], given, outer)
    try:
        this_thread.job = job
        return original(*arguments, **keywords)
    finally:
        this_thread.job, this_thread.position = outer, position  # an error leaves a batch open
        if job and job.fit and method == "fit":
            job.fit.is_running = False
            if job.has_begun:  # so Keras has accepted its arguments
                with guard(_NOT_FOLLOWED, admit_blind_spot):
                    job.fit_spec = fit_spec_of(arguments[0], given)
        is_part_of_outer = isinstance(outer, KerasJob) and outer.validation is job
        if job and not (job.is_one_batch or is_part_of_outer):
            with guard(_NOT_FOLLOWED, admit_blind_spot):
                _end(job)


_signature_of = functools.lru_cache(maxsize=32)(inspect.signature)


def _by_name(method: Callable[..., Any], arguments: Any, keywords: Any) -> dict[str, Any]:
    """If they do not fit the method, Keras will say so."""
    return dict(zip(_signature_of(method).parameters, arguments)) | keywords


def _job_for(
    method: str, model: versions.Model, given: dict[str, Any], outer: Job | None
) -> KerasJob | None:
    keras = versions.library_of(model)
    if (backend := keras.backend.backend()) != "tensorflow":
        admit_blind_spot(f"Keras ran on its {backend} backend. Only its TensorFlow one is checked.")
        return None
    is_from_fit = isinstance(given.get("callbacks"), keras.callbacks.CallbackList)
    if is_from_fit and method == "evaluate" and isinstance(outer, KerasJob) and outer.validation:
        return outer.validation
    job = KerasJob(JOB_METHODS[method], user_stack(), model=weakref.ref(model))
    job.is_keras2 = versions.is_keras2(keras)
    job.is_one_batch = method.endswith("_on_batch")
    job.has_progress_bar = not job.is_one_batch and given.get("verbose", "auto") in ("auto", 1)
    job.fit = Fit(job.model) if method == "fit" else fit_around(outer)
    parts = [given.get(name) for name in ("x", "y", "sample_weight")]
    job.data = OneBatch(parts) if job.is_one_batch else Arrays(parts)
    job.stream = None if job.is_one_batch else stream_in(parts[0])
    if method == "fit":
        held_out = given.get("validation_data")
        data = job.data if held_out is None else Arrays(held_out)  # a split is of the same arrays
        job.validation = dataclasses.replace(job, phase=VALIDATION, data=data)
        job.validation.stream = stream_in(held_out)
    return job


def _end(job: KerasJob) -> None:
    """The user's arrays may now be changed or freed, so what a finding needs of them is taken."""
    jobs = [each for each in (job, job.validation) if each and isinstance(each.data, Arrays)]
    try:
        for watch in watches():
            watch.store.finalize()
            for run, *_ in watch.store.screened().suspects:
                if run.job in jobs and run.job.data and run.has_values:
                    run.job.data.examples_in(run.batch())
            with watch.store.lock:
                supplies = watch.store.supplies
                supplies.close((x for x in supplies.held if x.job in jobs), watch.store.screened())
    finally:
        for each in jobs:
            assert isinstance(each.data, Arrays)
            each.data.let_go()


def _begin_epoch(callbacks: object, epoch: int, logs: object = None) -> None:
    _epochs[callbacks] = epoch
    if isinstance(job := this_thread.job, KerasJob):
        job.has_begun = True


def _begin_batch(callbacks: object, batch: int, logs: object = None) -> None:
    epoch = _epochs.get(callbacks)
    this_thread.position = {"batch": batch} if epoch is None else {"epoch": epoch, "batch": batch}


def _leave_batch(*_: object, **__: object) -> None:
    this_thread.position = None


def _end_training(callbacks: object, logs: object = None) -> None:
    """Reads the variables before a callback restores others, or the model is discarded."""
    for watch in watches():
        watch.store.finalize()
