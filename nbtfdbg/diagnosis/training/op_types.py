"""Families of op types that mean the same to a rule."""

import math

_MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
PRODUCTS = (*_MATMULS, "Conv2D", "Conv3D", "DepthwiseConv2dNative")
LOOKUPS = ("Gather", "GatherV2", "ResourceGather")
# With Keras's name for each.
ACTIVATIONS = {
    **{kind: kind.lower() for kind in ("Relu", "Relu6", "Sigmoid", "Tanh", "Softmax", "Softplus")},
    "Elu": "elu",
    "Selu": "selu",
    "LeakyRelu": "leaky_relu",
    "Softsign": "softsign",
}
ACTIVATION_RANGES = {
    "Softmax": (0, 1),
    "Sigmoid": (0, 1),
    "Tanh": (-1, 1),
    "Relu": (0, math.inf),
    "Relu6": (0, 6),
    "Softplus": (0, math.inf),
}
FUSED_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
ASSIGNMENTS = ("Assign", "AssignVariableOp")
ADD_OR_BIAS = ("Add", "AddV2", "BiasAdd")
SELECTIONS = ("Select", "SelectV2")
COPIES = ("Identity", "ReadVariableOp", "Enter", "RefEnter", "Switch", "RefSwitch", "CheckNumerics")
RESHAPES = (*COPIES, "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
