from pathlib import Path

import pytest

from nbtfdbg.tensor_tracer import TensorTracer, set_parameters
from nbtfdbg.tensor_tracer.flags import Flags, read_flags


@pytest.fixture
def parse(monkeypatch):
    def parse(text, **keywords):
        monkeypatch.setenv("TENSOR_TRACER_FLAGS", text)
        return read_flags(keywords)

    return parse


def test_spellings(parse):
    flags = parse("""--enable --trace_dir='~/a b/' --report_file="it's" --trace_level=5 """)
    assert flags == Flags(
        enable=True, trace_dir=Path.home() / "a b", report_file=Path("it's"), trace_level=5
    )
    assert parse("--trace_mode=nan-inf --trace_mode=norm").trace_mode == "nan-inf"
    assert parse("--trace_mode=nan-inf", trace_mode="summary", op_range=None).columns == (
        "max-abs",
        "norm",
    )
    assert parse("--op_range=2:4").op_range == parse("", op_range=(2, 4)).op_range == range(2, 5)


def test_truth(parse):
    assert all(parse(f"--enable={word}").enable for word in ["1", "T", "true", "y", "YES"])
    assert not any(parse(f"--enable={word}").enable for word in ["0", "on", "2", ""])


def test_regexes_are_split_at_commas_and_spaces_but_not_inside_counts_or_classes(parse):
    flags = parse(r"--included_opnames='a{1,2},b [, ]c d\,e'", excluded_optypes=["x,y"])
    assert [each.pattern for each in flags.included_opnames] == ["a{1,2}", "b", "[, ]c", r"d\,e"]
    assert [each.pattern for each in flags.excluded_optypes] == ["x,y"]


@pytest.mark.parametrize(
    "text", ["--trace_level=high", "--op_range=3", "--signatures=median", "oops --enable=1"]
)
def test_what_is_malformed_keeps_the_default_and_warns(parse, text):
    with pytest.warns(RuntimeWarning):
        assert parse(text) == Flags()


def test_signatures(parse):
    with pytest.warns(RuntimeWarning, match="no signature median"):
        flags = parse("--trace_mode=summary --signatures=var,median,tensor_tracer_max")
    assert flags.columns == ("var", "max")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--trace_mod=norm", "Did you mean trace_mode"),
        ("--trace_mode=nrom", "choose from nan-inf, norm"),
        ("--submode=long", "choose from detailed, brief"),
        ("--included_opnames=(", "included_opnames='\\('"),
        ("--trace_dir", "must be a path"),
        ("--trace_mode=summary --inspect_trace", "single signature"),
        ("--use_test_undeclared_outputs_dir --trace_dir=x", "cannot go with trace_dir"),
        ("--use_test_undeclared_outputs_dir --report_file=/x", "absolute report_file"),
    ],
)
def test_bad_flags_are_refused_but_count_as_enabled(monkeypatch, text, message):
    monkeypatch.setenv("TENSOR_TRACER_FLAGS", text)
    with pytest.raises(ValueError, match=message):
        TensorTracer()
    with pytest.warns(RuntimeWarning, match=message):
        assert TensorTracer.is_enabled()


def test_the_folder_for_test_outputs(parse, monkeypatch, tmp_path):
    text = "--use_test_undeclared_outputs_dir=1 --report_file=r.txt"
    monkeypatch.delenv("TEST_UNDECLARED_OUTPUTS_DIR", raising=False)
    with pytest.raises(ValueError, match="to be set"):
        parse(text)
    monkeypatch.setenv("TEST_UNDECLARED_OUTPUTS_DIR", str(tmp_path))
    assert (parse(text).trace_dir, parse(text).report_file) == (tmp_path, tmp_path / "r.txt")


def test_set_parameters():
    assert not TensorTracer.is_enabled()
    set_parameters({"trace_dir": "my traces", "signatures": ["max", "min"]})
    assert TensorTracer.is_enabled()
    assert read_flags({}) == Flags(True, trace_dir=Path("my traces"), signatures=("max", "min"))
