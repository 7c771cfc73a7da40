// One layer's level by sampled step. NaN stands for nothing to show, and Infinity for NaN or Inf.

import { svg } from "./dom.js";

const LEAST_SPAN = Math.log(4); // or the noise on a level line would fill the plot
const MARGIN = 12; // percent of the height

/** The share of a plot's width at which each sample is. A lead-up gets at least half of it. */
export function placesOf(count, leadUp) {
  const last = count - 1;
  if (leadUp <= last / 2 || leadUp === last) return Array.from({ length: count }, (_, i) => (last ? i / last : 0.5));
  return Array.from({ length: count }, (_, i) => (i < leadUp ? i / leadUp : 1 + (i - leadUp) / (last - leadUp)) / 2);
}

/** From a level to a share, on a logarithmic scale that holds all of `levels`. */
export function scaleOf(levels, leastSpan = LEAST_SPAN) {
  const logs = levels.filter((level) => level > 0 && level < Infinity).map(Math.log);
  const [low, high] = [logs.reduce((a, b) => Math.min(a, b), Infinity), logs.reduce((a, b) => Math.max(a, b), -Infinity)];
  const span = Math.max(high - low, leastSpan);
  return (level) => (level > 0 ? 0.5 + (Math.log(level) - (low + high) / 2) / span : 0);
}

/** `leadUp`, `cursor` and `marked` are numbers of samples, or -1. */
export function plot(levels, leadUp, cursor, marked) {
  const share = scaleOf(levels);
  const places = placesOf(levels.length, leadUp);
  const x = (sample) => (100 * places[sample]).toFixed(1);
  const y = (sample) => (100 - MARGIN - (100 - 2 * MARGIN) * share(levels[sample])).toFixed(1);
  const isDrawn = (sample) => Number.isFinite(levels[sample]);
  const line = levels.map((_, i) => (isDrawn(i) ? `${isDrawn(i - 1) ? "L" : "M"}${x(i)} ${y(i)}h0` : ""));
  const bad = levels.map((level, i) => (level === Infinity ? `M${x(i)} 10V90` : ""));
  return svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    leadUp >= 0 && svg("path.nb-layers-lead", { d: `M${x(leadUp)} 0H100V100H${x(leadUp)}z` }),
    cursor >= 0 && cursor < levels.length - 1 && svg("path.nb-layers-cursor", { d: `M${x(cursor)} 0V100` }),
    svg("path.nb-layers-line", { d: line.join("") }),
    svg("path.nb-layers-bad", { d: bad.join("") }),
    [cursor, marked].map((i, isMark) => isDrawn(i) && svg(`path.nb-layers-${isMark ? "point" : "dot"}`, { d: `M${x(i)} ${y(i)}h0` })),
  );
}
