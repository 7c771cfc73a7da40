"""Follows a NaN or Inf that a step was fed back to what made it: an op of a map function, a
generator, an element of the source, or a call of `adapt`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from nbtfdbg.diagnosis.examples import fed_arrays, told_examples
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.nonfinite import accounts, adapted
from nbtfdbg.diagnosis.nonfinite.confirming import confirmed
from nbtfdbg.diagnosis.nonfinite.origins import Search, Start
from nbtfdbg.diagnosis.wording import advice_for, element_value, finding_at, link
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import listed
from nbtfdbg.replay.causes import TracedElement, badness, is_data
from nbtfdbg.runs.data_notes import Note, NumpyWarning
from nbtfdbg.runs.pipelines import (
    Found,
    InFunction,
    InPython,
    InSource,
    NotFollowedError,
    Place,
    SearchWork,
)
from nbtfdbg.runs.supplies import Supplies

_MOST_LEADS = 3
_ASIDE = "This is known from running the pipeline again, aside, until it gave the same row."
_ONE_LIKE_IT = (
    "The very row cannot be made again, since it depends on random numbers or on its batch. "
    "This is what the pipeline does to an element that comes out bad in the same way."
)


class Followed(NamedTuple):
    """Findings with the same `cause`, if there is one, have the same cure."""

    finding: Finding
    cause: Hashable | None = None


class _Made(NamedTuple):
    """A map function made it, as `finding` tells of the call that was made aside."""

    finding: Finding
    call: InFunction


def followed(finding: Finding, supplies: Supplies) -> Followed:
    """Leaves a finding as it is unless its value came from outside the step."""
    if finding.kind != "nonfinite" or not (finding.elements and finding.run.has_values):
        return Followed(finding)
    notes = supplies.notes_before(finding.run)
    if adaptation := adapted.adaptation_behind(finding, [note for _, note in supplies.notes]):
        return Followed(_from_adapt(finding, adaptation, notes), adaptation.cause)
    if finding.op_type == "Placeholder":
        try:
            if found := _found(finding, supplies):
                return _from_pipeline(finding, found, notes)
        except NotFollowedError as reason:
            finding = _adding(finding, f"It was not followed further back, since {reason}.")
    if finding.op_type in ("Placeholder", "Const"):
        finding = _adding(finding, *_leads(notes, finding.elements[0].value))
    return Followed(finding)


def _found(finding: Finding, supplies: Supplies) -> Found | None:
    """The very row in any pipeline comes before one like it."""
    run, (name, position, _) = finding.run, finding.elements[0]
    candidates, work = supplies.candidates(run), SearchWork()
    feeds = fed_arrays(run) if candidates else {}
    found, refusals = list[Found](), list[NotFollowedError]()
    for supply in candidates if name in feeds else ():
        try:
            if result := supply.pipeline.find([*feeds.values()], feeds[name], position, work):
                if result.is_same:
                    return result
                found.append(result)
        except NotFollowedError as refusal:
            refusals.append(refusal)
    if found:
        return found[0]
    if refusals:
        raise refusals[-1]
    if any(supply.job for supply in candidates) and name in feeds:
        raise NotFollowedError(
            "the pipeline does not make it again. A cache may hold it from an earlier version of "
            "the data, or the result of a Python function was not kept"
        )
    return None


def _origin_of(place: Place) -> InSource | InPython | _Made:
    while isinstance(place, InFunction):
        call, trace = place, place.run.trace()
        element = TracedElement(trace.values[call.tensor][()], call.position)
        if not element.badness:
            raise NotFollowedError(f"{call.run.series.function} does not make it op by op")
        path = Search(trace, _start_of).path_to(element)
        first, *later = path.elements()
        if first.value.event is not None and "PyFunc" not in first.op.type:
            finding = accounts.describe(call.run, trace, path)
            assert finding is not None
            return _Made(confirmed(finding, trace), call)
        earlier = None if first.value.variable else call.before(first.value, first.position)
        if earlier is None:
            return _Made(_captured(call, first, later or [first]), call)
        place = earlier
    return place


def _start_of(element: TracedElement) -> Start:
    """A map function has no masks: what it gives is data."""
    return Start.FEED if is_data(element.value) else Start.OP


def _captured(call: InFunction, first: TracedElement, later: Sequence[TracedElement]) -> Finding:
    message = (
        f"{later[0].op.name} uses a tensor from outside {call.run.series.function} that has "
        f"{format_number(first.number)}"
        f"{f' at {format_position(first.position)}' if first.position else ''}."
    )
    chain = (link(first.value, "input"), link(later[0].value, "origin"))
    told: dict[str, Any] = {"chain": chain, "elements": (element_value(first),), "count": 1}
    return finding_at(later[0].op, "nonfinite", call.run, message, Fix("check_captured"), **told)


def _from_pipeline(finding: Finding, found: Found, notes: Sequence[Note]) -> Followed:
    origin, examples = _origin_of(found.place), found.examples
    if isinstance(origin, InPython):
        return Followed(_from_python(finding, origin, found, notes), (origin.name, origin.line))
    if isinstance(origin, InSource):
        examples = tuple(sorted({*examples, origin.example})) if origin.example is not None else ()
        told = _at(finding, origin.stack, message=f"{finding.message} {_in_source(origin)}")
        leads, cause = _leads(notes, origin.number), None
    elif adaptation := adapted.adaptation_behind(origin.finding, notes):
        return Followed(_from_adapt(finding, adaptation, notes), adaptation.cause)
    else:
        told, cause = _from_function(finding, origin.finding), origin.finding.source
        leads = _leads(notes, told.elements[0].value) if told.op_type == "Const" else ()
        examples = examples if found.is_same or origin.call.is_exact else ()
    told = _adding(told, *leads, _ASIDE if found.is_same else _ONE_LIKE_IT)
    if examples:
        told = told_examples(told, examples, "the pipeline's source", found.is_whole)
    return Followed(told, cause and (cause, told.op_type))


def _in_source(origin: InSource) -> str:
    if not origin.maker.startswith("from_"):
        where = "" if origin.example is None else f", in its element {origin.example}"
        return f"It was already in what {origin.maker} gave{where}."
    position = origin.position
    places = [] if origin.example is None else [f"row {origin.example}"]
    if len(position) == len(places) == 1:
        places.append(f"column {position[0]}")
    elif position:
        places.append(f"element {format_position(position)}")
    where = f", as {format_number(origin.number)} in {', '.join(places)}" if places else ""
    # That one is mostly called by a helper of Keras's, and not by the user.
    taker = "the dataset" if origin.maker == "from_tensors" else origin.maker
    return f"It was already in the data that {taker} was given{where}."


def _from_function(finding: Finding, made: Finding) -> Finding:
    """The step and the rows stay those at which it reached the model."""
    message = re.sub("^The ", "the ", made.message)
    after = (each._replace(role="carrier") for each in finding.chain if each.role != "input")
    return dataclasses.replace(
        made,
        run=finding.run,
        message=f"In the input pipeline, {message}",
        callers=_unique(*made.callers, finding.source, *finding.callers, without=made.source),
        chain=(*made.chain, *after),
        details=(*made.details, finding.message),
        rows=finding.rows,
        _aside=made,
    )


def _from_python(
    finding: Finding, origin: InPython, found: Found, notes: Sequence[Note]
) -> Finding:
    """A warning gives the line only if it came from within that function, and not in a call that
    is known to have returned finite values."""
    heard = [*origin.warnings, *(x for x in _warnings(notes) if origin.contains(x.stack))]
    harmless = {(x.text, x.stack[0]) for x in heard if x.was_harmful is False}
    fitting = [x for x in heard if x.makes == badness(finding.elements[0].value)]
    sure = [x for x in (*fitting, *heard) if x.was_harmful]
    unseen = [x for x in fitting if (x.text, x.stack[0]) not in harmless]
    how = "It came from" if found.is_same else "NaN or Inf came into the pipeline from"
    message = f"{finding.message} {how} {origin.name}"
    known = "What that returned was looked at as it ran. It was not called again."
    if warning := next(iter(sure or unseen), None):
        when = "a call that returned NaN or Inf" if sure else "that function"
        told = _at(
            finding,
            warning.stack,
            message=f'{message}, where NumPy warned of "{warning.text}".',
            fix=advice_for(finding.run, _fix_for(warning)),
            details=(),
        )
        others = [x for x in sure or unseen if x.stack[0] != warning.stack[0]]
        line = f"The line is that of NumPy's warning, which came within {when}."
        return _adding(told, f"{known} {line}", *_leads_among(others))
    stack = (origin.line,) if origin.line else ()
    fix = advice_for(finding.run, Fix("check_python_source"))
    told = _at(finding, stack, message=f"{message}.", fix=fix)
    unknown = " Which of its lines made the value, or whether it was in its data, is not known."
    leads = _leads_among(fitting) or _leads(notes, finding.elements[0].value)
    return _adding(told, known + unknown, *leads)


def _fix_for(warning: NumpyWarning) -> Fix:
    kind, _, function = warning.text.partition(" encountered in ")
    if kind == "overflow":
        return Fix("numpy_overflow")
    if function.endswith("divide"):
        return Fix("numpy_division")
    return Fix("numpy_root_or_log") if function.startswith(("log", "sqrt")) else Fix("numpy_domain")


def _from_adapt(finding: Finding, adaptation: adapted.Blamed, notes: Sequence[Note]) -> Finding:
    note, examples = adaptation.note, tuple[int, ...]()
    message, details, is_whole = adapted.told(note), list[str](), True
    if note.entry is not None:
        message, examples = f"{message} {adapted.told_entry(note.entry)}", note.entry.rows
        details += _leads(notes, note.entry.number)
    elif note.pipeline is not None:
        try:
            if found := note.pipeline.first_bad(SearchWork()):
                message += f" {_before_adapt(_origin_of(found.place))}"
                examples, is_whole = found.examples, found.is_whole
        except NotFollowedError as reason:
            details.append(f"The data was not followed further back, since {reason}.")
    if not note.stack:
        details.append(
            "No call of adapt was seen. It ran before nbtfdbg was loaded or recording, or the "
            "layer was given its statistics."
        )
    job = finding.run.job
    told = _at(
        dataclasses.replace(finding, source=None, callers=job.stack if job else ()),
        note.stack or adaptation.layer_stack,
        message=message,
        fix=advice_for(finding.run, Fix("adapt_again")),
        layer=note.layer,
        details=tuple(details),
        rows=(),
        examples=(),
    )
    if not told.is_confirmed:  # the replay made only one of the statistics finite
        told = dataclasses.replace(told, is_confirmed=None, confirmation=None)
    return told_examples(told, examples, "what adapt was given", is_whole) if examples else told


def _before_adapt(origin: InSource | InPython | _Made) -> str:
    if isinstance(origin, InSource):
        return _in_source(origin)
    if isinstance(origin, InPython):
        return f"It came from {origin.name}."
    made = origin.finding
    line = f" ({made.source})" if made.source else ""
    return f"In the dataset that it was given{line}, {made.message}"


def _at(finding: Finding, stack: Sequence[SourceLine], **changes: Any) -> Finding:
    """Its former lines become callers."""
    source, *callers = _unique(*stack, finding.source, *finding.callers) or (None,)
    return dataclasses.replace(finding, source=source, callers=tuple(callers), **changes)


def _unique(*lines: SourceLine | None, without: SourceLine | None = None) -> tuple[SourceLine, ...]:
    return tuple(line for line in dict.fromkeys(lines) if line and line != without)


def _adding(finding: Finding, *details: str) -> Finding:
    return dataclasses.replace(finding, details=(*finding.details, *details))


def _warnings(notes: Sequence[Note]) -> list[NumpyWarning]:
    return [note for note in notes if isinstance(note, NumpyWarning)]


def _leads(notes: Sequence[Note], number: float) -> tuple[str, ...]:
    fitting = (each for each in _warnings(notes) if each.makes == badness(number))
    return _leads_among([each for each in fitting if each.was_harmful is not False])


def _leads_among(warnings: Sequence[NumpyWarning]) -> tuple[str, ...]:
    told = [*dict.fromkeys(f'"{x.text}" at {x.stack[0]}' for x in warnings)][-_MOST_LEADS:]
    if not told:
        return ()
    return (f"A lead: NumPy warned of {listed(told)}. Whether that made this value is not known.",)
