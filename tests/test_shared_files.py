"""What a saved recording, a report and a dump give away, and who can read them."""

import json
import os
import re
import runpy
import shutil
import zipfile
from pathlib import Path

import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.__main__ import main
from nbtfdbg.formats.files import replacing

VERSION_1 = Path(__file__).parent / "storage/version_1.nbtfdbg"
SCRIPT = """\
from nbtfdbg import tf
PASSWORD = "opensesame"
x = tf.placeholder(tf.float32)
def load():
    open(__file__ + ".absent")  # opensesame

logs = tf.log(x)  # opensesame
loaded = tf.py_func(load, [], tf.float32)
sess.run(logs, {x: 0.0})
sess.run(loaded)
"""


@pytest.fixture
def run_script(tmp_path):
    (folder := tmp_path / "private folder").mkdir()
    (folder / "train.py").write_text(SCRIPT)

    def run(sess):
        with nbtfdbg.record() as recording, pytest.raises(Exception, match="private folder"):
            runpy.run_path(str(folder / "train.py"), {"sess": sess})
        shutil.rmtree(folder)
        return recording

    return run


def reports(path, *options):
    for name, more in ("report.html", []), ("report.json", ["--json"]):
        assert main(["report", *options, *more, "-o", str(path.parent / name), str(path)]) == 0
        yield (path.parent / name).read_bytes()


def check(content, tmp_path, has_secret):
    assert b"tf.log(x)" in content and (b"opensesame" in content) == has_secret
    assert b"private folder" not in content and bytes(tmp_path) not in content


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_saved_file_and_its_reports(run_script, tmp_path, is_whole):
    run_script(tf.Session()).save(path := tmp_path / "saved", whole_sources=is_whole)
    with zipfile.ZipFile(path) as file:
        check(b"".join(map(file.read, file.namelist())), tmp_path, is_whole)
    for report in reports(path):
        check(report, tmp_path, has_secret=False)
    for report in reports(path, "--whole-sources"):
        check(report, tmp_path, is_whole)


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_dump_and_its_reports(run_script, tmp_path, is_whole):
    root = tmp_path / "dump"
    options = {"pass_through_operrors": True, "whole_sources": is_whole}
    run_script(nbtfdbg.DumpingDebugWrapperSession(tf.Session(), root, **options))
    check(b"".join(p.read_bytes() for p in root.rglob("*") if p.is_file()), tmp_path, is_whole)
    assert str(nbtfdbg.open(root).findings[0].source) == "train.py:7"
    for report in reports(root):
        check(report, tmp_path, has_secret=False)


def test_views_mark_what_an_excerpt_leaves_out(run_script, tmp_path):
    run_script(tf.Session()).save(path := tmp_path / "saved")
    page, verdict = reports(path)
    source = {"file": "train.py", "line": 7, "function": "<module>", "text": "logs = tf.log(x)"}
    assert json.loads(verdict)["findings"][0]["source"] == source
    listing = re.search("<pre>(.*?)</pre>", page.decode())[1]
    assert re.findall(r"<span[^>]*> *(\S+?)[ <]", listing) == ["…", "3", "…", "7", "8", "…"]
    replies = nbtfdbg.widgets.SourceView(nbtfdbg.open(path))._first["replies"]
    lines = next(reply["result"]["lines"] for reply in replies if reply["id"] == "source.listing")
    assert [line and line["lineno"] for line in lines] == [None, 3, None, 7, 8, None]


def test_a_report_cuts_down_an_earlier_file_with_whole_sources(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    assert b"tables_initializer" in next(reports(path, "--whole-sources"))
    assert b"with tf.Session" in next(reports(path, "--whole-sources"))
    assert b"with tf.Session" not in next(reports(path))


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_never_wider(tmp_path, monkeypatch, mode):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    at_birth, real_open = [], os.open

    def watched_open(*arguments, **keywords):
        descriptor = real_open(*arguments, **keywords)
        at_birth.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", watched_open)
    with replacing(path) as file:
        file.write(b"new")
    assert at_birth == [mode & 0o700]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_saving_and_reporting_over_private_files_keeps_them_private(tmp_path):
    paths = [tmp_path / name for name in ("saved", "report.html", "report.json")]
    for path in paths:
        path.touch(0o600)
    nbtfdbg.open(VERSION_1).save(paths[0])
    assert all(reports(paths[0]))
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600] * 3
