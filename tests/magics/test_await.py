"""Top-level `await` in a `%%tfrun` cell, in a real kernel and in a terminal."""

import os

import pytest
from IPython.core.error import UsageError
from jupyter_client.manager import start_new_kernel
from support.front_ends import PATIENCE

from nbtfdbg.runtime.observer import watchers

CELL = """\
%%tfrun -o rec --fresh
import asyncio
x = tf.placeholder(tf.float32, [], name="x")
logs, sess = tf.log(x), tf.Session()
for value in {values}:
    await asyncio.sleep(0)
    sess.run(logs, {{x: value}})
{last}
"""
# ipykernel 7 notices an interrupt only when its loop next wakes, in a plain cell too.
WAITING = "print('waiting', flush=True)\nwhile True: await asyncio.sleep(0.05)"


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, code):
        """The reply, the text shown and the errors shown. Printing "waiting" gets an interrupt."""
        texts, errors = [], []

        def note(message):
            content = message["content"]
            texts.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            if message["msg_type"] == "error":
                errors.append(content["ename"])
            if texts[-1].startswith("waiting"):
                self._manager.interrupt_kernel()

        reply = self._client.execute_interactive(
            code, output_hook=note, timeout=PATIENCE, stop_on_error=False
        )
        return reply["content"], "".join(texts), errors


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("kernel"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_DATA_DIR", folder)  # Not a "python3" that the user has registered.
        manager, client = start_new_kernel(PATIENCE, env={**os.environ, "IPYTHONDIR": folder})
    kernel = Kernel(manager, client)
    kernel.run("from nbtfdbg import tf\n\nearly = tf.log(0.0).graph\n\n")
    kernel.run("%pwd  # IPython 9 keeps a cell with this word out of `In`: paste")
    reply, _, _ = kernel.run("def later():\n    return tf.log(0.0)\n")
    kernel.later = reply["execution_count"]  # IPython 8 does not even count the one before
    kernel.run("%load_ext nbtfdbg")
    yield kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_it_awaits_on_the_kernels_own_loop_and_gives_the_value_and_the_verdict(kernel):
    kernel.run("import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(0.2, 'slept'))")
    reply, text, errors = kernel.run(CELL.format(values=(2, 1, 0), last="await task"))
    assert (reply["status"], errors) == ("ok", [])
    assert text.index("'slept'") < text.index("FAILED at step 2 of 3")
    assert f"In[{reply['execution_count']}]:4  logs, sess = tf.log(x)" in text


@pytest.mark.parametrize(
    ("last", "name", "badge"),
    [
        ("await asyncio.sleep(1 / 0)", "ZeroDivisionError", "STOPPED"),
        ("raise asyncio.CancelledError", "CancelledError", "STOPPED"),
        (WAITING, "CancelledError", "INTERRUPTED"),
    ],
)
def test_an_error_or_interrupt_fails_the_cell_once_and_gives_a_verdict(kernel, last, name, badge):
    reply, text, errors = kernel.run(CELL.format(values=(2, 1), last=f"{last}\nprint('on')"))
    assert (reply["status"], reply["ename"], errors) == ("error", name, [name])
    assert badge in text and "on\n" not in text.partition(badge)[0]
    reply, text, _ = kernel.run("sess.run(logs, {x: 1}); print(len(rec.runs), rec.status)")
    assert (reply["status"], text) == ("ok", f"2 {badge}\n")


def test_a_kernels_cells_are_labelled_also_from_before_the_extension(kernel):
    _, text, _ = kernel.run("%%tfrun\ntf.Session(graph=early).run('Log:0');")
    assert "In[1]:3  early = " in text
    _, text, _ = kernel.run("%%tfrun\ntf.Session().run(later());")
    assert f"In[{kernel.later}]:2  return tf.log(0.0)" in text
    plain = "import nbtfdbg\nwith nbtfdbg.record() as r: tf.Session().run(tf.log(0.0))\nprint(r)\n"
    for _ in range(2):
        reply, text, _ = kernel.run(plain)
        assert f"In[{reply['execution_count']}]:2  with nbtfdbg" in text


def test_in_a_terminal(shell, capsys):
    result = shell.run_cell(CELL.format(values=(1, 0), last="await asyncio.sleep(0, 7)"), True)
    assert result.success and result.result == 7 and "In[2]:4" in capsys.readouterr().out


def test_ctrl_c_in_a_terminals_loop_ends_the_recording(shell, capsys):
    def interrupt():
        raise KeyboardInterrupt

    shell.user_ns["interrupt"] = interrupt
    last = "asyncio.get_running_loop().call_soon(interrupt)\nawait asyncio.Future()"
    assert not shell.run_cell(CELL.format(values=(2, 1), last=last), True).success
    assert "INTERRUPTED" in capsys.readouterr().out and not watchers
    assert len(shell.user_ns["rec"].runs) == 2 and shell.run_cell("await asyncio.sleep(0)").success


def test_it_is_refused_where_nothing_would_await_it(shell):
    with pytest.raises(UsageError, match="begins with %%tfrun"):
        shell.run_cell_magic("tfrun", "", "await thing()")
    shell.run_cell("%autoawait False")
    assert isinstance(shell.run_cell("%%tfrun\nawait thing()").error_in_exec, SyntaxError)
