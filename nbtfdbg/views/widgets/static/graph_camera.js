// Panning and zooming a drawing, with a minimap for when it does not fit.

import { button, fill, h, svg } from "./dom.js";
import { clamp } from "./format.js";

const MARGIN = 22;
const SIDE = 40; // the margin left and right, which clears the zoom buttons
const [LEGIBLE, COMFORTABLE] = [0.7, 0.9]; // scales: the least that is chosen to fit a picture, and else
const MINIMAP = 96;

export class Camera {
  #x = 0;
  #y = 0;
  #scale = 1;
  #bounds = { x: 0, y: 0, width: 0, height: 0 };
  #pending; // a move that waits for the stage to have a size
  #isPlaced = false; // by the user, so that a resize must leave it alone
  #home;
  #world = svg("g");
  #window = svg("rect.nb-graph-window");
  #minimap = svg("svg.nb-graph-minimap", { "aria-hidden": true });
  #canvas = svg("svg", { role: "img", "aria-label": "The graph" }, this.#world);

  constructor(panel) {
    const zoom = h(
      "div.nb-graph-zoom",
      button("+", "Zoom in (+, or Ctrl and the wheel)", () => this.zoom(1.3), { "aria-label": "Zoom in" }),
      button("−", "Zoom out (-)", () => this.zoom(1 / 1.3), { "aria-label": "Zoom out" }),
      button("Fit", "Fit the whole picture (0)", () => this.fit()),
    );
    this.stage = h("div.nb-stage", this.#canvas, h("div.nb-graph-map", this.#minimap), zoom);
    this.#canvas.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    for (const type of ["pointerdown", "pointermove"]) this.#minimap.addEventListener(type, (event) => event.buttons && this.#jump(event));
    panel.onPaint(this.stage, () => this.#move(this.#pending ?? (this.#isPlaced ? () => {} : this.#home)));
  }

  get world() {
    return this.#world;
  }

  show(drawing, bounds, boxes) {
    this.#bounds = bounds;
    fill(this.#world, drawing);
    const { x, y, width, height } = bounds;
    const scale = MINIMAP / Math.max(width, height, 1);
    const sizes = { viewBox: `${x} ${y} ${width} ${height}`, width: Math.max(width * scale, 28), height: Math.max(height * scale, 28), preserveAspectRatio: "none" };
    Object.entries(sizes).forEach((pair) => this.#minimap.setAttribute(...pair));
    const dots = boxes.filter(({ kind }) => kind !== "frame").map(({ x, y, width, height, state }) => svg("rect", { x, y, width, height, "data-state": state }));
    fill(this.#minimap, dots, this.#window);
    this.#move(() => {});
  }

  /** Shows everything if it stays readable, and else the surroundings of `box` or the top. */
  frame(box) {
    this.#isPlaced = false;
    this.#home = () => {
      this.#scale = this.#fitting() < LEGIBLE ? COMFORTABLE : Math.min(this.#fitting(), 1.1);
      this.#centre(box ?? { ...this.#bounds, height: 0 });
      this.#fillStage();
    };
    this.#move(this.#home);
  }

  fit() {
    this.#place(() => {
      this.#scale = Math.min(this.#fitting(), 1.1);
      this.#centre(this.#bounds);
    });
  }

  /** Keeps a box where it was on the screen, though the layout has moved it. */
  hold(before, after) {
    this.#place(() => {
      this.#x += (before.x + before.width / 2 - after.x - after.width / 2) * this.#scale;
      this.#y += (before.y - after.y) * this.#scale;
    });
  }

  /** Pans no further than it takes to see `box`. Of one that is too large, its top left shows. */
  reveal({ x, y, width, height }) {
    this.#place(() => {
      const shift = (start, length, room) => Math.max(Math.min(0, room - MARGIN - start - length), MARGIN - start);
      this.#x += shift(this.#x + x * this.#scale, width * this.#scale, this.stage.clientWidth);
      this.#y += shift(this.#y + y * this.#scale, height * this.#scale, this.stage.clientHeight);
    });
  }

  visit(box) {
    this.#place(() => this.#centre(box));
  }

  pan(right, down) {
    this.#place(() => ([this.#x, this.#y] = [this.#x + right, this.#y + down]));
  }

  zoom(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    this.#place(() => {
      const change = clamp(this.#scale * factor, Math.min(this.#fitting(), 0.3), 3) / this.#scale;
      [this.#x, this.#y, this.#scale] = [x + (this.#x - x) * change, y + (this.#y - y) * change, this.#scale * change];
    });
  }

  #fitting() {
    const { clientWidth, clientHeight } = this.stage;
    return Math.max(Math.min((clientWidth - 2 * SIDE) / (this.#bounds.width || 1), (clientHeight - 2 * MARGIN) / (this.#bounds.height || 1)), 0.001);
  }

  #centre({ x, y, width, height }) {
    this.#x = this.stage.clientWidth / 2 - (x + width / 2) * this.#scale;
    this.#y = this.stage.clientHeight / 2 - (y + height / 2) * this.#scale;
  }

  /** Leaves no empty side while the other is cut off. */
  #fillStage() {
    const along = (offset, start, length, room, margin) => {
      const [first, last] = [margin - start * this.#scale, room - margin - (start + length) * this.#scale];
      return last >= first ? (first + last) / 2 : clamp(offset, last, first);
    };
    this.#x = along(this.#x, this.#bounds.x, this.#bounds.width, this.stage.clientWidth, SIDE);
    this.#y = along(this.#y, this.#bounds.y, this.#bounds.height, this.stage.clientHeight, MARGIN);
  }

  #place(change) {
    if (this.#pending) return;
    this.#isPlaced = true;
    this.#move(change);
  }

  #move(change) {
    const { clientWidth, clientHeight } = this.stage;
    this.#pending = clientWidth ? undefined : this.#home;
    if (!clientWidth || !change) return;
    change();
    this.#world.setAttribute("transform", `translate(${this.#x} ${this.#y}) scale(${this.#scale})`);
    const seen = { x: -this.#x / this.#scale, y: -this.#y / this.#scale, width: clientWidth / this.#scale, height: clientHeight / this.#scale };
    Object.entries(seen).forEach((pair) => this.#window.setAttribute(...pair));
    const { x, y, width, height } = this.#bounds;
    this.#minimap.parentNode.hidden = seen.x <= x && seen.y <= y && seen.x + seen.width >= x + width && seen.y + seen.height >= y + height;
  }

  #drag(start) {
    if (start.button) return;
    let last = start;
    const dragging = new AbortController();
    const move = (event) => {
      if (last === start && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < 4) return;
      this.#canvas.setPointerCapture(event.pointerId); // which also keeps the drag from ending in a click on a box
      this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    window.addEventListener("pointermove", move, { signal: dragging.signal });
    for (const type of ["pointerup", "pointercancel"]) window.addEventListener(type, () => dragging.abort(), { signal: dragging.signal });
  }

  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // The wheel alone scrolls the notebook.
    event.preventDefault();
    const { left, top } = this.stage.getBoundingClientRect();
    this.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 200), event.clientX - left, event.clientY - top);
  }

  #jump(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.#minimap.getScreenCTM().inverse());
    this.visit({ x, y, width: 0, height: 0 });
  }
}
