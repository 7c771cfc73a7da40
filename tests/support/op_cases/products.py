"""Matrix products, einsum and linear algebra."""

import itertools

import numpy as np
from google.protobuf import text_format
from support.oracle import Case, awkward, normal

FLAGS = list(itertools.product([False, True], repeat=2))
_FLOAT = "attr { key: '%s' value { type: DT_FLOAT } }"


def of_shapes(*trials, dtype=np.float32):
    return lambda rng: [[normal(rng, *shape, dtype=dtype) for shape in trial] for trial in trials]


def factors(rng):
    return [
        *of_shapes([(5, 7), (7, 3)], [(0, 2), (2, 3)], [(2, 0), (0, 3)], [(2, 3), (4, 5)])(rng),
        [awkward(rng, 9, 3), awkward(rng, 3, 8)],
        [normal(rng, 4, 5, dtype=np.float64), normal(rng, 5, 2, dtype=np.float64)],
        [normal(rng, 4, 5, dtype=np.float16), normal(rng, 5, 2, dtype=np.float16)],
        [rng.integers(-9, 9, (3, 4), np.int32), rng.integers(-9, 9, (4, 2), np.int32)],
    ]


def all_transposes(tf, a, b):
    flipped = [(x, tf.linalg.matrix_transpose(x)) for x in (a, b)]
    return [tf.matmul(flipped[0][i], flipped[1][j], i, j) for i, j in FLAGS]


def einsum_case(equation, *trials):
    def inputs(rng):
        return [*of_shapes(*trials)(rng), [awkward(rng, *shape, share=0.05) for shape in trials[0]]]

    return Case(f"einsum {equation}", lambda tf, *xs: tf.einsum(equation, *xs), inputs)


def invertible(rng, *batch, size=4):
    return normal(rng, *batch, size, size, dtype=np.float64) + 3 * np.eye(size)


def positive_definite(rng, *batch):
    root = invertible(rng, *batch)
    return root @ root.swapaxes(-1, -2)


def squares(rng):
    return [[invertible(rng)], [invertible(rng, 2, 3).astype(np.float32)], [np.ones((0, 2, 2))]]


def systems(rng):
    return [
        [invertible(rng, *batch), normal(rng, *batch, 4, 2, dtype=float)] for batch in [(), (3,)]
    ]


def fused_layers(tf, *inputs):
    """No function builds this op, so it is read from a GraphDef."""
    nodes = [f"node {{ name: '{x}' op: 'Placeholder' {_FLOAT % 'dtype'} }}" for x in "abc"]
    names = ["Bias", "Relu", "Relu6", "Elu", "LeakyRelu"]
    for name in names:
        steps = "s: 'BiasAdd'" + f" s: '{name}'" * (name != "Bias")
        nodes.append(
            f"node {{ name: '{name}' op: '_FusedMatMul' input: ['a', 'b', 'c'] {_FLOAT % 'T'} "
            "attr { key: 'num_args' value { i: 1 } } "
            f"attr {{ key: 'fused_ops' value {{ list {{ {steps} }} }} }} }}"
        )
    graph_def = text_format.Parse(" ".join(nodes), tf.GraphDef())
    mapped = {f"{x}:0": tensor for x, tensor in zip("abc", inputs)}
    return tf.import_graph_def(graph_def, mapped, [f"{name}:0" for name in names])


CASES = [
    Case("matmul, fused", fused_layers, of_shapes([(5, 30), (30, 4), (4,)]), gradients=False),
    Case("matmul", all_transposes, factors),
    Case(
        "matmul of batches",
        all_transposes,
        of_shapes(
            [(2, 3, 4), (2, 4, 5)],
            [(2, 1, 3, 4), (3, 4, 2)],
            [(2, 3, 4), (4, 2)],
            [(0, 3, 4), (1, 4, 2)],
            [(2, 3, 4), (3, 4, 2)],
        ),
    ),
    Case(
        "matmul of batches, first version",
        lambda tf, x, y: tf.raw_ops.BatchMatMul(x=x, y=y, adj_y=True),
        of_shapes([(2, 3, 4), (2, 5, 4)], [(2, 3, 4), (1, 5, 4)]),
    ),
    Case(
        "matmul with an output type",
        lambda tf, x, y: tf.raw_ops.BatchMatMulV3(x=x, y=y, Tout=tf.float32),
        of_shapes([(2, 3, 4), (4, 5)]),
    ),
    Case(
        "matmul of bytes",
        lambda tf, x, y: tf.matmul(x, y, output_type=tf.int32),
        lambda rng: [[rng.integers(-128, 127, (2, 3, 3), np.int8) for _ in "xy"]],
    ),
    Case("matvec", lambda tf, a, b: tf.linalg.matvec(a, b), of_shapes([(2, 3, 4), (4,)])),
    Case(
        "tensordot",
        lambda tf, a, b: [tf.tensordot(a, b, n) for n in (0, 1, [[2, 0], [0, 2]], [-1, 0])],
        of_shapes([(2, 3, 4), (4, 5, 2)]),
    ),
    Case("matrix trace", lambda tf, x: tf.trace(x), of_shapes([(3, 3)], [(2, 3, 4)])),
    einsum_case("ij,jk->ik", [(3, 4), (4, 5)], [(3, 0), (0, 2)], [(3, 4), (2, 5)]),
    einsum_case("bqhd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 4, 5)]),
    einsum_case("abc,cde->eabd", [(2, 3, 4), (4, 2, 5)]),
    einsum_case("ijk,jkl", [(2, 3, 4), (3, 4, 5)]),
    einsum_case("i,j->ij", [(3,), (4,)]),
    einsum_case("ij,ij->", [(3, 4), (3, 4)]),
    einsum_case("ij->j", [(3, 4)], [(0, 4)]),
    einsum_case("iji->ij", [(3, 4, 3)]),
    einsum_case("ii", [(3, 3)]),
    einsum_case("...ij->j...", [(2, 3, 4)], [(3, 4)]),
    Case(
        "einsum with lone and repeated axes",
        lambda tf, a, b: tf.einsum("aiib,bcd->ac", a, b),
        of_shapes([(2, 3, 3, 4), (4, 2, 3)]),
    ),
    Case(
        "einsum with broadcasting",
        lambda tf, a, b: tf.einsum("i...j,...jk->...ki", a, b),
        of_shapes([(2, 3, 1, 4), (5, 4, 2)], [(2, 4), (3, 4, 2)], [(2, 3, 4), (4, 2)]),
    ),
    Case(
        "einsum of three",
        lambda tf, *xs: tf.einsum("bi,ijk,bj->bk", *xs),
        of_shapes([(2, 3), (3, 4, 5), (2, 4)]),
        static_shapes=True,
    ),
    Case(
        "matrix inverse",
        lambda tf, a: [tf.matrix_inverse(a), tf.linalg.inv(a, adjoint=True)],
        lambda rng: [*squares(rng), [np.ones((2, 2))], [np.ones((2, 3))]],
    ),
    Case("matrix determinant", lambda tf, a: [tf.linalg.det(a), *tf.linalg.slogdet(a)], squares),
    Case(
        "matrix determinant of awkward values",
        lambda tf, a: tf.linalg.det(a),
        lambda rng: [[np.ones((3, 3))], [np.diag([1, np.nan])], [np.eye(2, dtype="f") * 1e30]],
        gradients=False,
    ),
    Case(
        "matrix cholesky",
        lambda tf, a: [tf.cholesky(a), tf.linalg.logdet(a)],
        lambda rng: [[positive_definite(rng)], [positive_definite(rng, 3)], [np.ones((0, 2, 2))]],
    ),
    Case(
        "matrix cholesky that fails",
        # TensorFlow leaves the upper triangle of a failed factor unwritten.
        lambda tf, a: [tf.linalg.band_part(tf.cholesky(a), -1, 0), tf.linalg.logdet(a)],
        lambda rng: [[np.array([np.eye(2), [[1, 2], [2, 1]], np.zeros((2, 2))])]],
        gradients=False,
    ),
    Case(
        "matrix solve",
        lambda tf, a, b: [tf.matrix_solve(a, b), tf.matrix_solve(a, b, adjoint=True)],
        lambda rng: [*systems(rng), [np.ones((2, 2)), np.ones((2, 1))]],
    ),
    Case(
        "matrix triangular solve",
        lambda tf, a, b: (
            [tf.matrix_triangular_solve(a, b, *flags) for flags in FLAGS]
            + [tf.cholesky_solve(a, b)]
        ),
        lambda rng: [*systems(rng), [invertible(rng), normal(rng, 2, 4, 3, dtype=float)]],
    ),
]
