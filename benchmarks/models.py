"""Saved models, as ratios to TensorFlow's times. Below 1 is faster.

usage: python benchmarks/models.py FOLDER [CASE ...]

FOLDER holds one folder for each case, with the model, its inputs in `feeds.npz`, and a `case.json`:

model       the file or folder to open, within the case's folder
format      "saved_model", "metagraph", "graphdef" or "pbtxt"
checkpoint  the prefix of a checkpoint to restore, or null
signature   the key of a SavedModel's signature, or null
init        a list of the names of ops to run first
feeds       for each tensor's name, or input of the signature, its key in `feeds.npz`
targets     a list of the names of a training step's ops; empty for inference
fetches     a list of the names of tensors, or of the signature's outputs

`first` is the time from starting a new process to having the first result, with a warm kernel
cache. `repeated` is the time of one more run: the inference, or for a training case the step.
Each engine runs each case in a process of its own.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from steps import PEER, seconds_per_call

OURS = "nbtfdbg"


def open_ours(folder, case):
    import nbtfdbg

    checkpoint = case["checkpoint"] and folder / case["checkpoint"]
    model = nbtfdbg.load(folder / case["model"], checkpoint)
    return model.session, model.signatures


def open_theirs(folder, case):
    import tensorflow.compat.v1 as tf
    from google.protobuf import text_format
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    tf.disable_eager_execution()
    path, session = (
        folder / case["model"],
        tf.Session(config=tf.ConfigProto(allow_soft_placement=True)),
    )
    if case["format"] == "saved_model":
        tags = parse_saved_model(str(path)).meta_graphs[0].meta_info_def.tags
        return session, tf.saved_model.load(session, tags, str(path)).signature_def
    meta = tf.MetaGraphDef()
    if case["format"] == "pbtxt":
        text_format.Parse(path.read_text(), meta.graph_def)
    else:
        (meta if case["format"] == "metagraph" else meta.graph_def).ParseFromString(
            path.read_bytes()
        )
    for node in meta.graph_def.node:
        node.attr.pop("_output_shapes", None)  # TensorFlow refuses those that are stale
    saver = tf.train.import_meta_graph(meta, clear_devices=True)
    if case["checkpoint"]:
        saver.restore(session, str(folder / case["checkpoint"]))
    return session, {}


def measure(engine, folder):
    case = json.loads((folder / "case.json").read_text())
    session, signatures = (open_ours if engine == OURS else open_theirs)(folder, case)

    def tensor(side, name):
        return (
            getattr(signatures[case["signature"]], side)[name].name if case["signature"] else name
        )

    arrays = np.load(folder / "feeds.npz")
    feeds = {tensor("inputs", name): arrays[key] for name, key in case["feeds"].items()}
    fetches = [tensor("outputs", name) for name in case["fetches"]]
    for name in case["init"]:
        session.run(name)
    if case["targets"]:
        session.run(case["targets"], feeds)
    session.run(fetches, feeds)
    ready_at = time.time()
    if "--once" in sys.argv:
        return ready_at, None
    return ready_at, seconds_per_call(lambda: session.run(case["targets"] or fetches, feeds))


def in_new_process(engine, folder, *options):
    started_at = time.time()
    command = [sys.executable, __file__, "--measure", engine, folder, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    ready_at, repeated = json.loads(done.stdout.splitlines()[-1])
    return ready_at - started_at, repeated


def compare(folders):
    print(f"{'':42}{'TensorFlow':>10}{'first':>8}{'TensorFlow':>14}{'repeated':>10}")
    rows = []
    for folder in folders:
        in_new_process(OURS, folder, "--once")  # fills the kernel cache
        ours, theirs = in_new_process(OURS, folder), in_new_process(PEER, folder)
        rows.append((first := ours[0] / theirs[0], repeated := ours[1] / theirs[1]))
        times = f"{theirs[0]:8.2f} s{first:8.2f}{theirs[1] * 1e3:11.3f} ms{repeated:10.2f}"
        print(f"{folder.name:42}{times}", flush=True)
    for label, summary in {"geometric mean": statistics.geometric_mean, "worst": max}.items():
        first, repeated = map(summary, zip(*rows))
        print(f"{label:52}{first:8.2f}{repeated:24.2f}")


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        print(json.dumps(measure(sys.argv[2], Path(sys.argv[3]))))
    else:
        root = Path(sys.argv[1])
        named = [root / name for name in sys.argv[2:]]
        compare(named or sorted(path.parent for path in root.glob("*/case.json")))
