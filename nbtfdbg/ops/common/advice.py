"""Fixes for zeros and negative numbers, chosen by how the program computed them."""

from __future__ import annotations

import re

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.common import idioms
from nbtfdbg.ops.common.hazards import Scene
from nbtfdbg.ops.common.idioms import ADDITIONS, CLIPS, DIVISIONS, maker, terms


def for_lost_epsilon(scene: Scene, tensor: Tensor) -> Fix | None:
    op = idioms.lost_epsilon(tensor)
    if op is None:
        return None
    return Fix("lost_epsilon", source=op.name, dtype=scene.dtype.name, epsilon=scene.epsilon)


def _for_saturated(probability: Tensor) -> Fix | None:
    for op in terms(probability, CLIPS | ADDITIONS):
        if op.type == "Softmax":
            return Fix("softmax_from_logits", source=op.name)
        if op.type == "Sigmoid":
            return Fix("sigmoid_from_logits", source=op.name)
        if op.type == "Exp":
            return Fix("use_exponent", source=op.name)
    return None


def _for_log_of_complement(scene: Scene, probability: Tensor) -> Fix:
    fix = _for_saturated(probability)
    if fix is None and idioms.is_added_to_logits(scene.op.outputs[0]):
        return Fix("log_of_mask")
    fix = fix or Fix("floor_complement", epsilon=scene.epsilon)
    if maker(probability).type in CLIPS | ADDITIONS:
        return Fix("epsilon_lost_next_to_one", dtype=scene.dtype.name).then(fix)
    return fix


def for_log_of_zero(scene: Scene) -> Fix:
    x = scene.op.inputs[0]
    if fix := for_lost_epsilon(scene, x) or _for_saturated(x):
        return fix
    if (probability := idioms.subtracted_from_one(x)) is not None:
        return _for_log_of_complement(scene, probability)
    source = maker(x)
    if source.type in ("Sum", "Mean"):
        kinds = {op.type for op in terms(source.inputs[0], DIVISIONS | {"Mul"})}
        if idioms.is_shifted_exponential(maker(source.inputs[0])):
            return Fix("empty_logsumexp")
        if "Exp" in kinds:
            return Fix("add_as_logarithms", source=source.name)
        if "Softmax" in kinds:
            return Fix("softmax_from_logits", source=f"added up in {source.name}")
    if source.type in ("Prod", "Cumprod"):
        return Fix("add_logs_of_factors", source=source.name)
    if "Determinant" in source.type:
        return Fix("zero_determinant", epsilon=scene.epsilon)
    if idioms.is_added_to_logits(scene.op.outputs[0]):
        return Fix("log_of_mask")
    return Fix("floor_log", epsilon=scene.epsilon)


def for_cancellation(scene: Scene, tensor: Tensor) -> Fix | None:
    if idioms.is_uncentred_variance(tensor):
        return Fix("centre_variance")
    if idioms.is_expanded_distance(tensor):
        return Fix("floor_distance", epsilon=scene.epsilon)
    return None


def for_negative_input(scene: Scene) -> Fix:
    """For a root, log or fractional power of a negative number."""
    x = scene.op.inputs[0]
    if fix := for_cancellation(scene, x):
        return fix
    for op in terms(x, ADDITIONS):
        if op.type in ("MatMul", "BiasAdd", "Conv2D", "VariableV2", "ReadVariableOp"):
            return Fix("make_positive", source=op.name)
    return Fix("clamp_negative", epsilon=scene.epsilon)


def for_root_of_zero(scene: Scene) -> Fix:
    """For 1/sqrt(0), and for the infinite slope of a root at 0."""
    x = scene.op.inputs[0]
    if fix := for_lost_epsilon(scene, x) or for_cancellation(scene, x):
        return fix
    fix = Fix("epsilon_inside_root", epsilon=scene.epsilon)
    if not idioms.is_sum_of_squares(maker(x)):
        return fix
    if re.search(r"(^|/)(norm|reduce_std)(_\d+)?/", scene.op.name):
        fix = Fix("write_root_out", epsilon=scene.epsilon)
    return Fix("zero_sum_of_squares").then(fix)


def for_zero_divisor(scene: Scene) -> Fix:
    divisor = scene.op.inputs[-1]
    if fix := for_lost_epsilon(scene, divisor):
        return fix
    source = maker(divisor)
    if source.type == "Sum" and maker(source.inputs[0]).type == "Exp":
        return Fix("softmax_for_quotient", source=source.name)
    if any(op.type in ("Sqrt", "EuclideanNorm") for op in terms(divisor, {"Mul", "Select"})):
        return Fix("zero_norm", epsilon=scene.epsilon)
    if source.type in ("Sum", "Size") or "SegmentSum" in source.type:
        return Fix("zero_count", source=source.name)
    if source.type == "Sub" and {maker(x).type for x in source.inputs} == {"Max", "Min"}:
        return Fix("zero_range")
    return Fix("zero_divisor", epsilon=scene.epsilon)


def for_exp_overflow(scene: Scene) -> Fix:
    """Suggests the stable function for what the program does with the exponential."""
    result = scene.op.outputs[0]
    users = [op for op in result.consumers() if op.forward is scene.op.forward]
    for user in users:
        after = {op.type for output in user.outputs for op in output.consumers()}
        adds_one = user.type in ADDITIONS and 1 in map(idioms.scalar_constant, user.inputs)
        if user.type == "Log1p" or (adds_one and "Log" in after):
            return Fix("use_softplus")
        if adds_one and after & (DIVISIONS | {"Reciprocal"}):
            return Fix("use_sigmoid")
        if user.type in ("Sum", "Mean") and "Log" in after:
            return Fix("use_logsumexp")
        if user.type == "Sum" and any(op.type in DIVISIONS for op in users):
            return Fix("use_softmax")
    return Fix("bound_exponent", safe_exponent=scene.safe_exponent)


def for_large_values(scene: Scene) -> Fix:
    if scene.dtype is dtypes.float16:
        return Fix("widen_or_scale_values")
    return Fix("scale_inputs")
