// The tensor viewer.

import { button, choice, download, fill, h, nameLabel } from "./dom.js";
import { clamp } from "./format.js";
import { same } from "./kernel.js";
import { AxisControls, layoutShowing, layoutWithRole } from "./value_axes.js";
import { making, neighbours, paintHistogram, statistics } from "./value_facts.js";
import { Grid } from "./value_grid.js";
import { axisOf, cellOf, indexAt, shownPartOf } from "./value_plane.js";

const RECOMPUTED = "The run kept no value of this tensor, so it was computed again from the same feeds and variables.";

export function mount(root, panel) {
  let view = null;
  let about = null;
  let cell = null;
  let layout = null; // null leaves it to the kernel
  let place = {}; // the selection that the panel shows
  const withLayout = (params = {}) => (layout ? { ...params, layout } : params);

  const grid = new Grid(panel, {
    fetch: (window, show) => panel.load("tile", withLayout({ window }), show),
    pick(window) {
      const isOneCell = window[1] - window[0] === 1 && window[3] - window[2] === 1 && !axisOf(view, "colour");
      if (isOneCell) panel.select({ index: indexAt(view, window[0], window[2]) });
      else panel.load("locate", withLayout({ window }), (index) => panel.select({ index }));
    },
    painted() {
      fit.disabled = !grid.isZoomed;
      digits.setAttribute("aria-pressed", grid.canvas.dataset.mode === "digits");
      image.setAttribute("aria-pressed", grid.isImage);
    },
  });
  const axes = new AxisControls({
    arrange,
    slide(axis, at) {
      // The selected cell goes along if it is in sight. One that is not must not widen the slice.
      if (cellOf(view, panel.selection.index)) panel.select({ index: panel.selection.index.with(axis, at) }, true);
      else arrange(layoutShowing(view.axes, view.axes.map(({ start }) => start).with(axis, at)));
    },
  });
  const fit = button("Fit", "Show the whole plane (0). Ctrl and the wheel zoom, and dragging pans.", () => grid.zoomBy(0));
  const digits = button("Digits", "Zoom in until the numbers show (z)", () => grid.zoomBy(grid.canvas.dataset.mode === "digits" ? 0 : Infinity));
  const image = button("Image", "Show the values as a picture", toggleImage);
  const next = h("button.nb-link", { type: "button", title: "Select the next NaN or Inf (x)", onclick: nextBad }, "Next ›");
  const copy = button("Copy", "Copy the Python that gives this value", copyPython);
  const save = button(".npy", "Download the tensor", () => panel.load("export", {}, (bytes) => download(`${(place.tensor ?? "array").replace(/\W+/g, "_")}.npy`, bytes)));
  const title = h("div.nb-value-title");
  const passes = h("span.nb-group");
  const controls = h("div.nb-toolbar.nb-value-controls", axes.element, passes);
  const zooms = h("span.nb-group", fit, digits, image);
  const notice = h("div.nb-empty", { hidden: true });
  const histogram = h("canvas", { role: "img", "aria-label": "Histogram", title: "The histogram, with heights by square root, and the colours" });
  const numbers = h("div.nb-value-numbers");
  const summary = h("div.nb-value-summary", h("div.nb-stage", histogram), numbers);
  const inspector = h("div.nb-value-inspector");
  const links = h("div.nb-value-links");
  fill(root, h("div.nb-toolbar.nb-value-head", title, zooms), controls, grid.element, notice, summary, h("div.nb-value-foot", inspector, h("div.nb-value-exits", links, h("span.nb-group", copy, save))));

  function follow(to, slice) {
    panel.select(to);
    if (slice) arrange({ slice, roles: null });
  }

  function arrange(wanted, isTyped = false) {
    layout = wanted;
    // A typed slice that is wrong is reported. Any other no longer fits this step's shape.
    const failed = (reason) => (layout ? arrange(null) : showView(null, reason));
    panel.load("view", withLayout(), showView, isTyped ? undefined : failed);
  }

  function showView(result, reason) {
    const wasColour = Boolean(view && axisOf(view, "colour"));
    view = result;
    const isScalar = view?.shape.length === 0;
    const isDrawn = Boolean(view) && view.size[0] > 0 && !isScalar;
    if (view && (wasColour || axisOf(view, "colour"))) grid.isImage = Boolean(axisOf(view, "colour"));
    if (view && panel.selection.index && Boolean(cell?.pixel) !== Boolean(axisOf(view, "colour"))) loadCell();
    for (const part of [grid.element, zooms, summary]) part.hidden = !isDrawn;
    controls.hidden = !view || (isScalar && !view.passes.length);
    copy.hidden = save.hidden = !view;
    notice.hidden = isDrawn;
    notice.classList.toggle("nb-value-scalar", isScalar);
    notice.textContent = reason ?? (isScalar ? (cell?.text ?? "") : `This ${view.stats.size ? "slice" : "tensor"} has no elements.`);
    grid.show(isDrawn ? view : null);
    if (view) {
      axes.show(view.axes);
      image.hidden = view.shape.length < 2 || view.hasTexts;
      const options = view.passes.map((each) => [each, each.join(", ")]);
      const current = view.passes.find((each) => same(each, view.iteration));
      fill(passes, options.length > 0 && [h("span.nb-muted", "iteration"), choice("Pass through the loop", options, current, (iteration) => panel.select({ iteration }))]);
      fill(numbers, statistics(view, next));
    }
    showTitle();
    showCell(cell);
    paintHistogram(histogram, panel, view, grid.isImage);
  }

  function showTitle() {
    fill(
      title,
      place.tensor && h("b", nameLabel(place.tensor)),
      view && h("span.nb-mono.nb-muted", `${view.dtype}[${view.shape}]`),
      about && h("span.nb-tag.nb-value-type", about.type),
      view && about?.isRecomputed && h("span.nb-tag.nb-value-recomputed", { title: RECOMPUTED }, "recomputed"),
    );
    const variable = view?.variable && { names: [view.variable], more: 0 };
    fill(links, about && [variable && neighbours("Value of", variable, follow), neighbours("Inputs", about.inputs, follow), neighbours("Used by", about.users, follow)]);
  }

  function showCell(result) {
    cell = result;
    if (view?.shape.length === 0) notice.textContent = cell?.text ?? "";
    const hint = view?.stats.size > 0 && h("span.nb-muted", about ? "Click a cell to see the input elements that made it." : "Click a cell to see its value.");
    fill(inspector, view && cell ? making(cell, follow) : hint);
    grid.select(view?.size[0] ? cellOf(view, panel.selection.index) : null);
  }

  function toggleImage() {
    const colour = view.axes.findIndex((axis) => axis.role === "colour");
    const last = view.axes.length - 1;
    grid.isImage = !grid.isImage;
    if (colour >= 0) return arrange(layoutWithRole(view.axes, colour, "facets"));
    if (!grid.isImage || last < 2 || ![1, 3, 4].includes(view.shape[last])) return showView(view);
    const roles = ["facets", "rows", "columns", "colour"];
    arrange({ slice: "", roles: view.axes.map((_, i) => roles[i - last + 3] ?? "slider") });
  }

  function nextBad() {
    panel.load("next_bad", {}, (index) => index && panel.select({ index }));
  }

  function copyPython() {
    panel.load("code", { slice: view.axes.map(shownPartOf).join(", ") }, ({ code, stored }) => {
      const shown = h("code.nb-mono", code);
      fill(inspector, shown, stored && h("div.nb-muted", `No variable held this, so it is now in ${stored}.`));
      getSelection().selectAllChildren(shown); // A page that is not on HTTPS has no clipboard.
      navigator.clipboard?.writeText(code).then(() => shown.after(h("span.nb-muted", " copied")), () => {});
    });
  }

  function refresh() {
    const [before, now] = [place, (place = panel.selection)];
    const isOtherTensor = before.tensor !== now.tensor || before.series !== now.series;
    if (isOtherTensor) [layout, grid.isImage] = [null, false];
    const fits = view && now.index?.length === view.shape.length && now.index.every((at, i) => at < view.shape[i]);
    const isOutOfSight = !isOtherTensor && fits && !cellOf(view, now.index) && !same(before.index, now.index);
    if (isOutOfSight) layout = layoutShowing(view.axes, now.index);
    const isOtherValue = isOtherTensor || before.step !== now.step || !same(before.iteration, now.iteration);
    if (isOtherValue) panel.load("about", {}, (result) => showTitle((about = result)), () => showTitle((about = null)));
    if (isOtherValue || isOutOfSight) arrange(layout);
    else grid.select(view?.size[0] ? cellOf(view, now.index) : null);
    loadCell();
  }

  function loadCell() {
    const colour = view?.axes.findIndex((axis) => axis.role === "colour") ?? -1;
    panel.load("cell", colour >= 0 && grid.isImage ? { colour } : {}, showCell, (reason) => showCell(null) ?? (view && fill(inspector, h("span.nb-muted", reason))));
  }

  const move = (rows, columns) => () => {
    if (!view?.size[0]) return;
    const from = cellOf(view, panel.selection.index);
    const to = from?.map((at, i) => clamp(at + [rows, columns][i], 0, view.size[i] - 1)) ?? [0, 0];
    const index = indexAt(view, ...to);
    if (index) panel.select({ index }, Boolean(from));
  };
  const toFirst = (names) => names?.length > 0 && panel.select({ tensor: names[0] });
  const upstream = () => (cell?.terms?.length ? follow(cell.terms[0][0].to) : toFirst(about?.inputs.names));
  panel.onPaint(histogram, () => paintHistogram(histogram, panel, view, grid.isImage));
  return {
    refresh,
    keys: {
      u: ["Up to an input, down to a consumer", upstream],
      d: ["Up to an input, down to a consumer", () => toFirst(about?.users.names)],
      ArrowLeft: ["Move the selected cell", move(0, -1)],
      ArrowRight: ["Move the selected cell", move(0, 1)],
      ArrowUp: ["Move the selected cell", move(-1, 0)],
      ArrowDown: ["Move the selected cell", move(1, 0)],
      x: ["Next NaN or Inf", nextBad],
      "+": ["Zoom in, out, to digits, to fit", () => grid.zoomBy(2)],
      "-": ["Zoom in, out, to digits, to fit", () => grid.zoomBy(0.5)],
      z: ["Zoom in, out, to digits, to fit", () => grid.zoomBy(Infinity)],
      0: ["Zoom in, out, to digits, to fit", () => grid.zoomBy(0)],
    },
  };
}
