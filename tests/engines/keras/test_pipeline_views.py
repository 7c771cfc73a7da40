"""A map function's ops on the card lead to its call, for as long as that is kept."""

import numpy as np
from support.widgets import ask

import nbtfdbg
from nbtfdbg import widgets
from nbtfdbg.views.widgets.subject import selection_from_json


def test_each_link_opens_its_tensor_or_is_known_to_lead_nowhere(tf, keras, tmp_path):
    def features(row):
        return tf.math.log(row), row[:1]

    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rows = np.float32([[1, 2], [3, 0], [4, 5], [6, 7]])
    with nbtfdbg.record() as live:
        data = tf.data.Dataset.from_tensor_slices(rows).map(features).batch(2)
        model.fit(data, shuffle=False, verbose=0)
    live.save(tmp_path / "file")
    for recording in live, nbtfdbg.open(tmp_path / "file"):
        debugger = widgets.Debugger(recording)
        ask(debugger, "graph.change", action="cause")
        assert len(debugger.ops) > 1
        account = ask(debugger, "card.verdict")["accounts"][0]
        assert (account["op"] is not None) == (recording is live)
        for link in (each for each in account["wholeChain"] if isinstance(each, dict)):
            is_lost = recording is not live and link["tensor"].startswith("features/")
            assert (link["to"] is None) == is_lost
            if link["role"] == "origin" and not is_lost:
                debugger.selection = selection_from_json(link["to"])
                assert ask(debugger, "value.cell")["text"] == "-Inf"
                assert debugger.run.tensor(link["tensor"])[1] == -np.inf
