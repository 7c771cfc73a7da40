"""Object files of compiled kernels, kept between processes.

Numba's own cache races between processes, misses edits to helpers and cannot tell closures apart.
Here a file's name is a hash of all that went into it, so a file is never updated, only added.
"""

import contextlib
import functools
import hashlib
import importlib.util
import linecache
import os
import re
import tempfile
from pathlib import Path

import llvmlite
import platformdirs

from nbtfdbg.kernels import target

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _toolchain_digest() -> str:
    """A hash of what all kernels depend on: the compilers and the processor."""
    numba = importlib.util.find_spec("numba")  # Importing it would take longer than a warm start.
    assert numba is not None and numba.origin is not None
    digest = hashlib.sha256(Path(numba.origin).with_name("_version.py").read_bytes())
    machine = (llvmlite.__version__, target.TRIPLE, target.CPU_NAME, target.CPU_FEATURES)
    digest.update(repr(machine).encode())
    return digest.hexdigest()[:20]


_TOOLCHAIN = _toolchain_digest()
# Read at import, so that they describe the code in memory even if the files change later.
_SOURCES = {path.stem: path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py")}
_IMPORT = re.compile(r"nbtfdbg\.kernels(?:\.(\w+)| import (\([^)]*|.*))")


@functools.cache
def source_digest(filename: str) -> str:
    """A hash of a kernel's file, and of the files of this package that it leads to by imports."""
    path = Path(filename)
    is_ours = path.parent == Path(__file__).parent
    texts = [_SOURCES[path.stem] if is_ours else "".join(linecache.getlines(filename))]
    for text in texts:
        for name in re.findall(r"\w+", " ".join(map("".join, _IMPORT.findall(text)))):
            if name in _SOURCES and _SOURCES[name] not in texts:
                texts.append(_SOURCES[name])
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _path(name: str) -> Path:
    numba_cache = os.environ.get("NUMBA_CACHE_DIR")
    root = Path(numba_cache, "nbtfdbg") if numba_cache else platformdirs.user_cache_path("nbtfdbg")
    return root / _TOOLCHAIN / f"{name}.o"


def _checksum(name: str, object_file: bytes) -> bytes:
    return hashlib.sha256(f"{_TOOLCHAIN}/{name}".encode() + object_file).digest()


def read(name: str) -> bytes | None:
    """The object file stored under `name`, or None if it is missing or damaged."""
    try:
        content = _path(name).read_bytes()
    except OSError:
        return None
    object_file, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    return object_file if checksum == _checksum(name, object_file) else None


def write(name: str, object_file: bytes) -> None:
    """Stores an object file atomically. If that fails, the next process compiles it again."""
    path = _path(name)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(object_file + _checksum(name, object_file))
            draft.replace(path)
