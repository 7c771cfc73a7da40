"""`Session`: nested fetches and a `feed_dict` in, NumPy values out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from nbtfdbg.formats.dump_files import DEVICE
from nbtfdbg.graph import slots
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.nesting import flatten, map_structure
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor, SparseTensorValue
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.feeds import FeedError, prepare_feeds
from nbtfdbg.runtime.observer import (
    GRAPH_WATCHERS,
    Guarded,
    Observer,
    Request,
    is_watched,
    watchers,
)
from nbtfdbg.runtime.options import ExtendedFetches, watchers_of
from nbtfdbg.runtime.profile import Profiler


class IndexedSlicesValue(NamedTuple):
    values: Any
    indices: Any
    dense_shape: Any


class Device(NamedTuple):
    """The memory limit is TensorFlow's nominal one for a CPU, and limits nothing."""

    name: str
    device_type: str
    memory_limit_bytes: int
    incarnation: int


class _Resolved(NamedTuple):
    """Fetches as the graph's own elements. The rest is as in a `Request`."""

    structure: Any
    tensors: tuple[Tensor, ...]
    targets: tuple[Operation, ...]
    callers: frozenset[Tensor | Operation] | None


class Session:
    """Runs a graph, and holds its variables. `config` is accepted and has no effect."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        if target:
            raise ValueError(
                f"This runtime works in this process, and cannot connect to {target!r}."
            )
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be an nbtfdbg.tf.Graph, not a {type(graph).__name__}.")
        self.graph = graph or get_default_graph()
        self._executor: Executor | None = Executor(self.graph)
        self._defaults = contextlib.ExitStack()
        self._last: _Resolved | None = None

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    @property
    def sess_str(self) -> bytes:
        return b""

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """Gives the values of `fetches` in the same structure, with None for an op."""
        executor = self.open_executor()
        structure, tensors, targets, callers = self._resolved(fetches)
        request = Request(tensors, targets, {}, None, callers)
        try:
            request.feeds = prepare_feeds(self.graph, feed_dict)
        except FeedError as error:
            request.refusal = error
        standing = (*watchers, *self.graph.get_collection(GRAPH_WATCHERS))
        chosen = (*(standing if is_watched.get() else ()), *watchers_of(options))
        observers: list[Observer] = [*map(Guarded, chosen)]
        if run_metadata is not None and options is not None and options.trace_level:
            observers.append(Profiler(run_metadata))
        results = executor.run(request, observers)
        return map_structure(dict(zip(tensors, results)).get, structure)

    def _resolved(self, fetches: Any) -> _Resolved:
        """A loop asks for the same list again and again."""
        last = self._last if type(fetches) is list else None
        if last and [*map(id, fetches)] == [*map(id, last.structure)]:
            return last
        wanted: dict[Tensor | Operation, None] = {}
        inner = structure = map_structure(lambda fetch: self._resolve(fetch, wanted), fetches)
        while isinstance(inner, ExtendedFetches):
            inner = inner.callers
        resolved = _Resolved(
            structure,
            tuple(element for element in wanted if isinstance(element, Tensor)),
            tuple(op for op in wanted if isinstance(op, Operation)),
            None if inner is structure else frozenset(flatten(inner)) - {None},
        )
        self._last = resolved if type(fetches) is list else None
        return resolved

    def open_executor(self) -> Executor:
        if self._executor is None:
            raise RuntimeError("This session is closed, so it cannot run anything.")
        return self._executor

    def _resolve(self, fetch: Any, wanted: dict[Tensor | Operation, None]) -> Any:
        if isinstance(fetch, SparseTensor):
            return SparseTensorValue(*(self._resolve(part, wanted) for part in fetch.parts))
        if isinstance(fetch, IndexedSlices):
            parts = (fetch.values, fetch.indices, fetch.dense_shape)
            return IndexedSlicesValue(
                *(p if p is None else self._resolve(p, wanted) for p in parts)
            )
        try:
            element = self.graph.as_graph_element(fetch)
        except KeyError as error:
            raise ValueError(f"Cannot fetch {fetch!r}. {error.args[0]}") from None
        except TypeError:
            raise TypeError(
                f"Cannot fetch {fetch!r:.60}, a {type(fetch).__name__}: a fetch is a tensor, an op "
                "or a name. Was its Python variable overwritten with an earlier run's result, or "
                "is it a gradient that does not exist?"
            ) from None
        wanted[element] = None
        return element

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """A function of the values for `feed_list` that runs `fetches`."""
        return callable_for(self, fetches, feed_list)

    def list_devices(self) -> list[Device]:
        return [Device(DEVICE, "CPU", 2**28, id(self.open_executor()))]

    @staticmethod
    def reset(target: str, containers: Any = None, config: Any = None) -> None:
        """Sessions here share no containers, so there is nothing to clear."""

    def close(self) -> None:
        self._executor = None

    def as_default(self) -> contextlib.AbstractContextManager[Self]:
        return slots.sessions.pushed(self)

    def __enter__(self) -> Self:
        self._defaults.enter_context(self.graph.as_default())
        return self._defaults.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._defaults.close()
        self.close()


def callable_for(session: Any, fetches: Any, feed_list: Sequence[Any] | None) -> Callable[..., Any]:
    def call(*values: Any, **options: Any) -> Any:
        return session.run(fetches, dict(zip(feed_list or (), values, strict=True)), **options)

    return call


class InteractiveSession(Session):
    """A session that is the default one until it is closed, so that `x.eval()` works."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        if graph is not None:
            self._defaults.enter_context(graph.as_default())
        self._defaults.enter_context(self.as_default())

    def close(self) -> None:
        self._defaults.close()
        super().close()
