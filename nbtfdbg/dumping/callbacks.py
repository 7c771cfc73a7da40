"""What a debug wrapper's callbacks are given, and what they answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nbtfdbg.dumping.watches import IDENTITY, WatchOptions


class OnSessionInitAction:
    PROCEED = "proceed"
    REMOTE_INSTR_LOOP = "remote_instr_loop"


class OnRunStartAction:
    DEBUG_RUN = "debug_run"
    PROFILE_RUN = "profile_run"
    NON_DEBUG_RUN = "non_debug_run"


class OnSessionInitRequest:
    def __init__(self, sess: Any) -> None:
        self.session = sess


@dataclass
class OnSessionInitResponse:
    action: str


@dataclass
class OnRunStartRequest:
    fetches: Any
    feed_dict: Any
    run_options: Any
    run_metadata: Any
    run_call_count: int
    is_callable_runner: bool = False


class OnRunStartResponse(WatchOptions):
    """`debug_urls` lists the `file://` folders to dump into. The rest is as in `WatchOptions`."""

    def __init__(
        self,
        action: str,
        debug_urls: list[str],
        debug_ops: str | Sequence[str] | None = IDENTITY,
        *more: Any,
        **named: Any,
    ) -> None:
        if not isinstance(debug_urls, list):
            raise TypeError(f"debug_urls must be a list, not a {type(debug_urls).__name__}.")
        self.action = action
        self.debug_urls = debug_urls
        super().__init__(debug_ops, *more, **named)


@dataclass
class OnRunEndRequest:
    performed_action: str
    run_metadata: Any = None
    client_graph_def: Any = None
    tf_error: Exception | None = None


class OnRunEndResponse:
    """It has no fields."""
