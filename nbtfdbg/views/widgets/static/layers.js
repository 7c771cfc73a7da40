// The model as it was written, with four small plots for each layer and the outliers marked.

import { fill, h } from "./dom.js";
import { clamp, count, counted, number } from "./format.js";
import { placesOf, plot, scaleOf } from "./layers_plot.js";

const COLUMNS = ["Output", "Gradient", "Weights", "Update ÷ weights"];
const NAME = -1; // the column of names

const glyphOf = ({ how, factor }) => (how === "spoiled" ? "✕" : factor > 1 ? "▲" : "▼");
const nearest = (gaps) => gaps.indexOf(Math.min(...gaps));
const text = (level) => (level === Infinity ? "NaN/Inf" : level > 0 && level < 0.01 ? level.toExponential(1) : number(level, 2));

export function mount(root, panel) {
  let data, loadedFor, bars;
  let shown = [];
  let focus = { row: -1, column: 0 };
  let nextMark = 0;
  const toggled = new Set(); // rows that are folded otherwise than they came
  const list = h("div.nb-rows", { tabindex: -1 });
  const story = h("div.nb-layers-story");
  const head = h("div.nb-layers-head");
  const absent = h("div.nb-empty");
  const grid = h("div.nb-layers-grid", { role: "treegrid", "aria-label": "Layers", tabindex: 0, onkeydown }, head, list);
  fill(root, story, grid, absent);

  const isOpen = (at) => data.rows[at].isOpen !== toggled.has(at);
  const hasChildren = (at) => data.rows[at + 1]?.depth > data.rows[at].depth;
  const leadUp = () => (data.leadUp === null ? -1 : data.steps.findIndex((step) => step >= data.leadUp));
  const levelsOf = (at, column) => data.steps.map((_, i) => data.levels[(at * data.steps.length + i) * COLUMNS.length + column]);

  /** The rows that hold one, from itself outwards. */
  function ancestry(at) {
    const parent = data.rows.findLastIndex((each, i) => i < at && each.depth < data.rows[at].depth);
    return parent < 0 ? [at] : [at, ...ancestry(parent)];
  }

  /** The sample nearest to the selected step, or the last if another loop is selected. */
  function cursor() {
    const { step, series } = panel.selection;
    return nearest(data.steps.map((each) => (series === data.series ? Math.abs(each - step) : -each)));
  }

  function cell(at, column) {
    const levels = levelsOf(at, column);
    const mark = data.marks.find((each) => each.quantity === column && ancestry(each.row).find((one) => shown.includes(one)) === at);
    const attributes = { role: "gridcell", "aria-selected": focus.row === at && focus.column === column };
    if (levels.every(Number.isNaN)) return h("div.nb-layers-cell", attributes);
    const sampleAt = (event) => {
      const { left, width } = picture.getBoundingClientRect();
      return event.clientX > left + width + 6 ? cursor() : nearest(placesOf(levels.length, leadUp()).map((share) => Math.abs(left + share * width - event.clientX)));
    };
    const picture = plot(levels, leadUp(), cursor(), mark?.how === "grew" ? data.steps.indexOf(mark.step) : -1);
    const level = levels[cursor()];
    const bar = `--share: ${Number.isFinite(level) ? 6 + 94 * clamp(bars[column](level), 0, 1) : 0}%`;
    return h(
      "div.nb-layers-cell",
      {
        ...attributes,
        "data-mark": mark?.how ?? false,
        onclick: (event) => open(at, column, data.steps[sampleAt(event)]),
        onpointermove: (event) => (event.currentTarget.title = `${COLUMNS[column]} at step ${count(data.steps[sampleAt(event)])}: ${text(levels[sampleAt(event)])}`),
      },
      picture,
      h("span", { style: bar }, !Number.isNaN(level) && (level === Infinity ? h("b.nb-bad", text(level)) : text(level))),
      h("i", mark && glyphOf(mark)),
    );
  }

  function row(at) {
    const { label, kind, depth } = data.rows[at];
    const name = h(
      "div.nb-layers-name",
      { role: "rowheader", "aria-selected": focus.row === at && focus.column === NAME, title: `${label} ${kind}`, style: `--depth: ${depth - 1}`, onclick: () => activate(at, NAME) },
      h("i", hasChildren(at) && (isOpen(at) ? "▾" : "▸")),
      h("span.nb-mono", label),
      h("small", kind),
    );
    const folding = hasChildren(at) ? { "aria-expanded": isOpen(at) } : {};
    return h("div.nb-layers-row", { role: "row", "aria-level": depth, ...folding }, name, COLUMNS.map((_, column) => cell(at, column)));
  }

  function axis() {
    const hasRoom = placesOf(data.steps.length, leadUp())[leadUp()] === 0.5 && data.count < 10_000;
    const middle = leadUp() > 0 && hasRoom && h("span.nb-layers-middle", count(data.leadUp));
    return h("small", data.steps.length > 1 && [h("span", count(data.steps[0])), middle, h("span", count(data.steps.at(-1)))]);
  }

  function tell() {
    const sampled = data.steps.length === data.count ? `all ${counted(data.count, "step")}` : `${count(data.steps.length)} of ${counted(data.count, "step")}`;
    const measure = h("span.nb-muted", `Root mean square on ${sampled}`, h("span.nb-layers-now", `, in figures at step ${count(data.steps[cursor()] ?? 0)}`), ".");
    const line = (mark) => h("div", { "data-mark": mark.how }, h("i", glyphOf(mark)), h("button.nb-link.nb-mono", { type: "button", onclick: () => reveal(mark) }, mark.name), ` ${mark.text}`);
    if (data.pending) fill(story, h("div.nb-muted", `Replaying steps to measure the layers: ${count(data.steps.length)} done…`));
    else if (data.marks.length) fill(story, data.marks.slice(0, 2).map(line));
    else fill(story, h("div", data.steps.length ? [h("b", "No layer stands out. "), measure] : "No step of this loop can be replayed."));
    if (data.marks.length) story.append(h("div", measure));
    if (data.doubt) story.append(h("div.nb-muted", data.doubt));
  }

  function draw() {
    story.hidden = grid.hidden = Boolean(data.absent);
    fill(absent, data.absent).hidden = !data.absent;
    if (data.absent) return;
    let foldedAt = Infinity;
    shown = [...data.rows.keys()].slice(1).filter((at) => {
      if (data.rows[at].depth > foldedAt) return false;
      foldedAt = isOpen(at) ? Infinity : data.rows[at].depth;
      return true;
    });
    const at = cursor();
    bars = COLUMNS.map((_, column) => scaleOf(shown.map((each) => levelsOf(each, column)[at]), Math.log(100)));
    const [{ label, kind }] = data.rows;
    const model = h("div.nb-layers-name", h("b.nb-mono", label), h("small", kind));
    fill(head, model, COLUMNS.map((title) => h("div.nb-layers-cell", { role: "columnheader" }, h("b", title), axis())));
    fill(list, shown.map(row));
    tell();
  }

  function open(at, column, step) {
    focus = { row: at, column };
    panel.load("place", { row: at, quantity: column, step }, (place) => {
      panel.select(place);
      panel.open("value");
    });
  }

  function activate(at, column) {
    if (column !== NAME || !hasChildren(at)) return data.steps.length && open(at, Math.max(column, 0), data.steps[cursor()]);
    if (!toggled.delete(at)) toggled.add(at);
    moveTo(at, column);
  }

  function moveTo(at, column) {
    focus = { row: at, column: clamp(column, NAME, COLUMNS.length - 1) };
    draw();
    const { offsetTop, offsetHeight } = list.children[shown.indexOf(at)];
    list.scrollTop = clamp(list.scrollTop, offsetTop + offsetHeight - list.clientHeight, offsetTop);
    grid.focus({ preventScroll: true });
  }

  function reveal(mark) {
    for (const at of ancestry(mark.row).slice(1)) if (!isOpen(at) && !toggled.delete(at)) toggled.add(at);
    panel.select({ step: mark.step, ...(panel.selection.series !== data.series && { series: data.series, tensor: null }) });
    moveTo(mark.row, mark.quantity);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && shown.includes(focus.row)) activate(focus.row, focus.column);
  }

  function load(params) {
    panel.load("table", params, (result) => {
      if (result.rows?.length !== data?.rows?.length) toggled.clear();
      data = result;
      draw();
      if (data.absent) return;
      // A portion at a time, so that clicks and cells get their turn in between.
      if (data.pending && panel.visible) load({ measure: true });
      else if (data.pending) revise();
      else if (params.measure) panel.announce("measured");
    });
  }

  function refresh() {
    const { series, step } = panel.selection;
    if (data) draw();
    if (loadedFor === series && !(series === data?.series && step >= data.count)) return;
    loadedFor = series;
    load({});
  }

  function revise() {
    loadedFor = undefined;
    panel.expire();
  }

  const by = (rows, columns) => () => shown.length && moveTo(shown[clamp(shown.indexOf(focus.row) + rows, 0, shown.length - 1)], focus.column + columns);
  const [up, down] = [-1, 1].map((rows) => ["Previous, next layer", by(rows, 0)]);
  return {
    isWide: true,
    refresh,
    keys: {
      ArrowUp: up,
      ArrowDown: down,
      k: up,
      j: down,
      ArrowLeft: ["Previous, next column; Enter opens it", by(0, -1)],
      ArrowRight: ["Previous, next column; Enter opens it", by(0, 1)],
      o: ["Next outlier", () => data?.marks?.length && reveal(data.marks[nextMark++ % data.marks.length])],
    },
  };
}
