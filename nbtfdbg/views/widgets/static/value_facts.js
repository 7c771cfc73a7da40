// Below the plane: the histogram, which is also the colour scale, and what made the selected element.

import { css, diverging, glyphOf } from "./colours.js";
import { h, nameLabel, surface } from "./dom.js";
import { count, counted, ends, number, position } from "./format.js";
import { same } from "./kernel.js";
import { imageRange } from "./value_paint.js";

export function paintHistogram(canvas, panel, view, isImage) {
  const { pen, width, height } = surface(canvas);
  if (!view || !(view.stats.min <= view.stats.max)) return;
  const { bins, stats, limit } = view;
  const scale = diverging(panel, limit);
  const [dark, bright] = imageRange(stats);
  const colourOf = isImage ? (value) => Array(3).fill((255 * (value - dark)) / (bright - dark)) : scale;
  const [most, each, base] = [Math.max(...bins), width / bins.length, height - 20];
  bins.forEach((size, i) => {
    const share = (i + 0.5) / bins.length;
    const tall = size && Math.max(base * Math.sqrt(size / most), 1.5);
    Object.assign(pen, { fillStyle: panel.theme("zero") }).fillRect(i * each, base - tall, each - 0.7, tall);
    Object.assign(pen, { fillStyle: css(colourOf(stats.min * (1 - share) + stats.max * share)) }).fillRect(i * each, base + 1, each + 0.5, 6);
  });
  Object.assign(pen, { font: `10px ${panel.theme("sans")}`, fillStyle: panel.theme("muted") });
  const zero = (width * -stats.min) / (stats.max - stats.min);
  const [least, greatest] = ends(stats.min, stats.max, view.digits);
  const labels = [["left", least, 0], ["right", greatest, width], ...(zero > 56 && zero < width - 56 ? [["center", "0", zero]] : [])];
  for (const [textAlign, text, x] of labels) Object.assign(pen, { textAlign }).fillText(text, x, height - 2);
}

export function statistics({ stats, dtype, digits }, nextBad) {
  const of = dtype === "string" ? "length: " : dtype.startsWith("complex") ? "size: " : "";
  const fact = (label, text) => h("span", h("span.nb-muted", label), " ", text);
  const bad = [[NaN, stats.nan], [-Infinity, stats.neg_inf], [Infinity, stats.pos_inf]].filter(([, size]) => size);
  const key = ([value, size]) => h("span", h(Number.isNaN(value) ? "i.nb-value-nan" : "i.nb-value-inf", glyphOf(value)), ` ${count(size)} ${number(value)}`);
  return [
    h("div", Number.isFinite(stats.mean) && [fact(`${of}mean`, number(stats.mean, digits > 4 ? digits + 1 : 4)), fact("std", number(stats.std))], fact("zeros", count(stats.zeros))),
    h("div", bad.length ? [bad.map(key), nextBad] : h("span.nb-muted", counted(stats.size, "element"), /float|complex/.test(dtype) && ", no NaN or Inf")),
  ];
}

function tensorChip(name, suffix, onclick, title) {
  return h("button.nb-chip", { type: "button", title, onclick }, nameLabel(name), suffix);
}

const HEADINGS = {
  direct: ({ op, total }) => (total ? `made by ${op} from` : `filled in by ${op}`),
  causes: ({ op }) => `spoiled in ${op} by`,
  largest: ({ op, total }) => `made by ${op} from ${counted(total, "term")}${total ? " of" : ""}`,
  mixed: ({ op }) => `made by ${op}, which mixes many elements of its inputs`,
  given: ({ from }) => `from ${from}`,
};

/** `follow(place, slice)` selects an input. */
export function making(cell, follow) {
  // The slices name the tensors once, so that the largest terms need only their positions.
  const isBrief = cell.kind === "largest";
  const spot = ({ name, text, isBad, to }) =>
    tensorChip(`${isBrief ? "" : name}${position(to.index)}`, h(`span.nb-mono${isBad ? ".nb-bad" : ""}`, `= ${text}`), () => follow(to), `Go to this element of ${name}`);
  const region = ({ name, slice, to }) => tensorChip(`${name}${slice}`, null, () => follow(to, slice), "Show this slice");
  const product = (chips) => h("span.nb-value-term", chips.map((chip, i) => [i > 0 && "×", chip]));
  const value = h("b.nb-mono.nb-value-element", cell.index.length ? `${position(cell.index)} = ` : "", cell.text);
  const heading = [value, cell.kind && h("span.nb-muted", HEADINGS[cell.kind](cell))];
  const terms = cell.terms?.map((factors) => product(factors.map(spot)));
  const regions = cell.regions?.length > 0 && product(cell.regions.map(region));
  const lines = isBrief ? [[heading, regions], [regions && h("span.nb-muted", "Largest"), terms]] : [[heading, terms], regions && [h("span.nb-muted", "It reads"), regions]];
  const channel = ({ index, text }) => h("button.nb-chip", { type: "button", title: "Select this channel", "aria-current": same(index, cell.index), onclick: () => follow({ index }) }, h("span.nb-mono", `${position(index)} = ${text}`));
  const pixel = cell.pixel && [h("span.nb-muted", "Pixel"), cell.pixel.map(channel)];
  return [pixel, ...lines].filter(Boolean).map((line) => h("div.nb-flow", line));
}

export function neighbours(label, { names, more }, follow) {
  const link = (name) => h("button.nb-link", { type: "button", onclick: () => follow({ tensor: name }) }, nameLabel(name));
  return names.length > 0 && [h("span.nb-muted", label), h("div", names.map(link), more > 0 && h("span.nb-muted", `+${count(more)}`))];
}
