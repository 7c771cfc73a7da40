"""What the tests of `silent_programs` share."""

import inspect

import pytest
from support import silent_programs

WAYS = "fit", pytest.param("eager", marks=pytest.mark.sweep)


def first_finding(recording, kind):
    finding = recording.findings[0]
    assert finding.kind == kind
    test_file = inspect.currentframe().f_back.f_code.co_filename
    assert finding.source.filename in (silent_programs.__file__, test_file)
    assert recording.caveats == []
    return finding
