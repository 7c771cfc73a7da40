"""The planter of `benchmarks/verdicts.py`, which only rewrites text."""

import importlib
from pathlib import Path

import pytest

PROGRAM = """\
x, y, x_val, y_val = digits(0)
x, x_val = x / 255, x_val / 255
hidden = layers.Dense(
    8,
    activation="relu",
)(inputs)
outputs = layers.Dense(10, activation="softmax")(hidden)
optimizer = keras.optimizers.Adam(0.001)
model.compile(optimizer, "sparse_categorical_crossentropy")
model.fit(x, y)
score, trivial = accuracy(model(x_val), y_val)
"""
COMPILE = 'model.compile(optimizer, "sparse_categorical_crossentropy")'


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("corpus.faults")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("logits_forgotten", ["outputs = layers.Dense(10)(hidden)", COMPILE]),
        ("no_activations", ["hidden = layers.Dense(8)(inputs)"]),
        ("scaled_twice", [*["x, x_val = x / 255, x_val / 255"] * 2, "model.fit(x, y)"]),
    ],
)
def test_a_plant_gives_its_lines_in_the_new_text(faults, kind, expected):
    plant = faults.plant(kind, PROGRAM, seed=0)
    assert [plant.text.splitlines()[number - 1] for number in plant.lines] == expected


def test_a_fault_with_no_place_is_not_planted(faults):
    assert faults.plant("slow_statistics", PROGRAM, seed=0) is None


def test_each_kind_changes_a_program_of_each_split(faults):
    programs = importlib.import_module("corpus.running").programs()
    for kind in faults.KINDS:
        splits = set()
        for program in programs:
            if plant := faults.plant(kind, program.text, seed=0):
                compile(plant.text, f"{program.name}:{kind}", "exec")
                assert plant.text != program.text
                splits.add(program.split)
        assert splits == {"tuning", "held-out"}, kind
