// The source of the selected op, with what each line made, and from a line back to its ops.

import { choice, fill, h, nameLabel } from "./dom.js";
import { count, counted, seconds } from "./format.js";

export function mount(root, panel) {
  let frame = 0;
  let place = {};
  let rows = new Map(); // by line number
  let shownFile;
  let isScrollDue = false;
  const bar = h("div.nb-toolbar");
  const code = h("div.nb-source-code");
  const made = h("div.nb-source-ops");
  const notice = h("div.nb-empty", { hidden: true });
  const heads = h("div.nb-source-line.nb-source-heads", ["", "ops", "time", "line", ""].map((text) => h("span", text)));
  fill(root, bar, heads, code, made, notice);
  const inFrame = (params = {}) => (frame ? { ...params, frame } : params);

  function scroll() {
    const here = code.querySelector(".nb-source-here");
    if (!isScrollDue || !here || !code.clientHeight) return;
    const top = here.offsetTop - code.scrollTop;
    if (top < 0 || top > code.clientHeight - 24) code.scrollTop = here.offsetTop - code.clientHeight / 2;
    isScrollDue = false;
  }

  function row({ tokens, ops, bad, badGradients }, lineno, here) {
    const indent = (tokens[0]?.[1] ?? "").match(/^ */)[0].length;
    const attributes = ops ? { role: "button", tabindex: 0, onclick: () => loadLine({ lineno }), onkeydown: (event) => event.key === "Enter" && loadLine({ lineno }) } : {};
    return h(
      `div.nb-source-line${lineno === here ? ".nb-source-here" : ""}`,
      attributes,
      h("span.nb-bad", { title: `NaN or Inf in ${counted(bad, "op")} of this line, and ${count(badGradients)} of its gradient` }, bad ? "✕" : badGradients > 0 && "∇"),
      h("span", ops > 0 && count(ops)),
      h("span"),
      h("span", lineno),
      h("span", { style: `--hang:${Math.min(indent, 12) + 2}ch` }, tokens.map(([kind, text]) => (kind ? h(`span.nb-source-${kind}`, text) : text))),
    );
  }

  function showListing({ frames, forward, first, here, lines }) {
    setReason(null);
    const options = frames.map((each, i) => [i, `${i ? "from " : ""}${each.place}${each.function === "<module>" ? "" : ` in ${each.function}`}`]);
    const choose = (chosen) => load((frame = chosen));
    const top = code.scrollTop;
    fill(
      bar,
      h("b", nameLabel(place.tensor)),
      h("span.nb-muted", forward ? ["is in the gradient of ", h("span.nb-mono", forward), ", made at"] : "was made at"),
      options.length > 1 ? choice("Frame", options, frame, choose) : h("span.nb-mono", options[0][1]),
    );
    rows = new Map(lines.map((line, i) => [first + i, row(line, first + i, here)]));
    fill(code, [...rows.values()]);
    const file = frames[frame].place.replace(/:\d+$/, "");
    [code.scrollTop, shownFile, isScrollDue] = [file === shownFile ? top : 0, file, true];
    scroll();
  }

  function showTimes(times) {
    const most = Math.max(...times.map(([, time]) => time));
    for (const [lineno, time] of times) {
      const cell = rows.get(lineno)?.children[2];
      if (cell && time) fill(cell, seconds(time)).style.setProperty("--share", `${(100 * time) / most}%`);
    }
  }

  function loadLine(params) {
    const chip = ({ name, type, isBad }) =>
      h("button.nb-chip", { type: "button", title: type, "aria-current": name === place.tensor, onclick: () => panel.select({ tensor: name }) }, isBad && h("span.nb-bad", "✕"), nameLabel(name));
    const show = ({ lineno, ops, count: total }) => {
      rows.forEach((element, number) => element.setAttribute("aria-current", number === lineno));
      const more = total > ops.length && h("span.nb-muted", `and ${count(total - ops.length)} more`);
      fill(made, h("div.nb-flow", h("b", `Line ${lineno} made ${counted(total, "op")}`), ops.map(chip), more));
    };
    panel.load("line", inFrame(params), show, () => fill(made));
  }

  function setReason(reason) {
    for (const part of [bar, heads, code, made]) part.hidden = reason !== null;
    Object.assign(notice, { hidden: reason === null, textContent: reason });
  }

  function load() {
    panel.load("listing", inFrame(), showListing, setReason);
    loadLine();
    panel.load("times", inFrame(), showTimes, () => {}); // Not every run can be timed.
  }

  function refresh() {
    const [before, now] = [place, (place = panel.selection)];
    if (before.tensor !== now.tensor) frame = 0;
    if (["tensor", "step", "series"].some((field) => before[field] !== now[field])) load();
  }

  panel.onPaint(code, scroll);
  return { refresh };
}
