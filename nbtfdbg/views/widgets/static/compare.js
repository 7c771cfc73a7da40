// The selected step beside another: the first op that differs, each tensor's error, and a heatmap.

import { css, diverging, drawGlyph } from "./colours.js";
import { button, choice, fill, h, nameLabel, surface } from "./dom.js";
import { number, position } from "./format.js";
import { VirtualRows } from "./rows.js";

const ORDERS = [[null, "As run"], ["absolute", "Absolute"], ["relative", "Relative"]];
const LISTS = [["layers", "Layers"], ["tensors", "Tensors"]];
const HEADS = { layers: ["relative error by layer", "output", "weights", "updated"], tensors: ["tensor", "absolute", "relative"] };

export function mount(root, panel) {
  let place = {};
  let step = null; // the other one's, once the user has chosen it
  let order = null;
  let isUpdate = false;
  let listed = "layers"; // if there are any
  let choices = null;
  let overview = null;
  let sorted = [];
  let map = null;
  const bar = h("div.nb-toolbar");
  const summary = h("div.nb-compare-summary");
  const heads = h("div.nb-compare-row.nb-compare-heads");
  const list = new VirtualRows(panel, 20, (item) => (item.cells ? layerRow(item) : row(item)));
  const caption = h("div.nb-compare-caption");
  const canvas = h("canvas");
  const legend = h("div.nb-compare-caption.nb-muted");
  const sides = h("div.nb-compare-sides", h("div.nb-compare-list", heads, list.element), h("div.nb-compare-map", caption, h("div.nb-stage", canvas), legend));
  const notice = h("div.nb-empty", { hidden: true });
  const kept = h("div.nb-toolbar.nb-compare-kept", { hidden: true });
  fill(root, bar, kept, summary, sides, notice);
  const params = () => ({ ...(step !== null && { step }) });

  function choose({ tensor, iteration, position: index, is_update }) {
    isUpdate = is_update;
    panel.select({ tensor, index: index?.length ? index : null, iteration: iteration.length ? iteration : null });
    loadMap();
  }

  const gauge = (item) => `--share: ${100 * Math.max(0, Math.min(1, 1 + Math.log10(item.relative) / 8))}%`;
  const isMapped = (item) => Boolean(item && map) && (item.cells?.some(isMapped) ?? item.label === map.label);

  function layerRow(layer) {
    const cell = (item) => h("span", item ? { role: "button", title: item.label, "aria-current": isMapped(item), style: gauge(item), onclick: () => choose(item) } : {}, item && number(item.relative, 3));
    return h("div.nb-compare-row", nameLabel(layer.label), layer.cells.map(cell));
  }

  function row(item) {
    return h(
      "div.nb-compare-row",
      { role: "button", "aria-current": isMapped(item), onclick: () => choose(item) },
      nameLabel(item.label),
      h("span", number(item.absolute, 3)),
      h("span", { style: gauge(item) }, number(item.relative, 3)),
    );
  }

  function showList() {
    const kind = overview.layers.length ? listed : "tensors";
    const rows = kind === "layers" ? overview.layers : overview.rows;
    const size = (item) => (item?.cells ? Math.max(...item.cells.map(size)) : (item?.[order] ?? 0));
    sides.classList.toggle("nb-compare-layers", kind === "layers");
    fill(heads, HEADS[kind].map((text) => h("span", text)));
    list.items = sorted = order ? [...rows].sort((a, b) => size(b) - size(a) || 0) : rows;
  }

  /** It stays whatever goes wrong, since another step may be the way out. */
  function showBar() {
    if (!choices) return;
    const onchange = (event) => load((step = event.target.value === "" ? null : Math.trunc(event.target.value)));
    fill(
      bar,
      h("b", `Step ${place.step}`),
      h("span.nb-muted", choices.isOther ? "against the other recording's step" : "against step"),
      h("input.nb-input", { type: "number", min: 0, max: choices.steps - 1, value: overview?.step ?? step, "aria-label": "Step to compare with", onchange }),
      h("span.nb-spacer"),
      overview?.first && button("First difference", "Select where the two part", () => choose(overview.first)),
      overview?.layers.length > 0 && choice("List", LISTS, listed, (kind) => showList((listed = kind))),
      overview && choice("Order", ORDERS, order, (by) => showList((order = by))),
    );
    bar.hidden = choices.steps < 2 && !choices.isOther;
    const isOwnKept = choices.isOther || choices.kept.includes(place.step);
    const link = (each) => button(String(each), isOwnKept ? "Compare with this step" : "Go to this step", () => (isOwnKept ? load((step = each)) : panel.select({ step: each })));
    fill(kept, h("span.nb-muted", "Steps with values"), choices.kept.map(link)).hidden = !choices.kept.length;
  }

  function showOverview(found, reason) {
    overview = found;
    for (const part of [summary, sides]) part.hidden = !found;
    Object.assign(notice, { hidden: Boolean(found), textContent: reason });
    showBar();
    if (!found) return;
    summary.classList.toggle("nb-compare-differs", found.first !== null);
    fill(summary, found.summary, found.caveats.map((text) => h("div.nb-muted", text)));
    showList();
    reveal();
  }

  function reveal() {
    list.reveal(sorted.findIndex(isMapped));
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
    panel.load("choices", {}, (found) => showBar((choices = found)), () => {}); // The overview says why.
    panel.load("overview", params(), showOverview, (reason) => showOverview(null, reason));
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
