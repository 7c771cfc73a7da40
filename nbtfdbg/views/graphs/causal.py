"""The picture of a finding's surroundings, for the static output."""

from __future__ import annotations

from nbtfdbg.diagnosis.findings import Finding, as_traced
from nbtfdbg.views.graphs.drawing import image_of, svg_of
from nbtfdbg.views.graphs.exploration import Exploration, causal_ops
from nbtfdbg.views.graphs.marks import bad_tensors, health_marks, shapes_in
from nbtfdbg.views.graphs.scene import fitted, scene_of
from nbtfdbg.views.queries.listing import Pass, measure_if_kept

_MOST_OPS = 7


def causal_image(finding: Finding) -> str:
    """HTML, or nothing if the run came without a graph to draw."""
    finding = as_traced(finding)
    ops = causal_ops(finding, _MOST_OPS)
    if len(ops) < 2:
        return ""
    exploration = Exploration(finding.run.graph)
    measured = measure_if_kept(finding.run, Pass(ops[0], finding.iteration))
    exploration.show_ops(ops)
    scene = scene_of(exploration, shapes_in(measured))
    marks = health_marks(scene.boxes, measured, [finding])
    svg = svg_of(scene, marks, bad_tensors(measured), has_paper=False)
    return image_of(svg, f"The graph around {fitted(finding.op, 80)}")
