"""`tf.layers`."""

from nbtfdbg.tf._api.layers.basic_layers import (
    BatchNormalization,
    Dense,
    Dropout,
    Flatten,
    batch_normalization,
    dense,
    dropout,
    flatten,
)
from nbtfdbg.tf._api.layers.layer import Layer, function_of
from nbtfdbg.tf._api.layers.window_layers import (
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    Conv1D,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
    SeparableConv1D,
    SeparableConv2D,
)
from nbtfdbg.tf._api.namespaces import namespace

conv1d, conv2d, conv3d = map(function_of, (Conv1D, Conv2D, Conv3D))
conv2d_transpose, conv3d_transpose = map(function_of, (Conv2DTranspose, Conv3DTranspose))
separable_conv1d, separable_conv2d = map(function_of, (SeparableConv1D, SeparableConv2D))
max_pooling1d, max_pooling2d, max_pooling3d = map(
    function_of, (MaxPooling1D, MaxPooling2D, MaxPooling3D)
)
average_pooling1d, average_pooling2d, average_pooling3d = map(
    function_of, (AveragePooling1D, AveragePooling2D, AveragePooling3D)
)

__all__ = [
    "AveragePooling1D", "AveragePooling2D", "AveragePooling3D", "BatchNormalization", "Conv1D",
    "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Dense", "Dropout", "Flatten",
    "Layer", "MaxPooling1D", "MaxPooling2D", "MaxPooling3D", "SeparableConv1D", "SeparableConv2D",
    "average_pooling1d", "average_pooling2d", "average_pooling3d", "batch_normalization", "conv1d",
    "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "dense", "dropout", "flatten",
    "max_pooling1d", "max_pooling2d", "max_pooling3d", "separable_conv1d", "separable_conv2d",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
