"""Writing and loading SavedModels in the style of TensorFlow 1."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from nbtfdbg.formats.graph_files import SavedModel, meta_graphs_of, read_graph_file, write_message
from nbtfdbg.formats.meta_graphs import MAIN_OP, SERVING, choose_by_tags
from nbtfdbg.formats.model_paths import SAVED_MODEL_FILES, VARIABLES_PREFIX, saved_model_in
from nbtfdbg.formats.tensors import encode_shape
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runtime.model import opening, tensors_of
from nbtfdbg.runtime.restoring import Restorer
from nbtfdbg.tf._api.saving.checkpoints import StrPath
from nbtfdbg.tf._api.saving.meta_graphs import add_meta_graph, export_meta_graph
from nbtfdbg.tf._api.saving.saver import Saver

DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"


def build_tensor_info(tensor: Any) -> TensorInfo:
    dtype, shape = tensor.dtype.as_datatype_enum, encode_shape(tensor.shape.sizes)
    return TensorInfo(name=tensor.name, dtype=dtype, tensor_shape=shape)


def get_tensor_from_tensor_info(tensor_info: TensorInfo, graph: Graph | None = None) -> Any:
    return tensors_of(graph or get_default_graph(), tensor_info)


def build_signature_def(
    inputs: Mapping[str, TensorInfo] | None = None,
    outputs: Mapping[str, TensorInfo] | None = None,
    method_name: str | None = None,
) -> SignatureDef:
    return SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> SignatureDef:
    if not inputs or not outputs:
        raise ValueError("A signature needs at least one input and one output.")
    given, made = ({key: build_tensor_info(t) for key, t in s.items()} for s in (inputs, outputs))
    return build_signature_def(given, made, PREDICT_METHOD_NAME)


class SavedModelBuilder:
    """Collects tagged graphs that share one set of variables."""

    def __init__(self, export_dir: StrPath) -> None:
        self._folder = Path(export_dir)
        if self._folder.exists() and any(self._folder.iterdir()):
            raise AssertionError(f"{export_dir} is not empty. Export to a new folder.")
        self._model = SavedModel(saved_model_schema_version=1)

    def add_meta_graph_and_variables(
        self, sess: Any, tags: Iterable[str], signature_def_map: Any = None, **options: Any
    ) -> None:
        if self._model.meta_graphs:
            raise AssertionError("The variables are saved already. Use add_meta_graph.")
        with sess.graph.as_default():
            saver = self._add(tags, signature_def_map, **options)
        saver.save(sess, self._folder / VARIABLES_PREFIX, write_meta_graph=False, write_state=False)

    def add_meta_graph(
        self, tags: Iterable[str], signature_def_map: Any = None, **options: Any
    ) -> None:
        if not self._model.meta_graphs:
            raise AssertionError("Call add_meta_graph_and_variables first.")
        self._add(tags, signature_def_map, **options)

    def _add(
        self,
        tags: Iterable[str],
        signatures: Mapping[str, SignatureDef] | None,
        assets_collection: Any = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> Saver:
        if assets_collection:
            raise NotImplementedError("nbtfdbg reads a SavedModel's assets, but writes none.")
        saver = saver or Saver(allow_empty=True)
        meta = export_meta_graph(saver_def=saver.saver_def, clear_devices=clear_devices)
        meta.MergeFrom(MetaGraphDef(meta_info_def={"tags": tags}, signature_def=signatures))
        if init_op := main_op or legacy_init_op:
            meta.collection_def[MAIN_OP].node_list.value[:] = [init_op.name]
        self._model.meta_graphs.append(meta)
        return saver

    def save(self, as_text: bool = False) -> bytes:
        path = self._folder / SAVED_MODEL_FILES[as_text]
        write_message(path, self._model, as_text)
        return os.fsencode(path)


def simple_save(
    session: Any,
    export_dir: StrPath,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    legacy_init_op: Operation | None = None,
) -> None:
    signatures = {DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(session, [SERVING], signatures, main_op=legacy_init_op)
    builder.save()


def contains_saved_model(export_dir: StrPath) -> bool:
    return saved_model_in(Path(export_dir)) is not None


def load(
    sess: Any, tags: Iterable[str], export_dir: StrPath, import_scope: str | None = None
) -> MetaGraphDef:
    """Adds the graph with these tags to the session's, and restores its variables there."""
    file = saved_model_in(Path(export_dir))
    if file is None:
        raise FileNotFoundError(f"{export_dir} holds no {' or '.join(SAVED_MODEL_FILES)}.")
    with opening(file), sess.graph.as_default():
        meta = choose_by_tags(meta_graphs_of(read_graph_file(file)), tags)
        prefix = add_meta_graph(meta, import_scope)
        Restorer(sess.open_executor(), meta, prefix).restore_saved_model(file.parent)
    return meta
