// The heatmap of ops by steps, folded by scope, above the selected step's op timeline.

import { css, drawGlyph, inkOn, mix, rgb, rising } from "./colours.js";
import { button, choice, fill, h, nameLabel, surface } from "./dom.js";
import { bytes, clamp, count, counted, number, seconds } from "./format.js";
import { VirtualRows } from "./rows.js";
import { opTimeline } from "./trace_ops.js";

const ROW_HEIGHT = 18;
const SUMMED = { time: seconds, bytes }; // Other metrics show a scope's largest value.
const SHARES = ["zeros", "non-finite", "sparsity", "nan-inf"];
const NUMBER_WIDTH = 52; // A cell this wide has its number written in it.
const DECADES = 3; // The scale reaches this far below the usual value, and one more above the large ones.

/** Scopes and tensors as a tree. Each node has the `rows` of the grid that lie under it. */
function treeOf(names) {
  const root = { children: new Map(), rows: [], path: "" };
  names.forEach((name, row) => {
    let node = root;
    for (const label of name.match(/[^/]*\/|[^/]+/g)) {
      if (!node.children.has(label)) node.children.set(label, { label, path: node.path + label, children: new Map(), rows: [] });
      node = node.children.get(label);
      node.rows.push(row);
    }
  });
  return root;
}

/** A scope that holds one thing takes no row of its own. */
function unfolded(node, opened, depth = 0) {
  return [...node.children.values()].flatMap((child) => {
    while (child.children.size === 1) [child] = child.children.values();
    const item = { node: child, depth, label: child.path.slice(node.path.length), isScope: child.children.size > 0 };
    return opened.has(child.path) ? [item, ...unfolded(child, opened, depth + 1)] : [item];
  });
}

export function mount(root, panel) {
  let data = null;
  let tree, scale, items;
  let params = {};
  let loadedFor, revealed;
  const opened = new Set();
  const list = new VirtualRows(panel, ROW_HEIGHT, row, paintRows);
  const ops = opTimeline(panel);
  const bar = h("div.nb-toolbar");
  const axis = h("canvas", { "aria-hidden": true });
  const note = h("span.nb-muted");
  fill(root, bar, h("div.nb-trace-axis", note, h("div.nb-stage", axis)), list.element, ops.element);

  const format = (value) => (SUMMED[data.metric] ?? ((each) => number(each, 3)))(value);

  const spot = (row, column) => row * data.steps.length + column;
  const columnOf = (step) => data.steps.findIndex((first) => step >= first && step < first + data.span);

  /** A node's number for each column: undefined where there is none, and NaN where it is bad. */
  function cellsOf(node) {
    return (node.cells ??= data.steps.map((_, column) => {
      const known = node.rows.map((each) => spot(each, column)).filter((at) => data.is_known[at]);
      if (!known.length) return undefined;
      if (data.metric !== "non-finite" && known.some((at) => data.is_bad[at])) return NaN;
      const combine = data.metric in SUMMED ? (a, b) => a + b : (a, b) => (Math.abs(b) > Math.abs(a) ? b : a);
      return known.map((at) => data.numbers[at]).reduce(combine, 0);
    }));
  }

  /** In a scope, the row that a cell's look is most due to. */
  function culprit(node, column) {
    const rank = (each) => ["is_bad", "is_jump", "numbers"].map((field) => Math.abs(data[field][spot(each, column)]) || 0);
    const isAbove = (a, b) => a.map((part, i) => part - b[i]).find(Boolean) > 0;
    return node.rows.reduce((best, each) => (isAbove(rank(each), rank(best)) ? each : best));
  }

  function scaleOf() {
    if (SHARES.includes(data.metric)) return { low: 0, high: 1, share: (value) => value };
    const sizes = data.numbers.map(Math.abs).filter((size, at) => size > 0 && size < Infinity && !data.is_bad[at]).sort();
    const tops = [...tree.children.values()].flatMap(cellsOf).filter(Number.isFinite).map(Math.abs);
    const low = Math.max(sizes[Math.floor(sizes.length / 50)] ?? 1, (sizes[sizes.length >> 1] ?? 1) / 10 ** DECADES);
    const most = tops.reduce((a, b) => Math.max(a, b), sizes.at(-1) ?? 0);
    const high = Math.max(Math.min(most, (sizes[Math.floor(sizes.length * 0.95)] ?? 1) * 10 ** (DECADES + 1)), 10 * low);
    return { low, high, share: (value) => Math.log(Math.abs(value) / low) / Math.log(high / low) };
  }

  function row({ node, depth, label, isScope }) {
    const canvas = h("canvas");
    const columnAt = (event) => Math.min(Math.floor((event.offsetX / canvas.clientWidth) * data.steps.length), data.steps.length - 1);
    const toggle = () => arrange(opened.delete(node.path) || opened.add(node.path));
    canvas.onpointermove = (event) => {
      const column = columnAt(event);
      const chosen = culprit(node, column);
      const at = spot(chosen, column);
      const [name, value] = data.metric in SUMMED ? [node.path, cellsOf(node)[column]] : [data.names[chosen], data.is_known[at] ? data.numbers[at] : undefined];
      const text = value === undefined ? "not known" : data.is_bad[at] && data.metric !== "non-finite" ? "NaN or Inf" : format(value);
      canvas.title = `${name} at step ${data.at[at]}: ${text}`;
    };
    canvas.onclick = (event) => {
      const chosen = culprit(node, columnAt(event));
      panel.select({ step: data.at[spot(chosen, columnAt(event))], tensor: data.names[chosen] });
    };
    const attributes = { type: "button", style: `padding-left:${6 + 10 * depth}px`, onclick: isScope ? toggle : () => panel.select({ tensor: node.path }) };
    if (isScope) attributes["aria-expanded"] = opened.has(node.path);
    const name = h("button", attributes, h("i", isScope ? (opened.has(node.path) ? "▾" : "▸") : ""), nameLabel(label), isScope && h("small", count(node.rows.length)));
    return h("div.nb-trace-row", { "aria-current": node.path === panel.selection.tensor, "data-name": node.path }, name, h("div.nb-stage", canvas));
  }

  function paintRows(shown) {
    if (!data) return;
    const selected = columnOf(panel.selection.step);
    const [text, back, sans] = ["text", "back", "sans"].map((name) => panel.theme(name));
    const zero = rgb(panel.theme("middle"));
    const nan = mix(rgb(panel.theme("nan")), zero, 0.12);
    const colourOf = rising(panel);
    const canvases = [...list.element.querySelectorAll("canvas")];
    canvases.map(surface).forEach(({ pen, width, height }, i) => {
      const { node } = shown[i];
      const each = width / data.steps.length;
      const cells = cellsOf(node);
      Object.assign(pen, { font: `10px ${sans}`, textAlign: "center", textBaseline: "middle" });
      cells.forEach((value, column) => {
        if (value === undefined) return;
        const [left, right] = [column, column + 1].map((edge) => Math.round(edge * each));
        const colour = Number.isNaN(value) ? nan : value === 0 ? zero : colourOf(scale.share(value));
        Object.assign(pen, { fillStyle: css(colour) }).fillRect(left, 0, right - left - (each > 12), height - 1);
        if (each >= NUMBER_WIDTH && !Number.isNaN(value)) Object.assign(pen, { fillStyle: inkOn(colour) }).fillText(format(value), (left + right) / 2, height / 2, each - 4);
      });
      const spacing = Math.ceil(each > 12 ? 1 : 40 / each);
      cells.forEach((value, column) => {
        const isAlone = ![column - 1, column + 1].some((other) => Number.isNaN(cells[other]));
        if (Number.isNaN(value) && (isAlone || column % spacing === 0)) drawGlyph(pen, NaN, (column + 0.5) * each, height / 2 - 0.5, 2.2);
      });
      cells.forEach((value, column) => {
        if (Number.isNaN(value) || !node.rows.some((row) => data.is_jump[spot(row, column)])) return;
        const x = clamp((column + (each >= NUMBER_WIDTH ? 0 : 0.5)) * each + (each >= NUMBER_WIDTH ? 6 : 0), 5, width - 5);
        const mark = new Path2D(`M${x} 3l4.5 10h-9z`);
        Object.assign(pen, { strokeStyle: back, lineWidth: 2 }).stroke(mark);
        Object.assign(pen, { fillStyle: panel.theme("positive") }).fill(mark);
      });
      if (selected < 0) return;
      const [left, right] = [selected, selected + 1].map((edge) => Math.round(edge * each));
      for (const x of [left - 1, right - (each > 12)]) Object.assign(pen, { fillStyle: each > 12 ? text : back }).fillRect(x, 0, 1, height);
      const [start, end] = [Math.max(left - 1, 1), Math.min(right + 1, width - 1)];
      if (node.path === panel.selection.tensor) Object.assign(pen, { strokeStyle: text, lineWidth: 2 }).strokeRect(start, 1, end - start, height - 3);
    });
    paintAxis(canvases[0]?.clientWidth ?? 0, selected);
  }

  function paintAxis(width, selected) {
    const { pen, height } = surface(axis);
    const xOf = (column) => ((column + 0.5) * width) / data.steps.length;
    const gap = 14 + 7 * String(data.count).length;
    let last = -Infinity;
    Object.assign(pen, { textBaseline: "middle" });
    data.steps.forEach((step, column) => {
      const isSelected = column === selected;
      const x = Math.max(Math.min(xOf(column), width - 4 * String(step).length), 4 * String(step).length);
      if (!isSelected && (x - last < 1.6 * gap || (selected >= 0 && Math.abs(x - xOf(selected)) < gap))) return;
      Object.assign(pen, { font: `${isSelected ? 700 : 400} 10px ${panel.theme("sans")}`, fillStyle: panel.theme(isSelected ? "text" : "muted"), textAlign: "center" });
      pen.fillText(isSelected ? panel.selection.step : step, (last = x), height / 2);
    });
  }

  function arrange() {
    list.items = items = unfolded(tree, opened);
  }

  function follow() {
    const { tensor } = panel.selection;
    if (!data || revealed === tensor) return list.draw();
    revealed = tensor;
    for (const scope of (tensor ?? "").matchAll(/\//g)) opened.add(tensor.slice(0, scope.index + 1));
    arrange();
    list.reveal(items.findIndex(({ node }) => node.path === tensor));
  }

  function show(result) {
    data = result;
    tree = treeOf(data.names);
    scale = scaleOf();
    const isSampled = data.steps.length < data.count;
    const key = (style, text, glyph) => h("span.nb-group.nb-muted", h("i.nb-trace-key", { style }, glyph), text);
    fill(
      bar,
      choice("Metric", data.metrics.map((name) => [name, name]), data.metric, (metric) => load({ ...params, metric })),
      isSampled && button("Nearby", "Show consecutive steps around the selected one", () => load({ ...params, near: !params.near }), { "aria-pressed": Boolean(params.near) }),
      h("span.nb-spacer"),
      h("span.nb-group.nb-muted", { title: "By magnitude. Values beyond either end have its colour." }, format(Number(scale.low.toPrecision(1))), h("i.nb-trace-key", { style: "width:48px;background:linear-gradient(to right, var(--nb-rising))" }), format(Number(scale.high.toPrecision(2)))),
      key("background:var(--nb-middle)", "0"),
      data.is_jump.includes(1) && h("span.nb-group.nb-muted", { title: `At least ${data.jump} times as large as on the steps beside it` }, h("i.nb-trace-jump", "▲"), "jump"),
      data.is_bad.includes(1) && key("background:var(--nb-nan)", "NaN, Inf", "✕"),
    );
    const all = counted(data.count, "step");
    note.textContent = note.title = data.span > 1 ? `${all}, the extreme of each ${count(data.span)}` : isSampled ? `${data.steps.length} of ${all}` : all;
    arrange();
    follow();
  }

  function load(wanted) {
    panel.load("heatmap", wanted, (result) => {
      params = wanted;
      show(result);
    });
  }

  function refresh() {
    const { series, step } = panel.selection;
    const isOutOfSight = data && (params.near ? columnOf(step) < 0 : step >= data.count);
    if (loadedFor !== series || isOutOfSight) load(params);
    loadedFor = series;
    follow();
    ops.refresh();
  }

  return { refresh };
}
