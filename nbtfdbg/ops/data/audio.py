"""The front end of speech models: WAV files, spectrograms and mel cepstra."""

from __future__ import annotations

import io
import struct
import wave
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.common.shape_rules import ShapeRule

_FULL_SCALE = 2**15
_QUIETEST_BAND = 1e-12


@register
class DecodeWav(ShapeRule):
    """Missing samples are zeros, and missing channels repeat the last."""

    signature = "contents: string -> audio: float32, sample_rate: int32"
    defaults = {"desired_channels": -1, "desired_samples": -1}

    def shape_rule(self, op: Operation, contents: Shape) -> list[Shape]:
        shapes.with_rank(contents, 0)
        wanted = op.attrs["desired_samples"], op.attrs["desired_channels"]
        return [tuple(None if size < 0 else size for size in wanted), ()]

    def compute(self, op: Operation, contents: np.ndarray) -> list[Any]:
        (samples, channels), _ = self.output_shape(op, contents)
        try:
            with wave.open(io.BytesIO(contents.item())) as file:
                layout, data = file.getparams(), file.readframes(file.getnframes())
        except (wave.Error, EOFError, RuntimeError, struct.error) as error:
            raise ValueError(f"this is not a PCM WAV file ({str(error) or 'too short'})") from None
        if layout.sampwidth != 2:
            raise ValueError(f"the samples have {8 * layout.sampwidth} bits, and 16 are needed")
        if len(data) != 2 * layout.nframes * layout.nchannels:
            raise ValueError(f"the WAV file ends before its {layout.nframes} samples do")
        stored = np.frombuffer(data, np.int16).reshape(-1, layout.nchannels)[:samples]
        sources = np.arange(layout.nchannels if channels is None else channels)
        audio = np.zeros((len(stored) if samples is None else samples, len(sources)), np.float32)
        audio[: len(stored)] = stored[:, np.minimum(sources, layout.nchannels - 1)] / _FULL_SCALE
        return [audio, np.uint32(layout.framerate).astype(np.int32)]


@register
class EncodeWav(ShapeRule):
    signature = "audio: float32, sample_rate: int32 -> contents: string"

    def shape_rule(self, op: Operation, audio: Shape, rate: Shape) -> Shape:
        shapes.with_rank(audio, 2)
        return shapes.with_rank(rate, 0)

    def compute(self, op: Operation, audio: np.ndarray, rate: np.ndarray) -> np.ndarray:
        self.output_shape(op, audio, rate)
        channels = audio.shape[1]
        if not (0 < channels < _FULL_SCALE and 0 < int(rate) * channels < 2**31):
            raise ValueError(f"a WAV file cannot hold {channels} channels at {rate} Hz")
        scaled = audio.astype(np.float64) * _FULL_SCALE
        levels = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -_FULL_SCALE, _FULL_SCALE - 1)
        contents = io.BytesIO()
        with wave.open(contents, "wb") as file:
            file.setparams((channels, 2, int(rate), len(audio), "NONE", ""))
            file.writeframes(levels.astype(np.int16).tobytes())
        return np.array(contents.getvalue(), object)


@register
class AudioSpectrogram(ShapeRule):
    """From [samples, channels] to [channels, windows, frequencies], with a Hann window."""

    signature = "input: float32 -> spectrogram: float32"
    defaults = {"magnitude_squared": False}

    def shape_rule(self, op: Operation, audio: Shape) -> Shape:
        samples, channels = shapes.with_rank(audio, 2)
        size, stride = op.attrs["window_size"], op.attrs["stride"]
        if size < 2 or stride < 1:
            raise ValueError(f"windows of {size} samples, {stride} apart, make no spectrogram")
        windows = None if samples is None else max(0, (samples - size) // stride + 1)
        return channels, windows, 2 ** (size - 1).bit_length() // 2 + 1

    def compute(self, op: Operation, audio: np.ndarray) -> np.ndarray:
        shape, size = self.output_shape(op, audio), op.attrs["window_size"]
        if 0 in shape:
            return np.zeros(shape)
        windows = sliding_window_view(audio.T, size, axis=1)[:, :: op.attrs["stride"]]
        spectrum = np.fft.rfft(windows * np.hanning(size + 1)[:-1], 2 * (shape[-1] - 1))
        power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
        return power if op.attrs["magnitude_squared"] else np.sqrt(power)


def _mels(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


@register
class Mfcc(ShapeRule):
    """The cosine transform of the log of each mel band, from a spectrogram of squares."""

    signature = "spectrogram: float32, sample_rate: int32 -> output: float32"
    defaults = {
        "upper_frequency_limit": 4000.0,
        "lower_frequency_limit": 20.0,
        "filterbank_channel_count": 40,
        "dct_coefficient_count": 13,
    }

    def shape_rule(self, op: Operation, spectrogram: Shape, rate: Shape) -> Shape:
        shapes.with_rank(rate, 0)
        return (*shapes.with_rank(spectrogram, 3)[:2], op.attrs["dct_coefficient_count"])

    def _frequencies(self, op: Operation, count: int, rate: int) -> tuple[slice, np.ndarray]:
        """Which of a spectrogram's frequencies the bands cover, and those in mels."""
        low, high = op.attrs["lower_frequency_limit"], op.attrs["upper_frequency_limit"]
        if count < 2 or not 0 <= low < high < np.inf or rate < 1:
            raise ValueError(f"{count} frequencies at {rate} Hz give no bands in {low}..{high} Hz")
        step = rate / 2 / (count - 1)
        covered = slice(int(1.5 + low / step), int(high / step) + 1)
        if covered.stop > count:
            raise ValueError(f"upper_frequency_limit, {high} Hz, is above half of {rate} Hz")
        return covered, _mels(np.arange(count)[covered] * step)

    def compute(self, op: Operation, spectrogram: np.ndarray, rate: np.ndarray) -> np.ndarray:
        count = self.output_shape(op, spectrogram, rate)[-1]
        bands = op.attrs["filterbank_channel_count"]
        if not 0 < count <= bands:
            raise ValueError(f"{bands} bands cannot give {count} coefficients")
        covered, mels = self._frequencies(op, spectrogram.shape[-1], int(rate))
        limits = (_mels(op.attrs[f"{end}_frequency_limit"]) for end in ("lower", "upper"))
        edges, width = np.linspace(next(limits), next(limits), bands + 2, retstep=True)
        triangles = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / width)
        energies = np.sqrt(spectrogram[..., covered], dtype=np.float64) @ triangles
        cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands)
        return np.log(np.maximum(energies, _QUIETEST_BAND)) @ cosines * np.sqrt(2 / bands)

    def explain(self, fault: Fault) -> Explanation | None:
        spectrogram, rate = fault.inputs
        covered, _ = self._frequencies(fault.op, spectrogram.shape[-1], int(rate))
        negative = np.flatnonzero(spectrogram[fault.position[:2]][covered] < 0)
        if not negative.size:
            return None
        element = Element(0, (*fault.position[:2], covered.start + int(negative[0])))
        return Explanation(
            f"it takes the square root of {fault.quote(element)} = "
            f"{format_number(fault.at(element))}, which is negative",
            Fix("squared_magnitudes"),
            [element],
        )
