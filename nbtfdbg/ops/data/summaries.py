"""Ops that turn tensors into serialized `Summary` messages, which TensorBoard shows."""

from __future__ import annotations

import functools
import io
import sys
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata

from nbtfdbg.formats.tensors import encode_tensor
from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.common.elementwise import NUMBERS
from nbtfdbg.ops.control.assertions import numerics_error

_LARGEST = sys.float_info.max
_DARKEST = 1e-6  # an image with no larger magnitude is not stretched


class _SummaryOp(OpDef):
    def shapes(self, op: Operation) -> list[Shape]:
        return [()]

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        return np.array(Summary(value=self.entries(op, *inputs)).SerializeToString(), object)

    def entries(self, op: Operation, /, *inputs: Any, **_: Any) -> list[Any]:
        raise NotImplementedError


def _parse(message_type: Any, data: bytes) -> Any:
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise ValueError(f"{data!r:.40} is not a serialized {message_type.__name__}") from None


@register
class ScalarSummary(_SummaryOp):
    signature = "tags: string, values: T -> summary: string"
    allowed_types = NUMBERS

    def entries(self, op: Operation, tags: np.ndarray, values: np.ndarray) -> list[Any]:
        if tags.shape != values.shape:
            raise ValueError(
                "it takes one number for each tag; use tf.reduce_mean or tf.summary.histogram"
            )
        numbers = values.astype(np.float32).ravel().tolist()
        return [Summary.Value(tag=t, simple_value=n) for t, n in zip(tags.flat, numbers)]


@functools.cache
def _bucket_limits() -> np.ndarray:
    """TensorFlow's buckets, each a tenth wider than the one before, on both sides of zero."""
    limits = [1e-12]
    while limits[-1] * 1.1 < 1e20:
        limits.append(limits[-1] * 1.1)
    positive = np.array([*limits, _LARGEST])
    return np.concatenate([-positive[::-1], [0.0], positive])


@register
class HistogramSummary(_SummaryOp):
    signature = "tag: string, values: T -> summary: string"
    defaults = {"T": dtypes.float32}
    allowed_types = NUMBERS

    def entries(self, op: Operation, tag: np.ndarray, values: np.ndarray) -> list[Any]:
        if not np.isfinite(values).all():
            raise numerics_error(op, 1, values, "A histogram takes finite values only")
        ordered, limits = np.sort(values, axis=None).astype(np.float64), _bucket_limits()
        counts = np.diff(np.searchsorted(ordered, limits[:-1]), prepend=0, append=ordered.size)
        # A stretch of empty buckets is written as one, by its last limit.
        kept = (counts > 0) | np.append(counts[1:] > 0, True)
        histogram = HistogramProto(
            min=ordered[0] if ordered.size else _LARGEST,
            max=ordered[-1] if ordered.size else -_LARGEST,
            num=ordered.size,
            sum=ordered.sum(),
            sum_squares=np.square(ordered).sum(),
            bucket_limit=limits[kept].tolist(),
            bucket=counts[kept].tolist(),
        )
        return [Summary.Value(tag=tag.item(), histo=histogram)]


@register
class ImageSummary(_SummaryOp):
    signature = "tag: string, tensor: T -> summary: string"
    defaults = {
        "max_images": 3,
        "T": dtypes.float32,
        "bad_color": np.array([255, 0, 0, 255], np.uint8),
    }
    allowed_types = (dtypes.uint8, dtypes.float16, dtypes.float32, dtypes.float64)

    def shapes(self, op: Operation) -> list[Shape]:
        if op.attrs["max_images"] < 1:
            raise ValueError("it must show at least one image")
        return [()]

    def entries(self, op: Operation, tag: np.ndarray, images: np.ndarray) -> list[Any]:
        if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
            raise ValueError(
                "images must be [batch, height, width, channels] with 1, 3 or 4 channels, "
                f"not {shapes.describe(images.shape)}"
            )
        most, (_, height, width, channels) = op.attrs["max_images"], images.shape
        return [
            Summary.Value(
                tag=tag.item() + (b"/image/%d" % number if most > 1 else b"/image"),
                image=Summary.Image(
                    height=height,
                    width=width,
                    colorspace=channels,
                    encoded_image_string=_png(_pixels(image, op.attrs["bad_color"])),
                ),
            )
            for number, image in enumerate(images[:most])
        ]


def _pixels(image: np.ndarray, bad_color: np.ndarray) -> np.ndarray:
    """Floats fill 0 to 255, with zero as mid-grey if any is negative."""
    if image.dtype == np.uint8:
        return image
    is_finite = np.isfinite(image).all(axis=-1, keepdims=True)
    image = np.where(is_finite, image, 0)
    largest = np.float32(np.abs(image).max())
    span, offset = (127, 128) if image.min() < 0 else (255, 0)
    scale = image.dtype.type(span / largest if largest >= _DARKEST else 0)
    pixels = (image * scale + offset).astype(np.uint8)
    return np.where(is_finite, pixels, bad_color[: image.shape[-1]])


def _png(pixels: np.ndarray) -> bytes:
    from PIL import Image  # slow to import, and few programs need it

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "PNG")
    return file.getvalue()


@register
class TensorSummaryV2(_SummaryOp):
    signature = "tag: string, tensor: T, serialized_summary_metadata: string -> summary: string"

    def entries(self, op: Operation, tag: np.ndarray, tensor: Any, metadata: Any) -> list[Any]:
        described = _parse(SummaryMetadata, metadata.item())
        return [Summary.Value(tag=tag.item(), tensor=encode_tensor(tensor), metadata=described)]


@register
class MergeSummary(_SummaryOp):
    signature = "inputs: N*string -> summary: string"

    def entries(self, op: Operation, *inputs: np.ndarray) -> list[Any]:
        merged = [v for each in inputs for data in each.flat for v in _parse(Summary, data).value]
        seen = set()
        for tag in filter(None, (value.tag for value in merged)):
            if tag in seen:
                raise ValueError(f"two summaries have the tag {tag!r}")
            seen.add(tag)
        return merged
