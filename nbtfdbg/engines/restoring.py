"""What all engines share in putting a recorded state back.

Each first finds and checks every value, and gives an `Assignment`, so a refusal changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.wording import some_of
from nbtfdbg.replay.states import StartingState

Assignment = Callable[[], None]  # which can be made twice


class Declared(NamedTuple):
    """A variable that is to get a value."""

    name: str
    dtype: np.dtype
    shape: TensorShape

    def misfit(self, value: np.ndarray) -> str | None:
        if value.dtype == self.dtype and self.shape.is_compatible_with(value.shape):
            return None
        return (
            f"{self.name} is {self.dtype} of shape {self.shape}, but the recorded value is "
            f"{value.dtype} of shape {value.shape}"
        )

    def checked(self, value: np.ndarray) -> np.ndarray:
        if misfit := self.misfit(value):
            raise refusal(misfit)
        return value


def refusal(reason: str) -> ValueError:
    return ValueError(f"Nothing was restored: {reason}.")


def lacking(state: StartingState, names: list[str]) -> ValueError:
    return refusal(f"the recording has no value for {some_of(names)} at run {state.run.index}")


class SessionVariables(Protocol):
    """Those of an open session, by name."""

    graph: object
    declared: dict[str, Declared]
    trainable: Collection[str]

    def made(self, state: StartingState) -> bool:
        """Whether this is the session that was recorded."""

    def assignment(self, values: dict[str, np.ndarray]) -> Assignment: ...

    def assignment_of_the_rest(self, state: StartingState) -> Assignment:
        """Of what a session has besides variables."""


def into_session(
    state: StartingState, session: SessionVariables, names: Sequence[str] | None = None
) -> Assignment:
    """Of the variables with these names, or of the whole session."""
    if strangers := [name for name in names or () if name not in session.declared]:
        raise refusal(f"the session has no variable {some_of(strangers)}")
    values = {
        name: session.declared[name].checked(value)
        for name in names or session.declared
        if (value := state.value(state.named(name))) is not None
    }
    # What no recorded run used is in the recorded session as it was, and in another is not.
    needed = names or (() if session.made(state) else session.trainable)
    if missing := [name for name in needed if name not in values]:
        raise lacking(state, missing)
    if not values:
        raise lacking(state, ["any of the session's variables"])
    assignment = session.assignment(values)
    return assignment if names else all_of(assignment, session.assignment_of_the_rest(state))


def all_of(*assignments: Assignment) -> Assignment:
    def assign() -> None:
        for each in assignments:
            each()

    return assign
