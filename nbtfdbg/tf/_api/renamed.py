"""Arguments that TensorFlow 1 accepts under an old name as well as a new one."""

from typing import Any


def renamed(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    """Whichever of the two was given, or None."""
    if old_value is None:
        return value
    if value is not None:
        raise ValueError(f"{old_name} is the old name of {name}; pass only one of them.")
    return old_value
