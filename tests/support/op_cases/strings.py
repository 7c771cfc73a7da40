"""Ops on text."""

import numpy as np
from support.oracle import Case, awkward


def texts(*trials):
    return lambda rng: [[np.vectorize(str.encode, [object])(np.array(t, object))] for t in trials]


LINES = texts(["a b  c", "", " Größe, É ", "one,,two"], [" "], [])


def _formats(tf, x, n):
    return [
        tf.as_string(x),
        tf.as_string(x, precision=2, width=9, fill="0"),
        tf.as_string(x, scientific=True),
        tf.as_string(x, shortest=True),
        tf.as_string(n, width=4),
        tf.as_string(n > 0),
    ]


def _parts(tokens):
    return [tokens.indices, tokens.values, tokens.dense_shape]


def _splits(tf, x):
    return [
        _parts(tf.string_split(x)),
        _parts(tf.string_split(x, ", ", skip_empty=False)),
        _parts(tf.string_split(x, "")),
        tf.raw_ops.StringSplitV2(input=x, sep=""),
        _parts(tf.strings.split(x, ",", maxsplit=1)),
    ]


def _ngrams(tf, x):
    return [
        tf.raw_ops.StringNGrams(
            data=x,
            data_splits=np.array([0, 3, 3, 4]),
            separator="|",
            ngram_widths=widths,
            left_pad="<",
            right_pad=">",
            pad_width=padding,
            preserve_short_sequences=True,
        )
        for widths, padding in [([1, 2], 0), ([3], -1), ([5], 1)]
    ]


CASES = [
    Case(
        "string_transformations",
        lambda tf, x: [
            tf.strings.lower(x),
            tf.strings.upper(x),
            tf.strings.lower(x, "utf-8"),
            tf.strings.upper(x, "utf-8"),
            tf.strings.strip(x),
            tf.strings.length(x),
            tf.strings.length(x, unit="UTF8_CHAR"),
            tf.strings.join([x, "!", x], "-"),
        ],
        LINES,
    ),
    Case(
        "string_substrings",
        lambda tf, x: [
            tf.strings.substr(x, 1, 2),
            tf.strings.substr(x, -3, -1),
            tf.strings.substr(x, 2, 2, unit="UTF8_CHAR"),
            tf.strings.substr(x, [0, 3], [1, 9]),
        ],
        texts(["Größe", "abc"], ["abcd", "a"]),
    ),
    Case(
        "string_reduce_join",
        lambda tf, x: [
            tf.reduce_join(x),
            tf.reduce_join(x, -1, separator=", ", keepdims=True),
            tf.reduce_join(x, [0, 1]),
            tf.reduce_join(x, []),
        ],
        texts([["a", "b", "c"], ["d", "", "f"]], [[], []]),
    ),
    Case(
        "string_formats",
        _formats,
        lambda rng: [[awkward(rng, 40) * 100, rng.integers(-99, 99, 5)]],
    ),
    Case(
        "string_to_float",
        lambda tf, x: tf.string_to_number(x),
        texts(["1.5", " -2e3 ", "nan", "-inf", "1e50", "7"], ["x"], [""], ["1_0"]),
    ),
    Case(
        "string_to_integer",
        lambda tf, x: tf.string_to_number(x, tf.int32),
        texts(["15", " -2 "], ["1.5"], ["3000000000"]),
    ),
    Case(
        "string_hash_buckets",
        lambda tf, x: tf.strings.to_hash_bucket_fast(x, 2**61 - 1),
        lambda rng: [[np.array([rng.bytes(length) for length in range(200)], object)]],
    ),
    Case(
        "string_comparisons",
        lambda tf, x: [
            tf.equal(x, ""),
            tf.not_equal(x[:, None], x),
            tf.equal(x[0], "ab"),
            tf.not_equal(x[0], x[0]),
            tf.unique_with_counts(x),
            tf.strings.to_hash_bucket_fast(x[0], 7),
        ],
        texts(["ab", "", "abc", "ab", ""], [""]),
    ),
    Case("string_splits", _splits, LINES),
    Case("string_ngrams", _ngrams, texts(["a", "b", "c", "d"], ["a", "b"])),
]
