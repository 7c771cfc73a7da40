import io

import ml_dtypes
import numpy as np
import pytest

from nbtfdbg import tf
from nbtfdbg.formats import checkpoint_layout as layout
from nbtfdbg.formats.checkpoint_writer import Saved, write_bundle, write_old_checkpoint
from nbtfdbg.formats.sorted_table import read_table, write_table

GRID = np.arange(20_000 * 3, dtype=np.float32).reshape(-1, 3)
NUMBERS = [
    "float16",
    "float32",
    "float64",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "bool",
    "complex64",
]
VALUES = {
    **{name: np.array([[1, 0], [2, 100]]).astype(name) for name in NUMBERS},
    "text": np.array([b"", b"\0\xff", b"x" * 300], object),
    "scalar": np.array(2.5),
    "naïve/empty": np.zeros((0, 2), np.float32),
}
BFLOAT16 = {"bfloat16": np.array([1.5, -2], ml_dtypes.bfloat16)}
SLICES = [("20000 3 0,100:-", GRID[:100]), ("20000 3 100,19900:-", GRID[100:])]


def saved(values):
    whole = [Saved(name, "", value) for name, value in values.items()]
    return whole + [Saved("grid", part, value) for part, value in SLICES]


def assert_holds(reader, values):
    assert set(reader.get_variable_to_shape_map()) == {*values, "grid"}
    for name, value in {**values, "grid": GRID}.items():
        np.testing.assert_array_equal(np.asarray(reader.get_tensor(name)), value, strict=True)


@pytest.mark.parametrize("is_old", [False, True])
def test_checkpoints_go_both_ways_with_tensorflow(real_tf, tmp_path, is_old):
    values = VALUES if is_old else VALUES | BFLOAT16
    tensors = saved(values)
    (write_old_checkpoint if is_old else write_bundle)(tmp_path / "ours", tensors)
    names, parts, arrays = map(list, zip(*tensors))
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        raw, path = real_tf.raw_ops, str(tmp_path / "theirs")
        if is_old:
            op = raw.SaveSlices(
                filename=path, tensor_names=names, shapes_and_slices=parts, data=arrays
            )
        else:
            op = raw.SaveV2(prefix=path, tensor_names=names, shape_and_slices=parts, tensors=arrays)
        session.run(op)
        restored = raw.RestoreV2(
            prefix=str(tmp_path / "ours"),
            tensor_names=names,
            shape_and_slices=parts,
            dtypes=[tensor.dtype for tensor in op.inputs[3:]],
        )
        for got, expected in zip(session.run(restored), arrays):
            np.testing.assert_array_equal(np.asarray(got), expected, strict=True)
    assert_holds(tf.train.load_checkpoint(tmp_path / "theirs"), values)


def test_a_table_of_many_blocks_reads_back():
    rng, file = np.random.default_rng(0), io.BytesIO()
    entries = {rng.bytes(rng.integers(20)): rng.bytes(rng.integers(900)) for _ in range(600)}
    write_table(file, entries)
    assert read_table(file) == entries


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_damage_anywhere_is_noticed_or_harmless(tmp_path, suffix):
    values = {"text": VALUES["text"][:2], "w": GRID[:3]}
    write_bundle(tmp_path / "model", [Saved(name, "", value) for name, value in values.items()])
    path = tmp_path / f"model{suffix}"
    data, noticed = path.read_bytes(), 0
    flipped = [data[:i] + bytes([data[i] ^ 0x11]) + data[i + 1 :] for i in range(len(data))]
    for damaged in flipped + [data[:i] for i in range(len(data))]:
        path.write_bytes(damaged)
        try:
            for name, value in values.items():
                np.testing.assert_array_equal(tf.train.load_variable(tmp_path, name), value)
        except tf.errors.DataLossError as error:
            assert path.name in error.message
            noticed += 1
    assert noticed > 1.6 * len(data)


@pytest.mark.parametrize(
    "claims",
    [{"size": 2**50}, {"size": 12}, {"slices": [layout.slice_message([(0, 3)])]}],
)
def test_a_declared_size_is_never_allocated(tmp_path, claims):
    write_bundle(tmp_path / "model", [Saved("w", "9 0,3", GRID[0])])
    with (tmp_path / "model.index").open("rb") as file:
        records = read_table(file)
    entry = layout.BundleEntry(dtype=1, shape={"dim": [{"size": 2**48}]}, **claims)
    with (tmp_path / "model.index").open("wb") as file:
        write_table(file, records | {b"w": entry.SerializeToString()})
    with pytest.raises(tf.errors.DataLossError):
        tf.train.load_variable(tmp_path, "w")
