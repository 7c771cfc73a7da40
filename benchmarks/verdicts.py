"""How often the verdict on a training run is right, on the programs in `corpus/`.

usage: python benchmarks/verdicts.py healthy|planted [--split tuning|held-out] [--seeds SEED ...]
           [--sample N] [--jobs N] [--plain] [PATTERN ...]
       python benchmarks/verdicts.py --show PROGRAM[:KIND][@SEED]

healthy  Each program must read HEALTHY. Any finding is a false alarm.
planted  Each kind of fault is planted in each program that has a place for it. A fault counts if it
         hurts: the program's score loses 30% of the way from its healthy value to a trivial
         predictor's. The verdict is right if its first or second finding is on one of the fault's
         lines and has one of its words. 90% must be.

A case is named like `fit/09_crop_yield:rate_too_low@0`, and a PATTERN is any part of a name, with
wildcards. Set thresholds on the tuning split only: the other has its own programs and seeds.
Scores are kept in `corpus/.score_cache`, so a fault that did not hurt is not run twice.
"""

import argparse
import collections
import concurrent.futures
import fnmatch
import itertools
import multiprocessing
import os
import random
import sys
from typing import NamedTuple

from corpus import faults, running

import nbtfdbg

HURT = 0.3  # of the way from the healthy score to the trivial one
LEAST_GAIN = 0.15  # of the way from the trivial score to a perfect one, for a healthy program
LEAST_RATE = 0.9
LONGEST_ACCOUNT = 700  # characters: a list of every possible cause is no diagnosis


class Case(NamedTuple):
    name: str
    group: str  # the kind of fault, or else of program
    healthy: str
    plant: faults.Plant | None

    @property
    def text(self):
        return self.plant.text if self.plant else self.healthy


def case_of(program, kind, seed):
    healthy = program.seeded(seed)
    if not kind:
        return Case(f"{program.name}@{seed}", program.name.split("/")[0], healthy, None)
    plant = faults.plant(kind, healthy, f"{program.name} {seed}")
    return plant and Case(f"{program.name}:{kind}@{seed}", kind, healthy, plant)


def chosen(options):
    programs = [program for program in running.programs() if program.split == options.split]
    kinds = faults.KINDS if options.corpus == "planted" else [None]
    seeds = options.seeds or running.SEEDS[options.split]
    cases = [
        case
        for case in itertools.starmap(case_of, itertools.product(programs, kinds, seeds))
        if case and any(fnmatch.fnmatch(case.name, f"*{p}*") for p in options.patterns or [""])
    ]
    if options.sample is None:
        return cases
    random.Random(0).shuffle(cases)
    turns = collections.defaultdict(itertools.count)
    return sorted(cases, key=lambda case: next(turns[case.group]))[: options.sample]


def hurts(score, healthy):
    return not score.value > healthy.value - HURT * (healthy.value - healthy.trivial)  # NaN does


def is_right(finding, plant, path):
    account = f"{finding.message} {finding.fix}"[:LONGEST_ACCOUNT].lower()
    source = finding.source
    on_line = source and source.filename == str(path) and source.lineno in plant.lines
    return on_line and any(word in account for word in plant.words)


def listed(findings):
    return [(f.kind, f.source and f.source.lineno, f.message[:110]) for f in findings[:3]]


def judge_healthy(case):
    with running.saved(case.text) as path:
        score, recording = running.run(path, nbtfdbg.record())
        if not score.gain >= LEAST_GAIN:
            return "BROKEN", f"it does not learn: {score}"
        if recording.findings:
            return "FALSE ALARM", listed(recording.findings)
        if recording.status != "HEALTHY":
            return recording.status, recording.caveats
    return "right", None


def judge_planted(case):
    healthy, known = running.plain_score(case.healthy), running.known_score(case.text)
    if known and not hurts(known, healthy):
        return "harmless", None
    with running.saved(case.text) as path:
        score, recording = running.run(path, nbtfdbg.record())
        running.remember(case.text, score)
        if not hurts(score, healthy):
            return "harmless", None
        findings = recording.findings
        if any(is_right(finding, case.plant, path) for finding in findings[:2]):
            return "right", None
        scores = f"score {healthy.value:.2f} to {score.value:.3g}"
        return "MISS", f"{scores}, lines {case.plant.lines}, {recording.status} {listed(findings)}"


def judge_plain(case):
    healthy, score = running.plain_score(case.healthy), running.plain_score(case.text)
    scores = f"score {score.value:.3g}, healthy {healthy.value:.2f}, trivial {healthy.trivial:.2f}"
    if not healthy.gain >= LEAST_GAIN:
        return "BROKEN", f"it does not learn: {scores}"
    return "harmless" if case.plant and not hurts(score, healthy) else "right", scores


def outcome_of(judge, case):
    try:
        return judge(case)
    except Exception as error:
        return "BROKEN", f"{error!r:.300}"


def rate_line(name, counts):
    counted = counts.total() - counts["harmless"]
    share = f"{counts['right'] / counted:.0%}" if counted else "-"
    others = ", ".join(f"{n} {outcome}" for outcome, n in counts.items() if outcome != "right")
    return f"{name:22} {counts['right']:4} of {counted:<4} {share:>4}  {others}".rstrip()


def sweep(options):
    cases = chosen(options)
    is_planted = options.corpus == "planted"
    judge = judge_plain if options.plain else judge_planted if is_planted else judge_healthy
    groups = collections.defaultdict(collections.Counter)
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, spawn) as pool:
        outcomes = pool.map(outcome_of, itertools.repeat(judge), cases)
        for case, (outcome, detail) in zip(cases, outcomes):
            groups[case.group][outcome] += 1
            if detail is not None:
                print(f"{case.name}: {outcome}: {detail}", flush=True)
    total = sum(groups.values(), collections.Counter())
    for name, counts in [*sorted(groups.items()), ("all", total)]:
        print(rate_line(name, counts))
    counted = total.total() - total["harmless"]
    enough = total["right"] >= LEAST_RATE * counted > 0
    return 0 if enough and not total["FALSE ALARM"] and not total["BROKEN"] else 1


def show(name):
    name, _, seed = name.partition("@")
    name, _, kind = name.partition(":")
    matches = [program for program in running.programs() if name in program.name]
    if len(matches) != 1:
        return f"{len(matches)} programs have {name!r} in their name."
    if kind and kind not in faults.KINDS:
        return f"The kinds of fault are {', '.join(faults.KINDS)}."
    program = matches[0]
    case = case_of(program, kind, int(seed or running.SEEDS[program.split][0]))
    if case is None:
        return f"{program.name} has no place for {kind}."
    for number, line in enumerate(case.text.splitlines(), 1):
        print(f"{'>' if case.plant and number in case.plant.lines else ' '}{number:3} {line}")
    if case.plant:
        print(f"\nWords: {case.plant.words}\nHealthy: {running.plain_score(case.healthy)}")
    with running.saved(case.text) as path:
        score, recording = running.run(path, nbtfdbg.record())
        print(f"\n{score}\n\n{recording}")
    return 0


def main():
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, epilog=__doc__, formatter_class=raw)
    parser.add_argument("corpus", nargs="?", choices=["healthy", "planted"])
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--split", choices=running.SEEDS, default="tuning")
    parser.add_argument("--seeds", nargs="+", type=int, help="by default, the split's three")
    parser.add_argument("--sample", type=int, help="so many cases, spread evenly over the kinds")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument(
        "--plain", action="store_true", help="unrecorded: right if it learns, or hurts"
    )
    parser.add_argument("--show", help="print a case's source and its card")
    options = parser.parse_intermixed_args()
    if not (options.corpus or options.show):
        parser.error("give healthy, planted or --show")
    # Threads only cost models this small, and would change the order of their sums.
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
    return show(options.show) if options.show else sweep(options)


if __name__ == "__main__":
    sys.exit(main())
