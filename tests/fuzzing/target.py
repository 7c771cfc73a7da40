"""What the fuzzer needs to know of a thing that it tries."""

import shutil

from fuzzing import mutations

from nbtfdbg import tf
from nbtfdbg.graph.errors import CancelledError, OpError, PermissionDeniedError
from nbtfdbg.graph.state import RunContext
from nbtfdbg.runtime.observer import Observer, Request

_MOST_PASSES = 50


def unchecked_allocation(error):
    """The `MemoryError` behind `error`, if only the fuzzer's cap can have raised it.

    The package's own refusals are subclasses: `NoRoomError`, or NumPy's for its allocator.
    """
    while error is not None and type(error) is not MemoryError:
        error = error.__cause__ or error.__context__
    return error


class Target:
    trying = ""  # says what the present input is

    def __init__(self, folder, options):
        self.folder = folder

    def prepare(self, number):
        """Whatever must be done for an input, but is not under test."""

    def attempt(self, rng):
        raise NotImplementedError

    def is_clear(self, error):
        raise NotImplementedError


class Files(Target):
    """Damages one file in one of the folders that `write_seeds` makes, and reads that folder."""

    errors = (ValueError, FileNotFoundError, OpError)

    def __init__(self, folder, options):
        super().__init__(folder / "input", options)
        self._seeds = folder / "seeds"
        self._seeds.mkdir()
        with tf.Graph().as_default():
            self.write_seeds(self._seeds)
        self._files = sorted(path for path in self._seeds.rglob("*") if path.is_file())

    def write_seeds(self, root):
        raise NotImplementedError

    def mutated(self, rng, path):
        """New content for a file, made with knowledge of its format."""
        raise NotImplementedError

    def read(self, folder, rng):
        raise NotImplementedError

    def choose(self, rng, files):
        return rng.choice(files)

    def attempt(self, rng):
        if not self.folder.exists() or (self.folder / "busy").exists():  # a worker has died
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.copytree(self._seeds, self.folder)
        seed = self.choose(rng, self._files)
        relative = seed.relative_to(self._seeds)
        path, self.trying = self.folder / relative, str(relative)
        (self.folder / "busy").touch()
        try:
            path = self._damage(rng, seed, path)
            self.read(self.folder / relative.parts[0], rng)
        finally:
            path.unlink(missing_ok=True)
            shutil.copyfile(seed, self.folder / relative)
            (self.folder / "busy").unlink()

    def _damage(self, rng, seed, path):
        chance = rng.random()
        if chance < 0.1:
            path.write_bytes(mutations.of_bytes(rng, seed.read_bytes()))
        elif chance < 0.15:
            name = mutations.of_text(rng, path.name).replace("/", "").replace("\0", "")[:200]
            if not (renamed := path.parent / name).exists():
                return path.rename(renamed)
        else:
            path.write_bytes(self.mutated(rng, seed))
        return path

    def is_clear(self, error):
        """An error about a file names it."""
        return isinstance(error, self.errors) and str(self.folder) in str(error)


class _Sealed(RunContext, Observer):
    """A damaged graph may name any file, and its loops may never end."""

    def __init__(self, state, has_loops):
        super().__init__(state)
        self.wants_values, self.wants_statistics = has_loops, False

    def before_op(self, op, iteration, inputs):
        if sum(iteration) > _MOST_PASSES:
            raise CancelledError(None, op, "The fuzzer has seen enough of this loop.")

    def call_outside(self, op, function):
        raise PermissionDeniedError(None, op, "The fuzzer lets no op reach outside.")


def run_sealed(session, fetches, targets, feeds):
    executor = session.open_executor()
    has_loops = any(op.type.endswith("Enter") for op in session.graph.get_operations())
    sealed = _Sealed(executor.state, has_loops)
    return executor.run(Request(tuple(fetches), tuple(targets), feeds), [sealed], sealed)
