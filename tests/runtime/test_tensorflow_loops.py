"""Graphs with control flow mean the same on both engines, whichever of them built the graph."""

import numpy as np
import pytest
from support.op_cases.control_flow import LOOP_CASES
from support.oracle import assert_same_values, build_trial

from nbtfdbg import tf


def _build(engine, case):
    """The serialised graph, and the names of its placeholders and results."""
    with engine.Graph().as_default() as graph:
        placeholders, outputs, gradients = build_trial(engine, case, case.trials()[0])
        engine.variables_initializer(engine.global_variables(), name="init")
    fetches = [tensor.name for tensor in outputs + gradients if tensor is not None]
    return graph.as_graph_def().SerializeToString(), [x.name for x in placeholders], fetches


def _run(engine, case, serialised, feeds, fetches):
    with engine.Graph().as_default():
        engine.import_graph_def(engine.GraphDef.FromString(serialised), name="")
        with engine.Session() as session:
            session.run("init")
            for arrays in case.trials():
                try:
                    yield session.run(fetches, dict(zip(feeds, arrays)))
                except engine.errors.OpError as error:
                    yield [np.array(type(error).__name__)]


@pytest.mark.parametrize("builder", ["tensorflow", "nbtfdbg"])
@pytest.mark.parametrize("case", LOOP_CASES, ids=lambda case: case.name)
def test_both_engines_run_the_graph_alike(real_tf, case, builder):
    built = _build(real_tf if builder == "tensorflow" else tf, case)
    ours, theirs = list(_run(tf, case, *built)), list(_run(real_tf, case, *built))
    for trial, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
        for a, b in zip(got, expected, strict=True):
            assert_same_values(a, b, 1e-4, f"trial {trial}")
