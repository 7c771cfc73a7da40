"""The cell or file that made the selected op, with the ops that each of its lines made."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Number, Operator, String

from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, lines_of
from nbtfdbg.graph.source_files import file_named, with_gaps
from nbtfdbg.views.card import printable
from nbtfdbg.views.queries.listing import bad_count, selectable
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_REACH = 300  # lines before and after the op's own
_STILL_REACH = 6
_LONGEST_LINE = 400
_MOST_OPS = 60
_KINDS = {
    Comment: "comment",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Number: "number",
    String: "string",
}


def listing(subject: Subject, selection: Selection, frame: int = 0) -> dict[str, Any]:
    """`frame` counts the user's frames from the innermost. A gradient has its forward op's."""
    op, here = subject.op_of(selection), _frame(subject, selection, frame)
    shown = with_gaps(lines_of(here.filename), [here.lineno], _REACH)
    if not shown:
        raise LookupError(f"{op.name} was made at {here}, which cannot be read here.")
    ops, bad = _ops_by_line(subject, selection, here), _bad_ops(subject, selection)
    return {
        "frames": [{"place": str(line), "function": line.function} for line in op.original.stack],
        "forward": op.original.name if op.forward else None,
        "here": here.lineno,
        "lines": [
            {
                "lineno": lineno,
                "tokens": tokens,
                "ops": len(made := ops.get(lineno, ())),
                "bad": sum(each.name in bad and not each.forward for each in made),
                "badGradients": sum(each.name in bad and bool(each.forward) for each in made),
            }
            if text is not None
            else None  # a gap
            for (lineno, text), tokens in zip(shown, _highlighted([t or "" for _, t in shown]))
        ],
    }


def times(subject: Subject, selection: Selection, frame: int = 0) -> list[tuple[int, float]]:
    """The seconds that each line's ops took in the selected step, gradients included."""
    seconds = {op.name: cost.seconds for op, cost in subject.profile(selection).by_op().items()}
    ops = _ops_by_line(subject, selection, _frame(subject, selection, frame))
    return [(n, sum(seconds.get(op.name, 0.0) for op in made)) for n, made in ops.items()]


def line(
    subject: Subject, selection: Selection, frame: int = 0, lineno: int | None = None
) -> dict[str, Any]:
    """A line's ops: those that ran first, and forward ops before gradients."""
    here = _frame(subject, selection, frame)
    lineno = lineno or here.lineno
    measured, bad = subject.measured(selection), _bad_ops(subject, selection)

    def rank(op: Operation) -> tuple[bool, bool]:
        known = measured.get(selectable(op))
        return known is None or known.is_constant, op.forward is not None

    made = sorted(_ops_by_line(subject, selection, here).get(lineno, ()), key=rank)
    ops = [{"name": selectable(op), "type": op.type, "isBad": op.name in bad} for op in made]
    return {"lineno": lineno, "ops": ops[:_MOST_OPS], "count": len(ops)}


def still(subject: Subject, selection: Selection) -> Still:
    here = _frame(subject, selection, 0)
    lines = [
        f"{'>' if number == here.lineno else ' '}{number:>4}  {printable(text.rstrip())}"
        for number, text in with_gaps(lines_of(here.filename), [here.lineno], _STILL_REACH)
        if text is not None
    ]
    return Still("\n".join([printable(f"{selection.tensor} was made at {here}"), *lines]))


def _frame(subject: Subject, selection: Selection, frame: int) -> SourceLine:
    op = subject.op_of(selection)
    stack = op.original.stack
    if not stack:
        raise LookupError(f"{op.name} has no source line: its graph was read from a file.")
    return stack[min(frame, len(stack) - 1)]


def _ops_by_line(
    subject: Subject, selection: Selection, here: SourceLine
) -> dict[int, list[Operation]]:
    def gather() -> dict[int, list[Operation]]:
        ops = defaultdict(list)
        for op in graph.get_operations():
            within = (at for at in op.original.stack if at.filename == here.filename)
            for lineno in {at.lineno for at in within if file_named(at.filename) is file}:
                ops[lineno].append(op)
        return dict(ops)

    # A graph may have ops of two versions of a file that was edited and loaded again.
    graph, file = subject.graph_of(selection), file_named(here.filename)
    return subject.memo("ops by line", (graph, graph.version, file, id(file)), gather)


def _bad_ops(subject: Subject, selection: Selection) -> set[str]:
    measured = subject.measured(selection).values()
    return {each.tensor.op.name for each in measured if bad_count(each.row)}


def _highlighted(texts: list[str]) -> list[list[tuple[str, str]]]:
    """Each line as pairs of a kind and a text."""
    lines: list[list[tuple[str, str]]] = [[]]
    source = "\n".join(text.rstrip("\n")[:_LONGEST_LINE] for text in texts)
    for _, token, text in PythonLexer().get_tokens_unprocessed(source + "\n"):
        kind = next((name for family, name in _KINDS.items() if token in family), "")
        for number, piece in enumerate(text.split("\n")):
            if number:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == kind:
                piece = lines[-1].pop()[1] + piece
            lines[-1].append((kind, piece))
    return lines[:-1]


PANEL = Panel("source", "Source", [listing, times, line], still, first=["listing", "line"])
