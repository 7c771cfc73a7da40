"""Reports and traces beside those that TensorFlow wrote for the same graph and flags."""

import json
import re

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.formats.tracer_report import TensorTracerReport
from nbtfdbg.tensor_tracer import read_tensor_tracer_event_file, read_trace

NEW = ["nan-inf", "nan-inf-inspect", "norm", "norm-filters", "norm-level1", "norm-level7"]
NEW += ["norm-scalars", "max-abs", "history", "part-tensor", "full-tensor", "full-tensor-brief"]


@pytest.fixture
def retrace(shared, tmp_path, monkeypatch):
    """Does what made a golden folder, and gives that folder and our tracer."""

    def run(case, **flags):
        root = shared / "golden/tracer"
        monkeypatch.setenv("TENSOR_TRACER_FLAGS", (root / case / "flags.txt").read_text())
        graph = nbtfdbg.load(root / "graph.pbtxt").graph
        script = json.loads((root / "feeds.json").read_text())
        tracer = nbtfdbg.TensorTracer(
            trace_dir=tmp_path, report_file=tmp_path / "report.txt", **flags
        )
        fetches = tracer.trace_cpu(graph, list(map(graph.get_tensor_by_name, script["fetches"])))
        with tf.Session(graph=graph) as session:
            for feeds in script["steps"]:
                session.run(fetches, feeds)
        return root / case, tracer

    return run


def assert_same_trace(ours, theirs):
    assert (sorted(ours.names), ours.signatures) == (sorted(theirs.names), theirs.signatures)
    assert ours.names and ours.steps.tolist() == theirs.steps.tolist()
    for name in theirs.names:
        assert (ours[name].dtype, ours[name].shape) == (theirs[name].dtype, theirs[name].shape)
        np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-6, err_msg=name)


def layout_of(path):
    """The records of a file in any order, with every number masked."""
    return sorted(re.sub(r"-?(nan|inf\b|[\d.]+)", "#", path.read_text()).split("\n\n"))


@pytest.mark.parametrize(
    "case", [*(f"tf2/{name}" for name in NEW), "tf115/trace-back-if-nan", "tf115/norm-all-ops"]
)
def test_the_report_is_the_same_and_so_are_the_numbers(retrace, tmp_path, case):
    golden, tracer = retrace(case, compact_trace="all-ops" not in case)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {path.name for path in golden.iterdir()} - {"flags.txt"}
    if "report.txt" in names:
        assert (tmp_path / "report.txt").read_text() == (golden / "report.txt").read_text()
    (trace_file,) = names - {"report.txt"}
    assert layout_of(tmp_path / trace_file) == layout_of(golden / trace_file)
    assert_same_trace(read_trace(tmp_path), read_trace(golden))
    if "history" not in case:  # without a report, only the tracer knows the names
        assert_same_trace(tracer.read_trace(), read_trace(golden))


def test_the_golden_files_are_read_as_what_they_say(shared):
    root = shared / "golden/tracer/tf2"
    assert read_trace(root / "norm")["d"].tolist() == [5, 3]
    assert read_trace(root / "nan-inf-inspect")["log:0"].tolist() == [0, 1]
    assert read_trace(root / "full-tensor-brief")["mm"][0].tolist() == [[2, 5], [6.5, 8]]
    assert read_trace(root / "part-tensor")["wide"].shape == (2, 6, 6)
    assert read_trace(root / "summary")["d"].tolist() == [[4, 5], [2, 3]]


@pytest.mark.parametrize("case", ["summary", "summary-all"])
def test_summaries(retrace, tmp_path, case):
    golden, tracer = retrace(f"tf2/{case}")
    assert_same_trace(read_trace(tmp_path), read_trace(golden))
    assert_same_trace(tracer.read_trace(), read_trace(golden))
    (ours,), (theirs,) = (folder.glob("*.report_pb.*") for folder in (tmp_path, golden))
    assert str(ours) == tracer.report_proto_path() and re.fullmatch(r"\.[\da-f]{32}", ours.suffix)
    ours, theirs = (TensorTracerReport.FromString(path.read_bytes()) for path in (ours, theirs))
    assert ours == tracer.report_proto() and re.fullmatch(r"[\da-f]{64}", ours.fingerprint)
    assert ours.config == theirs.config and ours.tensordef == theirs.tensordef
    assert {node.name for node in ours.graphdef.node} >= {n.split(":")[0] for n in ours.tensordef}


def test_tensorflow_reads_our_summary_and_report(retrace, tmp_path, real_tf):
    from tensorflow.python.tpu import tensor_tracer, tensor_tracer_pb2

    _, tracer = retrace("tf2/summary-all")
    (path,) = tmp_path.glob("events.out.tfevents.*.tensor_tracer")
    repeats = tensor_tracer.read_tensor_tracer_event_file(str(path))
    tag = "tensor_tracer_summary/tensor_tracer_summary." + tracer.report_proto_path()[-32:]
    np.testing.assert_equal([each[0][tag][0] for each in repeats], tracer.read_trace().numbers)
    np.testing.assert_equal(read_tensor_tracer_event_file(path), list(map(dict, repeats)))
    report = tensor_tracer_pb2.TensorTracerReport.FromString(
        tracer.report_proto().SerializeToString()
    )
    assert report.tensordef["log:0"].cache_index == 7 and len(report.graphdef.node) == 22
    assert report.config.num_cores == 1 and report.fingerprint == tracer.report_proto().fingerprint
