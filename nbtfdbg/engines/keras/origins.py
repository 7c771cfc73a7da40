"""Where the user made each of Keras's objects, and called `compile` and `adapt`.

People build in one cell and train in another, so the notebook extension keeps these patches on
from the time that it is loaded. Nothing here imports NumPy or Keras.
"""

from __future__ import annotations

import enum
import gc
import importlib
import operator
import sys
import weakref
from dataclasses import dataclass
from types import ModuleType

from nbtfdbg.engines import data_notes
from nbtfdbg.engines.imports import patch_when_imported
from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.patches import Patches, SharedPatches
from nbtfdbg.graph.source import Stack, user_stack


class Role(enum.Enum):
    """By its module and class in Keras. Keras 2's metrics are layers too, so they come first."""

    METRIC = "metrics", "Metric"
    LAYER = "layers", "Layer"
    LOSS = "losses", "Loss"
    OPTIMIZER = "optimizers", "Optimizer"
    CALLBACK = "callbacks", "Callback"
    SCHEDULE = "optimizers.schedules", "LearningRateSchedule"

    def class_in(self, keras: ModuleType) -> type:
        return operator.attrgetter(".".join(self.value))(keras)


@dataclass(eq=False)
class Origin:
    """A model also has where it was compiled, and the layers that were frozen then and the time
    before, by identity."""

    reference: weakref.ref[object]
    role: Role
    stack: Stack = ()
    compiled_at: Stack = ()
    frozen: tuple[frozenset[int], frozenset[int]] = frozenset(), frozenset()


# By identity, since a user's class may define equality.
_origins: dict[int, Origin] = {}
_searched: set[str] = set()  # the libraries of which every object is in `_origins`


def origin_of(thing: object) -> Origin | None:
    return _origins.get(id(thing))


def alive(role: Role) -> list[object]:
    """All that Keras has, oldest first. A script may have made some before anything looked on."""
    for name in versions.LIBRARIES:
        if name not in _searched and (keras := sys.modules.get(name)):
            classes = tuple(each.class_in(keras) for each in Role)
            for thing in gc.get_objects():
                if issubclass(type(thing), classes):
                    _entry(thing)
            _searched.add(name)
    found = (each.reference() for each in list(_origins.values()) if each.role is role)
    return [thing for thing in found if thing is not None]


def role_of(thing: object) -> Role | None:
    """Asks `thing` nothing, since it may be any object of the user's."""
    libraries = filter(None, map(sys.modules.get, versions.LIBRARIES))
    roles = (role for x in libraries for role in Role if issubclass(type(thing), role.class_in(x)))
    return next(roles, None)


def _entry(thing: object) -> Origin:
    origins, key = _origins, id(thing)
    if key not in origins and (role := role_of(thing)):
        origins[key] = Origin(weakref.ref(thing, lambda _: origins.pop(key, None)), role)
    return origins[key]


def _note_made(thing: object, /, *_: object, **__: object) -> None:
    """An object of the user's own class is made where its constructor is called, not inside it."""
    stack = user_stack()
    for base in type(thing).__mro__:
        code = getattr(vars(base).get("__init__"), "__code__", None)
        if (
            code
            and stack
            and (stack[0].filename, stack[0].function) == (code.co_filename, "__init__")
        ):
            stack = stack[1:]
    _entry(thing).stack = stack


def _note_compiled(model: versions.Model, /, *_: object, **__: object) -> None:
    origin, layers = _entry(model), versions.all_layers(model)
    origin.compiled_at = user_stack()
    origin.frozen = frozenset(id(each) for each in layers if not each.trainable), origin.frozen[0]


def _install(patches: Patches, keras: ModuleType) -> None:
    for base in (role.class_in(keras) for role in Role):
        # The base of the schedules has no constructor.
        for kind in [base] if "__init__" in vars(base) else _stock_subclasses(base):
            patches.observe(kind, "__init__", after=_note_made)
    patches.observe(keras.Model, "compile", after=_note_compiled)
    adapting = importlib.import_module(f"{__package__}.adapting")  # which needs NumPy
    patches.observe(keras.layers.Normalization, "adapt", after=adapting.note_adapted)
    patches.on_undo(_searched.clear)


def _stock_subclasses(base: type) -> list[type]:
    kinds: list[type] = base.__subclasses__()
    return [
        x for x in kinds if "__init__" in vars(x) and x.__module__.startswith(versions.LIBRARIES)
    ]


def _install_all(patches: Patches) -> None:
    data_notes.install(patches)
    patch_when_imported(patches, dict.fromkeys(versions.LIBRARIES, _install))


def _lose_a_line(sentence: str) -> None:
    """A finding says for itself that its line is not known."""


noting = SharedPatches(_install_all, _lose_a_line)
