"""Families of op types that mean the same to a rule."""

_MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
PRODUCTS = (*_MATMULS, "Conv2D", "Conv3D", "DepthwiseConv2dNative")
ASSIGNMENTS = ("Assign", "AssignVariableOp")
ADDITIONS = ("Add", "AddV2", "BiasAdd")
SELECTIONS = ("Select", "SelectV2")
COPIES = ("Identity", "ReadVariableOp", "Enter", "RefEnter", "Switch", "RefSwitch", "CheckNumerics")
RESHAPES = (*COPIES, "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
