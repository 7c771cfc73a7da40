"""Tells each recording which pipelines the program draws from."""

from __future__ import annotations

import weakref
from types import ModuleType

import tensorflow as tf

from nbtfdbg.engines.activation import this_thread, watches
from nbtfdbg.engines.keras.training import KerasJob
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.pipelines.python_calls import call_python
from nbtfdbg.engines.tensorflow.pipelines.reading import dataset_of, is_eager, pipeline_of
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runs.supplies import Supply

# Of the budget: for data that only we keep alive, and for the results of a pipeline's Python.
_HELD_SHARE, _PYTHON_SHARE = 0.125, 0.0625
_MOST_HELD = 64


def install(patches: Patches, library: ModuleType) -> None:
    patches.observe(internals.OwnedIterator, "__init__", before=_note_iterator)
    patches.observe(internals.OwnedMultiDeviceIterator, "__init__", before=_note_iterator)
    # For an iterator that was made before the recording began, and to know which one is in use.
    patches.observe(internals.OwnedIterator, "_next_internal", before=_note_draw)
    patches.wrap(internals.FuncRegistry, "__call__", call_python)


def _note_draw(iterator: tf.data.Iterator) -> None:
    if this_thread.job is None:
        _note_iterator(iterator, dataset_of(iterator))


def _note_iterator(
    iterator: object, dataset: tf.data.Dataset | None = None, *_: object, **__: object
) -> None:
    """The datasets that Keras makes of arrays are of no use, since the job has the arrays."""
    job = this_thread.job
    if dataset is None or (isinstance(job, KerasJob) and job.stream is None):
        return
    for store in (watch.store for watch in watches() if watch.observers is None):
        held = (each for each in store.supplies.held if each.job is job and each.end is None)
        if supply := next((each for each in held if each.dataset() is dataset), None):
            supply.last_run = len(store.runs)
        elif is_eager(dataset):
            with store.lock:
                _make_room(store)
                store.supplies.held += (_new_supply(store, dataset),)


def _new_supply(store: RunStore, dataset: tf.data.Dataset) -> Supply:
    job, pipeline, count = this_thread.job, pipeline_of(dataset), len(store.runs)
    pipeline.allow(int(_PYTHON_SHARE * store.memory.budget))
    if isinstance(job, KerasJob) and job.stream and not isinstance(job.stream(), tf.data.Dataset):
        for calls in pipeline.generators:  # Keras's own, which passes on what the user's gives
            calls.name_after([job.stream()])
    return Supply(pipeline, weakref.ref(dataset), job, count, count)


def _make_room(store: RunStore) -> None:
    """Checking the steps early ends a span, so it is done only to free much memory."""
    ours = [each for each in store.supplies.held if each.is_ours_alone]
    is_much = sum(each.pipeline.nbytes for each in ours) > _HELD_SHARE * store.memory.budget
    if is_much or len(ours) > _MOST_HELD:
        store.finalize()
        store.supplies.close(ours, store.screened())
