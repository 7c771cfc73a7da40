"""Fixes for zeros and negative numbers, chosen by how the program computed them."""

from __future__ import annotations

import re

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.common import idioms as surroundings
from nbtfdbg.ops.common.hazards import Scene
from nbtfdbg.ops.common.idioms import ADDITIONS, CLIPS, DIVISIONS, maker, terms

_FROM_LOGITS = {
    "Softmax": (
        "A softmax ({source}) rounds to exactly 0 or 1 when its logits are far apart. "
        "Work from the logits: tf.nn.softmax_cross_entropy_with_logits_v2 for the loss, or "
        "tf.nn.log_softmax for log-probabilities."
    ),
    "Sigmoid": (
        "A sigmoid ({source}) rounds to exactly 0 or 1 for large logits. Work from the "
        "logits: tf.nn.sigmoid_cross_entropy_with_logits for the loss, or tf.log_sigmoid(z) for "
        "log(p) and tf.log_sigmoid(-z) for log(1 - p)."
    ),
    "Exp": "{source} is an exponential that underflowed to 0. Use its exponent directly.",
}


def for_lost_epsilon(scene: Scene, tensor: Tensor) -> str | None:
    op = surroundings.lost_epsilon(tensor)
    if op is None:
        return None
    return scene.fill(
        "The epsilon in {source} is too small for {dtype}, and rounds to 0. "
        "Use at least {epsilon}, or do this step in a wider type with tf.cast.",
        source=op.name,
    )


def for_log_of_zero(scene: Scene) -> str:
    x = scene.op.inputs[0]
    if fix := for_lost_epsilon(scene, x):
        return fix
    complement = surroundings.subtracted_from_one(x)
    probability = x if complement is None else complement
    lead = ""
    if complement is not None and maker(complement).type in CLIPS | ADDITIONS:
        lead = scene.fill("An epsilon this small is lost next to 1 in {dtype}, so 1 - p is 0. ")
    for op in terms(probability, CLIPS | ADDITIONS):
        if op.type in _FROM_LOGITS:
            return lead + scene.fill(_FROM_LOGITS[op.type], source=op.name)
    source = maker(x)
    if source.type in ("Sum", "Mean"):
        kinds = {op.type for op in terms(source.inputs[0], DIVISIONS | {"Mul"})}
        if surroundings.is_shifted_exponential(maker(source.inputs[0])):
            return (
                "Every term of this log-sum-exp is -Inf, or it has none. Keep one entry unmasked, "
                "or mask with a large finite number such as -1e9 (-1e4 in float16)."
            )
        if "Exp" in kinds:
            return (
                f"Every exponential in {source.name} underflowed to 0. Keep the terms as "
                "logarithms and add them with tf.reduce_logsumexp."
            )
        if "Softmax" in kinds:
            return scene.fill(_FROM_LOGITS["Softmax"], source=f"added up in {source.name}")
    if source.type in ("Prod", "Cumprod"):
        return f"The product {source.name} is 0. Add up the logs of its factors instead."
    if "Determinant" in source.type:
        return scene.fill(
            "The determinant is 0 or has underflowed. Use tf.linalg.logdet, after adding "
            "{epsilon} * tf.eye(n) to the matrix."
        )
    if surroundings.is_added_to_logits(scene.op.outputs[0]):
        return (
            "The log of a mask gives logits of -Inf, which become NaN in p * log(p) or in a row "
            "with nothing left open. Mask with a finite number: logits + (mask - 1) * 1e9 "
            "(1e4 in float16)."
        )
    if complement is not None:
        return lead + "Keep the difference itself above 0: " + _floored("tf.log", "1 - p", scene)
    return (
        "Keep the input above 0: "
        + _floored("tf.log", "x", scene)
        + " If zeros are valid data, use tf.log1p(x) or leave those entries out."
    )


def _floored(function: str, argument: str, scene: Scene) -> str:
    return scene.fill(f"{function}(tf.maximum({argument}, {{epsilon}})).")


def for_cancellation(scene: Scene, tensor: Tensor) -> str | None:
    if surroundings.is_uncentred_variance(tensor):
        return scene.fill(
            "The variance is computed as E[x^2] - E[x]^2, which cancels to rounding noise when "
            "the mean is large next to the spread. Centre first: "
            "tf.reduce_mean(tf.square(x - mean)), or use tf.nn.moments."
        )
    if surroundings.is_expanded_distance(tensor):
        return scene.fill(
            "The squared distance is computed as |a|^2 - 2ab + |b|^2, which rounds to 0 or below "
            "for near-identical points. Floor it first: tf.maximum(d2, {epsilon})."
        )
    return None


def for_negative_input(scene: Scene) -> str:
    """For a root, log or fractional power of a negative number."""
    x = scene.op.inputs[0]
    if fix := for_cancellation(scene, x):
        return fix
    for op in terms(x, ADDITIONS):
        if op.type in ("MatMul", "BiasAdd", "Conv2D", "VariableV2", "ReadVariableOp"):
            return (
                f"Nothing keeps {op.name} positive. If it is a scale or a variance, pass it "
                "through tf.nn.softplus; if it is a logit, use tf.nn.log_softmax or tf.log_sigmoid."
            )
    return scene.fill(
        "If the input should never be negative, correct it where it is made. "
        "Otherwise clamp it first: tf.maximum(x, {epsilon})."
    )


def for_root_of_zero(scene: Scene) -> str:
    """For 1/sqrt(0), and for the infinite slope of a root at 0."""
    x = scene.op.inputs[0]
    if fix := for_lost_epsilon(scene, x) or for_cancellation(scene, x):
        return fix
    cause = ""
    if surroundings.is_sum_of_squares(maker(x)):
        cause = "A sum of squares is exactly 0 for identical points, a zero vector or no spread. "
        if re.search(r"(^|/)(norm|reduce_std)(_\d+)?/", scene.op.name):
            return cause + scene.fill(
                "tf.norm and tf.math.reduce_std take no epsilon, so write the root out: "
                "tf.sqrt(tf.reduce_sum(tf.square(x), axis) + {epsilon}) or "
                "tf.sqrt(tf.math.reduce_variance(x, axis) + {epsilon})."
            )
    return cause + scene.fill(
        "Add an epsilon inside the root, as in tf.sqrt(x + {epsilon}); "
        "adding it outside does not help the gradient."
    )


def for_zero_divisor(scene: Scene) -> str:
    divisor = scene.op.inputs[-1]
    if fix := for_lost_epsilon(scene, divisor):
        return fix
    source = maker(divisor)
    if source.type == "Sum" and maker(source.inputs[0]).type == "Exp":
        return (
            f"Every exponential in {source.name} underflowed to 0 or was masked. Use "
            "tf.nn.softmax, which subtracts the largest logit first, and leave one entry unmasked."
        )
    if any(op.type in ("Sqrt", "EuclideanNorm") for op in terms(divisor, {"Mul", "Select"})):
        return scene.fill(
            "The divisor is a norm or standard deviation, which is 0 for a zero vector or a "
            "constant feature. Divide by tf.sqrt(squares + {epsilon}), or use tf.nn.l2_normalize."
        )
    if source.type in ("Sum", "Size") or "SegmentSum" in source.type:
        return (
            f"{source.name} is a count or total that is 0 when nothing is selected. Use "
            "tf.div_no_nan(x, total), which gives 0 then, or for a count tf.maximum(count, 1)."
        )
    if source.type == "Sub" and {maker(x).type for x in source.inputs} == {"Max", "Min"}:
        return "The range max - min is 0 for constant data. Use tf.div_no_nan(x - low, high - low)."
    return scene.fill(
        "Use tf.div_no_nan(x, y) if 0 is the right result there, or leave those entries out. "
        "For a divisor that is never negative, tf.maximum(y, {epsilon}) works too."
    )


def for_exp_overflow(scene: Scene) -> str:
    """Suggests the stable function for what the program does with the exponential."""
    result = scene.op.outputs[0]
    users = [op for op in result.consumers() if op.forward is scene.op.forward]
    for user in users:
        after = {op.type for output in user.outputs for op in output.consumers()}
        adds_one = user.type in ADDITIONS and 1 in map(surroundings.scalar_constant, user.inputs)
        if user.type == "Log1p" or (adds_one and "Log" in after):
            return "Write log(1 + exp(x)) as tf.nn.softplus(x), which cannot overflow."
        if adds_one and after & (DIVISIONS | {"Reciprocal"}):
            return "Write 1 / (1 + exp(-x)) as tf.sigmoid(x), which cannot overflow."
        if user.type in ("Sum", "Mean") and "Log" in after:
            return "Write log(sum(exp(x))) as tf.reduce_logsumexp(x), which cannot overflow."
        if user.type == "Sum" and any(op.type in DIVISIONS for op in users):
            return "Write exp(x) / sum(exp(x)) as tf.nn.softmax(x), which cannot overflow."
    return scene.fill(
        "Bound the exponent: tf.minimum(x, {safe_exponent}) at most, or tf.clip_by_value(x, -10, "
        "10) for a log-variance or log-rate. Check the scale of the data that made it so large."
    )


def for_large_values(scene: Scene) -> str:
    if scene.dtype is dtypes.float16:
        return "Do this step in float32 with tf.cast, or scale the values down first."
    return "Scale the inputs down. If they grew during training, lower the learning rate."
