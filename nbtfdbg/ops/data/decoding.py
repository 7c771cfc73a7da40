"""Tensors from encoded bytes: raw numbers, base 64 and image files."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.common.shape_rules import ShapeRule
from nbtfdbg.ops.data.strings import Unfit, define_for_each


@register
class DecodeRaw(ShapeRule):
    signature = "bytes: string -> output: out_type"
    defaults = {"little_endian": True}

    def shape_rule(self, op: Operation, texts: Shape) -> Shape:
        return None if texts is None else (*texts, None)

    def compute(self, op: Operation, texts: np.ndarray) -> np.ndarray:
        dtype, lengths = op.outputs[0].dtype, sorted({len(text) for text in texts.flat}) or [0]
        if len(lengths) > 1 or lengths[0] % dtype.size:
            raise ValueError(
                f"the strings must be of one length that divides by {dtype.size}, not {lengths[:9]}"
            )
        numbers = np.frombuffer(bytearray().join(texts.flat), dtype.numpy)
        numbers = numbers if op.attrs["little_endian"] else numbers.byteswap()
        return numbers.reshape(*texts.shape, lengths[0] // dtype.size)

    def explain(self, fault: Fault) -> Explanation:
        return Explanation(
            f"the bytes in {fault.op.inputs[0].name} spell that value as {fault.result.dtype}",
            Fix("check_byte_layout"),
        )


def _from_base64(op: Operation, text: bytes) -> bytes:
    text = text.rstrip(b"=")
    try:
        if b"+" not in text and b"/" not in text:
            return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        pass
    raise Unfit("is not URL-safe base 64", Fix("url_safe_base64"))


define_for_each("DecodeBase64", "input: string -> output: string", _from_base64)
define_for_each(
    "EncodeBase64",
    "input: string -> output: string",
    lambda op, text: base64.urlsafe_b64encode(text).rstrip(b"" if op.attrs["pad"] else b"="),
    pad=False,
)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class _ImageDecoder(ShapeRule):
    """Each of these ops reads all four formats, whatever its name."""

    def shape_rule(self, op: Operation, contents: Shape) -> Shape:
        shapes.with_rank(contents, 0)
        channels = op.attrs.get("channels", 3)
        if channels not in (0, 1, 3, 4):
            raise ValueError(f"channels must be 0, 1, 3 or 4, not {channels}")
        if op.attrs.get("expand_animations"):
            return None
        return (None,) * (3 if self.type == "DecodeGif" else 2) + (channels or None,)

    def compute(self, op: Operation, contents: np.ndarray) -> np.ndarray:
        from PIL import Image, ImageSequence  # every process would pay for the import

        self.output_shape(op, contents)
        try:
            file = io.BytesIO(contents.item())
            image = Image.open(file, formats=["BMP", "GIF", "JPEG", "PNG"])
            is_gif = image.format == "GIF"
            if self.type == "DecodeGif" or (is_gif and op.attrs.get("expand_animations")):
                pixels = np.stack([self._pixels(op, f) for f in ImageSequence.Iterator(image)])
            else:
                pixels = self._pixels(op, image)
        except (OSError, SyntaxError, Image.DecompressionBombError):
            raise ValueError("this is not a whole JPEG, PNG, GIF or BMP file") from None
        dtype, full_scale = op.outputs[0].dtype, np.iinfo(pixels.dtype).max
        if dtype.is_floating:
            return pixels * np.float32(1 / full_scale)
        if pixels.itemsize > dtype.size:
            return pixels >> 8
        return pixels.astype(dtype.numpy) * (dtype.max // full_scale)

    def _pixels(self, op: Operation, image: Any) -> np.ndarray:
        own = "RGB" if image.mode in ("P", "CMYK") else "L" if image.mode == "1" else image.mode
        if image.format == "PNG" and "transparency" in image.info and own in ("L", "RGB"):
            own += "A"
        channels = op.attrs.get("channels", 3)
        mode = "RGB" if image.format == "GIF" else _MODES.get(channels, own)
        if image.mode.startswith("I"):  # grey, of 16 bits
            grey = np.array(image, np.uint16)
            return np.stack([grey, grey, grey, grey | 0xFFFF][: channels or 1], -1)
        is_deep = image.format == "PNG" and ";16" in image.tile[0][3]
        if is_deep and op.outputs[0].dtype.size > 1:
            raise UnimplementedError(None, op, "Only grey PNG files keep 16 bits here.")
        if image.format == "JPEG":
            image.draft(mode, [max(size // op.attrs.get("ratio", 1), 1) for size in image.size])
        return np.atleast_3d(np.array(image.convert(mode)))


_TYPED: dict[str, Any] = {"channels": 0, "dtype": dtypes.uint8}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "DecodeBmp": {"channels": 0},
    "DecodeGif": {},
    "DecodeImage": _TYPED | {"expand_animations": True},
    "DecodePng": _TYPED,
    "DecodeJpeg": {
        "channels": 0,
        "ratio": 1,
        "fancy_upscaling": True,
        "try_recover_truncated": False,
        "acceptable_fraction": 1.0,
        "dct_method": "",
    },
}
for _type, _defaults in _DEFAULTS.items():
    _signature = f"contents: string -> image: {'dtype' if 'dtype' in _defaults else 'uint8'}"
    register(_ImageDecoder().variant(_type, signature=_signature, defaults=_defaults))
