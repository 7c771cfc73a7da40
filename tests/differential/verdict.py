"""What must hold of a program's recording: its verdict, its replays and its saved file.

Each check yields a sentence for each thing that is wrong.
"""

import re

import numpy as np
from differential.program import float_results, results

import nbtfdbg

LOUD_KINDS = ("nonfinite", "nonfinite_at_start", "error")
# As shares of a result's largest magnitude. A replay goes op by op, without TensorFlow's
# rewrites and fusions, so its last places differ.
TOLERANCE = 1e-3
HALF_TOLERANCE = 2e-2
_FINDING_MEMBERS = (
    *("kind", "step", "epoch", "batch", "op", "op_type", "forward_op", "iteration", "layer"),
    *("replica", "message", "fix", "details", "count", "rows", "is_confirmed", "confirmation"),
)


def check_verdict(program, recording):
    findings, status, card = recording.findings, recording.status, str(recording)
    if not isinstance(status, str) or status not in card:
        yield f"The status is {status!r}, and the card says:\n{card}"
    if not all(isinstance(each, str) and each for each in recording.caveats):
        yield f"The caveats are not all sentences: {recording.caveats!r}"
    for note in recording.notes:
        if note.kind in LOUD_KINDS or not str(note):
            yield f"A note is of kind {note.kind}: {note}"
    if not recording.runs:
        yield f"No run was recorded:\n{card}"

    loud = [each for each in findings if each.kind in LOUD_KINDS]
    fault = program.finding
    if fault is not None and not (loud and fault.matches(loud[0]) and status == "FAILED"):
        found = [(each.kind, each.op_type, each.step, each.rows) for each in loud]
        yield f"Expected {fault}, but found {found}:\n{card}"
    for finding in loud:
        if fault is None or finding.kind != fault.kind:
            yield f"A false finding of kind {finding.kind}: {finding}"
    if status == "PARTLY CHECKED" and not _has_caveat(recording, program.caveat):
        wanted = f" with no caveat on {program.caveat!r}" if program.caveat else ""
        yield f"PARTLY CHECKED{wanted}: {recording.caveats}"


def _has_caveat(recording, pattern):
    return pattern is not None and any(re.search(pattern, each) for each in recording.caveats)


def check_replays(program, recording):
    runs = list(recording.runs)
    # Under XLA such a run gave results, and the finding is that its replay raises.
    raising = {each.run.index for each in recording.findings if each.kind == "error"}
    mismatches = [
        f"In run {run.index}, {name} {mismatch}"
        for run in runs[:1] + runs[1:][-1:]
        if run.index not in raising
        for name in float_results(run)
        if (mismatch := _replay_mismatch(run, name))
    ]
    reasons = (program.caveat, "replay|recomput")
    if recording.status == "HEALTHY" or not any(_has_caveat(recording, each) for each in reasons):
        yield from mismatches


def _replay_mismatch(run, name):
    recorded = run.stats(name)
    try:
        value = run.tensor(name)
    except LookupError as error:
        return f"does not replay: {error}"
    replayed = nbtfdbg.tensor_stats(value)
    counts, measures = ("size", "nan", "pos_inf", "neg_inf"), ("min", "max", "mean", "std")
    scale = np.nan_to_num(max(abs(recorded.min), abs(recorded.max)))
    tolerance = (HALF_TOLERANCE if value.dtype.itemsize <= 2 else TOLERANCE) * scale + 1e-6
    is_close = _members(recorded, counts) == _members(replayed, counts) and np.allclose(
        _members(recorded, measures), _members(replayed, measures), 0, tolerance, equal_nan=True
    )
    return None if is_close else f"had {recorded} and replays to {replayed}"


def _members(thing, names):
    return [getattr(thing, name) for name in names]


def check_file(recording, path):
    live = _contents(recording)
    recording.save(path)
    for subject, other in (("After saving", recording), ("In the file", nbtfdbg.open(path))):
        contents = _contents(other)
        for label in live | contents:
            if live.get(label) != contents.get(label):
                yield f"{subject}, {label} is {contents.get(label)}, and was {live.get(label)}"


def _contents(recording):
    """What a file must keep. It is text, so that a NaN equals itself."""
    contents = {"the status": recording.status, "the number of runs": len(recording.runs)}
    for kind, findings in (("finding", recording.findings), ("note", recording.notes)):
        contents[f"the number of {kind}s"] = len(findings)
        for number, finding in enumerate(findings):
            members = {name: getattr(finding, name) for name in _FINDING_MEMBERS}
            # A file has no absolute paths, so the name of the source may differ.
            line = finding.source and (finding.source.lineno, finding.source.text.strip())
            for name, value in (members | {"run": finding.run.index, "line": line}).items():
                contents[f"the {name} of {kind} {number}"] = value
    for run in recording.runs:
        contents[f"the step of run {run.index}"] = run.step
        contents[f"the error of run {run.index}"] = run.error and type(run.error).__name__
        for tensor in results(run):
            contents[f"{tensor.name} of run {run.index}"] = _statistics(run, tensor.name)
    return {label: str(value) for label, value in contents.items()}


def _statistics(run, name):
    try:
        stats = run.stats(name)
    except LookupError:  # a handle or an optional has none
        return None
    names = ("size", "nan", "pos_inf", "neg_inf", "zeros", "min", "max", "mean", "std")
    return [float(each) for each in _members(stats, names)]
