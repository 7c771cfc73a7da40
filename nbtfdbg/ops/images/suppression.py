"""Non-maximum suppression: the best of each cluster of overlapping boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.common.shape_rules import ShapeRule, count, product

_BLOCK = 128  # boxes whose overlaps with each other are worked out in one go


def _extents(boxes: np.ndarray) -> np.ndarray:
    """Rows of top, left, bottom, right and area. A box may give either pair of its corners."""
    first, second = boxes.astype(np.float32).T.reshape(2, 2, -1)
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.vstack([low, high, (high - low).prod(0)])


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each of `first` with each of `second`."""
    a, b = first[:, :, None], second[:, None, :]
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    return np.where((a[4] <= 0) | (b[4] <= 0), 0, shared / (a[4] + b[4] - shared))


def _select(boxes: Any, scores: Any, most: int, overlap: Any, least_score: Any) -> np.ndarray:
    """The boxes, best first, that overlap no better chosen one by more than `overlap`."""
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], not {overlap}")
    candidates = np.flatnonzero(scores > least_score)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    extents, chosen = _extents(boxes[candidates]), np.empty(0, np.intp)
    for start in range(0, len(candidates), _BLOCK):
        if len(chosen) >= most:
            break
        block = extents[:, start : start + _BLOCK]
        is_open = ~(_overlaps(extents[:, chosen], block) > overlap).any(0)
        are_apart = ~(_overlaps(block, block) > overlap)
        for index in range(len(is_open)):
            if is_open[index]:
                is_open[index + 1 :] &= are_apart[index, index + 1 :]
        chosen = np.append(chosen, start + np.flatnonzero(is_open))
    return candidates[chosen[:most]]


def _select_softly(boxes: Any, scores: Any, most: int, sigma: Any, least_score: Any) -> Any:
    """Each chosen box lowers the scores of those that it overlaps. Gives indices and scores."""
    extents, scores, chosen = _extents(boxes), scores.astype(np.float32), list[int]()
    waiting = np.flatnonzero(scores > least_score)
    while waiting.size and len(chosen) < most:
        chosen.append(best := waiting[scores[waiting].argmax()])
        waiting = waiting[waiting != best]
        overlaps = _overlaps(extents[:, [best]], extents[:, waiting])[0]
        scores[waiting] *= np.exp(-0.5 / sigma * overlaps**2)
        waiting = waiting[scores[waiting] > least_score]
    return np.array(chosen, np.intp), scores[chosen]


class _Suppression(ShapeRule):
    """Each version has more inputs and outputs than the last, and they go by name."""

    static_inputs = ("max_output_size",)

    def shape_rule(self, op: Operation, boxes: Any, scores: Any, most: Any, *limits: Any) -> Any:
        shapes.merge(boxes, (*shapes.with_rank(scores, 1), 4))
        for limit in limits:
            shapes.with_rank(limit, 0)
        most = count(most, "max_output_size")
        length = most if op.attrs.get("pad_to_max_output_size") else None
        return [() if out.name == "valid_outputs" else (length,) for out in self.arguments.outputs]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[Any]:
        [length], *_ = self.output_shape(op, *inputs)
        boxes, scores, most = inputs[0], inputs[1], inputs[2].item()
        given = op.attrs | {a.name: x for a, x in zip(self.arguments.inputs, inputs)}
        least, sigma = given.get("score_threshold", -math.inf), given.get("soft_nms_sigma", 0)
        if sigma < 0:
            raise ValueError(f"soft_nms_sigma cannot be negative, but is {sigma}")
        if sigma > 0:
            chosen, kept = _select_softly(boxes, scores, most, sigma, least)
        else:
            chosen = _select(boxes, scores, most, given["iou_threshold"], least)
            kept = scores[chosen]
        padding = np.zeros((length or len(chosen)) - len(chosen), np.int8)
        outputs = {
            "selected_indices": np.append(chosen, padding),
            "selected_scores": np.append(kept, padding),
            "valid_outputs": np.array(len(chosen)),
        }
        return [outputs[output.name] for output in self.arguments.outputs]


_FIRST = "boxes: T, scores: T, max_output_size: int32"
_BOTH_LIMITS = f"{_FIRST}, iou_threshold: T_threshold, score_threshold: T_threshold"
_INDICES = "selected_indices: int32"
_TYPES = {"T": dtypes.float32, "T_threshold": dtypes.float32}
_UNPADDED = {"pad_to_max_output_size": False}
_VERSIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "": (f"{_FIRST.replace('T', 'float32')} -> {_INDICES}", {"iou_threshold": 0.5}),
    "V2": (f"{_FIRST}, iou_threshold: T_threshold -> {_INDICES}", _TYPES),
    "V3": (f"{_BOTH_LIMITS} -> {_INDICES}", _TYPES),
    "V4": (f"{_BOTH_LIMITS} -> {_INDICES}, valid_outputs: int32", _TYPES | _UNPADDED),
    "V5": (
        f"{_FIRST}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
        f" -> {_INDICES}, selected_scores: T, valid_outputs: int32",
        {"T": dtypes.float32, **_UNPADDED},
    ),
}
for _version, (_signature, _defaults) in _VERSIONS.items():
    _type = f"NonMaxSuppression{_version}"
    register(_Suppression().variant(_type, signature=_signature, defaults=_defaults))


@register
class CombinedNonMaxSuppression(ShapeRule):
    """Suppresses within each class of each image, then keeps an image's best of all classes."""

    signature = (
        "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32, "
        "iou_threshold: float32, score_threshold: float32 -> nmsed_boxes: float32, "
        "nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32"
    )
    defaults = {"pad_per_class": False, "clip_boxes": True}
    static_inputs = ("max_output_size_per_class", "max_total_size")

    def shape_rule(self, op: Operation, boxes: Any, scores: Any, *limits: Any) -> list[Shape]:
        *leading, classes = shapes.with_rank(scores, 3)
        batch, _, sets, _ = shapes.merge(boxes, (*leading, None, 4)) or ()
        if None not in (sets, classes) and sets not in (1, classes):
            raise ValueError(f"there are {sets} sets of boxes for {classes} classes")
        each, total = map(count, limits[:2], self.static_inputs)
        if op.attrs["pad_per_class"]:
            most = product([each, classes])
            total = None if None in (most, total) else min(most, total)
        return [(batch, total, 4), (batch, total), (batch, total), (batch,)]

    def compute(self, op: Operation, boxes: Any, scores: Any, *limits: Any) -> list[np.ndarray]:
        outputs = [np.zeros(shape) for shape in self.output_shape(op, boxes, scores, *limits)]
        each, _, overlap, least = (limit.item() for limit in limits)
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores)):
            pairs = [
                (index, label)
                for label, column in enumerate(own_scores.T)
                for index in _select(own_boxes[:, label], column, each, overlap, least)
            ]
            best = sorted(pairs, key=lambda pair: -own_scores[pair])[: outputs[1].shape[1]]
            indices, labels = np.array(best, np.intp).reshape(-1, 2).T
            found = own_boxes[indices, labels]
            found = found.clip(0, 1) if op.attrs["clip_boxes"] else found
            for output, values in zip(outputs, (found, own_scores[indices, labels], labels)):
                output[image, : len(best)] = values
            outputs[3][image] = len(best)
        return outputs
