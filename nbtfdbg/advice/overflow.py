"""Advice for a result that is too large for its dtype."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "scale_inputs": "Scale the inputs down. If they grew during training, lower the learning rate.",
    "bound_exponent": "Bound the exponent: tf.minimum(x, {safe_exponent}) at most, or "
    "tf.clip_by_value(x, -10, 10) for a log-variance or log-rate. Check the scale of the data that "
    "made it so large.",
    "widen_or_scale_values": ByDialect(
        "Do this step in float32 with tf.cast, or scale the values down first.",
        keras='Do this step in float32, by giving its layer dtype="float32" or with '
        "keras.ops.cast, or scale the values down first.",
    ),
    "use_softplus": "Write log(1 + exp(x)) as tf.nn.softplus(x), which cannot overflow.",
    "use_sigmoid": "Write 1 / (1 + exp(-x)) as tf.sigmoid(x), which cannot overflow.",
    "use_logsumexp": "Write log(sum(exp(x))) as tf.reduce_logsumexp(x), which cannot overflow.",
    "use_softmax": "Write exp(x) / sum(exp(x)) as tf.nn.softmax(x), which cannot overflow.",
    "scale_or_widen_terms": "Scale the values down first, or combine them in a wider type with "
    "tf.cast.",
    "add_logarithms": "Add up the logarithms of the values instead of multiplying them.",
    "sum_of_logs": "Work with logarithms, as in tf.reduce_sum(tf.log(x)), and do not take exp of "
    "the result.",
    "cumsum_of_logs": "Work with logarithms, as in tf.cumsum(tf.log(x)), and do not take exp of "
    "the result.",
    "scale_terms": "Scale the terms down. If they grew during training, lower the learning rate.",
    "rescale_norm": "Divide by the largest magnitude before taking the norm, and multiply by it "
    "afterwards.",
    "sum_in_float32": "Add up in float32: pass tf.cast(x, tf.float32), and keep the result in "
    "float32.",
    "stable_log_cosh": "Write log(cosh(x)) as x + tf.nn.softplus(-2 * x) - log(2), which cannot "
    "overflow.",
    "bound_hyperbolic": "Bound the input: tf.clip_by_value(x, -{safe_exponent}, {safe_exponent}).",
    "narrowing_cast": "Scale or normalise the values before the cast, keep this part in the wider "
    "type, or clamp them with tf.saturate_cast(x, tf.{dtype}).",
    "narrow_constant": "Use a constant that {dtype} can hold; for a mask, tf.{dtype}.min.",
    "narrow_gradient": ByDialect(
        "Lower the loss scale if there is one, average the loss instead of summing it, or keep "
        "this layer in float32.",
        keras="Lower the loss scale if there is one, average the loss instead of summing it, or "
        'give this layer dtype="float32".',
    ),
    "large_l2_loss": "Keep the values smaller, or cast them to a wider type before tf.nn.l2_loss.",
    "logits_far_apart": "Keep the logits smaller, or cast them to a wider type. If the low one is "
    "a mask, use {mask} rather than the lowest number of the type.",
    "log_determinant": "Work with its logarithm, from tf.linalg.slogdet or tf.linalg.logdet.",
    "widen_or_scale_inputs": ByDialect(
        "Do this step in float32 with tf.cast, or scale its inputs down.",
        keras='Do this step in float32, by giving its layer dtype="float32" or with '
        "keras.ops.cast, or scale its inputs down.",
    ),
    "scale_or_bound_inputs": "Scale its inputs down, or bound them with tf.clip_by_value.",
    "bound_feedback": "Find what feeds this value back from step to step, and keep it bounded.",
    "bound_loop_state": "Stop the loop's state from growing: bound it with tanh or normalisation, "
    "or scale the recurrent weights down until their spectral radius is at most 1.",
    "schedule_diverges": "Training diverges since the rate was raised. Check what the {schedule} "
    "returns, and lower its peak from {rate}.",
    "diverges": ByDialect(
        "Training diverges. Lower the learning rate{from_rate}, or clip the gradients.",
        tf2="Training diverges. Lower the learning rate{from_rate}, or clip the gradients with "
        "tf.clip_by_global_norm before they are applied.",
        keras="Training diverges. Lower the learning rate{from_rate}, or clip the gradients by "
        "giving the optimizer clipnorm=1.0.",
    ),
    "standardise_too": ByDialect(
        "Standardise {feed} too, which reaches {largest}.",
        keras="Standardise {feed} too, where values reach {largest}: inputs with an adapted "
        "keras.layers.Normalization, targets before they go to fit.",
    ),
}
