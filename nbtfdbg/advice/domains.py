"""Advice for an op that was given a number outside its domain: zero, a negative one, a pole."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "softmax_from_logits": ByDialect(
        "A softmax ({source}) rounds to exactly 0 or 1 when its logits are far apart. Work from "
        "the logits: tf.nn.softmax_cross_entropy_with_logits_v2 for the loss, or tf.nn.log_softmax "
        "for log-probabilities.",
        keras="A softmax ({source}) rounds to exactly 0 or 1 when its logits are far apart. Work "
        "from the logits: for the loss, take the softmax off the last layer and use "
        "keras.losses.CategoricalCrossentropy(from_logits=True); for log-probabilities, use "
        "keras.ops.log_softmax.",
    ),
    "sigmoid_from_logits": ByDialect(
        "A sigmoid ({source}) rounds to exactly 0 or 1 for large logits. Work from the logits: "
        "tf.nn.sigmoid_cross_entropy_with_logits for the loss, or tf.log_sigmoid(z) for log(p) and "
        "tf.log_sigmoid(-z) for log(1 - p).",
        keras="A sigmoid ({source}) rounds to exactly 0 or 1 for large logits. Work from the "
        "logits: for the loss, take the sigmoid off the last layer and use "
        "keras.losses.BinaryCrossentropy(from_logits=True); or use keras.ops.log_sigmoid(z) for "
        "log(p) and keras.ops.log_sigmoid(-z) for log(1 - p).",
    ),
    "use_exponent": "{source} is an exponential that underflowed to 0. Use its exponent directly.",
    "lost_epsilon": "The epsilon in {source} is too small for {dtype}, and rounds to 0. Use at "
    "least {epsilon}, or do this step in a wider type with tf.cast.",
    "add_logs_of_factors": "The product {source} is 0. Add up the logs of its factors instead.",
    "clamp_negative": "If the input should never be negative, correct it where it is made. "
    "Otherwise clamp it first: tf.maximum(x, {epsilon}).",
    "zero_sum_of_squares": "A sum of squares is exactly 0 for identical points, a zero vector or "
    "no spread.",
    "softmax_for_quotient": "Every exponential in {source} underflowed to 0 or was masked. Use "
    "tf.nn.softmax, which subtracts the largest logit first, and leave one entry unmasked.",
    "zero_count": "{source} is a count or total that is 0 when nothing is selected. Use "
    "tf.div_no_nan(x, total), which gives 0 then, or for a count tf.maximum(count, 1).",
    "zero_range": "The range max - min is 0 for constant data. Use tf.div_no_nan(x - low, high - "
    "low).",
    "zero_divisor": "Use tf.div_no_nan(x, y) if 0 is the right result there, or leave those "
    "entries out. For a divisor that is never negative, tf.maximum(y, {epsilon}) works too.",
    "epsilon_lost_next_to_one": "An epsilon this small is lost next to 1 in {dtype}, so 1 - p is "
    "0.",
    "add_as_logarithms": "Every exponential in {source} underflowed to 0. Keep the terms as "
    "logarithms and add them with tf.reduce_logsumexp.",
    "zero_determinant": "The determinant is 0 or has underflowed. Use tf.linalg.logdet, after "
    "adding {epsilon} * tf.eye(n) to the matrix.",
    "floor_complement": "Keep the difference itself above 0: tf.log(tf.maximum(1 - p, {epsilon})).",
    "floor_log": "Keep the input above 0: tf.log(tf.maximum(x, {epsilon})). If zeros are valid "
    "data, use tf.log1p(x) or leave those entries out.",
    "centre_variance": "The variance is computed as E[x^2] - E[x]^2, which cancels to rounding "
    "noise when the mean is large next to the spread. Centre first: tf.reduce_mean(tf.square(x - "
    "mean)), or use tf.nn.moments.",
    "floor_distance": "The squared distance is computed as |a|^2 - 2ab + |b|^2, which rounds to 0 "
    "or below for near-identical points. Floor it first: tf.maximum(d2, {epsilon}).",
    "make_positive": "Nothing keeps {source} positive. If it is a scale or a variance, pass it "
    "through tf.nn.softplus and add 1e-4, since that alone can round to 0; if it is a logit, use "
    "tf.nn.log_softmax or tf.log_sigmoid.",
    "epsilon_inside_root": "Add an epsilon inside the root, as in tf.sqrt(x + {epsilon}); adding "
    "it outside does not help the gradient.",
    "zero_norm": "The divisor is a norm or standard deviation, which is 0 for a zero vector or a "
    "constant feature. Divide by tf.sqrt(squares + {epsilon}), or use tf.nn.l2_normalize.",
    "write_root_out": "tf.norm and tf.math.reduce_std take no epsilon, so write the root out: "
    "tf.sqrt(tf.reduce_sum(tf.square(x), axis) + {epsilon}) or tf.sqrt(tf.math.reduce_variance(x, "
    "axis) + {epsilon}).",
    "tiny_divisor": "Keep the divisor away from 0, as in tf.maximum(y, {epsilon}), or scale x "
    "down.",
    "zero_modulus": "Replace the zeros first: tf.where(tf.equal(y, 0), tf.ones_like(y), y).",
    "finite_modulus": "Use a finite modulus.",
    "tiny_reciprocal": "Keep x away from 0, as in 1 / tf.maximum(x, {epsilon}), or use a wider "
    "type.",
    "floor_log1p": "Keep the input above -1: tf.maximum(x, -1 + {margin}). For log(1 - "
    "sigmoid(z)), use tf.log_sigmoid(-z). If -1 or less marks missing data, replace it before this "
    "op.",
    "floor_xlogy": "Only x = 0 makes this op safe. Keep y above 0 with tf.maximum(y, {epsilon}), "
    "or, if y is a probability, work from its logits with tf.nn.log_softmax or tf.log_sigmoid.",
    "floor_xlogy_for_gradient": "Keep y above 0 as well: tf.math.xlogy(x, tf.maximum(y, "
    "{epsilon})).",
    "floor_xlog1py": "Only x = 0 makes this op safe. Keep y above -1: tf.maximum(y, -1 + "
    "{margin}).",
    "negative_base": "Clamp the base first: tf.pow(tf.maximum(x, {epsilon}), y). A floor of 0 is "
    "not enough, because for a power below 1 the slope at 0 is infinite. To keep the sign, use "
    "tf.sign(x) * tf.pow(tf.abs(x) + {epsilon}, y).",
    "zero_base": "Keep the base above 0: tf.pow(tf.maximum(x, {epsilon}), y).",
    "larger_rsqrt_epsilon": "Use a larger epsilon, as in tf.rsqrt(x + {margin}), or do this step "
    "in a wider type.",
    "smooth_norm": "Use tf.sqrt(tf.reduce_sum(tf.square(x), axis) + {epsilon}), which has a slope "
    "at the zero vector too.",
    "empty_mean": "Divide the sum by a count that may be 0: tf.div_no_nan(tf.reduce_sum(x), "
    "tf.cast(tf.size(x), x.dtype)). If there should always be values, check the mask, or the "
    "slicing of the last batch.",
    "empty_maximum": "Give the empty case a finite value with tf.maximum(result, lowest), or skip "
    "batches that select nothing.",
    "empty_minimum": "Give the empty case a finite value with tf.minimum(result, highest), or skip "
    "batches that select nothing.",
    "gamma_pole": "Keep the input above 0. For a count k use k + 1, and for a concentration or "
    "shape parameter tf.nn.softplus(x) + {epsilon}, since softplus and exp alone can round to 0.",
    "tangent_pole": "Keep the angle away from odd multiples of pi/2, or use its sine and cosine.",
    "undo_tanh": "{source} rounds to exactly 1 or -1 for large inputs. Use its input directly.",
    "clipped_to_one": "Clipping to exactly -1 and 1 is not enough, because the slope there is "
    "infinite.",
    "parallel_vectors": "The cosine of parallel vectors rounds to 1, or just past it.",
    "clip_inside_unit": "Keep the input strictly inside: tf.clip_by_value(x, -1 + {margin}, 1 - "
    "{margin}).",
    "floor_acosh": "Keep the input strictly above 1: tf.acosh(tf.maximum(x, 1 + {margin})).",
    "move_off_origin": "Move points off the origin first: tf.atan2(y, tf.where(x * x + y * y < "
    "{epsilon}, tf.ones_like(x), x)).",
    "moving_variance": "A moving variance should start at 1 and be neither trained nor swapped "
    "with the mean. Check how it is made, and keep epsilon above 0.",
    "batch_norm_epsilon": "Use an epsilon such as 1e-3.",
    "positive_lrn_bias": "Use a bias above 0, such as 1, in place of {bias}, and an alpha that is "
    "not negative.",
    "empty_quantization_range": "Keep max above min, for example with tf.maximum(max, min + 1e-6).",
    "dependent_columns": "Remove the columns that are zero or repeat others, or add a little noise "
    "to them.",
    "add_ridge": "Add a small multiple of the identity first, as in a + 1e-5 * tf.eye(n), or use "
    "float64.",
    "learn_triangular": "If the matrix is learned, learn a triangular L and use L @ L^T.",
    "floor_scatter_divisors": "Keep the divisors away from zero, for example with "
    "tf.maximum(updates, 1e-8).",
    "positive_alpha": "Keep alpha above 0, for example as tf.nn.softplus(x) + 1e-6.",
    "check_domain": "Check this op's inputs against the range in which it is defined.",
}
