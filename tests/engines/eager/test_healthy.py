import pytest
from support.eager_programs import PROGRAMS, STEPS

import nbtfdbg


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_stays_quiet(tf, keras, name):
    with nbtfdbg.record() as recording:
        PROGRAMS[name](tf, keras)
    assert recording.status == "HEALTHY", str(recording)
    if name in ("by_hand", "gan", "gradient_penalty", "reinforce", "around_a_compiled_model"):
        assert [run.step for run in recording.runs] == list(range(STEPS))
