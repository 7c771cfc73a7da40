import ml_dtypes
import numpy as np
import pytest
from support.running import launch

from nbtfdbg.kernels import indexing, ranking

UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.bool_])
def test_take_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    for _ in range(100):
        table = rng.integers(0, 99, rng.integers(1, 5, rng.integers(1, 5))).astype(dtype)
        axis = int(rng.integers(table.ndim))
        batch_dims = int(rng.integers(axis + 1))
        batches = table.shape[:batch_dims]
        indices = rng.integers(0, table.shape[axis], (*batches, *rng.integers(0, 4, 2)))
        taken = launch(indexing.take, table, indices, axis, batch_dims)
        for batch in np.ndindex(batches):
            expected = table[batch].take(indices[batch], axis - batch_dims)
            np.testing.assert_array_equal(taken[batch], expected)


def test_a_take_that_threads_share():
    rng = np.random.default_rng(1)
    table, indices = rng.random((3, 5, 50, 33), np.float32), rng.integers(0, 50, (3, 1001))
    expected = [part.take(rows, 1) for part, rows in zip(table, indices)]
    np.testing.assert_array_equal(launch(indexing.take, table, indices, 2, 1), expected)


@pytest.mark.parametrize("combine", UFUNCS)
@pytest.mark.parametrize("width", [1, 200])
def test_scatter_has_the_bits_of_updates_in_order(combine, width):
    rng = np.random.default_rng(2)
    table, indices = 1 + rng.random((37, width), np.float32), rng.integers(0, 37, 3000)
    updates = 0.9 + rng.random((3000, width), np.float32) / 5
    updates[5, 0] = np.nan
    expected = table.copy()
    with np.errstate(invalid="ignore"):
        UFUNCS[combine].at(expected, indices, updates)
    launch(indexing.scatter, table, indices, updates, combine)
    np.testing.assert_array_equal(table, expected)


def test_the_last_update_wins_and_a_scalar_serves_all_rows():
    table, indices = np.zeros((3, 2), np.int32), np.array([2, 0, 2])
    launch(indexing.scatter, table, indices, np.int32([[1], [2], [3]]), "update")
    launch(indexing.scatter, table, indices, np.array(10, np.int32), "add")
    assert table.tolist() == [[12, 12], [0, 0], [23, 23]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_small_floats_are_rounded_once(dtype):
    table = np.zeros(1, dtype)
    launch(indexing.scatter, table, np.zeros(4096, np.int64), np.ones(4096, dtype))
    assert float(table[0]) == 4096


@pytest.mark.parametrize("rows", [0, 4])
@pytest.mark.parametrize("bad", [-1, 4, 2**40, -(2**63)])
def test_a_bad_index_raises_and_writes_nothing(rows, bad):
    table, indices = np.zeros((rows, 64), np.float32), np.array([0, bad])
    with pytest.raises(KeyError):
        launch(indexing.take, table, indices, error=KeyError)
    with pytest.raises(KeyError):
        launch(indexing.flat_indices, indices, (1, rows), error=KeyError)
    with pytest.raises(KeyError):
        launch(indexing.scatter, table, indices, np.ones(64, np.float32), error=KeyError)
    assert not table.any()


def test_arrays_that_do_not_fit_are_refused():
    table, indices = np.zeros((4, 4), np.float32), np.zeros(3, np.int64)
    with pytest.raises(ValueError, match="contiguous"):
        launch(indexing.take, table.T, indices)
    with pytest.raises(ValueError, match="do not fit"):
        launch(indexing.take, table, indices, 1, 1)
    with pytest.raises(ValueError, match="broadcast"):
        launch(indexing.scatter, table, indices, table[:2])


def test_top_positions_are_a_stable_sort_with_nan_first():
    rng = np.random.default_rng(3)
    for _ in range(200):
        length = int(rng.integers(0, 30))
        x = rng.choice(np.float32([np.nan, -np.inf, 0, 1, 2, 3]), (3, length))
        k = int(rng.integers(length + 1))
        expected = np.argsort(-np.nan_to_num(x, nan=9), kind="stable")[:, :k]
        np.testing.assert_array_equal(launch(ranking.top_positions, x, k), expected)
