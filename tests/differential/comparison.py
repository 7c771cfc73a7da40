"""Runs one program plain and recorded, and says what differs."""

import shutil

from differential import verdict
from differential.outcome import (
    added_remarks,
    changed_values,
    execute,
    observe,
    overheard,
    short_traceback,
)

MOST_SENTENCES = 4  # of one kind: when one weight differs, nearly all do


def differences(program, folder):
    """A list of sentences, which is empty if recording was all that it should be."""
    plain = _execute(program, folder, is_recorded=False)
    if problems := _check_plain(program, plain):
        return problems
    recorded = _execute(program, folder, is_recorded=True)
    changes = changed_values(plain.values, recorded.values)
    if recorded.error is not None and type(recorded.error) is not type(plain.error):
        return [f"Recorded, it raises:\n{short_traceback(recorded.error)}"]
    if recorded.trial.recording is None:
        return ["The program never calls trial.record()."]

    problems = _listed("Recorded, it says:", added_remarks(plain.remarks, recorded.remarks))
    problems += _check_recording(program, recorded, folder)
    if changes:
        problems[:0] = _instability(program, plain, folder) or _listed("Recorded,", changes)
    return problems


def plain_problems(program, folder):
    """What is wrong with the program itself: it fails, or is not the same twice."""
    plain = _execute(program, folder, is_recorded=False)
    return _check_plain(program, plain) or _instability(program, plain, folder)


def _execute(program, folder, is_recorded):
    # Every execution has the same path, since a program may print it.
    shutil.rmtree(folder / "files", ignore_errors=True)
    return execute(program, folder, is_recorded)


def _check_plain(program, plain):
    if (plain.error and type(plain.error).__name__) != program.raises:
        ending = f"raises:\n{short_traceback(plain.error)}" if plain.error else "raises nothing."
        return [f"The program is at fault. Plain, it {ending}"]
    return [] if plain.trial.kept else ["The program is at fault. It keeps nothing to compare."]


def _instability(program, plain, folder):
    again = _execute(program, folder, is_recorded=False)
    # After a recorded run, this is also how a change to the whole process shows.
    return _listed("Run plain a second time,", changed_values(plain.values, again.values))


def _check_recording(program, recorded, folder):
    recording, problems, remarks = recorded.trial.recording, [], []
    checks = {
        "Reading the verdict": verdict.check_verdict(program, recording),
        "Replaying": verdict.check_replays(program, recording),
        "Saving and opening": verdict.check_file(recording, folder / "run.nbtfdbg"),
    }
    with overheard(folder, remarks):
        for activity, sentences in checks.items():
            try:
                problems += _listed("", list(sentences))
            except Exception as error:
                problems.append(f"{activity} raises:\n{short_traceback(error)}")
                break
    problems += _listed("The verdict or saving says:", remarks)
    changes = changed_values(recorded.values, observe(recorded))
    return problems + _listed("After the verdict and saving,", changes)


def _listed(lead, sentences):
    listed = [f"{lead} {sentence}".strip() for sentence in sentences[:MOST_SENTENCES]]
    if more := len(sentences[MOST_SENTENCES:]):
        listed[-1] += f" (and {more} more)"
    return listed
