// The selected step beside another: the first op that differs, each tensor's error, and a heatmap.

import { css, diverging, drawGlyph } from "./colours.js";
import { button, choice, fill, h, nameLabel, surface } from "./dom.js";
import { number, position } from "./format.js";
import { VirtualRows } from "./rows.js";

const ORDERS = [[null, "As run"], ["absolute", "Absolute"], ["relative", "Relative"]];

export function mount(root, panel) {
  let place = {};
  let step = null; // the other one's, once the user has chosen it
  let order = null;
  let isUpdate = false;
  let rows = [];
  let sorted = [];
  let map = null;
  const bar = h("div.nb-toolbar");
  const summary = h("div.nb-compare-summary");
  const heads = h("div.nb-compare-row.nb-compare-heads", ["tensor", "absolute", "relative"].map((text) => h("span", text)));
  const list = new VirtualRows(panel, 20, row);
  const caption = h("div.nb-compare-caption");
  const canvas = h("canvas");
  const legend = h("div.nb-compare-caption.nb-muted");
  const sides = h("div.nb-compare-sides", h("div.nb-compare-list", heads, list.element), h("div.nb-compare-map", caption, h("div.nb-stage", canvas), legend));
  const notice = h("div.nb-empty", { hidden: true });
  fill(root, bar, summary, sides, notice);
  const params = () => ({ ...(step !== null && { step }) });

  function choose({ tensor, iteration, position: index, is_update }) {
    isUpdate = is_update;
    panel.select({ tensor, index: index?.length ? index : null, iteration: iteration.length ? iteration : null });
    loadMap();
  }

  function row(item) {
    const share = `${100 * Math.max(0, Math.min(1, 1 + Math.log10(item.relative) / 8))}%`;
    return h(
      "div.nb-compare-row",
      { role: "button", "aria-current": item.label === map?.label, onclick: () => choose(item) },
      nameLabel(item.label),
      h("span", number(item.absolute, 3)),
      h("span", { style: `--share: ${share}` }, number(item.relative, 3)),
    );
  }

  function sort(by) {
    order = by;
    list.items = sorted = by ? [...rows].sort((a, b) => b[by] - a[by] || 0) : rows;
  }

  function showOverview(found) {
    const onchange = (event) => load((step = event.target.value === "" ? null : Math.trunc(event.target.value)));
    fill(
      bar,
      h("b", `Step ${place.step}`),
      h("span.nb-muted", found.isOther ? "against the other recording's step" : "against step"),
      h("input.nb-input", { type: "number", min: 0, max: found.steps - 1, value: found.step, "aria-label": "Step to compare with", onchange }),
      h("span.nb-spacer"),
      found.first && button("First difference", "Select where the two part", () => choose(found.first)),
      choice("Order", ORDERS, order, sort),
    );
    summary.classList.toggle("nb-compare-differs", found.first !== null);
    fill(summary, found.summary, found.caveats.map((text) => h("div.nb-muted", text)));
    rows = found.rows;
    sort(order);
    setReason(null);
    reveal();
  }

  /** The box for the other step stays, since what was typed in it may be the reason. */
  function setReason(reason) {
    for (const part of [summary, sides]) part.hidden = reason !== null;
    bar.hidden = reason !== null && step === null;
    Object.assign(notice, { hidden: reason === null, textContent: reason });
  }

  function reveal() {
    list.reveal(sorted.findIndex((item) => item.label === map?.label));
  }

  function showMap(found, reason) {
    map = found;
    canvas.parentElement.hidden = !found;
    const { label, slice, worst, limit } = found ?? {};
    fill(caption, found ? [h("b", nameLabel(label)), h("span.nb-muted", `This step minus the other${slice.every((part) => part === ":") ? "" : `, at ${position(slice)}`}`)] : h("span.nb-muted", reason));
    const most = worst ? `Most at ${position(worst.index) || "its one element"}: ${worst.values.join(" against ")}.` : "No element differs.";
    fill(legend, found && [most, limit > 0 && ` Blue is lower and amber higher, to ${number(limit, 3)}.`]);
    list.draw();
    reveal();
    if (canvas.clientWidth) paint();
  }

  function paint() {
    const { pen, width, height } = surface(canvas);
    if (!map) return;
    const columns = map.cells.length / map.rows;
    const [across, down] = [Math.min(width / columns, 40), Math.min(height / map.rows, 40)];
    const colour = diverging(panel, map.limit || 1);
    map.cells.forEach((value, n) => {
      const [x, y] = [(n % columns) * across, Math.floor(n / columns) * down];
      pen.fillStyle = css(colour(value));
      pen.fillRect(Math.floor(x), Math.floor(y), Math.ceil(across), Math.ceil(down));
      if (!Number.isFinite(value) && Math.min(across, down) >= 8) drawGlyph(pen, value, x + across / 2, y + down / 2, 3);
    });
  }

  function loadMap() {
    panel.load("heatmap", { ...params(), ...(isUpdate && { is_update: true }) }, showMap, (reason) => showMap(null, reason));
  }

  function load() {
    panel.load("overview", params(), showOverview, setReason);
    loadMap();
  }

  function refresh() {
    const [before, now] = [place, (place = panel.selection)];
    if (before.series !== now.series) step = null;
    if (before.step !== now.step || before.series !== now.series) load();
    else loadMap();
  }

  panel.onPaint(canvas, paint);
  return { refresh };
}
