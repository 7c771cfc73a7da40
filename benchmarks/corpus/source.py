"""Finds the parts of a program in its source, and rewrites them.

It relies on the programs' habits: the data is `x`, `y`, `x_val` and `y_val`, one statement scales
both `x` and `x_val`, and the last layer written gives the prediction.
"""

import ast
import itertools
from typing import NamedTuple

WEIGHTED = ("Dense", "Conv1D", "Conv2D", "dense", "conv2d")
STEPS = ("fit", "train_step", "apply", "apply_gradients", "assign_sub", "minimize")


class Change(NamedTuple):
    """New text for the characters from `start` to `end`. With None, they are only pointed at."""

    start: int
    end: int
    text: str | None


def name_of(node):
    """The last name in `a.b` or `a.b()`, or a constant's value."""
    match node:
        case ast.Call(func):
            return name_of(func)
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.Constant(value=name):
            return name
    return None


def argument(call, keyword, position=None):
    positional = call.args[position] if position is not None and position < len(call.args) else None
    return next((given.value for given in call.keywords if given.arg == keyword), positional)


def names_in(node):
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def assigned(statement):
    return names_in(statement.targets[0]) if isinstance(statement, ast.Assign) else set()


class Source:
    def __init__(self, text):
        assert text.isascii(), "ast counts columns in bytes"
        self.text, self._tree = text, ast.parse(text)
        self._line_starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
        self.is_session = "tf.Session()" in text

    def nodes(self, kind):
        return sorted((n for n in ast.walk(self._tree) if isinstance(n, kind)), key=self._span)

    def calls(self, *names):
        """For `Dense(4)(x)`, only the inner one."""
        calls = [call for call in self.nodes(ast.Call) if not isinstance(call.func, ast.Call)]
        return [call for call in calls if name_of(call) in names]

    def arguments(self, keyword):
        return [given.value for given in self.nodes(ast.keyword) if given.arg == keyword]

    def assignments(self, *names):
        """Those at the top level that set any of the names."""
        return [statement for statement in self._tree.body if assigned(statement) & set(names)]

    def scaling(self):
        return next((s for s in self.assignments("x") if assigned(s) == {"x", "x_val"}), None)

    def layers(self):
        return self.calls(*WEIGHTED)

    def losses(self):
        """Where Keras is told its loss, by a string or a class."""
        told = [argument(call, "loss", 1) for call in self.calls("compile")]
        made = [call for call in self.nodes(ast.Call) if "keras.losses." in self.code(call.func)]
        return made or [loss for loss in told if isinstance(loss, ast.Constant)][-1:]

    def steps(self):
        """The calls that train, with the ways in for their data and the blocks under a tape."""
        runs = [call for call in self.calls("run") if "train" in names_in(call)]
        taped = [
            w for w in self.nodes(ast.With) if "GradientTape" in self.code(w.items[0].context_expr)
        ]
        return [*self.calls(*STEPS, "placeholder", "from_tensor_slices"), *runs, *taped]

    def uses(self, node):
        """The `compile` that a setting is in, or the calls that are handed it by its name."""
        around = [s for s in self._tree.body if s.lineno <= node.lineno <= s.end_lineno]
        names = assigned(around[0]) - {"model", "train"}
        given = [
            call
            for call in self.nodes(ast.Call)
            if names & {name_of(a) for a in [*call.args, *(k.value for k in call.keywords)]}
            or (name_of(call) in STEPS and names & names_in(call))
        ]
        return given + [call for call in self.calls("compile") if node in ast.walk(call)]

    def code(self, node):
        return self.text[slice(*self._span(node))]

    def replace(self, node, text):
        return Change(*self._span(node), text)

    def point(self, nodes):
        return [self.replace(node, None) for node in nodes]

    def insert_after(self, statement, text):
        start = self._line_starts[statement.end_lineno]
        return Change(start, start, text + "\n")

    def with_arguments(self, call, **codes):
        """Sets a call's keyword arguments, and takes out those that are None."""
        keywords = {given.arg: self.code(given.value) for given in call.keywords} | codes
        parts = [*map(self.code, call.args), *(f"{k}={v}" for k, v in keywords.items() if v)]
        return self.replace(call, f"{self.code(call.func)}({', '.join(parts)})")

    def changed(self, changes):
        """The new text, and the numbers there of the lines that were changed or pointed at."""
        edits = sorted(change for change in changes if change.text is not None)
        text = self.text
        for start, end, new in reversed(edits):
            text = text[:start] + new + text[end:]

        def moved(place, others):
            """One inside a replaced part goes to that part's start."""
            place = next((e.start for e in others if e.start < place < e.end), place)
            return place + sum(len(e.text) - (e.end - e.start) for e in others if e.end <= place)

        lines = set()
        for change in changes:
            others = [edit for edit in edits if edit is not change]
            first = moved(change.start, others)
            if change.text is None:
                last = moved(change.end - 1, others)
            else:
                last = first + max(len(change.text) - 1, 0)
            lines.update(range(text.count("\n", 0, first) + 1, text.count("\n", 0, last) + 2))
        return text, sorted(lines)

    def _span(self, node):
        starts = self._line_starts
        start = starts[node.lineno - 1] + node.col_offset
        return start, starts[node.end_lineno - 1] + node.end_col_offset
