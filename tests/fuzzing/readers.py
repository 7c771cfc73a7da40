"""The readers of checkpoints, events, dumps and traces, with seeds from our own writers."""

import contextlib
import dataclasses
import os

import numpy as np
from fuzzing import mutations
from fuzzing.target import Files, Target
from support.dumps import BAD_X, X, log_model
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

import nbtfdbg
from nbtfdbg import tensor_tracer, tf
from nbtfdbg.formats import checkpoint_layout as layout
from nbtfdbg.formats import debug_events, dump_files
from nbtfdbg.formats.checkpoint_writer import Saved, write_bundle, write_old_checkpoint
from nbtfdbg.formats.events import EventFileWriter, frame_record, read_events
from nbtfdbg.formats.tensors import encode_tensor
from nbtfdbg.formats.tracer_report import TensorTracerReport
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.handles import held
from nbtfdbg.tensor_tracer import flags
from nbtfdbg.views import card_text
from nbtfdbg.views.card import card_of


def mutated_text(rng, path):
    return mutations.of_text(rng, path.read_text()).encode()


def mutated_checkpoint(rng, path):
    def kind_of(key):
        if path.suffix != ".index":
            return layout.OldRecord
        return layout.BundleEntry if key else layout.BundleHeader

    if path.name == "checkpoint":
        return mutated_text(rng, path)
    if ".data-" in path.name:
        return mutations.of_bytes(rng, path.read_bytes())
    return mutations.of_table(rng, path.read_bytes(), kind_of)


class Checkpoints(Files):
    mutated = staticmethod(mutated_checkpoint)

    def write_seeds(self, root):
        tensors = [
            Saved("w", "", X),
            Saved("step", "", np.array(3)),
            Saved("text", "", np.array([b"", b"abc"], object)),
            Saved("sliced", "4 2 0,2:-", X),
            Saved("sliced", "4 2 2,2:-", BAD_X),
        ]
        for name, write in {"bundle": write_bundle, "old": write_old_checkpoint}.items():
            write(root / name / "model", tensors)
            (root / name / "checkpoint").write_text('model_checkpoint_path: "model"\n')

    def choose(self, rng, files):
        return rng.choices(files, [5 if p.name in ("model", "model.index") else 1 for p in files])[
            0
        ]

    def read(self, folder, rng):
        reader = tf.train.load_checkpoint(folder)
        reader.debug_string()
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)
        assert nbtfdbg.load(folder).variables is not None


class Events(Files):
    def write_seeds(self, root):
        writer = EventFileWriter(root / "events")
        for step, value in enumerate([X, np.array([b"text"], object), np.array(1.5)]):
            summary = {"value": [{"tag": "a", "tensor": encode_tensor(value)}]}
            writer.write(Event(step=step, summary=summary))
        writer.path.rename(writer.path.with_name("events"))

    def mutated(self, rng, path):
        return mutations.of_records(rng, path, Event)

    def read(self, folder, rng):
        list(read_events(folder / "events"))
        tensor_tracer.read_tensor_tracer_event_file(folder / "events")


def examine(recording, rng):
    """Does what a user does with a recording. One that lacks a tensor says so when asked."""
    assert card_text.render(card_of(held(recording))) and repr(recording)
    if rng.random() < 0.05:  # drawing costs more than all the rest
        assert recording._repr_mimebundle_()
    for run in recording.runs:
        with contextlib.suppress(NotKeptError):
            assert repr(run) and run.feeds is not None
        for tensor in [t for op in run.graph.get_operations() for t in op.outputs][:12]:
            for ask in (run.stats, run.tensor):
                try:
                    ask(tensor)
                except (LookupError, ValueError) as error:
                    if tensor.op.name not in str(error.args[0]) and "run" not in str(error):
                        raise


class Dumps(Files):
    def write_seeds(self, root):
        model = log_model()
        _, loop = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, tf.log(x)), [0, 0.5])
        runs = {
            "values": (None, [model.loss, model.train]),
            "summaries": (nbtfdbg.WatchOptions("DebugNumericSummary"), model.loss),
            "narrow": (nbtfdbg.WatchOptions(None, "model/log|loss|x"), model.loss),
            "loop": (None, loop),
            "error": (None, tf.gather(model.x, 5)),
        }
        for name, (watch, fetches) in runs.items():
            model.session.run(model.w.initializer)
            wrapper = nbtfdbg.DumpingDebugWrapperSession(
                model.session, root / name, lambda *_, watch=watch: watch
            )
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                wrapper.run(fetches, {model.x: BAD_X})

    def choose(self, rng, files):
        weights = [1 + 10 * path.name.startswith(dump_files.GRAPH_PREFIX) for path in files]
        return rng.choices(files, weights)[0]

    def mutated(self, rng, path):
        if path.name == dump_files.STATUS_FILE:
            return mutated_text(rng, path)
        event = Event.FromString(path.read_bytes())
        if event.graph_def:
            event.graph_def = mutations.of_encoded(rng, event.graph_def, GraphDef)
        elif event.log_message.message:
            event.log_message.message = mutations.of_text(rng, event.log_message.message)
        elif event.summary.value and rng.random() < 0.7:
            mutations.of_message(rng, event.summary.value[0].tensor)
        else:
            mutations.of_message(rng, event)
        return event.SerializeToString()

    def read(self, folder, rng):
        examine(nbtfdbg.open(folder), rng)
        dump = nbtfdbg.DebugDumpDir(next(folder.iterdir()))
        dump.find(nbtfdbg.has_inf_or_nan)
        assert dump.core_metadata is not False and dump.run_fetches_info is not False


class DebugEvents(Files):
    def write_seeds(self, root):
        health = np.array([0, 0, 1, 1, 2, 0, 0, 1, 0, 0, 1], np.float64)
        self._write(root / "health", debug_events.FULL_HEALTH, health, health)
        good, bad = np.float32([1, -1]), np.float32([0, np.nan])
        self._write(root / "tensors", debug_events.FULL_TENSOR, good, bad)

    def _write(self, folder, mode, good, bad):
        """An eager op makes the argument of a function that takes its logarithm."""
        common = {"num_outputs": 1, "code_location": {"stack_frame_ids": ["frame"]}}
        ops = [("Placeholder", "x", []), ("Log", "log", ["x:0"]), ("Identity",) * 2 + (["log:0"],)]
        good, bad = encode_tensor(good), encode_tensor(bad)
        trace = {"tfdbg_context_id": "f", "tensor_debug_mode": mode}
        run = {**common, "tensor_debug_mode": mode}
        call = {"op_type": "call", "graph_id": "f", "input_tensor_ids": [1]}
        files = {
            "source_files": ("source_file", [{"file_path": "a.py", "lines": [b"log(x)"]}]),
            "stack_frames": (
                "stack_frame_with_id",
                [{"id": "frame", "file_line_col": {"line": 1, "func": "f"}}],
            ),
            "graphs": (
                "graph_op_creation",
                [
                    {**common, "op_type": t, "op_name": n, "graph_id": "f", "input_names": inputs}
                    for t, n, inputs in ops
                ],
            ),
            "graph_execution_traces": (
                "graph_execution_trace",
                [
                    {**trace, "op_name": name, "tensor_proto": value}
                    for name, value in [("x", good), ("log", bad), ("Identity", bad)]
                ],
            ),
            "execution": (
                "execution",
                [
                    {
                        **run,
                        "op_type": "Neg",
                        "input_tensor_ids": [0],
                        "output_tensor_ids": [1],
                        "tensor_protos": [good],
                    },
                    {**run, **call, "output_tensor_ids": [2], "tensor_protos": [bad]},
                ],
            ),
        }
        folder.mkdir()
        for time, (suffix, (field, contents)) in enumerate(files.items()):
            events = [debug_events.DebugEvent(wall_time=time, **{field: c}) for c in contents]
            framed = b"".join(frame_record(event.SerializeToString()) for event in events)
            (folder / f"{debug_events.PREFIX}1.host.{suffix}").write_bytes(framed)
        assert nbtfdbg.open(folder).findings

    def mutated(self, rng, path):
        return mutations.of_records(rng, path, debug_events.DebugEvent)

    def read(self, folder, rng):
        examine(nbtfdbg.open(folder), rng)


class Traces(Files):
    def write_seeds(self, root):
        modes = ("norm", "summary", "part-tensor", "full-tensor", "full_tensor_summary")
        settings = [{"trace_mode": mode} for mode in modes]
        settings += [{"compact_trace": False}, {"inspect_trace": True, "trace_mode": "nan-inf"}]
        for number, setting in enumerate(settings):
            with tf.Graph().as_default() as graph, tf.Session() as session:
                x, folder = tf.placeholder(tf.float32, [2, 2]), root / str(number)
                tracer = tensor_tracer.TensorTracer(
                    trace_dir=folder, report_file=folder / "report", trace_level=7, **setting
                )
                traced = tracer.trace_cpu(graph, tf.log(x * x - 2))
                for feed in (X, BAD_X):
                    session.run(traced, {x: feed})
                tracer.read_trace()

    def mutated(self, rng, path):
        if path.name.startswith("events."):
            return mutations.of_records(rng, path, Event)
        if "report_pb" in path.name:
            return mutations.of_encoded(rng, path.read_bytes(), TensorTracerReport)
        return mutated_text(rng, path)

    def read(self, folder, rng):
        assert repr(tensor_tracer.read_trace(folder))


class TracerFlags(Target):
    _VALUES = ("1", "norm", "summary", "max,min", "a.*,b{1,2}", "2:5", "~", "'a b'", "0,1", "")

    def attempt(self, rng):
        names = rng.sample([field.name for field in dataclasses.fields(flags.Flags)], 2)
        values = [rng.choice(self._VALUES) for _ in names]
        values = [mutations.of_text(rng, v) + rng.choice(("", "", v)) for v in values]
        text = " ".join(f"--{name}={value}" for name, value in zip(names, values))
        text = mutations.of_text(rng, text) if rng.random() < 0.3 else text
        self.trying = os.environ[flags.ENVIRONMENT_VARIABLE] = text.replace("\0", "")
        try:
            flags.read_flags({})
        finally:
            os.environ[flags.ENVIRONMENT_VARIABLE] = ""

    def is_clear(self, error):
        """It names the flag."""
        words = ("The tracer", "inspect_trace", "use_test_undeclared_outputs_dir")
        return isinstance(error, ValueError) and str(error).startswith(words)


TARGETS = {
    "checkpoints": Checkpoints,
    "events": Events,
    "dumps": Dumps,
    "debug-events": DebugEvents,
    "flags": TracerFlags,
    "traces": Traces,
}
