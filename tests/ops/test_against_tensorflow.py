"""Walks the registry: every op, and its gradient, must do what real TensorFlow's does."""

import pytest
from support.oracle import all_cases, build_trial, compare_with_tensorflow

from nbtfdbg import tf
from nbtfdbg.formats.attributes import decode_attr, encode_attr
from nbtfdbg.graph import registry

CASES = all_cases()
DEFINITIONS = registry.definitions()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients(real_tf, case):
    compare_with_tensorflow(real_tf, case)


def test_cases_cover_every_op_and_gradient(monkeypatch):
    built, differentiated = set(), set()

    def noting(rule):
        def gradient(op, *grads):
            differentiated.add(op.type)
            return rule(op, *grads)

        return gradient

    for definition in DEFINITIONS:
        monkeypatch.setitem(vars(definition), "gradient", noting(definition.gradient))
    for case in CASES:
        with tf.Graph().as_default() as graph:
            build_trial(tf, case, case.trials()[0])
            tf.global_variables_initializer()
        built |= {op.type for op in graph.get_operations()}
    assert {d.type for d in DEFINITIONS} - built == set()
    assert {d.type for d in DEFINITIONS if d.is_differentiable} - differentiated == set()


def _canonical(value):
    """A tensor can be written in several ways."""
    return encode_attr(decode_attr(value)) if value.HasField("tensor") else value


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda definition: definition.type)
def test_signature_and_defaults(real_tf, definition):
    from tensorflow.python.framework import op_def_registry

    theirs = op_def_registry.get(definition.type)
    for ours, declared in zip(definition.arguments, (theirs.input_arg, theirs.output_arg)):
        assert [
            (
                a.name,
                a.fixed_type.as_datatype_enum if a.fixed_type else 0,
                a.type_attr or "",
                a.length_attr or "",
                a.is_ref,
            )
            for a in ours
        ] == [
            (a.name, a.type, a.type_attr or a.type_list_attr, a.number_attr, a.is_ref)
            for a in declared
        ]
    defaults = {
        name: encode_attr(value).SerializeToString() for name, value in definition.defaults.items()
    }
    assert defaults == {
        attr.name: _canonical(attr.default_value).SerializeToString()
        for attr in theirs.attr
        if attr.HasField("default_value")
    }
