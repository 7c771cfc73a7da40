"""Convolution and pooling."""

import functools

import numpy as np
from support.oracle import Case, awkward, normal

PADS = [[0, 0], [2, 1], [0, 2], [0, 0]]
SUMS = 2e-4  # long float32 sums, taken in another order


def case(name, build, *shapes, dtype=np.float32, values=normal, **options):
    """Two trials: the given shapes, and those with an empty batch."""

    def inputs(rng):
        arrays = [values(rng, *shape, dtype=dtype) for shape in shapes]
        return [arrays, [arrays[0][:0], *arrays[1:]]] if empty else [arrays]

    empty = options.pop("empty", True)
    options.setdefault("tolerance", SUMS if dtype == np.float32 else None)
    return Case(name, build, inputs, **options)


def nn(function, *arguments, **keywords):
    return lambda tf, *inputs: getattr(tf.nn, function)(*inputs, *arguments, **keywords)


def transposed(function, sizes, *arguments):
    def build(tf, x, w):
        return getattr(tf.nn, function)(x, w, [tf.shape(x)[0], *sizes], *arguments)

    return build


def and_gradients(build):
    """Makes the gradients outputs, so that their own gradients are compared too."""

    def extended(tf, *inputs):
        y = build(tf, *inputs)
        return [y, *tf.gradients(tf.square(y), list(inputs))]

    return extended


def channels_first(function, *arguments):
    """TensorFlow's CPU kernels lack NCHW, so it is given the NHWC form to compare with."""

    def build(tf, x, *filters):
        run = getattr(tf.nn, function)
        if not tf.__name__.startswith("nbtfdbg"):
            return run(x, *filters, *arguments)
        y = run(tf.transpose(x, [0, 3, 1, 2]), *filters, *arguments, data_format="NCHW")
        return tf.transpose(y, [0, 2, 3, 1])

    return build


def max_pool_v2(tf, x):
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}
    return tf.raw_ops.MaxPoolV2(input=x, padding="SAME", **window)


def our_max_pool_v2(tf, x):
    """TensorFlow lacks the third derivative of MaxPoolV2, and so gets MaxPool."""
    if tf.__name__.startswith("nbtfdbg"):
        return max_pool_v2(tf, x)
    return tf.nn.max_pool(x, [3, 2], [2, 1], "SAME")


def dilated_sequences(tf, x, w):
    """The length is known only at run time."""
    return tf.nn.convolution(x, tf.ensure_shape(w, [3, 3, 2]), "SAME", dilation_rate=[2])


def whole(rng, *shape, dtype):
    return rng.integers(0, 5, shape).astype(dtype)


def spoiled_images(rng):
    return [[awkward(rng, 2, 7, 6, 3, share=0.03), normal(rng, 3, 2, 3, 4)]]


def misfits(rng):
    shapes = [((1, 5, 5, 3), (2, 2, 2, 4)), ((1, 2, 2, 3), (5, 5, 3, 4))]
    return [[normal(rng, *x), normal(rng, *w)] for x, w in shapes]


X, W, SEQUENCE, VOLUME = (2, 7, 6, 3), (3, 2, 3, 4), (2, 9, 3), (2, 4, 5, 6, 3)
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
static = functools.partial(case, static_shapes=True, empty=False)
# For an empty batch, TensorFlow leaves the gradient of a depthwise filter uninitialised.
depthwise = functools.partial(case, empty=False)

CASES = [
    case("conv2d_same", and_gradients(nn("conv2d", 1, "SAME")), X, W),
    case("conv2d_strided", nn("conv2d", [3, 2], "VALID"), X, W),
    case("conv2d_explicit", nn("conv2d", 2, PADS), X, W, dtype=np.float64),
    case("conv2d_half", nn("conv2d", 2, "SAME"), X, W, dtype=np.float16, tolerance=2e-2),
    case("conv2d_integers", nn("conv2d", 1, "SAME"), X, W, dtype=np.int32, values=whole),
    case("conv2d_dilated", nn("conv2d", 1, "SAME", dilations=[2, 3]), X, W, gradients=False),
    case("conv2d_grouped", nn("conv2d", 1, "SAME"), (2, 5, 5, 6), W, gradients=False),
    case("conv2d_nchw", channels_first("conv2d", [2, 1], "SAME"), X, W),
    static("conv2d_static", nn("conv2d", 2, "SAME"), X, W),
    Case("conv2d_awkward", nn("conv2d", 1, "SAME"), spoiled_images, tolerance=SUMS),
    Case("conv2d_misfits", nn("conv2d", 1, "VALID"), misfits, gradients=False),
    case("conv1d", nn("conv1d", 2, "SAME"), SEQUENCE, (3, 3, 2)),
    case("conv3d", and_gradients(nn("conv3d", [1, 1, 2, 1, 1], "SAME")), VOLUME, (2, 3, 2, 3, 2)),
    case("conv1d_transpose", transposed("conv1d_transpose", [18, 2], 2), SEQUENCE, (3, 2, 3)),
    case("conv2d_transpose", transposed("conv2d_transpose", [14, 11, 2], 2), X, (3, 3, 2, 3)),
    case("conv3d_transpose", transposed("conv3d_transpose", [4, 5, 6, 2], 1), VOLUME,
         (2, 2, 3, 2, 3)),
    static("conv_atrous", nn("atrous_conv2d", 2, "SAME"), X, W),
    static("conv_atrous_transpose", nn("atrous_conv2d_transpose", [2, 7, 6, 2], 2, "SAME"), X,
           (3, 2, 2, 3)),
    static("convolution_dilated", nn("convolution", "SAME", dilation_rate=[3, 2]), X, W),
    case("convolution_1d", dilated_sequences, SEQUENCE, (3, 3, 2)),
    depthwise("conv_depthwise", and_gradients(nn("depthwise_conv2d", TWOS, "SAME")), X, W),
    depthwise("conv_depthwise_single", nn("depthwise_conv2d", ONES, PADS), X, (3, 3, 3, 1)),
    depthwise("conv_depthwise_nchw", channels_first("depthwise_conv2d", ONES, "VALID"), X, W),
    static("conv_depthwise_dilated", nn("depthwise_conv2d", ONES, "SAME", [2, 2]), X, W),
    static("conv_separable", nn("separable_conv2d", TWOS, "SAME"), X, W, (1, 1, 12, 5)),
    case("max_pool", and_gradients(nn("max_pool", 3, 2, "SAME")), X),
    case("max_pool_awkward", nn("max_pool", 2, 2, "VALID"), (3, 7, 6, 43), values=awkward),
    case("max_pool_ties", nn("max_pool", 2, 1, "SAME"), X, dtype=np.float64, values=whole),
    case("max_pool_half", nn("max_pool", 2, 2, "SAME"), X, dtype=np.float16),
    case("max_pool_integers", nn("max_pool", 2, 2, "SAME"), X, dtype=np.uint8, values=whole),
    case("max_pool_explicit", nn("max_pool", 3, 2, PADS), X, gradients=False),
    case("max_pool_nchw", channels_first("max_pool", [2, 3], 2, "SAME"), X),
    case("max_pool_v2", and_gradients(max_pool_v2), X),
    case("max_pool_third_order", and_gradients(and_gradients(our_max_pool_v2)), X),
    case("max_pool_third_order_v1", and_gradients(and_gradients(nn("max_pool", 3, 2, "SAME"))), X),
    case("max_pool1d", nn("max_pool_v2", 3, 2, "VALID"), SEQUENCE),
    case("max_pool3d", and_gradients(and_gradients(nn("max_pool3d", 2, 2, "SAME"))), VOLUME,
         empty=False),
    static("max_pool_dilated", nn("pool", [2, 2], "MAX", "VALID", [2, 3]), X),
    case("avg_pool", and_gradients(nn("avg_pool", 3, 2, "SAME")), X),
    case("avg_pool_awkward", nn("avg_pool", 2, 2, "VALID"), X, values=awkward),
    case("avg_pool_nchw", channels_first("avg_pool", [2, 3], 1, "SAME"), X, dtype=np.float64),
    static("avg_pool1d", nn("pool", [4], "AVG", "SAME", strides=[2]), SEQUENCE),
    case("avg_pool3d", and_gradients(nn("avg_pool3d", 3, 2, "SAME")), VOLUME, empty=False),
]  # fmt: skip
