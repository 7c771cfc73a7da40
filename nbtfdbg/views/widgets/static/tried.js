// What was tried, with both curves, and the edit that makes that change.

import { button, fill, h, svg } from "./dom.js";
import { counted } from "./format.js";

const PLOT = { left: 52, top: 8, width: 250, height: 62, right: 170, bottom: 20 };

export function trialPlot({ measure, before, after, levels, steps }) {
  const x = (share) => PLOT.left + share * PLOT.width;
  const y = (share) => PLOT.top + (1 - share) * PLOT.height;
  const [width, height] = [x(1) + PLOT.right, y(0) + PLOT.bottom];
  const curve = (name, { label, points, has_diverged, label_height }) => {
    const [across, up] = points.at(-1) ?? [0, 1];
    return svg(
      `g.nb-tried-${name}`,
      svg("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
      has_diverged && svg("path", { d: `M${x(across) - 4} ${y(up) - 4}l8 8m0 -8l-8 8` }),
      svg("text", { x: x(1) + 9, y: y(label_height) + 4 }, label),
    );
  };
  return svg(
    "svg.nb-tried-plot",
    { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": `The ${measure} by step. ${before.label}; ${after.label}` },
    levels.map(([share, label]) => [
      svg("line", { x1: x(0), x2: x(1), y1: y(share), y2: y(share) }),
      svg("text", { x: x(0) - 6, y: y(share) + 4, "text-anchor": "end" }, label),
    ]),
    steps.map(([share, label]) => svg("text", { x: x(share), y: height - 4, "text-anchor": share ? "end" : "start" }, label)),
    svg("text", { x: x(0.5), y: height - 4, "text-anchor": "middle" }, measure),
    curve("before", before),
    curve("after", after),
  );
}

/** The cells of the page's notebook, or null where a front end lets no output add one, as in Colab. */
function notebookOf(panel, element) {
  const shared = panel.model.widget_manager?.context?.model?.sharedModel; // JupyterLab and Notebook 7
  if (shared) {
    return {
      texts: () => shared.cells.map((cell) => cell.getSource()),
      own: () => Number(element.closest(".jp-Cell")?.dataset.windowedListIndex ?? shared.cells.length - 1),
      insert: (index, source) => shared.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } }),
    };
  }
  const classic = window.Jupyter?.notebook;
  if (!classic) return null;
  return {
    texts: () => classic.get_cells().map((cell) => cell.get_text()),
    own: () => classic.get_cells().findIndex((cell) => cell.element[0].contains(element)),
    insert: (index, source) => classic.insert_cell_at_index("code", index).set_text(source),
  };
}

/** Below the cell that it corrects, or below the card's if that one has been changed since. */
function addCell(notebook, { filename, text, original }) {
  const [texts, own] = [notebook.texts().map((each) => each.trim()), notebook.own()];
  const corrected = texts.lastIndexOf(original.trim(), own);
  const above = corrected < 0 ? own : corrected;
  if (texts[above + 1] === text.trim()) return "It is there already.";
  notebook.insert(above + 1, text);
  return above === own ? "Added below this cell. Run it in its place." : `Added below ${filename}. Run it in its place, and then the cells after it.`;
}

/** The clipboard's own interface is refused on plain HTTP, and in a frame that lacks the permission. */
function copy(text, beside) {
  const area = h("textarea.nb-tried-copied", text);
  beside.append(area);
  area.select();
  const isCopied = document.execCommand("copy");
  area.remove();
  return isCopied ? "Copied." : "The browser would not copy it. It is in the finding's .edit.";
}

export function editView(panel, edit) {
  const status = h("span.nb-muted", { role: "status" });
  const actions = h("div.nb-flow");
  const notebook = edit.text !== null && notebookOf(panel, actions);
  const [what, text] = edit.text === null ? ["diff", edit.diff] : ["corrected cell", edit.text];
  const line = ({ sign, number, pieces: [before, change, after] }) =>
    h("div.nb-tried-line", { "data-sign": sign }, h("span.nb-muted", number), h("span", sign), h("span", before, change && h("mark", change), after));
  fill(
    actions,
    notebook && button("Add the corrected cell", "Your own cell stays as it is, and nothing is run", () => fill(status, addCell(notebook, edit))),
    button(`Copy the ${what}`, "To the clipboard", () => fill(status, copy(text, actions))),
    status,
  );
  const more = edit.unlisted > 0 && `, and ${counted(edit.unlisted, "more line")}`;
  return h("div.nb-tried-edit", h("div.nb-tried-diff", h("div.nb-muted", edit.filename, more), edit.lines.map(line)), actions);
}
