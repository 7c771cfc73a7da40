"""Finds the programs, and runs them one after another in one process."""

import contextlib
import hashlib
import io
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import nbtfdbg

FOLDER = Path(__file__).parent
CACHE = FOLDER / ".score_cache"
SEEDS = {"tuning": (0, 1, 2), "held-out": (100, 101, 102)}


class Program(NamedTuple):
    name: str  # such as "fit/09_crop_yield"
    text: str

    @property
    def split(self):
        """A held-out program whose misses were studied gets a number below 70."""
        return "tuning" if int(self.name.split("/")[1][:2]) < 70 else "held-out"

    def seeded(self, seed):
        return self.text.replace("\nSEED = 0\n", f"\nSEED = {seed}\n")


class Score(NamedTuple):
    value: float
    trivial: float

    @property
    def gain(self):
        """How much of the way it is from a trivial predictor's score to a perfect one."""
        return (self.value - self.trivial) / (1 - self.trivial)


def programs():
    paths = sorted(FOLDER.glob("programs/*/*.py"))
    return [Program(f"{path.parent.name}/{path.stem}", path.read_text()) for path in paths]


@contextlib.contextmanager
def saved(text):
    """Gives a file of the text, under a name that no other program has had."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(text)
        yield path


def run(path, watch):
    """Gives the program's score, and what the context manager `watch` gave."""
    text = path.read_text()
    if "import keras" in text:
        import keras  # which is slow, and which sessions do without

        logging.getLogger("tensorflow").setLevel(logging.ERROR)  # many models look like retracing
        keras.backend.clear_session()  # which frees the layers and losses of the one before
    else:
        nbtfdbg.tf.reset_default_graph()
    scope = {"__name__": "__main__"}
    quiet = warnings.catch_warnings(action="ignore")
    with quiet, contextlib.redirect_stdout(io.StringIO()), watch as watched:
        exec(compile(text, str(path), "exec"), scope)
    return Score(scope["score"], scope["trivial"]), watched


def remember(text, score):
    CACHE.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
        json.dump(score, file)
    Path(file.name).replace(_entry(text))  # whole, since another process may be reading it


def known_score(text):
    """The score of an earlier run of this text, if there was one."""
    entry = _entry(text)
    return Score(*json.loads(entry.read_text())) if entry.exists() else None


def plain_score(text):
    if known_score(text) is None:
        with saved(text) as path:
            remember(text, run(path, contextlib.nullcontext())[0])
    return known_score(text)


def _entry(text):
    tasks = (FOLDER / "tasks.py").read_text()
    return CACHE / hashlib.sha256((tasks + text).encode()).hexdigest()
