"""Advice for an optimizer's update that made NaN or Inf."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "keep_variables_wide": ByDialect(
        "Keep the variables and the optimizer in float32, and cast to float16 only for the model.",
        keras="Keep the variables and the optimizer in float32: call "
        'keras.config.set_dtype_policy("mixed_float16") before building the model.',
    ),
    "positive_epsilon": "Give the optimizer a positive epsilon, such as 1e-8.",
    "lower_beta1": "Use a beta1 further below 1, such as 0.9.",
    "lower_beta2": "Use a beta2 below 1, such as 0.999.",
    "positive_rate": "Keep the learning rate above 0, also at the ends of its schedule.",
    "negative_accumulator": "That variable must never be negative. Check its initial value, what "
    "else assigns to it, and that the decay rate is between 0 and 1.",
    "positive_accumulator": "Give the optimizer a positive initial_accumulator_value, such as 0.1.",
    "negative_centered_variance": "A steady gradient lets rounding make this variance negative. "
    "Raise epsilon, or use centered=False.",
    "float16_epsilon": "Raise the optimizer's epsilon to 1e-4 or more. Or better: keep the "
    "variables and the optimizer in float32, and cast to float16 only for the model.",
    "lower_rate_or_clip": ByDialect(
        "Lower the learning rate, or clip the gradients (tf.clip_by_global_norm).",
        keras="Lower the learning rate, or clip the gradients by giving the optimizer "
        "clipnorm=1.0.",
    ),
}
