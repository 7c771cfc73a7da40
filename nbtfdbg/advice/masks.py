"""Advice for infinities that were written on purpose, and for masks that hide too little."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "log_of_mask": "The log of a mask gives logits of -Inf, which become NaN in p * log(p) or in a "
    "row with nothing left open. Mask with a finite number: logits + (mask - 1) * 1e9 (1e4 in "
    "float16).",
    "empty_logsumexp": "Every term of this log-sum-exp is -Inf, or it has none. Keep one entry "
    "unmasked, or mask with a large finite number such as -1e9 (-1e4 in float16).",
    "finite_term": "Use a large finite number, such as 1e9, in place of the infinity, or leave its "
    "row out.",
    "finite_mask": "Mask with a large finite number such as -1e9 (-1e4 in float16) instead of Inf, "
    "or drop the masked entries with tf.where before this op.",
    "select_instead_of_multiplying": "Multiplying by 0 does not remove an infinity. Select with "
    "tf.where(mask, a, b) instead of multiplying, or use a large finite number such as 1e9 (1e4 in "
    "float16) for Inf.",
    "mask_after_multiplying": "Apply the infinite mask after the multiplication.",
    "guard_entropy": "For p * log(p), replace the log where p is 0 before multiplying: p * "
    "tf.where(p > 0, log_p, tf.zeros_like(log_p)).",
    "infinite_row": "A whole row is infinite, so its maximum is too. Keep one entry open.",
    "swap_multiply_no_nan": "Swap the arguments: tf.math.multiply_no_nan(may_be_infinite, mask).",
    "mask_after_dividing": "Apply the infinite mask after the division.",
    "infinite_angle": "Replace the infinite entries before this op: tf.where(tf.is_finite(x), x, "
    "tf.zeros_like(x)).",
    "mask_after_bias": "Mask with a large finite number such as -1e9, or with tf.where after the "
    "sum.",
    "mask_out_of": "Keep the infinite mask out of {source}: apply it afterwards, or replace the "
    "masked entries with 0 by tf.where first.",
    "mask_sign": "A mask must add -Inf to the entries to leave out, not +Inf to those to keep: "
    "check its sign. To force one class, use a large finite logit.",
    "row_masked_whole": "Leave at least one entry of each row unmasked, or drop such rows (an "
    "empty or fully padded example makes one). Or mask with a large finite number such as {mask} "
    "in place of -Inf.",
    "masked_log_probability": "Mask with a large finite number such as {mask}, or replace the "
    "masked log-probabilities with 0 by tf.where before using them.",
    "masked_label": "The labels and the mask disagree. Correct the one that is wrong, or leave "
    "such examples out before the loss.",
    "masked_dense_labels": ByDialect(
        "Mask with a large finite number such as {mask} in place of -Inf, or give class numbers to "
        "tf.nn.sparse_softmax_cross_entropy_with_logits, which reads only the labelled class.",
        keras="Mask with a large finite number such as {mask} in place of -Inf, or give class "
        "numbers to keras.losses.SparseCategoricalCrossentropy(from_logits=True), which reads only "
        "the labelled class.",
    ),
    "finite_operand": "Use a large finite number such as 1e9 (1e4 in float16) instead of Inf, or "
    "keep the masked entries out of this op with tf.where.",
    "where_would_not_protect": "Masking it with tf.where ({where}) would not protect the gradient, "
    "where 0 times Inf is NaN. Make the input safe before the op: {guarded}.",
    "where_hides_from_result": "The tf.where after it ({where}) hides bad values from the result "
    "but not from the gradient, where 0 times Inf is NaN. Make the input safe before the op: "
    "{guarded}. If this element is not masked: {otherwise}",
    # Each call with its input made safe, to quote in the two wordings above.
    "guarded_acos": "tf.acos(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_acosh": "tf.acosh(tf.where(keep, x, 2 * tf.ones_like(x)))",
    "guarded_asin": "tf.asin(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_atan2": "tf.atan2(y, tf.where(keep, x, tf.ones_like(x)))",
    "guarded_atanh": "tf.atanh(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_digamma": "tf.digamma(tf.where(keep, x, tf.ones_like(x)))",
    "guarded_division": "x / tf.where(keep, y, tf.ones_like(y))",
    "guarded_exp": "tf.exp(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_expm1": "tf.expm1(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_lgamma": "tf.lgamma(tf.where(keep, x, tf.ones_like(x)))",
    "guarded_log": "tf.log(tf.where(keep, x, tf.ones_like(x)))",
    "guarded_log1p": "tf.log1p(tf.where(keep, x, tf.zeros_like(x)))",
    "guarded_pow": "tf.pow(tf.where(keep, x, tf.ones_like(x)), y)",
}
