"""Cuts a file down to the statements that made ops.

It goes by tokens, so that a file which this Python cannot parse is cut as well.
"""

from __future__ import annotations

import contextlib
import itertools
import keyword
import tokenize
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from tokenize import TokenInfo

from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.source_files import SourceFile

# Its tokens. The header of a compound statement counts as one, and so does a decorator.
Statement = list[TokenInfo]

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_INERT_OPERATORS = ("=", ",", ".", ":", *_DEPTH)


def excerpt(
    file: SourceFile, wanted: Collection[SourceLine], edit_string: Callable[[str], str]
) -> list[str]:
    """The lines of `file`, with only the statements at `wanted` and no comments.

    Every other line is empty, and an empty line ends the excerpt, which marks it as one.
    """
    if "" in file.lines:
        return file.lines
    last = max(line.lineno for line in wanted)
    at_line: dict[int, list[Statement]] = defaultdict(list)
    for statement in itertools.takewhile(lambda s: s[0].start[0] <= last, _statements(file.lines)):
        for number in range(statement[0].start[0], statement[-1].end[0] + 1):
            at_line[number].append(statement)
    kept: dict[tuple[int, int], dict[TokenInfo, None]] = defaultdict(dict)
    for line in wanted:
        for statement in _makers(at_line[line.lineno], file, line.lineno):
            is_lambda = line.function == "<lambda>"
            tokens = _around_lambdas(statement, line.lineno) if is_lambda else statement
            kept[statement[0].start].update(dict.fromkeys(tokens))
    texts: dict[int, str] = {}
    for _, chosen in sorted(kept.items()):
        _write(sorted(chosen, key=lambda token: token.start), file.lines, texts, edit_string)
    numbers = range(1, max(texts, default=0) + 2)
    return [f"{texts[number]}\n" if number in texts else "" for number in numbers]


def _statements(lines: list[str]) -> Iterator[Statement]:
    statement: Statement = []
    depth = lambdas = 0
    with contextlib.suppress(SyntaxError, tokenize.TokenError):  # what follows is left out
        for token in tokenize.generate_tokens(iter(lines).__next__):
            is_end = token.type == tokenize.NEWLINE or token.exact_type == tokenize.SEMI
            if not is_end and token.type not in _LAYOUT:
                statement.append(token)
                depth += _depth_change(token)
                if depth == 0 and token.string == "lambda":
                    lambdas += 1
                elif depth == 0 and token.exact_type == tokenize.COLON:
                    is_end = not lambdas and _is_header(statement)
                    lambdas = max(lambdas - 1, 0)
            if is_end and statement:
                yield statement
                statement = []


def _depth_change(token: TokenInfo) -> int:
    return _DEPTH.get(token.string, 0) if token.type == tokenize.OP else 0


def _is_header(up_to_colon: Statement) -> bool:
    """The colon may also be that of an annotation, as in `case: int = 1`."""
    first = up_to_colon[0].string
    return keyword.iskeyword(first) or (keyword.issoftkeyword(first) and len(up_to_colon) > 2)


def _makers(statements: list[Statement], file: SourceFile, lineno: int) -> list[Statement]:
    """Those of a line's statements that made ops, or where no column is known, that could."""
    if len(statements) < 2:
        return statements
    text = file.lines[lineno - 1].encode(errors="replace")
    offsets = tuple(file.columns.get(lineno, ()))
    places = [(lineno, len(text[:offset].decode(errors="ignore"))) for offset in offsets]
    seen = [s for s in statements if any(s[0].start <= place < s[-1].end for place in places)]
    return seen or list(filter(_computes, statements))


def _computes(statement: Statement) -> bool:
    """Whether it has a call, a subscript or an operator."""
    for before, token in itertools.pairwise(statement):
        follows_value = before.type == tokenize.NAME or _depth_change(before) < 0
        if token.type == tokenize.OP and (
            token.string not in _INERT_OPERATORS or (follows_value and _depth_change(token) > 0)
        ):
            return True
    return False


def _around_lambdas(statement: Statement, lineno: int) -> Statement:
    """A lambda's ops are not those of the statement that it stands in, which may be a long table
    of settings. So only the lambda's own lines count."""
    starts = (index for index, token in enumerate(statement) if token.string == "lambda")
    extents = (_lines_of_lambda(statement[start:]) for start in starts)
    numbers = {number for extent in extents if lineno in extent for number in extent}
    return [token for token in statement if token.start[0] in (numbers or {lineno})]


def _lines_of_lambda(tokens: Statement) -> range:
    depth, is_in_body, last = 0, False, tokens[0]
    for token in tokens:
        depth += _depth_change(token)
        if depth < 0 or (is_in_body and depth == 0 and token.exact_type == tokenize.COMMA):
            break
        is_in_body |= depth == 0 and token.exact_type == tokenize.COLON
        last = token
    return range(tokens[0].start[0], last.end[0] + 1)


def _write(
    tokens: Iterable[TokenInfo],
    lines: list[str],
    texts: dict[int, str],
    edit_string: Callable[[str], str],
) -> None:
    """Adds one statement's tokens to `texts`, with the spaces that were between them."""
    end = (0, 0)
    for token in tokens:
        (number, column), line = token.start, lines[token.start[0] - 1]
        if number == end[0]:
            texts[number] += line[end[1] : column]
        elif number in texts:
            texts[number] += " " if texts[number].endswith(":") else "; "
        else:
            texts[number] = line[: len(line) - len(line.lstrip())]
        is_text = token.type not in (tokenize.NAME, tokenize.NUMBER, tokenize.OP)
        first, *more = (edit_string(token.string) if is_text else token.string).split("\n")
        texts[number] += first
        texts.update(enumerate(more, number + 1))
        end = number + len(more), token.end[1]
