// The list of a step's tensors, with a filter.

import { glyphOf } from "./colours.js";
import { choice, fill, h, nameLabel, svg } from "./dom.js";
import { clamp, count, counted, ends, number } from "./format.js";
import { VirtualRows } from "./rows.js";

const FIELDS = ["size", "nan", "posInf", "negInf", "zeros", "min", "max", "mean", "std"]; // of TensorStats
const ROW_HEIGHT = 40;
const HINT = "Words must all match: part of a name, op:Log, scope:dense, dtype:int, bad, nan, inf, zero. -word excludes.";
const HEALTH = { bad: (t) => t.bad, nan: (t) => t.nan, inf: (t) => t.posInf + t.negInf, zero: (t) => t.zeros };
const QUALIFIED = {
  op: (t, text) => t.type.toLowerCase().startsWith(text),
  scope: (t, text) => t.name.toLowerCase().startsWith(text),
  dtype: (t, text) => t.dtype.includes(text),
};
const largestFirst = (key) => (a, b) => (key(b) || 0) - (key(a) || 0);
const ORDERS = {
  "As run": () => 0,
  Name: (a, b) => a.name.localeCompare(b.name, "en", { numeric: true }),
  Worst: largestFirst((t) => t.bad / t.size),
  Magnitude: largestFirst((t) => Math.max(-t.min, t.max)),
  Deviation: largestFirst((t) => t.std),
  Zeros: largestFirst((t) => t.zeros / t.size),
  Size: largestFirst((t) => t.size),
};

function matches(tensor, word) {
  if (word.length > 1 && word.startsWith("-")) return !matches(tensor, word.slice(1));
  if (Object.hasOwn(HEALTH, word)) return HEALTH[word](tensor) > 0;
  const [, field, text] = word.match(/^(op|scope|dtype):(.*)/) ?? [];
  return field ? QUALIFIED[field](tensor, text) : tensor.name.toLowerCase().includes(word);
}

/** Statistics do not count negatives, so until the values are in, mixed signs are one part. */
function healthBar(t, spread) {
  const others = t.size - t.bad - t.zeros;
  const negatives = t.min >= 0 ? 0 : t.max <= 0 ? others : spread && spread.negatives - t.negInf;
  const signed = negatives === undefined ? [] : [["negative", negatives], ["zero", t.zeros], ["positive", others - negatives]];
  const finite = signed.length ? signed : [["zero", t.zeros], ["other", others]];
  const parts = [["NaN", t.nan], ["-Inf", t.negInf], ...finite, ["+Inf", t.posInf]].filter(([, size]) => size > 0);
  const title = parts.map(([name, size]) => `${count(size)} ${name}`).join(", ");
  return h("span.nb-health", { title, role: "img", "aria-label": title }, parts.map(([name, size]) => h("i", { "data-part": name, style: `flex-grow:${(100 * size) / t.size}` })));
}

function sparkline(bins) {
  const most = Math.max(...bins);
  const bars = bins.map((size, i) => (size ? `M${3 * i} 12h2.4v${-Math.max(12 * Math.sqrt(size / most), 1)}h-2.4z` : ""));
  return svg("svg.nb-spark", { viewBox: "0 0 36 12", "aria-hidden": true }, svg("path", { d: bars.join("") }));
}

function summary(t) {
  const [value, size] = [[NaN, t.nan], [-Infinity, t.negInf], [Infinity, t.posInf]].find(([, each]) => each > 0) ?? [];
  if (size) return h("span.nb-bad", `${glyphOf(value)} ${count(size)} ${number(value)}${t.bad > size ? " …" : ""}`);
  if (Number.isNaN(t.min)) return h("span", t.size ? "" : "empty");
  const isWhole = t.dtype.includes("int");
  return h("span", t.min === t.max ? number(t.min, isWhole ? 17 : 4) : ends(t.min, t.max, isWhole ? 6 : 3).join(" … "));
}

export function mount(root, panel) {
  let [all, shown, described, key, order] = [[], [], [], null, "As run"];
  let spreads = new Map();
  let asked = null; // the names whose spreads were asked for in this step
  let loadedFor;
  const filter = h("input.nb-input", { type: "search", placeholder: "Filter", title: HINT, "aria-label": "Filter tensors", spellcheck: "false", oninput: arrange });
  const status = h("div.nb-tensors-status");
  const list = new VirtualRows(panel, ROW_HEIGHT, row, wantSpreads);
  const sorter = choice("Order", Object.keys(ORDERS).map((name) => [name, name]), order, (name) => arrange((order = name)));
  const onlyBad = h("button.nb-link", { type: "button", onclick: () => arrange((filter.value = filter.value === "bad" ? "" : "bad")) });
  list.element.setAttribute("role", "listbox");
  list.element.setAttribute("aria-label", "Tensors");
  filter.addEventListener("keydown", (event) => event.key === "Enter" && shown.length > 0 && panel.select({ tensor: shown[0].name }));
  fill(root, h("div.nb-toolbar", filter, sorter), list.element, status);

  function row(t) {
    const spread = spreads.get(t.name);
    const dtype = t.dtype.replace(/loat|nt(?=\d)/, "");
    const moments = Number.isFinite(t.mean) && t.size > 1 ? `${number(t.mean, 2)} ± ${number(t.std, 2)}` : "";
    const title = `${t.type}, ${t.dtype}${moments && `, mean ${moments}`}${t.iteration.length ? `, in iteration ${t.iteration.join(", ")}` : ""}`;
    return h(
      "div.nb-tensor",
      { role: "option", "aria-selected": t.name === panel.selection.tensor, "data-name": t.name, title, onpointerdown: (event) => event.pointerType === "mouse" && choose(t), onclick: () => choose(t) },
      h("div", nameLabel(t.name), h("span.nb-tensor-type", t.type), t.dtype !== "string" && healthBar(t, spread)),
      h("div.nb-tensor-facts", h("span.nb-tensor-shape", `${dtype}[${t.shape}]`), h("span.nb-tensor-moments", moments), summary(t), sparkline(t.size > 1 ? (spread?.bins ?? []) : [])),
    );
  }

  function choose(t) {
    panel.select({ tensor: t.name });
    list.element.focus({ preventScroll: true });
  }

  function arrange() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    shown = all.filter((t) => words.every((word) => matches(t, word))).sort(ORDERS[order]);
    list.items = shown;
    const bad = all.filter((t) => t.bad).length;
    onlyBad.textContent = filter.value === "bad" ? "show all" : `${count(bad)} with NaN or Inf`;
    fill(status, h("span", `${words.length ? `${count(shown.length)} of ` : ""}${counted(all.length, "tensor")}`), bad > 0 && onlyBad);
  }

  function wantSpreads(tensors, params = { names: tensors.map((t) => t.name) }) {
    if (asked && tensors.every((t) => asked.has(t.name) || spreads.has(t.name))) return;
    asked = new Set(tensors.map((t) => t.name));
    const show = (found) => {
      found.forEach((each) => spreads.set(each.name, each));
      list.draw();
    };
    panel.load("spreads", params, show, () => {}); // The Value panel says why there are no values.
  }

  const place = () => shown.findIndex((t) => t.name === panel.selection.tensor);

  let revealed;
  function follow() {
    if (revealed !== panel.selection.tensor) list.reveal(place());
    revealed = panel.selection.tensor;
    list.draw();
  }

  function refresh() {
    const { series, step } = panel.selection;
    if (loadedFor === `${series} ${step}`) return follow();
    loadedFor = `${series} ${step}`;
    const inSight = [...list.element.querySelectorAll(".nb-tensor")].map((each) => ({ name: each.dataset.name }));
    panel.load("rows", key ? { known: key } : {}, (result) => {
      if (result.tensors) revealed = undefined;
      [key, described] = [result.key, result.tensors ?? described];
      all = described.map(([name, type, dtype, shape, iteration], i) => {
        const t = { name, type, dtype, shape, iteration };
        FIELDS.forEach((field, j) => (t[field] = result.stats[i * FIELDS.length + j]));
        return Object.assign(t, { bad: t.nan + t.posInf + t.negInf });
      });
      arrange();
      follow();
    });
    [spreads, asked] = [new Map(), null];
    wantSpreads(inSight, key ? undefined : {});
  }

  function focusFilter() {
    filter.focus();
    filter.select();
  }

  const by = (rows) => () => shown.length > 0 && panel.select({ tensor: shown[clamp(place() + rows, 0, shown.length - 1)].name });
  return { refresh, keys: { j: ["Next, previous tensor", by(1)], k: ["Next, previous tensor", by(-1)], "/": ["Filter the tensors", focusFilter] } };
}
