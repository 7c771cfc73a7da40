"""Presses Ctrl-C at each moment of some work in turn.

Python raises KeyboardInterrupt as a function is entered, or as a call into C returns. Those are
the moments. `INTERRUPT_STRIDE=1` tries every one of them, and not just a spread.
"""

import gc
import inspect
import itertools
import os
import sys

import nbtfdbg

PACKAGE = os.path.dirname(nbtfdbg.__file__)


class Interrupter:
    """Interrupts `run` at one moment, and if `again` is given, that many calls later too."""

    def __init__(self, moment, again=None):
        self._moment, self._again = moment, again
        self.moments = 0
        self.has_pressed = False

    def run(self, work):
        """Gives whether the interrupt came out of `work`."""
        was_collecting = gc.isenabled()
        try:
            sys.setprofile(self._first)
            work()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
            sys.settrace(None)
            assert gc.isenabled() == was_collecting
        return False

    def _first(self, frame, event, argument):
        if event in ("call", "c_return") and is_ours(frame, event):
            self.moments += 1
            if self.moments - 1 == self._moment:
                self.has_pressed = True
                if self._again is not None:
                    sys.settrace(self._second)  # Python drops a hook that raises
                raise KeyboardInterrupt

    def _second(self, frame, event, argument):
        if is_ours(frame, event):
            self._again -= 1
            if self._again < 0:
                raise KeyboardInterrupt


def is_ours(frame, event):
    """In our code, or entering a function from it."""
    if event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR:
        return False  # what a hook raises there skips the generator's `finally`; Ctrl-C does not
    if frame.f_code.co_filename.endswith("tensor_shape.py"):
        return False  # TensorFlow's C code crashes on an error from there, with or without us
    caller = frame.f_back if event == "call" else None
    files = (each.f_code.co_filename for each in (frame, caller) if each)
    return any(name.startswith(PACKAGE) for name in files)


def sweep(trial, tries):
    """Calls `trial(interrupter)` for about so many moments, every other time with two presses."""
    trial(Interrupter(None))  # compiles and imports
    trial(counting := Interrupter(None))
    assert counting.moments > 0
    stride = int(os.environ.get("INTERRUPT_STRIDE", 0)) or max(counting.moments // tries, 1)
    delays = itertools.cycle([None, 0, None, 1, None, 2, None, 5, None, 11, None, 30, 70])
    pressed = 0
    for moment, again in zip(range(0, counting.moments, stride), delays):
        try:
            trial(interrupter := Interrupter(moment, again))
        except BaseException as error:
            error.add_note(f"Interrupted at moment {moment} of {counting.moments}, again: {again}")
            raise
        pressed += interrupter.has_pressed
    assert pressed >= 0.8 * (counting.moments // stride)
