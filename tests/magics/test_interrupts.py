"""Ctrl-C at any moment after a cell's last line still leaves a card and a whole recording."""

import gc
import sys

import pytest
from support.interrupts import sweep

from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.runtime.observer import watchers

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

CELL = """\
x = tf.placeholder(tf.float32, [], name="x")
logs, sess = tf.log(x, name="logs"), tf.Session()
for value in (2, 0):
    sess.run(logs, {x: value})
arm()
"""


def test_a_card_shows_whenever_the_interrupt_comes(shell, capsys):
    def trial(interrupter):
        def work():
            hook = sys.getprofile()
            sys.setprofile(None)
            shell.user_ns.update(rec=None, arm=lambda: sys.setprofile(hook))
            shell.run_cell_magic("tfrun", "--fresh -o rec", CELL)

        interrupter.run(work)
        assert "FAILED at step 1 of 2" in capsys.readouterr().out
        assert [finding.op for finding in shell.user_ns["rec"].findings] == ["logs"]

    sweep(trial, 80)
    gc.collect()
    assert not watchers and not compile_listeners
