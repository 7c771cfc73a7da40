"""The ways to write a TensorFlow program, and what each calls the same function."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from nbtfdbg.runs.run import StoredRun


class Dialect(enum.Enum):
    """In the order of `ByDialect`'s fields."""

    TF1 = enum.auto()
    TF2 = enum.auto()
    KERAS = enum.auto()
    KERAS2 = enum.auto()  # and `tf_keras`


def dialect_of(run: StoredRun) -> Dialect:
    if run.series.function is None:
        return Dialect.TF1
    if run.job is not None and run.job.is_keras2:
        return Dialect.KERAS2
    if run.position is not None or run.job is not None:
        return Dialect.KERAS
    return Dialect.TF2


class ByDialect(NamedTuple):
    """Text that differs. A dialect that has none of its own takes that of the one before."""

    tf1: str
    tf2: str | None = None
    keras: str | None = None
    keras2: str | None = None

    def choose(self, dialect: Dialect) -> str:
        return next(text for text in reversed(self[: dialect.value]) if text is not None)


# A template for `str.format`. It names functions as TF1 does, and `_NAMES` translates them.
# Keras's own names are Keras 3's, and `_IN_KERAS2` translates those.
Wording = str | ByDialect

_NAMES = [
    ByDialect("tf.abs", keras="keras.ops.abs"),
    ByDialect("tf.acos", keras="keras.ops.arccos"),
    ByDialect("tf.acosh", keras="keras.ops.arccosh"),
    ByDialect("tf.asin", keras="keras.ops.arcsin"),
    ByDialect("tf.atan2", keras="keras.ops.arctan2"),
    ByDialect("tf.atanh", keras="keras.ops.arctanh"),
    ByDialect("tf.cast", keras="keras.ops.cast"),
    ByDialect("tf.clip_by_value", keras="keras.ops.clip"),
    ByDialect("tf.cumsum", keras="keras.ops.cumsum"),
    ByDialect("tf.digamma", "tf.math.digamma"),
    ByDialect("tf.div_no_nan", "tf.math.divide_no_nan", "keras.ops.divide_no_nan"),
    ByDialect("tf.equal", keras="keras.ops.equal"),
    ByDialect("tf.exp", keras="keras.ops.exp"),
    ByDialect("tf.expm1", "tf.math.expm1", "keras.ops.expm1"),
    ByDialect("tf.eye", keras="keras.ops.eye"),
    ByDialect("tf.is_finite", "tf.math.is_finite", "keras.ops.isfinite"),
    ByDialect("tf.lgamma", "tf.math.lgamma"),
    ByDialect("tf.linalg.logdet", keras="keras.ops.logdet"),
    ByDialect("tf.linalg.slogdet", keras="keras.ops.slogdet"),
    ByDialect("tf.log", "tf.math.log", "keras.ops.log"),
    ByDialect("tf.log1p", "tf.math.log1p", "keras.ops.log1p"),
    ByDialect("tf.log_sigmoid", "tf.math.log_sigmoid", "keras.ops.log_sigmoid"),
    ByDialect("tf.math.reduce_std", keras="keras.ops.std"),
    ByDialect("tf.math.reduce_variance", keras="keras.ops.var"),
    ByDialect("tf.maximum", keras="keras.ops.maximum"),
    ByDialect("tf.minimum", keras="keras.ops.minimum"),
    ByDialect("tf.nn.l2_normalize", keras="keras.ops.normalize"),
    ByDialect("tf.nn.leaky_relu", keras="keras.layers.LeakyReLU"),
    ByDialect("tf.nn.log_softmax", keras="keras.ops.log_softmax"),
    ByDialect("tf.nn.moments", keras="keras.ops.moments"),
    ByDialect("tf.nn.softmax", keras="keras.ops.softmax"),
    ByDialect(
        "tf.nn.softmax_cross_entropy_with_logits_v2", "tf.nn.softmax_cross_entropy_with_logits"
    ),
    ByDialect("tf.nn.softplus", keras="keras.ops.softplus"),
    ByDialect("tf.norm", keras="keras.ops.norm"),
    ByDialect("tf.ones_like", keras="keras.ops.ones_like"),
    ByDialect("tf.pow", keras="keras.ops.power"),
    ByDialect("tf.reduce_logsumexp", keras="keras.ops.logsumexp"),
    ByDialect("tf.reduce_mean", keras="keras.ops.mean"),
    ByDialect("tf.reduce_sum", keras="keras.ops.sum"),
    ByDialect("tf.rsqrt", "tf.math.rsqrt", "keras.ops.rsqrt"),
    ByDialect("tf.saturate_cast", keras="keras.ops.saturate_cast"),
    ByDialect("tf.sigmoid", keras="keras.ops.sigmoid"),
    ByDialect("tf.sign", keras="keras.ops.sign"),
    ByDialect("tf.size", keras="keras.ops.size"),
    ByDialect("tf.sqrt", keras="keras.ops.sqrt"),
    ByDialect("tf.square", keras="keras.ops.square"),
    ByDialect("tf.unsorted_segment_sum", "tf.math.unsorted_segment_sum"),
    ByDialect("tf.where", keras="keras.ops.where"),
    ByDialect("tf.zeros_like", keras="keras.ops.zeros_like"),
]
_BY_TF1_NAME = {names.tf1: names for names in _NAMES}
# Keras 2 has no `keras.ops`. Its layers and losses call TensorFlow.
_IN_KERAS2 = {
    **{
        names.keras: names.choose(Dialect.TF2)
        for names in _NAMES
        if names.keras and names.keras.startswith("keras.ops.")
    },
    "keras.config.set_dtype_policy": "keras.mixed_precision.set_global_policy",
    "keras.ops.reshape": "tf.reshape",
    "keras.ops.squeeze": "tf.squeeze",
    "keras.ops.stop_gradient": "tf.stop_gradient",
    "keras.optimizers.LossScaleOptimizer": "keras.mixed_precision.LossScaleOptimizer",
}
_NAME = re.compile(r"\b(tf|keras)(\.\w+)+")


def template_in(dialect: Dialect, wording: Wording) -> str:
    def translate(match: re.Match[str]) -> str:
        name = _BY_TF1_NAME.get(match[0], ByDialect(match[0])).choose(dialect)
        return _IN_KERAS2.get(name, name) if dialect is Dialect.KERAS2 else name

    return _NAME.sub(translate, wording if isinstance(wording, str) else wording.choose(dialect))
