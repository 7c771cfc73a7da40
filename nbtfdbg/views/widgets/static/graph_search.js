// The graph's search box, and its list of matches.

import { fill, h, nameLabel } from "./dom.js";
import { clamp, count } from "./format.js";

/** `pick` is given the tensor that stands for the chosen op. */
export function searchBox(panel, pick) {
  let matches = [];
  let at = 0;
  let answered = ""; // the text that `matches` are for
  let isPickDue = false;
  const list = h("div.nb-graph-matches", { role: "listbox", hidden: true, onmousedown: (event) => event.preventDefault() });
  const input = h("input.nb-input", { type: "search", placeholder: "Find op", "aria-label": "Find an op by name or type", spellcheck: "false", oninput: search, onkeydown, onblur: () => (list.hidden = true) });

  function search() {
    const text = input.value;
    isPickDue = false;
    if (!text.trim()) return (list.hidden = true);
    panel.load("search", { text }, (found) => {
      if (text !== input.value) return;
      [matches, answered] = [found.matches, text];
      const rows = matches.map((match) => h("div", { role: "option", onclick: () => choose(match) }, nameLabel(match.name), h("span.nb-muted", match.type)));
      const rest = found.count - matches.length;
      fill(list, rows, (rest > 0 || !rows.length) && h("div.nb-muted", rest ? `and ${count(rest)} more` : "No op has that in its name or type."));
      list.hidden = document.activeElement !== input;
      highlight(0);
      if (isPickDue) choose(matches[0]);
    });
  }

  function highlight(wanted) {
    at = clamp(wanted, 0, matches.length - 1);
    matches.forEach((_, i) => list.children[i].setAttribute("aria-selected", i === at));
    if (matches.length) list.scrollTop = list.children[at].offsetTop - list.clientHeight / 2;
  }

  function choose(match) {
    if (!match) return;
    input.value = "";
    input.closest(".nbtfdbg").focus({ preventScroll: true });
    pick(match.tensor);
  }

  function onkeydown(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (by) {
      event.preventDefault();
      highlight(at + by);
    } else if (event.key === "Enter" && answered === input.value) choose(matches[at]);
    else if (event.key === "Enter") isPickDue = true;
  }

  return { element: h("div.nb-graph-search", input, list), focus: () => input.focus() };
}
