import random
import tracemalloc

import numpy as np
import pytest

from nbtfdbg import tf
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.ops.control.containers import (
    Entry,
    give,
    give_joined,
    give_stacked,
    hold_parts,
    hold_rows,
)
from nbtfdbg.ops.control.list_values import TensorList


def _contents(items):
    return [entry.terms if (entry := items.get(i)) else () for i in range(items.length)]


@pytest.mark.parametrize("seed", range(3))
def test_every_version_of_a_list_stays_like_a_python_list(seed):
    rng = random.Random(seed)
    versions = [(TensorList(tf.int32, ()), [])]
    for number in range(150):
        items, model = rng.choice(versions[-5:])
        action, entry = rng.randrange(4), Entry((), (number,))
        if action == 0:
            size = rng.choice([0, 63, 64, 65, 4097])
            versions.append((items.resized(size), (model + [()] * size)[:size]))
        elif action == 1 and model:
            index = rng.randrange(len(model))
            changed = [*model[:index], entry.terms, *model[index + 1 :]]
            versions.append((items.with_entries([(index, entry)]), changed))
        elif action == 2:
            other, terms = rng.choice([v for v in versions if len(v[1]) == len(model)])
            versions.append((items + other, [a + b for a, b in zip(model, terms)]))
        else:
            versions.append((items.pushed(entry), [*model, entry.terms]))
    for items, model in versions:
        assert _contents(items) == model
        assert sorted(i for i, _ in items.items()) == [i for i, terms in enumerate(model) if terms]


def test_a_push_does_not_copy_the_list():
    entry = Entry(())
    items = TensorList(tf.float32, ()).with_entries((index, entry) for index in range(20_000))
    tracemalloc.start()
    longer = items.pushed(entry)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (items.length, longer.length) == (20_000, 20_001)
    assert peak < 20_000  # a copy takes at least 8 bytes for each element


class _Tracing(RunContext):
    """Holds the flat index of each element in place of its value, and notes where it goes."""

    def __init__(self):
        super().__init__(State())
        self.sources = {}

    def keep(self, value, input, offset=0):
        return offset + np.arange(value.size, dtype=value.dtype).reshape(value.shape)

    def recall(self, kept, offset=0):
        for place, source in enumerate(kept.flat, offset):
            self.sources.setdefault(place, []).append(source)
        return kept


def test_each_element_can_be_followed_through_a_container():
    value = np.zeros((3, 2), np.float32)
    context = _Tracing()
    first, second, third = hold_rows(context, value, 0)
    give_stacked(context, [third, first.plus(second)], (2,), tf.float32)
    assert context.sources == {0: [4], 1: [5], 2: [0, 2], 3: [1, 3]}
    context = _Tracing()
    give_joined(context, hold_parts(context, value, 0, np.array([2, 1]))[::-1], (2,), tf.float32)
    assert context.sources == {0: [4], 1: [5], 2: [0], 3: [1], 4: [2], 5: [3]}


def test_a_container_keeps_a_copy():
    value, context = np.ones((1, 2), np.float32), RunContext(State())
    (entry,) = hold_rows(context, value, 0)
    value[...] = 0
    assert give(context, entry, tf.float32).tolist() == [1, 1]


def test_a_list_agrees_with_a_dict_as_it_grows_and_shrinks_across_levels():
    rng, items, expected = np.random.default_rng(0), TensorList(tf.float32, ()), {}
    lengths = [0, 1, 63, 64, 65, 4095, 4096, 4097, 2**18 + 1]
    for step in range(400):
        number = int(rng.choice(lengths))
        if rng.random() < 0.3:
            items, expected = (
                items.resized(number),
                {i: e for i, e in expected.items() if i < number},
            )
        else:
            expected[number] = Entry((), (step,))
            items = items.with_entries([(number, expected[number])])
        assert dict((items + items.resized(0).resized(items.length)).items()) == expected
        assert [items.get(i) for i in lengths] == [expected.get(i) for i in lengths]
