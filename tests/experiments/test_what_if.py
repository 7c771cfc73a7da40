import numpy as np
import pytest
from support.experiments import BAD_X, X, log_steps, nonfinite_cases, one_run, shared_case

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.handles import held
from nbtfdbg.views import card_text
from nbtfdbg.views.card import card_of

f32 = np.float32


def test_every_kind_of_run(failing):
    finding = failing.findings[0]
    run, score = finding.run, finding.inputs[0].tensor
    assert not run.what_if({}).fault_is_gone
    assert "loss:0" in run.what_if({"w": [[2], [4]]}).nonfinite
    for replacements in {"x": X[:2]}, {"w": 1.5 * np.array([[1], [3]])}, {score: lambda s: s + 1}:
        assert run.what_if(replacements).fault_is_gone
    changed = run.what_if({score: np.e})
    assert changed.tensor("loss") == pytest.approx(1)
    assert changed.stats(score).min == f32(np.e)
    assert "the fault is gone" in repr(changed)
    assert nbtfdbg.compare(run, changed).first.tensor == score
    assert run.tensor(score).min() == 0
    assert finding.is_confirmed or held(run).trace().is_partial


def test_live_state_is_untouched_and_the_world_is_not_called_again(capsys):
    calls = []
    x = tf.placeholder(tf.float32, [None], name="x")
    total = tf.Variable(0.0)
    doubled = tf.py_func(lambda v: calls.append(v) or 2 * v, [x], tf.float32, name="doubled")
    noise = tf.random_uniform(tf.shape(x), name="noise")
    out = tf.add(doubled, tf.Print(noise, [noise]), name="out")
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(total.initializer)
        result, _ = session.run([out, total.assign_add(tf.reduce_sum(x))], {x: [1, 2]})
        run = recording.runs[-1]
        capsys.readouterr()
        same, changed = run.what_if({}), run.what_if({x: [5, 6]})
        assert capsys.readouterr() == ("", "")
        assert (session.run(total), len(calls)) == (3, 1)
    np.testing.assert_array_equal(same.tensor(out), result)
    np.testing.assert_array_equal(changed.tensor(noise), run.tensor(noise))
    assert not same.caveats
    assert "doubled" in changed.caveats[0]
    assert run.what_if({x: [1], doubled: [0]}).tensor(noise).shape == (1,)


def test_loops_and_branches():
    def build(x, flag):
        body = lambda i, v: (i + 1, tf.multiply(v, 2.0, name="twice"))  # noqa: E731
        end = tf.while_loop(lambda i, v: i < 3, body, [0, x], name="loop")[1]
        return tf.identity(tf.cond(flag, lambda: end + 1, lambda: -end), name="out"), end

    run = one_run(build, f32(1), True).runs[-1]
    assert run.what_if({"loop/twice": lambda v: v + 1}).tensor("out") == 16
    assert run.what_if({"x1": False}).tensor("out") == -8
    assert run.what_if({"loop/Exit_1": 4}).tensor("out") == 5
    with pytest.raises(ValueError, match="only routes"):
        run.what_if({"loop/Merge_1": 4})


def test_an_error_is_cured_with_variables_that_the_run_never_reached():
    def build(ids):
        loss = tf.reduce_sum(tf.gather(tf.Variable([1.0, 2.0]), ids))
        return tf.train.AdamOptimizer().minimize(loss)

    finding = one_run(build, [0, 2]).findings[0]
    assert finding.is_confirmed
    assert finding.run.what_if({"x0": [0, 1]}).fault_is_gone
    assert "raises InvalidArgumentError" in repr(finding.run.what_if({"x0": [0, 3]}))


def test_tables_give_what_they_gave():
    keys = tf.placeholder(tf.string, [None])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3.0]), 0.0)
    out = table.lookup(keys) * tf.constant(1.0, name="scale")
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(tf.tables_initializer())
        session.run(out, {keys: ["a"]})
    assert recording.runs[-1].what_if({"scale": 2}).tensor(out) == [6]
    assert recording.runs[-1].what_if({keys: ["b"]}).caveats


@pytest.mark.parametrize(
    ("replacements", "error", "words"),
    [
        ({"scor": 1}, KeyError, "nearest are 'score'"),
        ({"score": "high"}, TypeError, "score:0 is not float32"),
        ({"score": lambda s: None}, TypeError, "None"),
        ({"x": [1, 2]}, TypeError, r"shape \[2\]"),
        ({"w/Initializer/initial_value": 1}, KeyError, "no value in run"),
        ([1], TypeError, "dict"),
    ],
)
def test_bad_replacements(replacements, error, words):
    with pytest.raises(error, match=words):
        log_steps(tf).runs[-1].what_if(replacements)


def test_the_card_says_that_a_cause_was_confirmed():
    card = card_text.render(card_of(held(log_steps(tf, [BAD_X]))))
    assert "Confirmed by a replay: with 0.01 added to score:0" in card
    unguarded = one_run(tf.math.reciprocal, f32(0)).findings[0].confirmation
    assert "Confirmed by a replay: with 0.5 for each 0 in " in unguarded


def test_one_of_two_causes_is_not_confirmed():
    recording = one_run(lambda a, b: tf.log(a) + tf.sqrt(b), f32(-1), f32(-1))
    assert recording.findings[0].is_confirmed is False
    assert "Not confirmed" in card_text.render(card_of(held(recording)))


def test_shared_causes_are_confirmed(shared):
    for folder in nonfinite_cases(shared):
        assert shared_case(folder).findings[0].is_confirmed, folder.name


def test_names_stay_text():
    run = one_run(lambda x: tf.add(x, 1.0, name="a>b"), f32(1)).runs[-1]
    html = run.what_if({"a>b": 3})._repr_mimebundle_()["text/html"]
    assert "a&gt;b" in html
    assert "a>b" not in html
