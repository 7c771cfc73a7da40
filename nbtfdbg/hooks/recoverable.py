"""A session that is replaced, and its run repeated, after an error that may pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from nbtfdbg.graph.errors import AbortedError, OpError, UnavailableError
from nbtfdbg.hooks.hook import Hook
from nbtfdbg.hooks.wrapper import SessionWrapper
from nbtfdbg.runtime.engines import let_watchers_in
from nbtfdbg.tf import logging


class RecoverableSession(SessionWrapper):
    """Tries again without limit after `AbortedError` or `UnavailableError`, hooks included."""

    _recovers = True

    def __init__(self, session_creator: Any, hooks: Iterable[Hook] = ()) -> None:
        self._creator = session_creator
        super().__init__(self._retrying(self._create), hooks)

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        attempt = super().run
        return self._retrying(
            lambda: attempt(fetches, feed_dict, options, run_metadata), self._replace_session
        )

    def should_stop(self) -> bool:
        """A check that fails means stop, unless a new session may cure it."""
        try:
            return super().should_stop()
        except Exception as error:
            if not self._can_recover(error):
                return True
        self._replace_session()
        return False

    def _create(self) -> Any:
        session = self._creator.create_session()
        let_watchers_in(session)
        return session

    def _replace_session(self) -> None:
        with contextlib.suppress(Exception):
            self.session.close()
        self.session = self._retrying(self._create)

    def _retrying(self, action: Callable[[], Any], repair: Callable[[], None] | None = None) -> Any:
        while True:
            try:
                return action()
            except Exception as error:
                if not self._can_recover(error):
                    raise
                logging.warning(
                    "Trying again in a new session, after %s: %s", type(error).__name__, error
                )
            if repair:
                repair()

    def _can_recover(self, error: Exception) -> bool:
        return self._recovers and has_code(error, AbortedError, UnavailableError)


def is_op_error(error: object) -> bool:
    """Ours or TensorFlow's."""
    return isinstance(error, Exception) and hasattr(error, "error_code")


def has_code(error: object, *kinds: type[OpError]) -> bool:
    """Like `isinstance`, but true of TensorFlow's errors of those kinds as well."""
    return getattr(error, "error_code", None) in [kind.error_code for kind in kinds]
