// One step's ops side by side in the order in which they ran, each as wide as it was slow.

import { css, inkOn, mix, rgb } from "./colours.js";
import { fill, h, nameLabel, surface } from "./dom.js";
import { bytes, counted, seconds } from "./format.js";

const MOST_NAMED = 3;

export function opTimeline(panel) {
  let data = null;
  let ends = [];
  const heading = h("div.nb-trace-heading");
  const canvas = h("canvas", { role: "img", "aria-label": "The step's ops, each as wide as it was slow" });
  const slowest = h("div.nb-trace-slowest");
  const stage = h("div.nb-stage", canvas);
  const callAt = (event) => ends.findIndex((end) => end >= (event.offsetX / canvas.clientWidth) * ends.at(-1));
  const choose = (op) => panel.select({ tensor: data.names[op] });
  canvas.onclick = (event) => callAt(event) >= 0 && choose(data.ops[callAt(event)]);
  canvas.onpointermove = (event) => {
    const call = callAt(event);
    if (call >= 0) canvas.title = `${data.names[data.ops[call]]}: ${seconds(data.seconds[call])}, ${bytes(data.bytes[call])}`;
  };

  function paint() {
    const { pen, width, height } = surface(canvas);
    if (!data) return;
    const [plain, strong] = ["middle", "negative"].map((name) => rgb(panel.theme(name)));
    const scale = width / ends.at(-1);
    const longest = data.seconds.reduce((a, b) => Math.max(a, b), 0);
    const selected = data.names.findIndex((name) => name.split(":")[0] === panel.selection.tensor?.split(":")[0]);
    const frames = [];
    Object.assign(pen, { font: `10px ${panel.theme("sans")}`, textBaseline: "middle", textAlign: "center" });
    data.ops.forEach((op, call) => {
      const wide = data.seconds[call] * scale;
      const left = ends[call] * scale - wide;
      const colour = mix(plain, strong, 0.22 + 0.7 * (data.seconds[call] / longest));
      Object.assign(pen, { fillStyle: css(colour) }).fillRect(left, 3, wide > 3 ? wide - 1 : wide + 0.3, height - 6);
      const fits = wide > 20 && pen.measureText(data.types[op]).width < wide - 5;
      if (fits) Object.assign(pen, { fillStyle: inkOn(colour) }).fillText(data.types[op], left + wide / 2, height / 2);
      if (op === selected) frames.push([left, 1, Math.max(wide - 1, 1), height - 2]);
    });
    Object.assign(pen, { strokeStyle: panel.theme("text"), lineWidth: 2 });
    frames.forEach((frame) => pen.strokeRect(...frame));
  }

  function show(result) {
    let total = 0;
    const byOp = result.names.map((_, op) => ({ op, time: 0 }));
    data = result;
    ends = Array.from(data.seconds, (time, call) => ((byOp[data.ops[call]].time += time), (total += time)));
    const compiling = data.compileSeconds > 0 ? `, and ${seconds(data.compileSeconds)} of compiling` : "";
    fill(heading, h("b", `Ops of step ${panel.selection.step}`), h("span.nb-muted", `${counted(ends.length, "call")} took ${seconds(total)} in a replay${compiling}`));
    const chip = ({ op, time }) => h("button.nb-chip", { type: "button", onclick: () => choose(op) }, nameLabel(data.names[op]), h("span", seconds(time)));
    fill(slowest, byOp.length > 0 && h("span.nb-muted", "Slowest"), byOp.sort((a, b) => b.time - a.time).slice(0, MOST_NAMED).map(chip));
    stage.hidden = false;
    paint();
  }

  function failed(reason) {
    [data, ends, stage.hidden] = [null, [], true];
    fill(heading, h("span.nb-muted", reason));
    fill(slowest);
  }

  let loadedFor;
  panel.onPaint(canvas, paint);
  return {
    element: h("div.nb-trace-ops", heading, stage, slowest),
    refresh() {
      const { series, step } = panel.selection;
      if (loadedFor === `${series} ${step}`) return paint();
      loadedFor = `${series} ${step}`;
      panel.load("timeline", {}, show, failed);
    },
  };
}
