"""`%%tfrun --dump` and `%tfdump`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from IPython.core.error import UsageError

import nbtfdbg
from nbtfdbg.api.recording import Recording
from nbtfdbg.dumping.disk import Disk, SessionRoot
from nbtfdbg.dumping.watches import WatchOptions
from nbtfdbg.dumping.writer import dumping_every_run
from nbtfdbg.graph.wording import counted


@contextlib.contextmanager
def dumping_to(
    folder: str, watch: str | None, budget: int | None, whole_sources: bool = False
) -> Iterator[None]:
    try:
        root = SessionRoot(folder, Disk(budget), may_hold_others=True)
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"--dump: {error}") from None
    with dumping_every_run(root, WatchOptions(None, watch), whole_sources) as dumper:
        yield
    if dumper.run_count:
        unmatched = " --watch matched no tensor." if watch and not dumper.has_watched else ""
        print(f"Dumped {counted(dumper.run_count, 'run')} to {root.path}.{unmatched}")


def open_dump(path: str, dump: int | None) -> Recording:
    try:
        return nbtfdbg.open(path, dump=dump)
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"%tfdump: {error}") from None
