"""Where stock hooks find the step, the loss and named tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.hooks.defaults import default_api
from nbtfdbg.runtime.observer import unwatched
from nbtfdbg.tf import train


def step_variable(hook: Any, graph: Any = None) -> Any:
    step = train.get_global_step(graph or default_api().get_default_graph())
    if step is None:
        raise RuntimeError(
            f"{type(hook).__name__} needs a global step. Make one with "
            "tf.train.get_or_create_global_step(), and give it to the optimizer's minimize."
        )
    return step


def read_counter(session: Any, counter: Any) -> int:
    """Fetched along with a step, a counter could be from before or after its increment."""
    with unwatched():
        return int(session.run(counter))


def read_step(hook: Any, session: Any) -> int:
    return read_counter(session, step_variable(hook, session.graph))


def tensor_named(given: Any, graph: Any) -> Any:
    """An op's name stands for its first output, since the op itself has no value."""
    is_op_name = isinstance(given, str) and ":" not in given
    return graph.get_tensor_by_name(f"{given}:0") if is_op_name else given


def loss_fetches(hook: Any, loss: Any, graph: Any) -> Any:
    """The loss given, or else the graph's collection of them."""
    if loss is None and not (loss := graph.get_collection(GraphKeys.LOSSES)):
        raise ValueError(f"{type(hook).__name__} needs loss=, as tf.losses has made no loss.")
    return loss


def total_loss(results: Any) -> float:
    return sum(float(np.sum(value)) for value in flatten(results))
