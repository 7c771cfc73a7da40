"""Where we step into TensorFlow's sessions, and into the monitored sessions around them.

The patches stay while something records, and while a session that a wrapper or hook of ours has
met, or a traced graph, is open.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from nbtfdbg.engines.activation import admit_blind_spot
from nbtfdbg.engines.patches import Patches, SharedPatches
from nbtfdbg.engines.tensorflow import internals, sessions
from nbtfdbg.engines.tensorflow.sessions import Asked, Described
from nbtfdbg.hooks.delegate import SessionDelegate, innermost_session
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.options import ExtendedFetches, Watcher, observed, settings_of, watchers_of

Method = Callable[..., Any]


class _ThisRun(threading.local):
    # The fetches as they were given, and the watchers in the options.
    extras: tuple[Any, Sequence[Watcher]] = None, ()
    is_followed = False  # the call of the C library that comes next

    def __init__(self) -> None:
        self.watchers: dict[Any, list[Watcher]] = {}  # on their way through a hooked session


_this_run = _ThisRun()
_owners: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()


def install(patches: Patches, library: ModuleType) -> None:
    _patches.hold_with(patches)


def hold_while_open(owner: object) -> None:
    if owner not in _owners:
        holder = object()
        _owners[owner] = weakref.finalize(owner, _patches.release, holder)
        _patches.hold(holder)


def _patch(patches: Patches) -> None:
    patches.wrap(internals.BaseSession, "run", _run)
    patches.wrap(internals.BaseSession, "_do_run", _do_run)
    patches.wrap(internals.BaseSession, "_call_tf_sessionrun", _call_library)
    patches.observe(internals.SessionCallable, "__call__", before=_note_callable)
    patches.observe(internals.BaseSession, "close", before=sessions.finalize, after=_let_go)
    patches.wrap(internals.HookedSession, "run", _run_hooks)
    patches.wrap(internals.HookedSession, "_merge_run_options", _merge_options)
    patches.wrap(internals.WrappedSession, "run", _pass_inwards)
    patches.wrap(internals.Saver, "save", _save)


_patches = SharedPatches(_patch, admit_blind_spot)


def _run(
    original: Method,
    session: internals.BaseSession,
    fetches: Any,
    feed_dict: Any = None,
    options: Any = None,
    run_metadata: Any = None,
) -> Any:
    outer = _this_run.extras
    try:
        _this_run.extras = fetches, watchers_of(options)
        return original(session, fetches, feed_dict, settings_of(options), run_metadata)
    finally:
        _this_run.extras = outer


def _callers_of(fetches: Any) -> Any:
    while isinstance(fetches, ExtendedFetches) or _is_from_hooked_session(fetches):
        fetches = fetches[internals.CALLER_KEY] if isinstance(fetches, dict) else fetches.callers
    return fetches


def _is_from_hooked_session(fetches: Any) -> bool:
    """TensorFlow's asks for `{"caller": fetches, hook: its own, ...}`."""
    keys = fetches if isinstance(fetches, dict) else ()
    return [key for key in keys if not hasattr(key, "before_run")] == [internals.CALLER_KEY]


def _do_run(
    original: Method,
    session: internals.BaseSession,
    partial_run: Any,
    targets: list[Any],
    fetches: list[Any],
    feeds: dict[Any, Any],
    *options: Any,
) -> Any:
    if partial_run is not None:
        with guard("A partial run was not followed", admit_blind_spot):
            _pass_unseen(session, "partial_run")
        return original(session, partial_run, targets, fetches, feeds, *options)

    def execute(extra: Sequence[Any]) -> Any:
        try:
            _this_run.is_followed = True
            return original(session, None, targets, [*fetches, *extra], feeds, *options)
        finally:
            _this_run.is_followed = False

    def describe() -> Described:
        fed = {key.deref().name: value for key, value in feeds.items()}
        asked = Asked.of((t.name for t in fetches), (op.name for op in targets), fed)
        given, watchers = _this_run.extras
        if (callers := _callers_of(given)) is not given:
            names = internals.fetched_names(session.graph, callers)
            asked = asked._replace(callers=asked.callers.intersection(names))
        return Described(asked, fed, watchers)

    return sessions.follow(session, describe, execute)


def _call_library(
    original: Method,
    session: internals.BaseSession,
    options: Any,
    feeds: Any,
    fetches: Any,
    targets: Any,
    meta: Any,
) -> Any:
    """What `make_callable` gives for a step without feeds comes straight here."""

    def execute(extra: Sequence[Any]) -> Any:
        wanted = [*fetches, *map(internals.as_c_output, extra)]
        return original(session, options, feeds, wanted, targets, meta)

    def describe() -> Described:
        names = map(internals.c_output_name, fetches), map(internals.c_operation_name, targets)
        return Described(Asked.of(*names, ()), {})

    is_followed, _this_run.is_followed = _this_run.is_followed, False
    return execute(()) if is_followed or feeds else sessions.follow(session, describe, execute)


def _note_callable(callable: Any, /, *_: Any, **__: Any) -> None:
    _pass_unseen(internals.session_of(callable), "a callable that was made from CallableOptions")


def _pass_unseen(session: internals.BaseSession, way: str) -> None:
    admit_blind_spot(f"Some steps ran through {way}, and were not checked. Use Session.run.")
    sessions.expect_unseen_writes(session)


def _let_go(session: internals.BaseSession) -> None:
    if release := _owners.pop(session, None):
        release()


# TensorFlow's hooked session merges options field by field, so watchers are carried around it.


def _run_hooks(
    original: Method,
    hooked: internals.HookedSession,
    fetches: Any,
    feed_dict: Any = None,
    options: Any = None,
    run_metadata: Any = None,
) -> Any:
    _this_run.watchers[hooked] = list(watchers_of(options))
    try:
        return original(hooked, fetches, feed_dict, settings_of(options), run_metadata)
    finally:
        _this_run.watchers.pop(hooked, None)


def _merge_options(
    original: Method, hooked: internals.HookedSession, options: Any, incoming: Any
) -> None:
    _this_run.watchers.setdefault(hooked, []).extend(watchers_of(incoming))
    original(hooked, options, incoming)


def _pass_inwards(
    original: Method, wrapped: internals.WrappedSession, /, *arguments: Any, **keywords: Any
) -> Any:
    if watchers := _this_run.watchers.pop(wrapped, None):
        keywords["options"] = observed(keywords["options"], *watchers)
    return original(wrapped, *arguments, **keywords)


def _save(
    original: Method, saver: internals.Saver, /, sess: Any, *arguments: Any, **keywords: Any
) -> Any:
    """A saver refuses what is not derived from TensorFlow's own class of session."""
    if isinstance(sess, SessionDelegate):
        sess = innermost_session(sess)
    return original(saver, sess, *arguments, **keywords)
