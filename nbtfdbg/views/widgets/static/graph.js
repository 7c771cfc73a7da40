// The graph explorer. The kernel chooses, lays out and draws; this places the drawing and acts on clicks.

import { button, choice, download, fill, h, nameLabel, svg } from "./dom.js";
import { count, counted } from "./format.js";
import { Camera } from "./graph_camera.js";
import { searchBox } from "./graph_search.js";

const COLOURS = [["health", "Health"], ["time", "Time"], ["memory", "Memory"]];
const NEW_PICTURES = ["nearby", "whole", "cause", "upstream", "downstream", "path"];
const PAN = 70;

const built = (element) => (Array.isArray(element) ? svg(element[0], element[1], element.slice(2).map(built)) : element);
const opOf = (tensor) => tensor?.split(":")[0];

export function mount(root, panel) {
  let view = null;
  let boxes = new Map();
  let isPicking = false; // the other end of a path
  let finding = panel.siblings.some(({ name }) => name === "card") ? 0 : null; // the one that the card shows
  let edits = panel.model.get("_graph_edits");
  const camera = new Camera(panel);
  const search = searchBox(panel, pick);
  const controls = h("div.nb-graph-controls");
  const notice = h("div.nb-graph-notice", { role: "status", hidden: true });
  const facts = h("div.nb-graph-facts");
  camera.stage.append(notice);
  camera.stage.addEventListener("click", click);
  fill(root, h("div.nb-toolbar", search.element, controls), camera.stage, facts);

  function click(event) {
    const { action, target } = event.target.closest("[data-action]")?.dataset ?? {};
    if (action === "select" && event.detail === 2) change("nearby", target);
    else if (action === "select") pick(target, event.shiftKey);
    else if (action === "visit") camera.visit(boxes.get(target));
    else if (action) change(action, target);
  }

  function pick(tensor, isPathEnd = false) {
    if ((isPicking || isPathEnd) && panel.selection.tensor) change("path", tensor);
    else if (tensor === panel.selection.tensor && !boxes.has(opOf(tensor))) change("nearby");
    else select(tensor);
  }

  /** Within a loop, the picture stays in its pass. */
  const select = (tensor) => panel.select({ tensor, ...(tensor !== panel.selection.tensor && { iteration: view?.iteration ?? null }) });

  function setPicking(is) {
    isPicking = is && Boolean(view?.op);
    say(isPicking && "Now click the op at the path's other end, or find it by name.");
    if (view) showFacts();
  }

  function say(text) {
    fill(notice, text).hidden = !text;
  }

  function change(action, target = null) {
    const done = (next) => {
      show(next, action, target);
      panel.model.set("_graph_edits", ++edits);
      panel.model.save_changes();
    };
    setPicking(false);
    panel.load("change", { action, target }, done, say);
  }

  function show(next, action, target) {
    const [before, last] = [boxes, view];
    [view, boxes] = [next, new Map(next.boxes.map((box) => [box.id, box]))];
    camera.show(built(view.drawing), view.bounds, view.boxes);
    const isNewOp = view.op?.name !== last?.op?.name;
    const selected = boxes.get(view.op?.name);
    const held = [target, view.op?.name, last?.op?.name, ...boxes.keys()].find((id) => before.has(id) && boxes.has(id));
    const isReplaced = view.mode === "nearby" && isNewOp && !before.has(view.op?.name);
    if (!held || isReplaced || NEW_PICTURES.includes(action)) camera.frame(selected);
    else {
      camera.hold(before.get(held), boxes.get(held));
      if (action === "toggle") camera.reveal(boxes.get(held));
      else if (action?.startsWith("grow")) revealAdded(before, boxes.get(held));
      else if (isNewOp && selected) before.has(selected.id) ? camera.reveal(selected) : camera.visit(selected);
    }
    highlight();
    showControls();
    showFacts();
    if (!isPicking) say(view.problem ?? (!view.boxes.length && (view.total ? "No op is chosen. Try Whole." : "This graph has no ops yet.")));
  }

  function revealAdded(before, held) {
    for (const box of boxes.values()) if (!before.has(box.id)) camera.reveal(box);
    camera.reveal(held);
  }

  function highlight() {
    const name = opOf(panel.selection.tensor);
    for (const box of camera.world.querySelectorAll("[data-action=select]")) box.setAttribute("aria-current", opOf(box.dataset.target) === name);
    for (const wire of camera.world.querySelectorAll("[data-source]")) wire.classList.toggle("nb-graph-near", [wire.dataset.source, wire.dataset.sink].includes(name));
    camera.world.querySelector(".nb-graph-ring")?.remove();
    if (!boxes.has(name)) return;
    const { x, y, width, height } = boxes.get(name);
    const ring = svg("rect.nb-graph-ring", { x: x - 3, y: y - 3, width: width + 6, height: height + 6, rx: 9 });
    camera.world.querySelector("[aria-current=true]").before(ring);
  }

  function showControls() {
    const mode = (name, label, title, disabled = false) => button(label, title, () => change(name, name === "cause" ? finding : null), { "aria-pressed": view.mode === name, disabled });
    const save = () => panel.load("export", {}, (text) => download("graph.svg", text, "image/svg+xml"));
    fill(
      controls,
      h(
        "span.nb-graph-modes",
        mode("nearby", "Nearby", "The ops around the selected one (or double-click an op)", !view.op),
        view.hasCause && mode("cause", "Cause", "The ops from the fault to what it spoiled"),
        mode("whole", "Whole", "The whole graph, folded by layer or name scope"),
      ),
      view.gradients !== null && button("Gradients", "Show or hide the backward pass (g)", toggleGradients, { "aria-pressed": view.gradients }),
      view.colour && choice("Colour by", COLOURS, view.colour, (colour) => change("colour", colour)),
      button("SVG", "Save this picture as SVG", save),
    );
  }

  function toggleGradients() {
    change("gradients", !view?.gradients);
  }

  function showFacts() {
    const { op } = view;
    const shown = h("span.nb-muted.nb-graph-count", { title: "In Python, these are the widget's .ops" }, view.count < view.total && `${count(view.count)} of `, counted(view.total, "op"));
    if (!op) {
      const key = (kind, text) => view.boxes.some((box) => box.kind === kind) && h("span.nb-graph-key", { "data-kind": kind }, text);
      const keys = [key("scope", "▸ scope"), key("input", "input"), key("variable", "variable"), key("unsupported", "cannot run here")];
      return fill(facts, h("div", h("span", `Click an op to see its inputs and paths${keys[0] ? ", or a ▸ scope to open it" : ""}. Drag to move.`)), h("div", keys, h("span.nb-spacer"), shown));
    }
    const chip = ({ tensor, constant }) => h("button.nb-chip", { type: "button", title: tensor, onclick: () => pick(tensor) }, constant === null ? nameLabel(tensor) : h("span.nb-mono", constant));
    const about = [view.iteration && `iteration ${view.iteration.join(", ")}`, op.type, op.result, op.source, ...op.attributes].filter(Boolean).join(" · ");
    fill(
      facts,
      h("div", h("b", nameLabel(op.name)), h("span.nb-muted.nb-graph-about", { title: about }, about), shown),
      h(
        "div",
        button("↑ Upstream", "Everything that this op depends on", () => change("upstream")),
        button("↓ Downstream", "Everything that depends on this op", () => change("downstream")),
        button("Path to…", "The ops between this one and another (p, or Shift and a click)", () => setPicking(!isPicking), { "aria-pressed": isPicking }),
        h("span.nb-graph-inputs", op.inputs.length > 0 && h("span.nb-muted", "Inputs"), op.inputs.map(chip), op.moreInputs > 0 && h("span.nb-muted", `+${count(op.moreInputs)}`)),
      ),
    );
  }

  function refresh(action) {
    highlight();
    panel.load("view", edits ? { edits, finding } : {}, (next) => show(next, action));
  }

  panel.model.on("change:_graph_edits", () => {
    if (panel.model.get("_graph_edits") === edits) return;
    edits = panel.model.get("_graph_edits");
    refresh("nearby");
  });

  const step = (field) => () => view?.op?.[field] && select(view.op[field]);
  const grow = (action) => () => view?.op && change(action, view.op.name);
  const pan = (right, down) => ["Graph: move", () => camera.pan(right * PAN, down * PAN)];
  return {
    refresh: () => refresh(),
    turnTo: (number) => (finding = number),
    escape: () => isPicking && (setPicking(false), true),
    keys: {
      u: ["Graph: select a producer, a user", step("producer")],
      d: ["Graph: select a producer, a user", step("user")],
      U: ["Graph: show more inputs, users", grow("grow_up")],
      D: ["Graph: show more inputs, users", grow("grow_down")],
      s: ["Graph: find an op", search.focus],
      p: ["Graph: path to another op", () => setPicking(!isPicking)],
      g: ["Graph: gradients on or off", toggleGradients],
      "+": ["Graph: zoom in, out, to fit", () => camera.zoom(1.3)],
      "-": ["Graph: zoom in, out, to fit", () => camera.zoom(1 / 1.3)],
      0: ["Graph: zoom in, out, to fit", () => camera.fit()],
      ArrowLeft: pan(1, 0),
      ArrowRight: pan(-1, 0),
      ArrowUp: pan(0, 1),
      ArrowDown: pan(0, -1),
    },
  };
}
