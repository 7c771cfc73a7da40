"""Runs a program on stand-ins for its libraries, which only note where each thing was called."""

import builtins
from collections import defaultdict

from nbtfdbg.graph.source import user_stack


class StandIn:
    def __init__(self, stacks, name):
        self._stacks, self._name = stacks, name

    def __getattr__(self, name):
        if name == "__all__":
            return ["Dense", "Sequential"]
        return StandIn(self._stacks, name)

    def __call__(self, *_, **__):
        return self._noted(self._name)

    def __truediv__(self, _):
        return self._noted("/")

    def __mul__(self, _):
        return self._noted("*")

    def __add__(self, _):
        return self._noted("+")

    __rmul__, __radd__ = __mul__, __add__

    def _noted(self, name):
        self._stacks[name].append(tuple(f for f in user_stack() if f.filename != __file__))
        return StandIn(self._stacks, f"{name}()")


def scope_with_stand_ins():
    """Globals in which every import gives a stand-in, and the stacks of their calls, by name."""
    stacks = defaultdict(list)
    names = vars(builtins) | {"__import__": lambda name, *_: StandIn(stacks, name)}
    names["print"] = lambda *_: None
    scope = {"__builtins__": names, "__name__": "__main__"}
    return scope | {name: StandIn(stacks, name) for name in ("x", "y", "model", "args")}, stacks


def stacks_of(path):
    scope, stacks = scope_with_stand_ins()
    exec(compile(path.read_bytes(), str(path), "exec"), scope)
    return stacks
