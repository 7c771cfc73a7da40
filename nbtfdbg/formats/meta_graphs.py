"""What a MetaGraph says beside its graph: tags, collections, assets and the op to run first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.meta_graph_pb2 import AssetFileDef, MetaGraphDef

from nbtfdbg.formats.model_paths import ASSETS
from nbtfdbg.graph.graph import Graph

SERVING = "serve"
INIT_SIGNATURE = "__saved_model_init_op"
MAIN_OP = "saved_model_main_op"
_INIT_COLLECTIONS = (MAIN_OP, "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"


def choose_by_tags(metas: Sequence[MetaGraphDef], tags: Iterable[str] | None) -> MetaGraphDef:
    """With no tags: the only one, or else the one for serving."""
    if tags is None and len(metas) == 1:
        return metas[0]
    wanted = {SERVING} if tags is None else {tags} if isinstance(tags, str) else set(tags)
    for meta in metas:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    offered = " or ".join(str(sorted(meta.meta_info_def.tags)) for meta in metas)
    raise ValueError(f"it has no graph with the tags {sorted(wanted)}; pass tags={offered}")


def import_collections(
    graph: Graph, meta: MetaGraphDef, prefix: str, decoders: Mapping[str, Callable[[bytes], Any]]
) -> None:
    """Serialised objects are left out, except in the collections that have a decoder."""
    for key, collection in sorted(meta.collection_def.items()):
        kind = collection.WhichOneof("kind")
        if kind is None or kind == "any_list" or (kind == "bytes_list" and key not in decoders):
            continue
        for item in getattr(collection, kind).value:
            # Tools that prune a graph leave its collections as they were.
            with contextlib.suppress(KeyError):
                if kind == "node_list":
                    item = graph.as_graph_element(prefix + item)
                elif kind == "bytes_list":
                    item = decoders[key](item)
                graph.add_to_collection(key, item)


def init_op_name(meta: MetaGraphDef) -> str | None:
    if INIT_SIGNATURE in meta.signature_def:
        return meta.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name or None
    collections = [meta.collection_def[k] for k in _INIT_COLLECTIONS if k in meta.collection_def]
    return next((name for each in collections for name in each.node_list.value), None)


def asset_paths(meta: MetaGraphDef, folder: Path) -> dict[str, Path]:
    """For each tensor that stands for a file of the SavedModel in `folder`: that file."""
    assets = list(meta.asset_file_def)
    if not assets and _ASSET_COLLECTION in meta.collection_def:
        packed = meta.collection_def[_ASSET_COLLECTION].any_list.value
        try:
            assets = [AssetFileDef.FromString(item.value) for item in packed]
        except DecodeError:
            raise ValueError("its list of assets is damaged") from None
    for asset in assets:
        name = PurePath(asset.filename)
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"its asset {asset.filename!r} lies outside its folder")
    return {asset.tensor_info.name: folder / ASSETS / asset.filename for asset in assets}
