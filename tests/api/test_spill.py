"""A replay whose temporary file fails gives a caveat, and leaves nothing behind."""

import errno
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs import spill
from nbtfdbg.runs.errors import NotKeptError

VALUES = np.arange(2**14, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where every tensor of a replay goes, two to a file."""
    monkeypatch.setattr(spill, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(spill, "_REGION", 2 * VALUES.nbytes)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.fixture(params=["plain", "loop"])
def recording(request):
    """Of a run in which `y` is 32 times `VALUES`, and whose fetch is -Inf."""
    x = y = tf.placeholder(tf.float32, [None])
    if request.param == "loop":
        y = tf.while_loop(lambda i, _: i < 5, lambda i, y: (i + 1, y * 2), [0, x])[1]
    else:
        y = x * 2 * 2 * 2 * 2 * 2
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.reduce_sum(tf.log(tf.identity(y, "y"))), {x: VALUES})
    return recording


def fail_at_second_call(patch, module, name, code):
    original, calls = getattr(module, name), []

    def failing(*arguments, **keywords):
        calls.append(None)
        if len(calls) > 1:
            raise OSError(code, os.strerror(code), "/a/private/path")
        return original(*arguments, **keywords)

    patch.setattr(module, name, failing)


def open_files_in(folder):
    targets = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return [target for target in targets if target.startswith(str(folder))]


@pytest.mark.parametrize(
    ("module", "name", "code", "remedy"),
    [
        (tempfile, "TemporaryFile", errno.EMFILE, "ulimit -n"),
        (tempfile, "TemporaryFile", errno.EROFS, "has room."),
        (os, "ftruncate", errno.EFBIG, "ulimit -f"),
        (os, "pwrite", errno.ENOSPC, "has room."),
        (mmap, "mmap", errno.ENOMEM, "ulimit -v"),
    ],
)
def test_a_failure_is_named_and_passes(folder, recording, module, name, code, remedy):
    with pytest.MonkeyPatch.context() as patch:
        fail_at_second_call(patch, module, name, code)
        with pytest.raises(NotKeptError) as raised:
            recording.runs[0].tensor("y")
    message = str(raised.value)
    assert os.strerror(code) in message and "TMPDIR" in message and remedy in message
    assert "private" not in message
    assert open_files_in(folder) == [] and list(folder.iterdir()) == []
    np.testing.assert_array_equal(recording.runs[0].tensor("y"), VALUES * 32)
    assert open_files_in(folder)


def test_a_full_disk_is_a_caveat_and_no_error_of_an_op(folder, recording, monkeypatch):
    fail_at_second_call(monkeypatch, os, "pwrite", errno.ENOSPC)
    assert recording.findings and all(each.kind != "error" for each in recording.findings)
    assert any(os.strerror(errno.ENOSPC) in caveat for caveat in recording.caveats)


def test_short_writes_are_carried_on(folder, recording, monkeypatch):
    write = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, offset: write(file, data[:999], offset))
    np.testing.assert_array_equal(recording.runs[0].tensor("y"), VALUES * 32)
