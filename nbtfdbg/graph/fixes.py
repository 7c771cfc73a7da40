"""What to change in a program, as data. `nbtfdbg.advice` has the words."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(init=False)
class Fix:
    """`code` names a wording, and `parameters` fill its fields. One may itself be a `Fix`.

    Write the code as a literal in the call: a test matches every call with its wording.
    """

    code: str
    parameters: dict[str, object]

    def __init__(self, code: str, /, **parameters: object) -> None:
        self.code = code
        self.parameters = parameters

    def then(self, other: Fix) -> Fix:
        """This advice, followed by another."""
        return Fix("both", first=self, second=other)
