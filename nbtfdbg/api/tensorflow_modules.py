"""The modules that stand for `tensorflow` and its parts, by the names that programs import."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from nbtfdbg import tf
from nbtfdbg.tf._api.namespaces import missing

_TF, _PROTOS = "nbtfdbg.tf", "tensorboard.compat.proto"
_PRIVATE = f"{_TF}._api.private_names"

# TensorFlow's private modules, by package, and the modules of ours that have their names.
_INTERNAL: dict[str, dict[str, tuple[str, ...]]] = {
    "core.example": {"example_pb2 feature_pb2": (f"{_TF}.train",)},
    "core.framework": {
        f"{name}_pb2": (f"{_PROTOS}.{name}_pb2",)
        for name in ("attr_value", "graph", "node_def", "summary", "tensor", "types")
    },
    "core.protobuf": {
        f"{name}_pb2": (f"{_PROTOS}.{name}_pb2",)
        for name in ("config", "meta_graph", "rewriter_config", "saver")
    },
    "core.util": {"event_pb2": (f"{_PROTOS}.event_pb2",)},
    "python": {"debug": ("nbtfdbg.dumping",), "pywrap_tensorflow": (f"{_TF}.train",)},
    "python.client": {
        "device_lib": (_PRIVATE,),
        "session": (_TF,),
        "timeline": ("nbtfdbg.formats.timeline",),
    },
    "python.framework": {
        "constant_op dtypes importer ops random_seed sparse_tensor tensor_shape": (_TF,),
        "errors errors_impl": (f"{_TF}.errors",),
        "graph_io": (f"{_TF}.train",),
        "graph_util": (f"{_TF}.graph_util",),
        "tensor_util": (_PRIVATE, _TF),
    },
    "python.layers": {"base convolutional core normalization pooling": (f"{_TF}.layers",)},
    "python.ops": {
        "array_ops check_ops clip_ops functional_ops gradients gradients_impl init_ops linalg_ops "
        "math_ops random_ops sparse_ops standard_ops state_ops tensor_array_ops variable_scope "
        "variables": (_TF,),
        "control_flow_ops": (_PRIVATE, _TF),
        "embedding_ops nn nn_impl nn_ops rnn": (f"{_TF}.nn",),
        "rnn_cell rnn_cell_impl": (f"{_TF}.nn.rnn_cell",),
    },
    "python.platform": {
        "app": (f"{_TF}.app",),
        "flags": (f"{_TF}.flags",),
        "gfile": (f"{_TF}.gfile",),
        "tf_logging": (f"{_TF}.logging",),
    },
    "python.saved_model": {
        "builder loader signature_constants signature_def_utils tag_constants utils": (
            f"{_TF}.saved_model",
        )
    },
    "python.training": {
        "adam basic_session_run_hooks gradient_descent momentum monitored_session optimizer "
        "rmsprop saver session_run_hook training training_util": (f"{_TF}.train",),
        "moving_averages": (_PRIVATE, f"{_TF}.train"),
    },
    "python.util": {"compat": (f"{_TF}.compat",), "nest": (_PRIVATE, f"{_TF}.nest")},
}


class _Internal(ModuleType):
    """A private module of TensorFlow's, whose names come from `sources`."""

    def __init__(self, name: str, sources: tuple[str, ...] = ()) -> None:
        super().__init__(name)
        self.__path__, self.__spec__ = [], ModuleSpec(name, None, is_package=True)
        self._sources = sources

    def __getattr__(self, name: str) -> object:
        sources = map(importlib.import_module, self._sources)
        if name == "__all__":
            return [each for source in sources for each in dir(source) if each[0] != "_"]
        if name.startswith("__"):
            raise AttributeError(name)
        for source in sources:
            if name in dir(source):
                return getattr(source, name)
        raise AttributeError(missing(f"{self.__name__}.{name}"), name="")


@functools.cache
def modules() -> dict[str, ModuleType]:
    found = dict(_public("tensorflow", tf)) | dict(_public("tensorflow.compat.v1", tf))

    def add(name: str, sources: tuple[str, ...] = ()) -> None:
        parent, _, last = name.rpartition(".")
        if parent not in found:
            add(parent)
        found[name] = _Internal(name, sources)
        if found[parent] is not tf:  # which has them only for as long as it is `tensorflow`
            setattr(found[parent], last, found[name])

    for package, members in _INTERNAL.items():
        for names, sources in members.items():
            for name in names.split():
                add(f"tensorflow.{package}.{name}", sources)
    return found


def _public(
    name: str, module: ModuleType, above: tuple[ModuleType, ...] = ()
) -> Iterator[tuple[str, ModuleType]]:
    yield name, module
    if module not in above:
        for last, value in list(vars(module).items()):
            if isinstance(value, ModuleType) and value is not tf and last in dir(module):
                yield from _public(f"{name}.{last}", value, (*above, module))
