"""A loop's layers as an outline that fits one screen, and its outliers in words."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbtfdbg.diagnosis.layers.history import OUTPUT, Loop, pooled
from nbtfdbg.diagnosis.layers.outliers import Outlier
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.wording import counted
from nbtfdbg.kernels.statistics import NAN, NEG_INF, SIZE

SCREENFUL = 20  # rows
_LONGEST_FLAT = 32  # layers side by side that are still listed as they were written
# The first word of a name, as in "conv2_block1_add" or "block_3_expand", but not in "dense_1".
_STEM = re.compile(r"(?:[^_]*\d|[^_]*[^_\d](?:_\d+)?)_(?!\d+$)")
_NOUNS = "output", "gradient", "weights", "update ratio"


@dataclass(eq=False)
class Node:
    """One layer, or several that follow each other. `members` are places in the loop's layers."""

    label: str
    kind: str
    members: list[int]
    children: list[Node] = field(default_factory=list)
    is_open: bool = False

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Node]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)

    def rows(self, loop: Loop) -> np.ndarray:
        """By step. Several layers have the last one's output, unless one's has NaN or Inf."""
        parts = loop.rows[self.members]
        whole, outputs = pooled(parts).copy(), parts[:, :, OUTPUT]
        ranks = np.arange(1, len(parts) + 1)[:, None] * (outputs[..., SIZE] > 0)
        chosen = np.where(outputs[..., NAN : NEG_INF + 1].any(-1), len(parts) + 1, ranks).argmax(0)
        whole[:, OUTPUT] = outputs[chosen, np.arange(len(whole))]
        return whole


def outline(loop: Loop) -> Node:
    """The model, or else a node that stands for all. As many levels are open as fit a screen."""
    inside: dict[str | None, list[Node]] = defaultdict(list)
    for number, layer in reversed(list(enumerate(loop.layers))):
        label = layer.name.rpartition("/")[2]
        node = Node(label, layer.kind, [number], _folded(inside.pop(layer.name, [])))
        inside[layer.parent].insert(0, node)
    tops = _folded([node for nodes in inside.values() for node in nodes])
    root = tops[0] if len(tops) == 1 and tops[0].children else _group("", tops)
    root.is_open, level, count = True, root.children, len(root.children)
    while level and (count := count + sum(len(node.children) for node in level)) <= SCREENFUL:
        for node in level:
            node.is_open = True
        level = [child for node in level for child in node.children]
    return root


def _folded(nodes: list[Node]) -> list[Node]:
    """A long flat model, as most of `keras.applications` are, has its blocks in its names."""
    if len(nodes) <= _LONGEST_FLAT:
        return nodes
    groups = _by_stem(nodes, 0)
    finer = [each for group in groups for each in _blocks_in(group)]
    groups = finer if len(finer) <= _LONGEST_FLAT else groups
    if len(groups) <= _LONGEST_FLAT:
        return groups
    size = -(-len(groups) // SCREENFUL)
    stretches = (groups[start : start + size] for start in range(0, len(groups), size))
    return [_group(f"{x[0].label} … {x[-1].label}", x) if x[1:] else x[0] for x in stretches]


def _by_stem(nodes: Sequence[Node], start: int) -> list[Node]:
    def stem(node: Node) -> str | Node:
        found = _STEM.match(node.label, start)
        return node.label[: found.end()] if found else node

    groups = []
    for key, (*alike,) in itertools.groupby(nodes, stem):
        is_group = isinstance(key, str) and len(alike) > 1
        groups += [_group(str(key)[:-1], alike)] if is_group else alike
    return groups


def _blocks_in(group: Node) -> list[Node]:
    """Those of a stage that is all blocks, or else the stage itself."""
    blocks = _by_stem(group.children, len(group.label) + 1) if len(group.members) > 1 else []
    return blocks if blocks and all(len(each.members) > 1 for each in blocks) else [group]


def _group(label: str, nodes: list[Node]) -> Node:
    members = [member for node in nodes for member in node.members]
    return Node(label, counted(len(members), "layer"), members, nodes)


def account_of(outlier: Outlier, loop: Loop) -> str:
    """It follows the layer's name."""
    noun, factor, step = _NOUNS[outlier.quantity], outlier.factor, f"step {outlier.step:,}"
    if outlier.how == "spoiled":
        return f"had the first NaN or Inf, in its {noun.removesuffix(' ratio')} at {step}."
    if outlier.how == "grew":
        return f"went first: its {noun} rose to {_times(factor)} times the usual at {step}."
    kind = loop.layers[outlier.layer].kind
    if not factor:
        return f"has only zeros in its {noun.removesuffix(' ratio')} in the end."
    alike = f"the usual {kind} layer" if kind else "the usual scope"
    peers = alike if outlier.how == "kind" else "any other"
    how = f"{_times(factor)} times larger" if factor > 1 else f"{_times(1 / factor)} times smaller"
    return f"stands out: its {noun} {'are' if noun == 'weights' else 'is'} {how} than in {peers}."


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,.0f}" if factor < 1e6 else format_number(factor)
