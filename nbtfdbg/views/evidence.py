"""What a saved notebook shows under the card when there is no kernel, and so no widget."""

from __future__ import annotations

import numpy as np

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.wording import counted, nonfinite_counts
from nbtfdbg.kernels.statistics import MAX, MIN, stats_from_row
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.views import plots
from nbtfdbg.views.card import short_name
from nbtfdbg.views.graphs.causal import causal_image
from nbtfdbg.views.heatmap import draw_grid, heatmap_height
from nbtfdbg.views.queries.listing import Measured, bad_count, measure_if_kept
from nbtfdbg.views.queries.places import first_place
from nbtfdbg.views.queries.timelines import grid_of
from nbtfdbg.views.stills import Still, section, tabulated

_MOST_TENSORS = 8
_MOST_ROWS = 16


def evidence_html(recording: Analysis) -> str:
    """Its size depends on neither the graph nor the number of steps. Healthy, it is folded."""
    state = "open" if recording.findings else ""
    return (
        f'<details {state} class="nbtfdbg-evidence tex2jax_ignore '
        'mathjax_ignore" style="max-width:960px;font-size:13px">'
        '<summary style="display:list-item;cursor:pointer;opacity:0.72">'
        f"Saved evidence. Run the cell to browse every tensor of every step.</summary>"
        f"{evidence_parts(recording)}</details>"
    )


def evidence_parts(recording: Analysis) -> str:
    run = first_place(recording).run
    return worst_tensors(run).html + _causal_subgraph(recording) + heatmap(recording, run).html


def worst_tensors(run: StoredRun) -> Still:
    def rank(each: Measured) -> float:
        size = np.nan_to_num(max(-each.row[MIN], each.row[MAX]))
        return -np.inf if bad_count(each.row) else -size

    measured = measure_if_kept(run)
    varied = [each for each in measured.values() if not each.is_constant]
    rows = [["tensor", "shape", "min", "max", "mean", "zeros", "NaN or Inf"]]
    for each in sorted(varied, key=rank)[:_MOST_TENSORS]:
        stats = stats_from_row(each.row)
        moments = (format_number(x) if x == x else "-" for x in (stats.min, stats.max, stats.mean))
        name, shape = short_name(each.tensor.name), short_name(str(list(each.shape)))
        rows.append([name, shape, *moments, f"{stats.zeros:,}", nonfinite_counts(stats)])
    title = f"The worst tensors of step {run.step}: the first with NaN or Inf, then the largest"
    return tabulated(title, rows) if varied else Still(f"Step {run.step} has no statistics.")


def _causal_subgraph(recording: Analysis) -> str:
    image = causal_image(recording.findings[0]) if recording.findings else ""
    return image and section("The graph around the cause", image)


def heatmap(recording: Analysis, run: StoredRun) -> Still:
    """Of a run's series, with no replay."""
    runs = run.series.runs[:]
    grid = grid_of(runs, "max-abs", may_replay=False)
    if not grid.names:
        return Still("These runs have no statistics.")
    shown = grid.most_telling(_MOST_ROWS)
    title = (
        f"Largest magnitude in {len(shown.names)} of {counted(len(grid.names), 'tensor')}, "
        f"on {counted(len(runs), 'step')}"
    )
    png = plots.draw_png(lambda figure: draw_grid(figure, shown), heatmap_height(shown.names))
    return Still(title, section(title, plots.image_html(png, "Heatmap of tensors by steps")))
