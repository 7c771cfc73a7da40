"""`tf.logging`. Messages go to the Python logger that `tf.get_logger` gives."""

from __future__ import annotations

import logging
from collections import Counter
from logging import DEBUG, ERROR, FATAL, INFO, WARN
from typing import Any

from nbtfdbg.graph.source import user_stack
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "DEBUG", "ERROR", "FATAL", "INFO", "WARN", "debug", "error", "fatal", "get_verbosity", "info",
    "log", "log_every_n", "log_first_n", "log_if", "set_verbosity", "warn", "warning",
]  # fmt: skip

_logger = logging.getLogger("nbtfdbg")
_calls_by_line: Counter[Any] = Counter()


class _Fallback(logging.Handler):
    """Prints what the program has set up no logging for, also below Python's usual WARNING."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers and logging.lastResort is not None:
            logging.lastResort.emit(record)


_logger.addHandler(_Fallback())

debug, info, warn, warning = _logger.debug, _logger.info, _logger.warning, _logger.warning
error, fatal, log = _logger.error, _logger.critical, _logger.log
get_verbosity, set_verbosity = _logger.getEffectiveLevel, _logger.setLevel


def get_logger() -> logging.Logger:
    return _logger


def log_if(level: int, msg: str, condition: Any, *args: Any) -> None:
    if condition:
        log(level, msg, *args)


def _earlier_calls() -> int:
    line = user_stack()[:1]
    _calls_by_line[line] += 1
    return _calls_by_line[line] - 1


def log_every_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() < n, *args)


__getattr__, __dir__ = namespace(__name__)
