"""`tf.nn`."""

from nbtfdbg.tf._api.arrays.blocks import depth_to_space, space_to_batch, space_to_depth
from nbtfdbg.tf._api.arrays.searching import in_top_k, top_k
from nbtfdbg.tf._api.arrays.sparse import embedding_lookup_sparse
from nbtfdbg.tf._api.layers.recurrence import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from nbtfdbg.tf._api.math.elementwise import sigmoid, tanh
from nbtfdbg.tf._api.namespaces import namespace
from nbtfdbg.tf._api.nn.activations import (
    crelu,
    elu,
    gelu,
    leaky_relu,
    relu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
    swish,
)
from nbtfdbg.tf._api.nn.biases import bias_add, relu_layer, xw_plus_b
from nbtfdbg.tf._api.nn.convolution import (
    atrous_conv2d,
    atrous_conv2d_transpose,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    convolution,
    depthwise_conv2d,
    depthwise_conv2d_native,
    separable_conv2d,
)
from nbtfdbg.tf._api.nn.cross_entropy import (
    log_poisson_loss,
    log_softmax,
    sigmoid_cross_entropy_with_logits,
    softmax,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from nbtfdbg.tf._api.nn.embeddings import embedding_lookup
from nbtfdbg.tf._api.nn.normalization import (
    batch_norm_with_global_normalization,
    batch_normalization,
    dropout,
    fused_batch_norm,
    l2_loss,
    l2_normalize,
    local_response_normalization,
    moments,
    weighted_moments,
    zero_fraction,
)
from nbtfdbg.tf._api.nn.normalization import local_response_normalization as lrn
from nbtfdbg.tf._api.nn.pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    avg_pool_v2,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_pool_v2,
    max_pool_with_argmax,
    pool,
)
from nbtfdbg.tf._api.nn.sampled_losses import (
    log_uniform_candidate_sampler,
    nce_loss,
    sampled_softmax_loss,
    uniform_candidate_sampler,
)
from nbtfdbg.tf.nn import rnn_cell

__all__ = [
    "atrous_conv2d", "atrous_conv2d_transpose", "avg_pool", "avg_pool1d", "avg_pool2d",
    "avg_pool3d", "avg_pool_v2", "batch_norm_with_global_normalization", "batch_normalization",
    "bias_add", "bidirectional_dynamic_rnn", "conv1d", "conv1d_transpose", "conv2d",
    "conv2d_transpose", "conv3d", "conv3d_transpose", "convolution", "crelu", "depth_to_space",
    "depthwise_conv2d", "depthwise_conv2d_native", "dropout", "dynamic_rnn", "elu",
    "embedding_lookup", "embedding_lookup_sparse", "fused_batch_norm", "gelu", "in_top_k",
    "l2_loss", "l2_normalize", "leaky_relu", "local_response_normalization", "log_poisson_loss",
    "log_softmax", "log_uniform_candidate_sampler", "lrn", "max_pool", "max_pool1d", "max_pool2d",
    "max_pool3d", "max_pool_v2", "max_pool_with_argmax", "moments", "nce_loss", "pool", "relu",
    "relu6", "relu_layer", "rnn_cell", "sampled_softmax_loss", "selu", "separable_conv2d",
    "sigmoid", "sigmoid_cross_entropy_with_logits", "silu", "softmax",
    "softmax_cross_entropy_with_logits", "softmax_cross_entropy_with_logits_v2", "softplus",
    "softsign", "space_to_batch", "space_to_depth", "sparse_softmax_cross_entropy_with_logits",
    "static_bidirectional_rnn", "static_rnn", "swish", "tanh", "top_k", "uniform_candidate_sampler",
    "weighted_cross_entropy_with_logits", "weighted_moments", "xw_plus_b", "zero_fraction",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
