"""A notebook debugger for TensorFlow graphs that names the cause of a NaN.

The names are listed in `__init__.pyi`. Each is imported on first use, so that `%load_ext nbtfdbg`
is quick.
"""

import lazy_loader as _lazy_loader

from nbtfdbg.graph import collector as _collector

__version__ = "0.1.0"

_import_name, _, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if not name.endswith("_ipython_extension")]


def __getattr__(name: str) -> object:
    if name not in _names:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import nbtfdbg.kernels  # noqa: F401  (which refuses a platform that it cannot run on)

    try:
        with _collector.pausing_collection():
            return _import_name(name)
    except AttributeError as error:  # Python would drop it, and say that the name does not exist
        raise ImportError(f"nbtfdbg.{name} could not be imported: {error}") from error


def __dir__() -> list[str]:
    return __all__
