"""What served models have around their networks: tables, parsers, decoders and quantisation."""

import io
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from PIL import Image
from support.op_cases.strings import texts
from support.oracle import Case, awkward, normal

from nbtfdbg import tf as our_tf

VOCABULARY = str(Path(__file__).with_name("vocabulary.tsv"))


def _tables(version):
    def build(tf, words):
        def call(op_type, after=(), **arguments):
            with tf.control_dependencies(list(after)):
                return getattr(tf.raw_ops, op_type + version)(**arguments)

        def table(op_type, values, **attrs):
            return {"table_handle": call(op_type, key_dtype=tf.string, value_dtype=values, **attrs)}

        def read(handle, after, default):
            types = {"Tkeys": tf.string, "Tvalues": tf.as_dtype(default.dtype)}
            _, values = call("LookupTableExport", [after], **handle, **types)
            return [
                call("LookupTableFind", [after], **handle, keys=words, default_value=default),
                call("LookupTableSize", [after], **handle),
                tf.reduce_sum(values, 0),
            ]

        fixed, listed = table("HashTable", tf.int64), table("HashTable", tf.float32)
        numbered, scalars = table("HashTable", tf.int64), table("MutableHashTable", tf.int64)
        vectors = table("MutableHashTableOfTensors", tf.float32, value_shape=tf.TensorShape([2]))
        pairs = {"keys": ["a", "b"], "values": np.array([3, 4])}
        file = {"filename": VOCABULARY, "key_index": 0}
        imported = call("LookupTableImport", **scalars, **pairs)
        last = call("LookupTableInsert", [imported], **scalars, keys=["c"], values=np.array([5]))
        if version:
            last = call("LookupTableRemove", [last], **scalars, keys=["a", "z"])
        from_file = call("InitializeTableFromTextFile", **listed, **file, value_index=1)
        by_line = call("InitializeTableFromTextFile", **numbered, **file, value_index=-1, offset=2)
        inserted = call("LookupTableInsert", **vectors, keys=["b"], values=[[1.0, 2.0]])
        return [
            read(fixed, call("InitializeTable", **fixed, **pairs), np.array(-1)),
            read(listed, from_file, np.float32(0)),
            read(numbered, by_line, np.array(0)),
            read(scalars, last, np.array(-1)),
            read(vectors, inserted, np.float32([8, 9])),
        ]

    return build


def example(**features):
    fields = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    listed = {name: {fields[type(v[0])]: {"value": v}} if v else {} for name, v in features.items()}
    messages = {name: our_tf.train.Feature(**fields) for name, fields in listed.items()}
    return our_tf.train.Example(features={"feature": messages}).SerializeToString()


def _examples(rng):
    good = [
        example(x=[1.5, 2.5], ids=[1, -2, 2**40], words=[b"a", b""], n=[4]),
        example(x=[0.0, np.inf], words=[]),
        example(x=[3.0, 4.0], ids=[7], other=[b"?"]),
    ]
    bad = [example(ids=[1]), example(x=[1.0]), example(x=[1, 2]), b"text"]
    return [[np.array(batch, object)] for batch in [good, good[1:], *([each] for each in bad)]]


def _parsers(tf, serialized):
    features = {
        "x": tf.FixedLenFeature([1, 2], tf.float32),
        "n": tf.FixedLenFeature([], tf.int64, -1),
        "words": tf.VarLenFeature(tf.string),
        "ids": tf.VarLenFeature(tf.int64),
    }
    parsed = [
        tf.io.parse_example(serialized, features),
        tf.parse_single_example(serialized[0], features),
    ]
    shared = {
        "sparse_keys": ["words"],
        "sparse_types": [tf.string],
        "dense_keys": ["x", "ids"],
        "dense_defaults": [np.float32([]), np.array(-7)],
        "dense_shapes": [tf.TensorShape([2]), tf.TensorShape([None])],
    }
    ragged = {"ragged_value_types": [tf.int64], "ragged_split_types": [tf.int32]}
    return [
        [
            (p["x"], p["n"], p["words"].values, p["ids"].indices, p["ids"].dense_shape)
            for p in parsed
        ],
        tf.raw_ops.ParseExample(serialized=serialized, names=[], **shared),
        tf.raw_ops.ParseSingleExample(serialized=serialized[0], num_sparse=1, **shared),
        tf.raw_ops.ParseExampleV2(
            serialized=serialized, names=[], num_sparse=1, ragged_keys=["n"], **shared, **ragged
        ),
    ]


def _boxes(rng):
    return [[rng.random((n, 4), np.float32), normal(rng, n).round(1)] for n in (300, 5, 0)]


def _suppressions(tf, boxes, scores):
    ops, given = tf.raw_ops, {"boxes": boxes, "scores": scores, "max_output_size": 90}
    limits = {"iou_threshold": 0.3, "score_threshold": -0.5}
    return [
        ops.NonMaxSuppression(**given),
        ops.NonMaxSuppressionV2(**given, iou_threshold=0.0),
        tf.image.non_max_suppression(**given, **limits),
        ops.NonMaxSuppressionV4(**given, **limits, pad_to_max_output_size=True),
        [ops.NonMaxSuppressionV5(**given, **limits, soft_nms_sigma=sigma) for sigma in (0.0, 0.4)],
    ]


def _combined(tf, boxes, scores):
    return [
        tf.raw_ops.CombinedNonMaxSuppression(
            boxes=boxes,
            scores=scores,
            max_output_size_per_class=4,
            max_total_size=total,
            iou_threshold=0.3,
            score_threshold=0.2,
            pad_per_class=flag,
            clip_boxes=flag,
        )
        for total, flag in [(7, False), (20, True)]
    ]


def _patterns(tf, x):
    rules = [(r"[[:punct:]]", ""), (r"(\w)(\pL)?", r"\2\\\1"), ("b*", "-"), (r"\s+$", r"<\0>")]
    return [
        [tf.regex_replace(x, *rule, flag) for rule in rules for flag in (True, False)],
        tf.strings.regex_full_match(x, r"(?i)\p{Ll}.*"),
        tf.raw_ops.RegexFullMatch(input=x, pattern="a"),
        tf.raw_ops.RegexReplace(input=x, pattern="a", rewrite="b"),
        tf.raw_ops.StaticRegexFullMatch(input=x, pattern=".?"),
        tf.raw_ops.StaticRegexReplace(input=x, pattern="^.", rewrite=""),
    ]


def _bytes(tf, x):
    encoded = [tf.raw_ops.EncodeBase64(input=x, pad=pad) for pad in (False, True)]
    numbers = [tf.decode_raw(x, t, order) for t in (tf.uint8, tf.int32) for order in (True, False)]
    return [encoded, [tf.raw_ops.DecodeBase64(input=text) for text in encoded], numbers]


def _files(*kinds):
    def inputs(rng):
        ramp = np.add.outer(np.arange(16) * 6, np.arange(24) * 4)[..., None] + [0, 30, 60]
        trials = [[np.array(b"no image", object)]]
        for kind, mode in kinds:
            file = io.BytesIO()
            Image.fromarray(np.uint8(ramp)).convert(mode).save(file, kind)
            trials.append([np.array(file.getvalue(), object)])
        return trials

    return inputs


def _images(tf, x):
    return [
        tf.raw_ops.DecodePng(contents=x),
        tf.raw_ops.DecodePng(contents=x, channels=3, dtype=tf.uint16),
        tf.raw_ops.DecodeImage(contents=x, channels=4, dtype=tf.float32),
    ]


def _jpegs(tf, x):
    return [
        tf.raw_ops.DecodeJpeg(contents=x, channels=c, ratio=ratio, dct_method="INTEGER_ACCURATE")
        for c, ratio in [(0, 1), (1, 1), (3, 1), (3, 2)]
    ]


def _quantized(tf, x, low, high):
    ops, narrow = tf.raw_ops, {"num_bits": 3, "narrow_range": True}
    return [
        ops.FakeQuantWithMinMaxArgs(inputs=x),
        ops.FakeQuantWithMinMaxArgs(inputs=x, min=0.2, max=1.1, **narrow),
        ops.FakeQuantWithMinMaxVars(inputs=x, min=low[0], max=high[0], **narrow),
        ops.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high),
    ]


def _requantized(tf, x, low, high):
    ops, scalar = tf.raw_ops, {"input": x, "input_min": low[0], "input_max": high[0]}
    channels = {"input": x, "input_min": low, "input_max": high, "axis": 1}
    return [
        ops.QuantizeAndDequantizeV2(**scalar),
        ops.QuantizeAndDequantizeV2(**channels, num_bits=4, round_mode="HALF_UP"),
        ops.QuantizeAndDequantizeV3(**scalar, num_bits=5, signed_input=False),
        ops.QuantizeAndDequantizeV4(**scalar, range_given=True, narrow_range=True),
        ops.QuantizeAndDequantizeV4(**channels),
    ]


def _smooth_resizes(tf, x):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    sizes = [(3, 11), (7, 1)]
    return [tf.raw_ops.ResizeBicubic(images=x, size=size, **m) for size in sizes for m in modes]


def _areas(tf, x):
    sizes = [(3, 11), (1, 4)]
    return [
        tf.image.resize_images(x, size, 3, corners) for size in sizes for corners in (False, True)
    ]


def _patches(tf, x):
    window = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
    return [
        tf.raw_ops.ExtractImagePatches(images=x, padding=p, **window) for p in ("SAME", "VALID")
    ]


def _early(tf, x):
    blocks = tf.raw_ops.SpaceToBatch(input=x, paddings=[[1, 0], [2, 1]], block_size=2)
    whole = tf.raw_ops.BatchToSpace(input=blocks, crops=[[0, 1], [1, 1]], block_size=2)
    return blocks, whole, tf.raw_ops.Reverse(tensor=x, dims=[False, True, False, True])


def _pictures(rng):
    return [[normal(rng, 2, 5, 7, 3)]]


def _ranges(rng):
    low, high = np.float32([[-1.1, 0.2, -2], [0.7, 1.5, -0.3]])
    return [
        [normal(rng, 9, 3), low, high],
        [normal(rng, 3), low, high],
        [normal(rng, 4, 3), low * 0, high * 0],
    ]


def _fused(tf, *inputs):
    """No function builds these ops, so they are read from a GraphDef."""
    float_ = "attr { key: '%s' value { type: DT_FLOAT } }"
    nodes = [f"node {{ name: '{x}' op: 'Placeholder' {float_ % 'dtype'} }}" for x in "xwv"]
    layers = [
        ("Conv2D", ["BiasAdd", "Relu6"], 1),
        ("Conv2D", ["FusedBatchNorm", "LeakyRelu"], 4),
        ("DepthwiseConv2dNative", ["BiasAdd", "Elu"], 1),
    ]
    for number, (kind, steps, count) in enumerate(layers):
        attrs = {
            "num_args": f"i: {count}",
            "fused_ops": f"list {{ s: {steps} }}",
            "strides": "list { i: [1, 2, 2, 1] }",
            "padding": "s: 'SAME'",
        }
        if kind == "Conv2D":
            attrs["TArgs"] = f"list {{ {'type: DT_FLOAT ' * count} }}"
        listed = " ".join(f"attr {{ key: '{k}' value {{ {v} }} }}" for k, v in attrs.items())
        head = f"name: 'y{number}' op: '_Fused{kind}' input: {['x', 'w', *'v' * count]}"
        nodes.append(f"node {{ {head} {float_ % 'T'} {listed} }}")
    graph_def = text_format.Parse(" ".join(nodes), tf.GraphDef())
    mapped = {f"{x}:0": tensor for x, tensor in zip("xwv", inputs)}
    outputs = tf.import_graph_def(graph_def, mapped, [f"y{i}:0" for i in range(len(layers))])
    if tf is not our_tf:  # its fused depthwise kernel needs oneDNN
        x, w, v = inputs
        outputs[-1] = tf.nn.elu(tf.nn.depthwise_conv2d_native(x, w, [1, 2, 2, 1], "SAME") + v)
    return outputs


def _copies(tf, x):
    ops = tf.raw_ops
    return [ops.Snapshot(input=x), ops.GuaranteeConst(input=x), ops.DeepCopy(x=x)]


def _bits(tf, x, count):
    ops = tf.raw_ops
    return [ops.LeftShift(x=x, y=count), ops.RightShift(x=x, y=count), ops.PopulationCount(x=x)]


WORDS = texts([["a", "b"], ["c", "d"]])
CASES = [
    Case("tables", _tables("V2"), WORDS),
    Case("tables_by_reference", _tables(""), WORDS),
    Case("example_parsers", _parsers, _examples),
    Case("suppression", _suppressions, _boxes, gradients=False),
    Case(
        "suppression_combined",
        _combined,
        lambda rng: [[normal(rng, 2, 9, sets, 4), normal(rng, 2, 9, 3)] for sets in (1, 3)],
        gradients=False,
    ),
    Case("string_patterns", _patterns, texts(["a", "", "Größe, É!  ", "abba b\n"], [])),
    Case(
        "decode_bytes",
        _bytes,
        lambda rng: [[np.array(list(map(rng.bytes, n)), object)] for n in [(8, 8), (4, 8), (3,)]],
    ),
    Case("decode_png", _images, _files(*(("PNG", mode) for mode in ["L", "RGB", "RGBA", "P"]))),
    Case("decode_jpeg", _jpegs, _files(("JPEG", "RGB"), ("JPEG", "L"))),
    Case("decode_bmp", lambda tf, x: tf.raw_ops.DecodeBmp(contents=x), _files(("BMP", "RGB"))),
    Case("decode_gif", lambda tf, x: tf.raw_ops.DecodeGif(contents=x), _files(("GIF", "P"))),
    Case("picture_bicubic", _smooth_resizes, _pictures),
    Case("picture_early_versions", _early, _pictures),
    Case("picture_areas", _areas, _pictures, gradients=False),
    Case("picture_patches", _patches, _pictures, static_shapes=True),
    Case("fake_requantization", _requantized, lambda rng: _ranges(rng)[:1]),
    Case("fake_quantization", _quantized, _ranges),
    Case(
        "fused_convolutions",
        _fused,
        lambda rng: [[normal(rng, 2, 5, 5, 1), normal(rng, 3, 3, 1, 4), rng.random(4, np.float32)]],
        gradients=False,
    ),
    Case("plain_copies", _copies, lambda rng: [[awkward(rng, 3, 4)]], gradients=False),
    Case(
        "plain_accumulation",
        lambda tf, x: tf.raw_ops.AccumulateNV2(inputs=[x, x * x], shape=[3]),
        lambda rng: [[normal(rng, 3)]],
    ),
    Case(
        "bit_shifts",
        _bits,
        lambda rng: [
            [rng.integers(-999, 999, 40).astype(t), rng.integers(-2, 70, 40).astype(t)]
            for t in (np.uint8, np.int32)
        ],
    ),
]
