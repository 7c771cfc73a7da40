// The source of the selected op, with what each line made, and from a line back to its ops.

import { choice, fill, h, nameLabel } from "./dom.js";
import { count, counted, seconds } from "./format.js";

/** Brings an element to the middle of the box that scrolls it, unless all of it is in sight. */
function reveal(box, element) {
  if (!element || !box.clientHeight) return;
  const top = element.offsetTop - box.scrollTop;
  if (top < 0 || top + element.offsetHeight > box.clientHeight) box.scrollTop = element.offsetTop - Math.max(box.clientHeight - element.offsetHeight, 0) / 2;
}

/** Stands for lines that are far away, or that a saved recording or a dump leaves out. */
function gap() {
  return h("div.nb-source-line.nb-source-gap", { title: "Lines are left out here" }, ["", "", "", "⋮", ""].map((text) => h("span", text)));
}

export function mount(root, panel) {
  let frame = 0;
  let place = {};
  let rows = new Map(); // by line number
  let shownFile;
  const bar = h("div.nb-toolbar");
  const code = h("div.nb-source-code");
  const heading = h("div.nb-source-heading");
  const key = h("span.nb-muted", h("span.nb-bad", "✕"), " NaN or Inf, ", h("span.nb-bad", "∇"), " in gradients only");
  const made = h("div.nb-source-ops");
  const notice = h("div.nb-empty", { hidden: true });
  const heads = h("div.nb-source-line.nb-source-heads", ["", "ops", "time", "line", "Click a line to list its ops"].map((text) => h("span", text)));
  fill(root, bar, heads, code, heading, made, notice);
  const inFrame = (params = {}) => (frame ? { ...params, frame } : params);

  /** Also after a change of width, which wraps the lines anew. */
  function scroll() {
    reveal(code, code.querySelector(".nb-source-here"));
    reveal(made, made.querySelector("[aria-current=true]"));
  }

  function row({ lineno, tokens, ops, bad, badGradients }, here) {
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

  function showListing({ frames, forward, here, lines }) {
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
    const kept = lines.filter(Boolean);
    rows = new Map(kept.map((line) => [line.lineno, row(line, here)]));
    fill(code, lines.map((line) => (line ? rows.get(line.lineno) : gap())));
    key.hidden = !kept.some(({ bad, badGradients }) => bad + badGradients > 0);
    const file = frames[frame].place.replace(/:\d+$/, "");
    [code.scrollTop, shownFile] = [file === shownFile ? top : 0, file];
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
      fill(heading, h("b", `Line ${lineno} made ${counted(total, "op")}`), key);
      const more = total > ops.length && h("span.nb-muted", `and ${count(total - ops.length)} more`);
      fill(made, h("div.nb-flow", ops.map(chip), more)).scrollTop = 0;
      reveal(made, made.querySelector("[aria-current=true]"));
    };
    panel.load("line", inFrame(params), show, () => [heading, made].forEach((part) => fill(part)));
  }

  function setReason(reason) {
    for (const part of [bar, heads, code, heading, made]) part.hidden = reason !== null;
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
