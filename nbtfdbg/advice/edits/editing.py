"""Makes one edit of intents, or none."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence

from nbtfdbg.advice.edits import calls, compiling, layers, numbers, operands
from nbtfdbg.advice.edits.calls import Changes, NotHereError
from nbtfdbg.advice.edits.edit import Edit, edit_of
from nbtfdbg.advice.edits.intents import (
    CompileAgain,
    DefaultInitializers,
    GuardOperand,
    Intent,
    NewActivation,
    NewKeyword,
    NewLoss,
    NewMetric,
    NewNumber,
)
from nbtfdbg.advice.edits.places import Place, UserProgram, is_only_printed, replaced
from nbtfdbg.advice.edits.syntax import Source, UnsureError, parsed
from nbtfdbg.graph.source import Stack


def edit_for(intents: Sequence[Intent], untouched: Sequence[Stack] = ()) -> Edit | None:
    """All of them as one edit of one file or cell. None if any cannot be made with certainty.

    `untouched` are the stacks of the layers that the trial left as they were. A loop or a helper
    may make those with the same call as the others.
    """
    for may_cross in True, False:
        program = UserProgram()
        program.may_cross = may_cross
        with contextlib.suppress(UnsureError):
            changes = _rewritten(program, intents, untouched)
            if len(sources := {each.source for each in changes}) == 1:
                source = sources.pop()
                parsed(python := replaced(source.text, changes))
                return edit_of(source.file, python)
    return None


def _rewritten(
    program: UserProgram, intents: Sequence[Intent], untouched: Sequence[Stack]
) -> Changes:
    """Each change goes back through variables as far as it can. A variable that has other uses is
    then kept as it is, and all is done again, until no such one is left."""
    if any(isinstance(each, CompileAgain) for each in intents) and any(
        isinstance(each, NewNumber | NewLoss | NewMetric) for each in intents
    ):
        raise UnsureError  # the copy would lack those
    while True:
        made = [_rewrite(program, each) for each in intents]
        changes = list(itertools.chain.from_iterable(made))
        if not (shared := _shared(program, changes) - program.kept):
            break
        program.kept |= shared
    for intent, own in zip(intents, made):
        for stack in untouched:
            if _would_change(program, stack, intent, own):
                raise UnsureError
    return changes


def _rewrite(program: UserProgram, intent: Intent) -> Changes:
    match intent:
        case NewNumber():
            return numbers.rewrite(program, intent)
        case NewActivation():
            return layers.rewrite_activation(program, intent)
        case DefaultInitializers():
            return layers.rewrite_initializers(program, intent)
        case NewLoss():
            return compiling.rewrite_loss(program, intent)
        case NewMetric():
            return compiling.rewrite_metric(program, intent)
        case CompileAgain():
            return compiling.rewrite_compiling(program, intent)
        case GuardOperand():
            return operands.rewrite(program, intent)
        case NewKeyword():
            return calls.at_the_one(program, intent.stack, lambda place: _keyword(place, intent))


def _keyword(call: Place, intent: NewKeyword) -> Changes:
    """Where the line's very call is not known, it is the outermost."""
    node, source = calls.call_at(call), call.source
    around = (each for each in source.ancestors(node) if isinstance(each, ast.Call))
    is_known = len(source.expressions_at(intent.stack[0].lineno)) == 1
    if not is_known and next(around, None) and not calls.keyword_of(call, intent.name):
        raise NotHereError
    return calls.setting(call, intent.name, intent.value)


def _shared(program: UserProgram, changes: Changes) -> set[ast.AST]:
    """The variables that changes went through, though not all their uses are to change alike."""
    reads: dict[tuple[Source, ast.AST], set[ast.AST]] = defaultdict(set)
    texts: dict[tuple[Source, int, int], set[str]] = defaultdict(set)
    for change in changes:
        texts[change.source, change.start, change.end].add(change.text)
        for hop in change.hops:
            reads[hop.source, hop.binder].add(hop.read)
    shared = {
        binder
        for (source, binder), meant in reads.items()
        for where, read in program.reads_of(source, binder)
        if read not in meant and not is_only_printed(where, read)
    }
    clashing = (c for c in changes if c.start < c.end and len(texts[c.source, c.start, c.end]) > 1)
    return shared | {hop.binder for change in clashing for hop in change.hops[-1:]}


def _would_change(program: UserProgram, stack: Stack, intent: Intent, changes: Changes) -> bool:
    """Whether the same intent for what was made at `stack` would land on the same text."""
    if not stack or not intent.stack or stack[0] != intent.stack[0]:
        return False
    try:
        others = _rewrite(program, intent._replace(stack=stack))
    except UnsureError:
        return False
    return not {each[:3] for each in changes}.isdisjoint(each[:3] for each in others)
