"""`DumpingDebugWrapperSession`, its base classes, and the hook that does the same."""

from __future__ import annotations

import abc
import functools
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tensorboard.compat.proto.config_pb2 import RunMetadata, RunOptions

from nbtfdbg.dumping import callbacks
from nbtfdbg.dumping.callbacks import OnRunStartAction, OnSessionInitAction
from nbtfdbg.dumping.disk import Disk, SessionRoot
from nbtfdbg.dumping.watches import Watch, WatchOptions
from nbtfdbg.dumping.writer import Dumper
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.hooks.delegate import SessionDelegate, innermost_session
from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext
from nbtfdbg.hooks.merging import merge_options
from nbtfdbg.hooks.monitored import MonitoredSession
from nbtfdbg.hooks.recoverable import is_op_error
from nbtfdbg.runtime.engines import let_watchers_in
from nbtfdbg.runtime.options import observed
from nbtfdbg.runtime.session import callable_for

_FILE_URL = "file://"
WatchFunction = Callable[[Any, Any], Any]
Response = TypeVar("Response")


class BaseDebugWrapperSession(SessionDelegate, abc.ABC):
    """Asks `on_run_start` how to make each run, and tells `on_run_end` how it went.

    Unless `pass_through_operrors` is set, a debugged run returns its `OpError` as its value.
    """

    def __init__(
        self,
        sess: Any,
        thread_name_filter: str | None = None,
        pass_through_operrors: bool | None = False,
        *,
        disk_budget: float | None = None,
        whole_sources: bool = False,
    ) -> None:
        super().__init__(sess)
        self._threads = re.compile(thread_name_filter or "")
        self._raises = pass_through_operrors
        self._dumper = Dumper(Disk(disk_budget), whole_sources)
        self._calls = 0
        self._calls_lock = threading.Lock()
        response = self.on_session_init(callbacks.OnSessionInitRequest(sess))
        action = _checked(response, callbacks.OnSessionInitResponse).action
        if action == OnSessionInitAction.REMOTE_INSTR_LOOP:
            raise NotImplementedError("A wrapper cannot take its instructions from afar.")
        if action != OnSessionInitAction.PROCEED:
            raise ValueError(f"{action!r} is not an OnSessionInitAction.")

    @abc.abstractmethod
    def on_session_init(self, request: callbacks.OnSessionInitRequest) -> Any:
        """Returns an `OnSessionInitResponse`."""

    @abc.abstractmethod
    def on_run_start(self, request: callbacks.OnRunStartRequest) -> Any:
        """Returns an `OnRunStartResponse`."""

    @abc.abstractmethod
    def on_run_end(self, request: callbacks.OnRunEndRequest) -> Any:
        """Returns an `OnRunEndResponse`."""

    @property
    def run_call_count(self) -> int:
        return self._calls

    def increment_run_call_count(self) -> None:
        with self._calls_lock:
            self._calls += 1

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: RunMetadata | None = None,
        callable_runner: Callable[..., Any] | None = None,
        callable_runner_args: Sequence[Any] | None = None,
        callable_options: Any = None,
    ) -> Any:
        """As `Session.run`. The last three arguments serve `make_callable`."""
        if callable_options is not None:
            if callable_runner is not None:
                raise ValueError("Give callable_runner or callable_options, not both.")
            callable_runner = functools.partial(self._run_callable_options, callable_options)
        if callable_runner is None:
            execute = functools.partial(self.session.run, fetches, feed_dict)
        elif feed_dict or (fetches is not None and flatten(fetches)):
            raise ValueError("A callable has its own fetches and feeds, so no others can be given.")
        else:
            execute = functools.partial(callable_runner, *(callable_runner_args or ()))
        self.increment_run_call_count()
        is_callable = callable_runner is not None
        if not _is_watched_thread(self._threads) or not (is_callable or flatten(fetches)):
            return execute(options=options, run_metadata=run_metadata)
        request = callbacks.OnRunStartRequest(
            fetches, feed_dict, options, run_metadata, self._calls, is_callable
        )
        response = _checked(self.on_run_start(request), callbacks.OnRunStartResponse)
        result, ending = self._perform(response, execute, options, run_metadata)
        _checked(self.on_run_end(ending), callbacks.OnRunEndResponse)
        return result

    def _perform(
        self, response: Any, execute: Callable[..., Any], options: Any, metadata: Any
    ) -> tuple[Any, callbacks.OnRunEndRequest]:
        action = response.action
        if action == OnRunStartAction.NON_DEBUG_RUN:
            return execute(options=options, run_metadata=metadata), _RunEnd(action)
        if action == OnRunStartAction.PROFILE_RUN:
            options = merge_options(options, [RunOptions(trace_level=RunOptions.FULL_TRACE)])
        elif action == OnRunStartAction.DEBUG_RUN:
            watch, folders = Watch.of(response), map(_folder_of, response.debug_urls)
            options = observed(options, *(self._dumper.watcher(each, watch) for each in folders))
        else:
            raise ValueError(f"{action!r} is not an OnRunStartAction.")
        ending = _RunEnd(action, RunMetadata() if metadata is None else metadata, self.graph)
        try:
            return execute(options=options, run_metadata=ending.run_metadata), ending
        except Exception as error:
            if self._raises or action == OnRunStartAction.PROFILE_RUN or not is_op_error(error):
                raise
            ending.tf_error = error
            return error, ending

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        return self._callable(callable_runner=callable_for(self.session, fetches, feed_list))

    def _make_callable_from_options(self, callable_options: Any) -> Callable[..., Any]:
        return self._callable(callable_options=callable_options)

    def _callable(self, **what: Any) -> Callable[..., Any]:
        def call(*values: Any, options: Any = None, run_metadata: Any = None) -> Any:
            return self.run(None, None, options, run_metadata, callable_runner_args=values, **what)

        return call

    def _run_callable_options(self, wanted: Any, *values: Any, **options: Any) -> Any:
        fetches = (list(wanted.fetch), list(wanted.target))
        result = callable_for(self.session, fetches, wanted.feed)(*values, **options)
        return result if is_op_error(result) else result[0]

    def run_step_fn(self, step_fn: Callable[[Any], Any]) -> Any:
        return step_fn(MonitoredSession.StepContext(self.session, self.run))

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> Any:
        raise NotImplementedError("A debug wrapper cannot make partial runs.")

    def partial_run(self, handle: Any, fetches: Any, feed_dict: Any = None) -> Any:
        return self.partial_run_setup(fetches)

    def list_devices(self, *arguments: Any, **keywords: Any) -> Any:
        return innermost_session(self).list_devices(*arguments, **keywords)

    def reset(self, *arguments: Any, **keywords: Any) -> None:
        innermost_session(self).reset(*arguments, **keywords)

    def should_stop(self) -> bool:
        if not hasattr(self.session, "should_stop"):
            raise ValueError(f"The wrapped {type(self.session).__name__} has no should_stop().")
        return self.session.should_stop()


class _RunEnd(callbacks.OnRunEndRequest):
    """Exports the graph only for a callback that reads it, since that costs more than a run."""

    def __init__(self, action: str, metadata: Any = None, graph: Any = None) -> None:
        self.performed_action, self.run_metadata, self._graph = action, metadata, graph

    @functools.cached_property
    def client_graph_def(self) -> Any:
        return None if self._graph is None else self._graph.as_graph_def()


class NonInteractiveDebugWrapperSession(BaseDebugWrapperSession):
    """Debugs every run, with the watches that `watch_fn(fetches, feed_dict)` gives."""

    def __init__(
        self,
        sess: Any,
        watch_fn: WatchFunction | None = None,
        thread_name_filter: str | None = None,
        pass_through_operrors: bool | None = False,
        *,
        disk_budget: float | None = None,
        whole_sources: bool = False,
    ) -> None:
        self._watch_fn = _watch_function(watch_fn)
        super().__init__(
            sess,
            thread_name_filter,
            pass_through_operrors,
            disk_budget=disk_budget,
            whole_sources=whole_sources,
        )

    @abc.abstractmethod
    def prepare_run_debug_urls(self, fetches: Any, feed_dict: Any) -> list[str]:
        """Where to dump the run that is about to start."""

    def on_session_init(self, request: callbacks.OnSessionInitRequest) -> Any:
        return callbacks.OnSessionInitResponse(OnSessionInitAction.PROCEED)

    def on_run_start(self, request: callbacks.OnRunStartRequest) -> Any:
        urls = self.prepare_run_debug_urls(request.fetches, request.feed_dict)
        watch = self._watch_fn(request.fetches, request.feed_dict)
        return callbacks.OnRunStartResponse(
            OnRunStartAction.DEBUG_RUN,
            [urls] if isinstance(urls, str) else urls,
            list(watch.debug_ops),
            *watch.patterns,
            watch.is_tolerant,
        )

    def on_run_end(self, request: callbacks.OnRunEndRequest) -> Any:
        return callbacks.OnRunEndResponse()


class DumpingDebugWrapperSession(NonInteractiveDebugWrapperSession):
    """Writes the tensors of each run to a new folder in `session_root`, in tfdbg's format.

    Past `disk_budget` bytes, or on a full disk, it warns once and runs on without dumping.
    Of the program it keeps only the statements that made ops, unless `whole_sources` is set.
    `log_usage` has no effect.
    """

    def __init__(
        self,
        sess: Any,
        session_root: str | os.PathLike[str],
        watch_fn: WatchFunction | None = None,
        thread_name_filter: str | None = None,
        pass_through_operrors: bool | None = None,
        log_usage: bool = True,
        *,
        disk_budget: float | None = None,
        whole_sources: bool = False,
    ) -> None:
        super().__init__(
            sess,
            watch_fn,
            thread_name_filter,
            pass_through_operrors,
            disk_budget=disk_budget,
            whole_sources=whole_sources,
        )
        self._root = SessionRoot(session_root, self._dumper.disk, may_hold_others=False)

    def prepare_run_debug_urls(self, fetches: Any, feed_dict: Any) -> list[str]:
        folder = self._root.new_run(fetches, feed_dict)
        return [] if folder is None else [_FILE_URL + folder]


class DumpingDebugHook(Hook):
    """Dumps as `DumpingDebugWrapperSession` does, for a monitored session or a `SessionWrapper`."""

    def __init__(
        self,
        session_root: str | os.PathLike[str],
        watch_fn: WatchFunction | None = None,
        thread_name_filter: str | None = None,
        log_usage: bool = True,
        *,
        disk_budget: float | None = None,
        whole_sources: bool = False,
    ) -> None:
        self._watch_fn = _watch_function(watch_fn)
        self._threads = re.compile(thread_name_filter or "")
        self._dumper = Dumper(Disk(disk_budget), whole_sources)
        self._root = SessionRoot(session_root, self._dumper.disk, may_hold_others=False)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        fetches, feed_dict, _ = run_context.original_args
        if _is_watched_thread(self._threads) and (folder := self._root.new_run(fetches, feed_dict)):
            let_watchers_in(run_context.session)
            watcher = self._dumper.watcher(folder, self._watch_fn(fetches, feed_dict))
            return SessionRunArgs(None, options=observed(None, watcher))
        return None


def _folder_of(url: str) -> str:
    if not url.startswith(_FILE_URL):
        raise ValueError(f"Dumps can only go to {_FILE_URL} URLs, not to {url!r}.")
    folder = url.removeprefix(_FILE_URL)
    os.makedirs(folder, exist_ok=True)
    return folder


def _watch_function(watch_fn: WatchFunction | None) -> Callable[[Any, Any], Watch]:
    if watch_fn is not None and not callable(watch_fn):
        raise TypeError(f"watch_fn must be callable, but it is a {type(watch_fn).__name__}.")

    def watch_for(fetches: Any, feed_dict: Any) -> Watch:
        given = None if watch_fn is None else watch_fn(fetches, feed_dict)
        if given is None or isinstance(given, tuple):
            given = WatchOptions(*given or ())
        if not hasattr(given, "debug_ops"):
            raise TypeError(f"watch_fn must return WatchOptions or a tuple, not {given!r:.60}.")
        return Watch.of(given)

    return watch_for


def _is_watched_thread(pattern: re.Pattern[str]) -> bool:
    return pattern.match(threading.current_thread().name) is not None


def _checked(response: Any, kind: type[Response]) -> Response:
    if not isinstance(response, kind):
        raise TypeError(f"A callback must return {kind.__name__}, not {type(response).__name__}.")
    return response
