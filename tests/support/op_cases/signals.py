"""Complex numbers, Fourier transforms and audio."""

import io
import wave

import numpy as np
from support.oracle import Case, normal

from nbtfdbg import tf as our_tf


def _parts(tf, *tensors):
    return [(tf.real(z), tf.imag(z)) for z in tensors]


def _pairs(*shapes):
    return lambda rng: [
        [normal(rng, *shape, dtype=dtype) for _ in "ri"]
        for shape in shapes
        for dtype in (np.float32, np.float64)
    ]


def _arithmetic(tf, x, y):
    z, w = tf.complex(x, y), tf.complex(y[:1] + 3, x[:1])
    unary = [tf.conj, tf.negative, tf.square, tf.exp, tf.expm1, tf.log, tf.log1p, tf.sin, tf.cos]
    results = [z + w, z - w, z * w, z / w, tf.div_no_nan(z, w), tf.add_n([z, z]), w**z]
    results += [tf.cast(x, z.dtype) * z, tf.reduce_sum(z, 0), tf.reduce_mean(z), z[::-1]]
    results += [tf.transpose(z, conjugate=True), tf.concat([z, w], 0)]
    return [tf.abs(z), tf.angle(z), _parts(tf, *results, *(f(z) for f in unary))]


def _products(tf, x, y):
    z, w = tf.complex(x, y), tf.complex(y * 2, x)
    flags = ["transpose_a", "adjoint_a", "transpose_b", "adjoint_b"]
    return _parts(tf, *(tf.matmul(z, w, **{flag: True}) for flag in flags))


def _without_gradients(tf, x, y):
    z = tf.complex(x, y)
    functions = [tf.sqrt, tf.rsqrt, tf.reciprocal, tf.reduce_prod, tf.tan, tf.sinh, tf.zeros_like]
    return [tf.equal(z, tf.conj(z)), tf.where(x > 0, z, -z), *(f(z) for f in functions)]


def _transforms(tf, x, y):
    names = [f"{way}fft{suffix}" for way in ("", "i") for suffix in ("", "2d", "3d")]
    return _parts(tf, *(getattr(tf.signal, name)(tf.complex(x, y)) for name in names))


def _real_transforms(suffixes, lengths):
    def build(tf, x, y):
        results = []
        for suffix in suffixes:
            forward, back = (getattr(tf.signal, f"{way}rfft{suffix}") for way in ("", "i"))
            for length in lengths:
                length = length and length[-int(suffix[:1] or 1) :]
                spectrum = forward(x, length)
                results += [_parts(tf, spectrum), back(spectrum * forward(y, length), length)]
        return results

    return build


def _volume_gradients(tf, x, y):
    """TensorFlow has no gradient for real transforms of volumes, so it takes two steps."""
    if tf is our_tf:
        forward, back = tf.signal.rfft3d, tf.signal.irfft3d
    else:

        def forward(x):
            return tf.transpose(tf.signal.fft(tf.transpose(tf.signal.rfft2d(x))))

        def back(z):
            return tf.signal.irfft2d(tf.transpose(tf.signal.ifft(tf.transpose(z))))

    return back(forward(x) * forward(y))


def _wav(rng, samples, channels, width=2):
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((channels, width, 16000, samples, "NONE", ""))
        file.writeframes(rng.bytes(samples * channels * width))
    return contents.getvalue()


def _wavs(rng):
    files = [_wav(rng, 900, 1), _wav(rng, 700, 2), _wav(rng, 9, 1, 1), b"", b"RIFF" * 20]
    return [[np.array(contents, object)] for contents in files]


def _front_end(tf, contents):
    ops = tf.raw_ops
    audio, rate = ops.DecodeWav(contents=contents)
    padded, _ = ops.DecodeWav(contents=contents, desired_channels=3, desired_samples=800)
    squares = ops.AudioSpectrogram(
        input=padded, window_size=480, stride=160, magnitude_squared=True
    )
    limits = {"lower_frequency_limit": 300, "upper_frequency_limit": 7000}
    return [
        *(audio, rate, padded, squares, ops.EncodeWav(audio=audio * 1.3, sample_rate=rate)),
        ops.AudioSpectrogram(input=audio, window_size=64, stride=100),
        ops.AudioSpectrogram(input=audio, window_size=1000, stride=300),
        ops.Mfcc(spectrogram=squares, sample_rate=rate),
        ops.Mfcc(spectrogram=squares * 0, sample_rate=rate, dct_coefficient_count=1),
        ops.Mfcc(spectrogram=squares, sample_rate=rate, filterbank_channel_count=20, **limits),
    ]


_LENGTHS = [None, (2, 3, 5), (4, 6, 8)]
CASES = [
    Case("complex_arithmetic", _arithmetic, _pairs((3, 4)), tolerance=1e-4),
    Case("complex_products", _products, _pairs((3, 4), (2, 3, 3))),
    Case("complex_others", _without_gradients, _pairs((3, 4)), gradients=False),
    Case("fourier_complex", _transforms, _pairs((2, 3, 4, 5)), tolerance=1e-4),
    Case("fourier_real", _real_transforms([""], [None, (8,)]), _pairs((2, 4, 6)), tolerance=1e-3),
    Case("fourier_real_2d", _real_transforms(["2d"], [None]), _pairs((2, 4, 6)), tolerance=1e-3),
    Case(
        "fourier_real_resized",
        _real_transforms(["", "2d", "3d"], _LENGTHS),
        _pairs((3, 4, 6)),
        gradients=False,
        tolerance=1e-4,
    ),
    Case("fourier_real_3d", _volume_gradients, _pairs((3, 4, 6)), tolerance=1e-3),
    Case("audio_front_end", _front_end, _wavs),
]
