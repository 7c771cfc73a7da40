// The step timeline: the loss, the selected tensor's range, the findings, and which steps have values.

import { button, choice, fill, h, nameLabel, surface } from "./dom.js";
import { clamp, count, counted, ends, number, ticks } from "./format.js";

const LEFT = 52;
const RIGHT = 14;
const AXIS = 17;
const LOGARITHMIC_FROM = 1000; // ratio of the largest value to the smallest

/** From a value to a share of the lane's height. */
function scaleOf({ low, high }) {
  const least = Math.min(...low.filter(Number.isFinite));
  const most = Math.max(...high.filter(Number.isFinite));
  const sizes = [...low, ...high].map(Math.abs).filter((size) => size > 0).sort((a, b) => a - b);
  const usual = sizes[sizes.length >> 2];
  let bend = (value) => value / 2; // Halved, or the width of the range could overflow.
  if (least > 0 && most / least > LOGARITHMIC_FROM) bend = Math.log;
  else if (sizes.at(-1) / usual > LOGARITHMIC_FROM) bend = (value) => Math.asinh(value / usual);
  const share = (value) => (bend(value) - bend(least)) / (bend(most) - bend(least));
  return { least, most, share: most > least ? share : () => 0.5 };
}

export function mount(root, panel) {
  let data;
  let loadedFor;
  const canvas = h("canvas", { role: "img", "aria-label": "The loss and the selected tensor's range, by step", title: "Click or drag to choose a step" });
  const box = h("input.nb-input", { type: "number", min: 0, "aria-label": "Step", onchange: () => go(Math.round(box.valueAsNumber || 0)) });
  const total = h("span.nb-muted");
  const legend = h("span.nb-steps-legend");
  const series = h("span.nb-steps-series");
  const go = (step, replace) => data && panel.select({ step: clamp(step, 0, data.count - 1) }, replace);
  const by = (steps) => () => go(panel.selection.step + steps);
  const buttons = [
    button("«", "First step", by(-Infinity), { "aria-label": "First step" }),
    button("‹", "Previous step ([)", by(-1), { "aria-label": "Previous step" }),
    button("›", "Next step (])", by(1), { "aria-label": "Next step" }),
    button("»", "Last step", by(Infinity), { "aria-label": "Last step" }),
  ];
  const controls = h("span.nb-group", buttons.slice(0, 2), box, buttons.slice(2));
  fill(root, h("div.nb-toolbar", h("b", "Step"), controls, total, legend, series), h("div.nb-stage", canvas));

  const xOf = (step) => LEFT + ((step + 0.5) / data.count) * (canvas.clientWidth - LEFT - RIGHT);
  const stepAt = (event) => Math.floor(((event.offsetX - LEFT) / (canvas.clientWidth - LEFT - RIGHT)) * data.count);
  canvas.onpointerdown = (event) => {
    if (!data) return;
    canvas.setPointerCapture(event.pointerId);
    go(data.marks.find((step) => Math.abs(xOf(step) - event.offsetX) < 5) ?? stepAt(event));
  };
  canvas.onpointermove = (event) => canvas.hasPointerCapture(event.pointerId) && go(stepAt(event), true);

  /** Calls `draw(left, width)` for each stretch of points whose flag is set. */
  function stretches(flags, draw) {
    for (let start = flags.indexOf(1); start >= 0; ) {
      const end = flags.indexOf(0, start) < 0 ? flags.length : flags.indexOf(0, start);
      const [left, right] = [start, end].map((point) => xOf(Math.min(point * data.stride, data.count) - 0.5));
      draw(left, Math.max(right - left, 2));
      start = flags.indexOf(1, end);
    }
  }

  function paintLane(pen, lane, top, height, colour) {
    pen.fillStyle = panel.theme("shade");
    pen.fillRect(LEFT, top, canvas.clientWidth - LEFT - RIGHT, height);
    if (!lane) return;
    if (lane.note) Object.assign(pen, { fillStyle: panel.theme("muted"), textAlign: "left" }).fillText(lane.note, LEFT + 8, top + height / 2, canvas.clientWidth - LEFT - RIGHT - 16);
    stretches(lane.is_bad, (left, width) => {
      Object.assign(pen, { fillStyle: panel.theme("nan"), globalAlpha: width > 6 ? 0.14 : 0.6 }).fillRect(left, top, width, height);
      Object.assign(pen, { fillStyle: panel.theme("bad"), globalAlpha: 1, textAlign: "center" });
      // The label keeps to the roomier side of the cursor, if that would strike through it.
      const [cursor, middle] = [xOf(panel.selection.step), left + width / 2];
      const [from, to] = Math.abs(cursor - middle) > 40 ? [left, left + width] : cursor < middle ? [cursor, left + width] : [left, cursor];
      if (to - from > 80) pen.fillText("✕ NaN or Inf", (from + to) / 2, top + height / 2);
      else if (to - from > 14) pen.fillText("✕", (from + to) / 2, top + height / 2);
    });
    const { least, most, share } = scaleOf(lane);
    if (!(least <= most)) return;
    const yOf = (value) => top + 3 + (1 - share(value)) * (height - 6);
    Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 1.25, lineJoin: "round" });
    let points = [];
    [...lane.low, NaN].forEach((low, i) => {
      if (Number.isFinite(low)) return points.push([xOf((i + 0.5) * data.stride - 0.5), yOf(low), yOf(lane.high[i])]);
      if (lane.sampled && i < lane.low.length && !lane.is_bad[i]) return; // The line goes on to the next sample.
      const outline = new Path2D();
      points.forEach(([x, y]) => outline.lineTo(x, y));
      points.toReversed().forEach(([x, , y]) => outline.lineTo(x, y));
      Object.assign(pen, { globalAlpha: 0.22 }).fill(outline);
      Object.assign(pen, { globalAlpha: 1 }).stroke(outline);
      if (points.length === 1 || data.count <= 40 || lane.sampled) points.forEach(([x, ...ys]) => ys.forEach((y) => pen.fillRect(x - 1.5, y - 1.5, 3, 3)));
      points = [];
    });
    Object.assign(pen, { fillStyle: panel.theme("muted"), textAlign: "right" });
    const [bottom, peak] = ends(least, most, 2);
    pen.fillText(peak, LEFT - 5, most > least ? top + 6 : top + height / 2, LEFT - 8);
    if (most > least) pen.fillText(bottom, LEFT - 5, top + height - 5, LEFT - 8);
  }

  function paint() {
    if (!data) return;
    const { pen, width, height } = surface(canvas);
    Object.assign(pen, { font: `10px ${panel.theme("sans")}`, textBaseline: "middle" });
    const lanes = [[data.loss, "accent"], [data.tensor, "positive"]].filter(([lane]) => lane);
    const bottom = height - AXIS;
    const each = (bottom - 6) / Math.max(lanes.length, 1);
    (lanes.length ? lanes : [[null, "muted"]]).forEach(([lane, colour], i) => paintLane(pen, lane, 6 + i * each, each - 3, panel.theme(colour)));
    pen.fillStyle = panel.theme("muted");
    if (data.kept.includes(0)) stretches(data.kept, (left, length) => pen.fillRect(left, bottom - 2, length, 3));
    const cursor = xOf(panel.selection.step);
    pen.textAlign = "center";
    for (const step of ticks(0, data.count - 1, width / 90, 1)) if (Math.abs(xOf(step) - cursor) > 36) pen.fillText(count(step), xOf(step), bottom + 8);
    pen.fillStyle = panel.theme("nan");
    for (const x of data.marks.map(xOf)) pen.fill(new Path2D(`M${x - 5} 0h10l-5 8z`));
    const label = count(panel.selection.step);
    const half = pen.measureText(label).width / 2 + 5;
    const centre = Math.min(cursor, width - half - 2);
    pen.fillStyle = panel.theme("text");
    pen.fillRect(cursor - 0.75, 6, 1.5, bottom - 4);
    pen.beginPath();
    pen.roundRect(centre - half, bottom + 1, 2 * half, 13, 4);
    pen.fill();
    Object.assign(pen, { fillStyle: panel.theme("back") }).fillText(label, centre, bottom + 8);
  }

  function show() {
    const { step } = panel.selection;
    const { loss, tensor } = data;
    Object.assign(box, { value: step, max: data.count - 1 });
    buttons.forEach((each, i) => (each.disabled = step === (i < 2 ? 0 : data.count - 1)));
    canvas.parentElement.hidden = data.count < 2;
    total.textContent = `of ${count(data.count)}`;
    const value = loss && data.stride === 1 && Number.isFinite(loss.low[step]) && h("span.nb-mono", `= ${number(loss.low[step])}`);
    fill(
      legend,
      loss && h("span", h("i.nb-steps-loss", { hidden: data.count < 2 }), nameLabel(loss.name), value),
      tensor && data.count > 1 && h("span", { title: "Its least and greatest finite elements" }, h("i.nb-steps-range"), nameLabel(tensor.name)),
      tensor?.sampled?.pending > 0 && !tensor.sampled.isQuick && h("button.nb-link.nb-steps-fixed", { type: "button", title: "Each step takes a replay", onclick: () => measure() }, `Measure ${counted(tensor.sampled.pending, "step")}`),
      data.marks.length > 0 && data.count > 1 && h("span.nb-steps-fixed", h("span.nb-bad", "▼"), "finding"),
      data.kept.includes(0) && h("span.nb-steps-fixed", h("i.nb-steps-kept"), "has values"),
    );
    paint();
  }

  /** Asks for a portion at a time, so that clicks and cells get their turn in between. */
  function measure(isAsked = true) {
    const { sampled, name } = data.tensor ?? {};
    if (!sampled?.pending || !(isAsked || sampled.isQuick) || data.count < 2) return;
    const course = data;
    panel.load("samples", { name }, (lane) => {
      if (data !== course) return;
      data.tensor = lane;
      show();
      measure(isAsked);
    });
  }

  function refresh() {
    const { series: number, tensor, step } = panel.selection;
    if (data) show();
    if (loadedFor === `${number} ${tensor}` && !(step >= data?.count)) return;
    loadedFor = `${number} ${tensor}`;
    panel.load("course", {}, (result) => {
      data = result;
      const options = data.series.map((each) => [each.number, `${each.label} (${counted(each.count, "step")})`]);
      const choose = (wanted) => panel.load("entry", { series: wanted }, (place) => panel.select(place));
      fill(series, options.length > 1 && choice("Runs that fetched", options, number, choose));
      show();
      measure(false);
    });
  }

  function revise() {
    loadedFor = undefined;
    refresh();
  }

  panel.onPaint(canvas, paint);
  return { refresh, revise, measured: revise, keys: { "[": ["Previous, next step", by(-1)], "]": ["Previous, next step", by(1)] } };
}
