"""A magic's line as words, as people type them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from IPython.core.error import UsageError
from IPython.utils.text import DollarFormatter

_WORD = r"""(?:"[^"]*"|'[^']*'|\\ |[^\s"'])+"""
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\( )""")
_REGEX_OPTION = re.compile(rf"(?<!\S)(--watch(?:=|\s+))({_WORD})")
_VARIABLE = re.compile(r"\$(\w+)|\{([^\W\d]\w*)\}")


def words_of(names: Mapping[str, object], magic: str, line: str) -> list[str]:
    """Expands `$name` and `{expression}`, and drops quotes and a comment.

    Backslashes stay, for regexes and Windows paths. The regex of `--watch` is taken as it is,
    since `{2}` and `$` mean something there, unless all of it is one `$name` or `{name}`.
    """
    regexes: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        regex = _unquoted(match[2])
        name = (variable := _VARIABLE.fullmatch(regex)) and (variable[1] or variable[2])
        value = names.get(name or "", regex)
        regexes.append(str(getattr(value, "pattern", value)))
        return "--watch=\0"

    rest = _REGEX_OPTION.sub(set_aside, line)
    # The shell's `var_expand` counts frames, of which its versions put different numbers above us.
    with contextlib.suppress(Exception):  # As there, a line that cannot be expanded stays.
        rest = DollarFormatter().vformat(rest, [], dict(names))
    rest, words = rest.strip(), []
    while rest and not rest.startswith("#"):
        match = re.match(_WORD, rest)
        if match is None:
            raise UsageError(f"{magic} cannot read its options: No closing quotation")
        word = _unquoted(match[0])
        words.append(word.replace("\0", regexes.pop(0)) if "\0" in word else word)
        rest = rest[match.end() :].lstrip()
    return words


def _unquoted(word: str) -> str:
    return _QUOTED.sub(lambda match: match[1] or match[2] or match[3] or "", word)


def evaluated(names: dict[str, Any], magic: str, expression: str) -> Any:
    """The value of Python on a magic's line. A traceback would have little but our frames."""
    try:
        return eval(expression.strip(), names)
    except Exception as error:
        said = error.msg if isinstance(error, SyntaxError) else str(error).strip()
        first, _, _ = said.partition("\n")
        raise UsageError(f"{magic}: {type(error).__name__} in {expression!r}: {first}") from None


def dump_number(text: str) -> int | None:
    """None stands for all."""
    return None if text == "all" else int(text)
