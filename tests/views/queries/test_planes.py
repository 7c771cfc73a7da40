import itertools

import numpy as np
import pytest

from nbtfdbg.views.queries import planes


@pytest.mark.parametrize("seed", range(40))
def test_every_cell_of_any_layout_is_the_element_that_its_index_names(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 7, rng.integers(5)))
    array = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    parts = [rng.choice([":", "1:", "::-1", "::2", "-1"]) for _ in shape]
    roles = rng.permutation(["rows", "columns", "facets", "slider", "slider"])[: len(shape)]
    axes = planes.choose_axes(shape, ", ".join(parts), roles.tolist(), None)
    plane = planes.plane_of(array, axes)
    indices = {at: plane.index_at(*at) for at in np.ndindex(plane.cells.shape[:2])}
    shown = {at: index for at, index in indices.items() if index is not None}
    assert all(plane.cells[at][0] == array[index] for at, index in shown.items())
    assert sorted(shown.values()) == sorted(itertools.product(*(axis.indices for axis in axes)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -9.0])
@pytest.mark.parametrize("at", [(0, 0), (500, 3), (1000, 76)])
def test_pooling_keeps_one_bad_cell(bad, at):
    cells = np.random.default_rng(0).uniform(-1, 1, (1001, 77, 1))
    cells[at] = bad
    small = planes.pooled(cells, (8, 5))
    assert small.shape == (126, 16, 1) and np.count_nonzero(~(abs(small) <= 1)) == 1
    np.testing.assert_equal(small[at[0] // 8, at[1] // 5, 0], bad)


def test_slices_are_numpys_and_mistakes_are_named():
    assert planes.parse_slice("[..., -1]", (2, 3, 4)) == [range(2), range(3), 3]
    assert planes.parse_slice("1:9:2,", (4, 3)) == [range(1, 4, 2), range(3)]
    for text, reason in (
        ("7", "outside"),
        ("0,0", "rank is 1"),
        ("::0", "not an"),
        ("x()", "not an"),
    ):
        with pytest.raises(ValueError, match=reason):
            planes.parse_slice(text, (4,))


def test_an_outlier_does_not_wash_out_the_colours_nor_a_wide_range_overflow_the_histogram():
    assert planes.colour_limit(np.r_[np.ones(99), 1e30, np.nan]) == 1.5
    wide = np.array([-1.7e308, 0, 1.7e308, np.inf])
    assert planes.histogram(wide, -1.7e308, 1.7e308, 3).tolist() == [1, 1, 1]


def test_the_next_bad_element_goes_round():
    array = np.array([[0, np.nan], [np.inf, 0]])
    found = [planes.next_bad(array, after) for after in (None, (0, 1), (1, 0), (1, 1))]
    assert found == [(0, 1), (1, 0), (0, 1), (0, 1)] and planes.next_bad(np.ones(3)) is None
