"""Asks a widget as its browser would."""

import json

import numpy as np

from nbtfdbg.runs.handles import held


def ask(widget, method, **params):
    """The result as the browser gets it, or the error's text."""
    request = {"id": 7, "method": method, "selection": widget.selection._asdict(), "params": params}
    (reply,), buffers = held(widget).answer([request])

    def decode(fields):
        if "$array" in fields:
            return np.frombuffer(buffers[fields["buffer"]], fields["$array"])
        return float(fields["$number"]) if "$number" in fields else fields

    reply = json.loads(json.dumps(reply, allow_nan=False), object_hook=decode)
    assert reply["id"] == 7
    return reply.get("error", reply.get("result"))
