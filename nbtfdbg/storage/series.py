"""Series, to and from JSON. A function's traces are series of their own that share their steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nbtfdbg.graph.graph import Graph
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.storage.values import optional


def encode_series(series: Iterable[Series], graphs: Mapping[Graph, int]) -> list[Any]:
    counters: dict[int, int] = {}
    return [
        {
            "graph": graphs[each.graph],
            "fetches": [tensor.name for tensor in each.fetches],
            "targets": [op.name for op in each.targets],
            "function": each.function,
            "counter": counters.setdefault(id(each.runs), len(counters)),
        }
        for each in series
    ]


def decode_series(document: dict[str, Any], graphs: Sequence[Graph]) -> dict[int, Series]:
    """Those that have runs, by their numbers."""
    columns = document["runs"]
    encoded = {n: document["series"][n] for n in dict.fromkeys(columns["series"])}
    if not all("counter" in each for each in encoded.values()):
        encoded = _mended(encoded, document, graphs)
    counters: dict[Any, Runs] = {}
    return {
        number: Series(
            graph := graphs[each["graph"]],
            tuple(map(graph.get_tensor_by_name, each["fetches"])),
            tuple(map(graph.get_operation_by_name, each["targets"])),
            counters.setdefault(each["counter"], Runs()),
            optional(str, each["function"]),
        )
        for number, each in sorted(encoded.items())
    }


def _mended(
    encoded: dict[int, Any], document: dict[str, Any], graphs: Sequence[Graph]
) -> dict[int, Any]:
    """In a file without counters, series that share their steps all state the first one's graph.

    Their own graphs are in the file too, numbered in the order of their first runs, which is also
    the order of `encoded`.
    """
    columns, witnessed = document["runs"], _witnessed_graphs(document)
    foreign = {n for n, is_foreign in zip(columns["series"], columns["recomputed"]) if is_foreign}
    claimed = {*witnessed.values(), *(each["graph"] for each in document["series"])}
    mended: dict[int, Any] = {}
    counters: set[Any] = set()
    for number, each in encoded.items():
        stated, is_function = each["graph"], each["function"] is not None
        asked = None if is_function else frozenset(each["fetches"] + each["targets"])
        counter = (stated, asked) if number in foreign else number
        graph = witnessed.get(number)
        if graph is None:
            ops = [name.partition(":")[0] for name in each["fetches"] + each["targets"]]
            spare = [n for n in range(len(graphs)) if n not in claimed]
            is_later_trace = is_function and counter in counters
            choices = [*(spare if is_later_trace else ()), stated, *range(len(graphs))]
            graph = next((n for n in choices if all(map(graphs[n].has_op, ops))), stated)
        claimed.add(graph)
        counters.add(counter)
        mended[number] = each | {"graph": graph, "counter": counter}
    return mended


def _witnessed_graphs(document: dict[str, Any]) -> dict[int, int]:
    """The graph of each series whose runs have statistics or values, which name the right one."""
    columns, statistics = document["runs"], document["statistics"]
    witnessed = {
        series: statistics["blocks"][block]["graph"]
        for series, tables in set(zip(columns["series"], columns["tables"]))
        for block, _ in statistics["lists"][tables][:1]
    }
    for span in document["replay"]["spans"]:
        witnessed.update((columns["series"][run], span["graph"]) for run, *_ in span["calls"])
    return witnessed
