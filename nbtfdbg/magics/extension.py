"""What `%load_ext nbtfdbg` does. It imports neither NumPy nor the runtime."""

from __future__ import annotations

import argparse
import contextlib
import keyword
import re
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import (
    Magics,
    cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)
from IPython.core.magic_arguments import argument, magic_arguments

from nbtfdbg.engines.keras import origins
from nbtfdbg.graph.source import notebooks
from nbtfdbg.magics import awaiting
from nbtfdbg.magics.body import Body
from nbtfdbg.magics.labels import CellLabels
from nbtfdbg.magics.settings import Settings
from nbtfdbg.magics.words import dump_number, words_of

if TYPE_CHECKING:
    from nbtfdbg.api.recording import Recording
    from nbtfdbg.magics.watch import CellWatcher

_VALUE = r"""[ =]+(?:"[^"]*"|'[^']*'|\S+)"""
_OPTIONS_THEN_PYTHON = re.compile(rf"((?:\s*(?:-[or]|--\w+){_VALUE})*)\s*(.*)", re.DOTALL)
_LAST_OPTIONS = re.compile(rf"(?:\s+(?:-o|--\w+){_VALUE})+\s*$")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?b)?|b)?", re.IGNORECASE)


def _variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python variable name")
    return text


def _byte_count(text: str) -> int:
    if match := _SIZE.fullmatch(text.strip().lower()):
        number, prefix, unit = match.groups()
        size = float(number) * (1000 if unit == "b" else 1024) ** " kmgt".index(prefix or " ")
        if size < 2**63:
            return int(size)
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")


def _path(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _regex(text: str) -> str:
    try:
        return re.compile(text).pattern
    except (re.error, OverflowError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regex: {error}") from None


def _times(text: str) -> float:
    if not re.fullmatch(r"\d{1,3}(\.\d*)?|\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 999")
    return float(text)


_ignore_option = argument(
    "--ignore",
    metavar="NAMES",
    action="extend",
    type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
    help="Leave these kinds of finding, ops or name scopes out of the verdict, as in "
    "--ignore dead_units,encoder/Round. It may be given several times.",
)
_stop_option = argument(
    "--stop",
    action="store_true",
    help="End training at the first NaN or Inf that matters. Keras's fit returns, as on early "
    "stopping, and any other loop gets nbtfdbg.FaultError.",
)
_trials_option = argument(
    "--trials",
    metavar="TIMES",
    type=_times,
    help="Spend so many times the usual work on training again to try fixes. 0 tries none.",
)


@magics_class
class DebuggerMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.labels = CellLabels(shell)
        self.watcher: CellWatcher | None = None

    @magic_arguments()
    @argument(
        "-o",
        "--output",
        metavar="NAME",
        type=_variable_name,
        help="Store the Recording in this variable, also after an error or an interrupt.",
    )
    @argument(
        "--fresh",
        action="store_true",
        help="Start from an empty default graph, which later cells go on using. Without this, "
        "running a cell again adds its ops to the graph again, as in TensorFlow.",
    )
    @argument(
        "--embedded",
        action="store_true",
        help="Make `import tensorflow` give the embedded runtime, in this cell and the modules "
        "that it imports, so that a TensorFlow 1 project runs unedited.",
    )
    @argument(
        "--memory",
        metavar="SIZE",
        type=_byte_count,
        help="The recording's memory budget, such as 500MB or 4GiB (default: 1GiB). Past it, "
        "old steps lose their values and keep their statistics. The first faulty step stays.",
    )
    @argument(
        "--trace",
        metavar="MODE",
        help="Also show Tensor Tracer's output, as a table and a heatmap of tensors by steps. "
        "MODE is norm, max-abs, nan-inf, summary, part-tensor, full-tensor or trace-back-if-nan. "
        "TENSOR_TRACER_FLAGS chooses the tensors.",
    )
    @_ignore_option
    @_stop_option
    @_trials_option
    @argument(
        "--dump",
        metavar="DIR",
        type=_path,
        help="Also write each run's tensors to a new folder in DIR, in tfdbg's format. "
        "Earlier dumps there are kept.",
    )
    @argument(
        "--watch",
        metavar="REGEX",
        type=_regex,
        help="Dump only the nodes whose names match this from their start.",
    )
    @argument(
        "--disk",
        metavar="SIZE",
        type=_byte_count,
        help="The dump's disk budget (default: 10GB). Past it, the cell goes on without dumping.",
    )
    @argument(
        "--whole-sources",
        action="store_true",
        help="Put the whole text of cells and files into the dump, and not only the statements "
        "that made ops.",
    )
    @no_var_expand
    @cell_magic
    def tfrun(self, line: str, cell: str) -> None:
        """Run the cell, record its Session.run calls, and name the cause of a NaN, Inf or error.

        The cell is ordinary Python, and runs in your namespace. Below its output comes the
        verdict: which op went wrong, on which step, from which line, why, and what to change.

        Example::

            %%tfrun -o rec --fresh
            from nbtfdbg import tf

            x = tf.placeholder(tf.float32, [None], name="x")
            loss = tf.reduce_sum(tf.log(x))
            with tf.Session() as sess:
                sess.run(loss, {x: [1.0, 0.0]})

        Afterwards, rec.findings lists what went wrong, and rec.runs[0].tensor("x:0") gives the
        value of any tensor in any run.
        """
        if awaiting.awaits(self.shell, cell):
            raise UsageError(
                "Top-level `await` needs a cell that begins with %%tfrun. "
                "Elsewhere, put the code inside `with nbtfdbg.record() as rec:`."
            )
        awaiting.run_without_loop(self._recorded(line, cell))

    async def tfrun_async(self, line: str, cell: str) -> None:
        """What a `%%tfrun` cell with a top-level `await` calls."""
        await awaiting.run_within_cell(self.shell, self._recorded(line, cell))

    def await_tfrun(self, lines: list[str]) -> list[str]:
        """An input transformer."""
        magics = f"get_ipython().magics_manager.registry[{type(self).__name__!r}]"
        return awaiting.rewritten(self.shell, lines, "tfrun", f"{magics}.tfrun_async")

    async def _recorded(self, line: str, cell: str) -> None:
        options = self.tfrun.parser.parse_args(words_of(self.shell.user_ns, "%%tfrun", line))
        dump = options.dump, options.watch, options.disk, options.whole_sources
        if options.dump is None and dump != (None, None, None, False):
            raise UsageError(
                "--whole-sources, --watch and --disk are about a dump, so they need --dump DIR"
            )

        from nbtfdbg.magics.tfrun import run_recorded

        with self.watcher.paused() if self.watcher else contextlib.nullcontext():
            await run_recorded(
                self.shell,
                Body(self.shell, cell, self.labels),
                options.output,
                options.fresh,
                options.embedded,
                Settings(options.memory, options.ignore or [], options.stop, options.trials),
                options.trace,
                options.dump and dump,
            )

    @magic_arguments()
    @argument(
        "action",
        nargs="?",
        choices=("on", "off", "last"),
        help="`last` gives the latest Recording that had a finding. With none, say if it is on.",
    )
    @argument(
        "--memory",
        metavar="SIZE",
        type=_byte_count,
        help="The memory budget of all its recordings together (default: 1GiB).",
    )
    @_ignore_option
    @_stop_option
    @_trials_option
    @no_var_expand
    @line_magic
    def tfwatch(self, line: str) -> Recording | None:
        """Record every cell from now on, and show a verdict only under one that has a finding.

        Examples::

            %tfwatch on
            %tfwatch on --stop --memory 4GiB
            rec = %tfwatch last
            %tfwatch off
        """
        options = self.tfwatch.parser.parse_args(words_of(self.shell.user_ns, "%tfwatch", line))
        settings = Settings(options.memory, options.ignore or [], options.stop, options.trials)
        if options.action != "on" and settings != Settings():
            raise UsageError("--memory, --ignore, --stop and --trials go with `%tfwatch on`")

        from nbtfdbg.magics.watch import CellWatcher

        watcher = self.watcher = self.watcher or CellWatcher(self.shell)
        if options.action == "on":
            watcher.turn_on(settings)
        elif options.action == "off":
            watcher.turn_off()
        elif options.action is None:
            print(f"%tfwatch is {'on' if watcher.is_on else 'off'}.")
        elif not watcher.kept:
            raise UsageError("No cell that %tfwatch recorded has had a finding")
        return watcher.kept[-1] if options.action == "last" else None

    @magic_arguments()
    @argument("path", metavar="DIR", type=_path, help="A tfdbg dump, of TensorFlow 1 or 2.")
    @argument("-o", "--output", metavar="NAME", type=_variable_name, help="Store the Recording.")
    @argument(
        "--dump",
        metavar="NUMBER",
        type=dump_number,
        default=-1,
        help="Of several in the folder: 0 for the first, or `all`. By default the latest.",
    )
    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfdump(self, line: str, local_ns: dict[str, object]) -> None:
        """Show the verdict on a dump that exists already, or on a saved recording."""
        words = words_of({**self.shell.user_ns, **local_ns}, "%tfdump", line)
        options = self.tfdump.parser.parse_args(words)

        from nbtfdbg.magics.dumps import open_dump
        from nbtfdbg.magics.tfrun import show_recording

        show_recording(self.shell, open_dump(options.path, options.dump), options.output)

    @magic_arguments()
    @argument("-o", "--output", metavar="NAME", type=_variable_name, help="Store the viewer.")
    @argument("-r", "--recording", metavar="REC", help="Take the tensor from this Recording.")
    @argument("--step", type=int, help="By default the first finding's, or else the last.")
    @argument("expression", help="Python for an array; with -r, for a tensor or its name.")
    @no_var_expand
    @line_magic
    def tftensor(self, line: str) -> None:
        """Open the tensor viewer on an array, or on a recorded tensor. Options come first.

        Examples::

            %tftensor weights[0] @ inputs.T
            %tftensor -r rec --step 37 logits
            %tftensor -r rec "dense/Relu:0"
        """
        given, expression = _OPTIONS_THEN_PYTHON.match(line).groups()  # type: ignore[union-attr]
        if not expression.strip():
            raise UsageError("%tftensor needs an array, or -r REC and a tensor")
        options = self.tftensor.parser.parse_args([*given.split(), "expression"])

        from nbtfdbg.magics.tftensor import show_tensor

        show_tensor(self.shell, expression, options.recording, options.step, options.output)

    @magic_arguments()
    @argument("-o", "--output", metavar="NAME", type=_variable_name, help="Store the explorer.")
    @argument("--svg", metavar="FILE", type=_path, help="Also write the picture to this file.")
    @argument("what", nargs="?", help="A path, a tensor's name, or Python. Default: the graph.")
    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfgraph(self, line: str, local_ns: dict[str, object]) -> None:
        """Explore a graph, with no run needed. TensorFlow's own objects work too.

        Examples::

            %tfgraph
            %tfgraph keras_model
            %tfgraph loss
            %tfgraph -o explorer models/frozen.pb
            %tfgraph train_step.get_concrete_function(batch) --svg step.svg
        """
        given, what = _OPTIONS_THEN_PYTHON.match(line).groups()  # type: ignore[union-attr]
        if what.startswith("-"):
            given, what = line, ""
        elif last := _LAST_OPTIONS.search(what):
            given, what = given + last[0], what[: last.start()]
        words = words_of({**self.shell.user_ns, **local_ns}, "%tfgraph", given)
        options = self.tfgraph.parser.parse_args(words)

        from nbtfdbg.magics.graphs import show_graph

        show_graph(self.shell, what, options.output, options.svg)

    @magic_arguments()
    @argument("path", metavar="PATH", type=_path, help="A SavedModel, graph or checkpoint.")
    @argument("-o", "--output", metavar="NAME", type=_variable_name, help="Store the Model.")
    @argument("--checkpoint", metavar="PATH", type=_path, help="Take the variables from here.")
    @argument("--tags", type=lambda text: text.split(","), help="Of the graph, as in serve,gpu.")
    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfload(self, line: str, local_ns: dict[str, object]) -> None:
        """Open a saved model, and show its signatures, variables, unsupported ops and graph."""
        words = words_of({**self.shell.user_ns, **local_ns}, "%tfload", line)
        options = self.tfload.parser.parse_args(words)

        from nbtfdbg.magics.graphs import show_model

        show_model(self.shell, options.path, options.output, options.checkpoint, options.tags)


def load_ipython_extension(shell: InteractiveShell) -> None:
    unload_ipython_extension(shell)
    magics = DebuggerMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_post.append(magics.await_tfrun)
    shell.events.register("post_run_cell", magics.labels.add_result)
    notebooks.append(magics.labels)
    origins.noting.hold(magics)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    if magics := shell.magics_manager.registry.pop(DebuggerMagics.__name__, None):
        if magics.watcher is not None:
            magics.watcher.turn_off()
        for kind, names in magics.magics.items():
            for name in names:
                shell.magics_manager.magics[kind].pop(name, None)
        shell.input_transformers_post.remove(magics.await_tfrun)
        shell.events.unregister("post_run_cell", magics.labels.add_result)
        notebooks.remove(magics.labels)
        origins.noting.release(magics)
