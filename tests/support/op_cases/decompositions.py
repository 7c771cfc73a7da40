"""Diagonals and decompositions. Vectors are compared squared, since their signs are arbitrary."""

import numpy as np
from support.op_cases.products import of_shapes
from support.oracle import Case, awkward, normal

ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
RECTANGLES = of_shapes([(4, 4)], [(2, 5, 3)], [(3, 5)], dtype=np.float64)


def matrices(rng):
    return [[awkward(rng, 4, 4)], [normal(rng, 2, 3, 5)], [rng.integers(0, 9, (5, 3))]]


def bands(tf, x):
    results = []
    for k in (0, 1, -2, (-1, 2), (-2, -1)):
        for align in ALIGNMENTS if k == (-1, 2) else ALIGNMENTS[:1]:
            packed = tf.matrix_diag_part(x, k=k, padding_value=7, align=align)
            rows, columns = x.shape.as_list()[-2:]
            results += [
                packed,
                tf.matrix_set_diag(x, 2 * packed, k=k, align=align),
                tf.matrix_diag(packed, k=k, padding_value=5, align=align),
                tf.matrix_diag(packed, k=k, num_rows=rows, num_cols=columns, align=align),
            ]
    return results


def main_diagonals(tf, x):
    packed = tf.raw_ops.MatrixDiagPart(input=x)
    changed = tf.raw_ops.MatrixSetDiag(input=x, diagonal=2 * packed)
    return [packed, changed, tf.raw_ops.MatrixDiag(diagonal=packed)]


def squared(tf, tensors):
    return [tf.square(tensor) for tensor in tensors]


CASES = [
    Case("diagonal bands", bands, matrices, static_shapes=True),
    Case("diagonal, first versions", main_diagonals, matrices, static_shapes=True),
    Case(
        "diagonal out of range",
        lambda tf, x, k: tf.matrix_diag_part(x, k=k),
        lambda rng: [[normal(rng, 2, 3), np.int32(k)] for k in (2, 3, -2, [1, 0], [-1, 1])],
        gradients=False,
    ),
    Case(
        "diagonal of a tensor",
        lambda tf, x: [tf.diag(x), tf.diag_part(tf.diag(x) + 1)],
        of_shapes([(3,)], [(2, 3)], [(0,)]),
    ),
    Case(
        "diagonal band part",
        lambda tf, x: [tf.linalg.band_part(x, *band) for band in [(-1, 0), (0, -1), (1, 2)]],
        lambda rng: [*matrices(rng), [np.ones((3, 3), bool)], [normal(rng, 1, 1)]],
    ),
    Case(
        "diagonal of ones",
        lambda tf, n: [tf.eye(3), tf.eye(2, 4, [2], tf.int32), tf.eye(n), tf.eye(2, n)],
        lambda rng: [[np.int32(3)], [np.int32(0)]],
    ),
    Case(
        "cross product",
        lambda tf, a, b: tf.cross(a, b),
        lambda rng: [*of_shapes([(3,)] * 2, [(0, 3)] * 2)(rng), list(awkward(rng, 2, 9, 3))],
    ),
    Case(
        "decomposition into eigenvectors",
        lambda tf, x: [tf.linalg.eigvalsh(x), squared(tf, tf.self_adjoint_eig(x))],
        lambda rng: [
            *of_shapes([(4, 4)], [(2, 3, 3)], dtype=float)(rng),
            [np.full((3, 3), np.nan)],
        ],
        tolerance=1e-8,
    ),
    Case(
        "decomposition into singular vectors",
        lambda tf, x: [tf.svd(x, compute_uv=False), squared(tf, tf.svd(x)), tf.linalg.pinv(x)],
        RECTANGLES,
        static_shapes=True,
        tolerance=1e-8,
    ),
    Case(
        "decomposition into QR",
        lambda tf, x: squared(tf, tf.qr(x)),
        RECTANGLES,
        static_shapes=True,
        tolerance=1e-8,
    ),
    Case(
        "decomposition with full bases",
        lambda tf, x: [tf.shape(y) for y in (*tf.qr(x, True), *tf.svd(x, True))],
        RECTANGLES,
    ),
    Case(
        "decomposition for least squares",
        lambda tf, a, b: [tf.linalg.lstsq(a, b, 0.5), tf.linalg.lstsq(a, b, fast=False)],
        of_shapes([(5, 3), (5, 2)], [(2, 3, 5), (2, 3, 1)], dtype=np.float64),
        static_shapes=True,
        gradients=False,
    ),
]
