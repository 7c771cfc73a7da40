"""`tf.summary.FileWriter`: summaries and graphs, as the events that TensorBoard reads."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event

from nbtfdbg.formats.events import EventFileWriter


class FileWriter:
    """Each event is on disk when its call returns, so the arguments on queueing have no effect."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir = os.fspath(logdir)
        self._suffix = filename_suffix or ""
        self._file = EventFileWriter(self._logdir, self._suffix)
        self._is_closed = False
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def has_file(self) -> bool:
        return self._file.path.exists()

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self._file.write(Event.FromString(event.SerializeToString()))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """`summary` is what a run gave for a summary op, or a `Summary` message."""
        self._add("summary", summary, global_step)

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        self._add("session_log", session_log, global_step)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        graph = graph_def if graph is None else graph
        if hasattr(graph, "as_graph_def"):
            graph = graph.as_graph_def(add_shapes=True)
        self._file.write(Event(graph_def=_serialized(graph), step=_step(global_step)))

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        self._file.write(Event(meta_graph_def=_serialized(meta_graph_def), step=_step(global_step)))

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        tagged = {"tag": tag, "run_metadata": _serialized(run_metadata)}
        self._file.write(Event(tagged_run_metadata=tagged, step=_step(global_step)))

    def flush(self) -> None:
        """Nothing is ever waiting to be written."""

    def close(self) -> None:
        self._is_closed = True

    def reopen(self) -> None:
        """After `close`, goes on in a new file."""
        if self._is_closed:
            self._file, self._is_closed = EventFileWriter(self._logdir, self._suffix), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add(self, field: str, message: Any, global_step: Any) -> None:
        event = Event(step=_step(global_step))
        getattr(event, field).MergeFromString(_serialized(message))
        self._file.write(event)


def _step(global_step: Any) -> int:
    return 0 if global_step is None else int(global_step)


def _serialized(message: Any) -> bytes:
    """Messages go by their bytes, as TensorFlow's classes are not TensorBoard's."""
    if isinstance(message, bytes):
        return message
    if not hasattr(message, "SerializeToString"):
        raise TypeError(
            f"A FileWriter takes messages or their bytes, not {message!r:.60}. "
            "For a summary op, pass what Session.run gave for it."
        )
    return message.SerializeToString()


class FileWriterCache:
    """One writer for each folder, since TensorBoard follows only the newest file in it."""

    _writers: dict[Path, FileWriter] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls, logdir: str | os.PathLike[str]) -> FileWriter:
        folder = Path(logdir).expanduser().resolve()
        with cls._lock:
            writer = cls._writers.get(folder)
            # A notebook often deletes its logs before it trains again.
            if writer is None or not writer.has_file():
                writer = cls._writers[folder] = FileWriter(folder)
            return writer

    @classmethod
    def clear(cls) -> None:
        with cls._lock:
            cls._writers.clear()
