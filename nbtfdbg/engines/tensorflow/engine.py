"""Real TensorFlow, with Keras, as an `Engine`. Importing this does not import them."""

from __future__ import annotations

from nbtfdbg.engines.activation import MirrorWatch, Watch
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.engines import SessionTools
from nbtfdbg.runtime.observer import Guarded
from nbtfdbg.runtime.options import Watcher


def recording(store: RunStore) -> Watch:
    return Watch(store)


def observing(watcher: Watcher) -> Watch:
    return MirrorWatch(lambda: [Guarded(watcher)])


def session_tools() -> SessionTools:
    from nbtfdbg.engines.tensorflow import tools

    return tools
