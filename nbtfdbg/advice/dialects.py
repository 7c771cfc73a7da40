"""The three ways to write a TensorFlow program, and what each calls the same function."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from nbtfdbg.runs.run import StoredRun


class Dialect(enum.Enum):
    TF1 = enum.auto()
    TF2 = enum.auto()
    KERAS = enum.auto()


def dialect_of(run: StoredRun) -> Dialect:
    if run.series.function is None:
        return Dialect.TF1
    if run.position is not None or run.job is not None:
        return Dialect.KERAS
    return Dialect.TF2


class ByDialect(NamedTuple):
    """Text that differs. Without its own, Keras takes TF2's, and TF2 takes TF1's."""

    tf1: str
    tf2: str | None = None
    keras: str | None = None

    def choose(self, dialect: Dialect) -> str:
        if dialect is Dialect.KERAS and self.keras is not None:
            return self.keras
        if dialect is not Dialect.TF1 and self.tf2 is not None:
            return self.tf2
        return self.tf1


# A template for `str.format`. It names functions as TF1 does, and `_NAMES` translates them.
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
    ByDialect("tf.lgamma", "tf.math.lgamma", "keras.ops.lgamma"),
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
_TF_NAME = re.compile(r"\btf(\.\w+)+")


def template_in(dialect: Dialect, wording: Wording) -> str:
    def translate(match: re.Match[str]) -> str:
        return _BY_TF1_NAME.get(match[0], ByDialect(match[0])).choose(dialect)

    return _TF_NAME.sub(translate, wording if isinstance(wording, str) else wording.choose(dialect))
