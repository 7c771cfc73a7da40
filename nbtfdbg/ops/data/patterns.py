"""Regular expressions, in RE2's syntax as in TensorFlow."""

from __future__ import annotations

import functools
import re
from typing import Any

from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.data.strings import define_for_each

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@functools.lru_cache(maxsize=256)
def _compiled(pattern: bytes) -> Any:
    import re2  # few graphs need it, and every process would pay for the import

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


def _rewritten(match: Any, rewrite: bytes) -> bytes:
    def expand(escape: re.Match[bytes]) -> bytes:
        if escape[1] == b"\\":
            return escape[1]
        if not escape[1].isdigit() or int(escape[1]) > match.re.groups:
            raise ValueError(f"{escape[0]!r} in the rewrite names no group of the pattern")
        return match[int(escape[1])] or b""

    return _ESCAPE.sub(expand, rewrite)


def _replace(op: Operation, text: bytes, *given: bytes) -> bytes:
    pattern, rewrite = given or (op.get_attr("pattern"), op.get_attr("rewrite"))
    pieces, end = list[bytes](), 0
    for match in _compiled(pattern).finditer(text):
        start = match.start()
        # An empty match does not count right after another match, or inside a character.
        is_stray = (pieces and start == end) or b"\x80" <= text[start : start + 1] < b"\xc0"
        if start == match.end() and is_stray:
            continue
        pieces += text[end:start], _rewritten(match, rewrite)
        end = match.end()
        if not op.attrs["replace_global"]:
            break
    return b"".join(pieces) + text[end:]


def _matches(op: Operation, text: bytes, *given: bytes) -> bool:
    return _compiled(given[0] if given else op.get_attr("pattern")).fullmatch(text) is not None


define_for_each(
    "RegexReplace",
    "input: string, pattern: string, rewrite: string -> output: string",
    _replace,
    replace_global=True,
)
define_for_each(
    "StaticRegexReplace", "input: string -> output: string", _replace, replace_global=True
)
define_for_each("RegexFullMatch", "input: string, pattern: string -> output: bool", _matches)
define_for_each("StaticRegexFullMatch", "input: string -> output: bool", _matches)
