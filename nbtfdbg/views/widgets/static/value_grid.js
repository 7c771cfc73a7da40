// The plane on screen: zooming, panning and pointing, and fetching the tile for what is in sight.

import { h, surface } from "./dom.js";
import { clamp, exact, position } from "./format.js";
import { same } from "./kernel.js";
import { DIGIT_LINE, paintPlane, widthOfDigits } from "./value_paint.js";
import { axisOf, indexAt } from "./value_plane.js";

const MARGINS = { top: 20, right: 12, bottom: 8 };
const DIGIT_CELL = [22, 66]; // height and width of a cell that is zoomed in to its digits
const LEAST_DIGIT_CELL = [15, 40];
const LARGEST_CELL = [32, 96];
const TEXT_WIDTH = 150;

export class Grid {
  canvas = h("canvas", { role: "img", "aria-label": "The tensor's elements" });
  isImage = false;
  #tip = h("div.nb-value-tip", { hidden: true });
  #uniform = h("div.nb-value-uniform", { hidden: true });
  element = h("div.nb-stage", this.canvas, this.#uniform, this.#tip);
  #panel;
  #hooks;
  #view = null;
  #detail = null; // a finer tile of part of the plane
  #asked = null;
  #zoom = 1;
  #centre = [0, 0];
  #selected = null;
  #markers = [];

  /** `hooks`: `fetch(window, show)` gets a tile, `pick(window)` selects, `painted()` follows a paint. */
  constructor(panel, hooks) {
    this.#panel = panel;
    this.#hooks = hooks;
    panel.onPaint(this.canvas, () => this.paint());
    this.#listen();
  }

  /** The camera stays if the plane has the same size, as it has from step to step. */
  show(view) {
    if (view && !same(view.size, this.#view?.size)) [this.#zoom, this.#centre] = [1, view.size.map((size) => size / 2)];
    [this.#view, this.#detail, this.#asked] = [view, null, null];
    this.#tip.hidden = true;
  }

  select(cell) {
    const isNew = !same(cell, this.#selected);
    this.#selected = cell;
    if (cell && isNew && this.canvas.clientWidth) {
      const [top, bottom, left, right] = this.#camera().window;
      if (cell[0] <= top || cell[0] >= bottom - 1) this.#centre[0] = cell[0] + 0.5;
      if (cell[1] <= left || cell[1] >= right - 1) this.#centre[1] = cell[1] + 0.5;
    }
    this.paint();
  }

  get isZoomed() {
    return this.#zoom > 1;
  }

  /** Zooms about `anchor`, a cell that keeps its place; or else on to the selected cell. */
  zoomBy(factor, anchor) {
    if (!this.#view) return;
    const before = this.#camera();
    this.#zoom = clamp(this.#zoom * factor, 1, before.deepest);
    const { cell } = this.#camera();
    if (anchor) this.#centre = anchor.map((at, i) => at + ((before.centre[i] - at) * before.cell[i]) / cell[i]);
    else this.#centre = this.#selected?.map((at) => at + 0.5) ?? (factor === Infinity && before.zoom === 1 ? [0, 0] : before.centre);
    this.paint();
  }

  /** Heights and widths: the `least` that show digits, those when zoomed to `digits`, and the `largest`. */
  #cellSizes() {
    const { hasTexts, dtype, digits: precision, tile } = this.#view;
    const lines = DIGIT_LINE * (tile.shape[2] - 1);
    const isText = hasTexts && dtype !== "bool";
    const needed = hasTexts ? 0 : widthOfDigits(this.#view);
    const digits = [DIGIT_CELL[0] + lines, isText ? TEXT_WIDTH : Math.max(DIGIT_CELL[1], needed)];
    return {
      least: [LEAST_DIGIT_CELL[0] + lines, Math.max(LEAST_DIGIT_CELL[1], precision > 4 || dtype.includes("int") ? needed : 0)],
      digits,
      largest: [LARGEST_CELL[0] + lines, Math.max(LARGEST_CELL[1], isText ? 1.6 * TEXT_WIDTH : needed)],
    };
  }

  #camera() {
    const { size, facet } = this.#view;
    const left = 16 + 6.5 * String(Math.max(...this.#view.shape, 10)).length;
    const room = [this.canvas.clientHeight - MARGINS.top - MARGINS.bottom, this.canvas.clientWidth - left - MARGINS.right].map((each) => Math.max(each, 1));
    const { digits, largest } = this.#cellSizes();
    let fitted = size.map((count, i) => Math.min(room[i] / count, largest[i]));
    const isPictorial = this.isImage || (axisOf(this.#view, "facets") && facet[0] * facet[1] > 1);
    if (isPictorial) fitted = fitted.map(() => Math.min(...fitted));
    const cell = fitted.map((each, i) => Math.max(each, Math.min(each * this.#zoom, digits[i])));
    const spans = size.map((count, i) => Math.min(room[i] / cell[i], count));
    const centre = (this.#centre = this.#centre.map((at, i) => clamp(at, spans[i] / 2, size[i] - spans[i] / 2)));
    const first = centre.map((at, i) => at - spans[i] / 2);
    const box = { top: MARGINS.top, left, height: spans[0] * cell[0], width: spans[1] * cell[1] };
    if (isPictorial) box.left += (room[1] - box.width) / 2;
    return {
      cell,
      centre,
      box,
      zoom: this.#zoom,
      deepest: Math.max(1, ...fitted.map((each, i) => digits[i] / each)),
      isWhole: spans.map((span, i) => span > size[i] - 1e-6),
      window: first.flatMap((at, i) => [Math.max(Math.floor(at), 0), Math.min(Math.ceil(at + spans[i]), size[i])]),
      y: (row) => box.top + (row - first[0]) * cell[0],
      x: (column) => box.left + (column - first[1]) * cell[1],
      at: ({ offsetX, offsetY }) => [first[0] + (offsetY - box.top) / cell[0], first[1] + (offsetX - box.left) / cell[1]],
    };
  }

  /** The finest tile at hand that covers the window. A finer one is asked for if it would help. */
  #tileFor(camera, wantsTexts) {
    const { window } = camera;
    const { size, tile: whole } = this.#view;
    const covers = ({ at, shape, block }) => [0, 1].every((i) => at[i] <= window[2 * i] && at[i] + shape[i] * block[i] >= window[2 * i + 1]);
    const tile = this.#detail && covers(this.#detail) ? this.#detail : whole;
    const spans = [0, 1].map((i) => window[2 * i + 1] - window[2 * i]);
    const isCoarse = this.isZoomed && [0, 1].some((i) => tile.block[i] > Math.ceil((1.5 * spans[i]) / 256));
    if ((isCoarse || (wantsTexts && !tile.texts)) && !same(window, this.#asked)) {
      const view = this.#view;
      const wider = window.map((edge, i) => clamp(edge + (i % 2 ? 1 : -1) * Math.floor(spans[i >> 1] / 4), 0, size[i >> 1]));
      this.#asked = window;
      this.#hooks.fetch(wider, (detail) => view === this.#view && this.paint((this.#detail = detail)));
    }
    return tile;
  }

  paint() {
    if (!this.#view || !this.canvas.clientWidth) return surface(this.canvas);
    const camera = this.#camera();
    const hasRoom = camera.cell.every((size, i) => size >= this.#cellSizes().least[i] - 0.01);
    const tile = (this.tile = this.#tileFor(camera, hasRoom && this.#view.hasTexts));
    const hasDigits = hasRoom && same(tile.block, [1, 1]);
    this.#markers = paintPlane(this.canvas, this.#panel, this.#view, tile, camera, { isImage: this.isImage, hasDigits, selected: this.#selected });
    const { box, window } = camera;
    this.#labelUniform(box, hasDigits);
    // What is drawn, for those who cannot look at a canvas.
    Object.assign(this.canvas.dataset, { mode: hasDigits ? "digits" : "colours", box: JSON.stringify(box), window, markers: this.#markers.length });
    this.#hooks.painted();
  }

  /** A plane of one colour, such as a dead layer's, would look as if nothing had been drawn. */
  #labelUniform(box, hasDigits) {
    const { min, max, nan, pos_inf, neg_inf } = this.#view.stats;
    this.#uniform.hidden = hasDigits || this.#view.hasTexts || min !== max || nan + pos_inf + neg_inf > 0;
    this.#uniform.textContent = `Every element is ${exact(min, this.#view.dtype)}`;
    Object.assign(this.#uniform.style, { left: `${box.left + box.width / 2}px`, top: `${box.top + box.height / 2}px` });
  }

  /** The block of cells under the pointer, as a window. A marker counts over its whole size. */
  #under(event) {
    const { tile } = this;
    const camera = this.#camera();
    const marker = this.#markers.findLast(({ x, y, wide, tall }) => Math.abs(x - event.offsetX) <= wide / 2 && Math.abs(y - event.offsetY) <= tall / 2);
    const cell = marker?.cell ?? camera.at(event).map(Math.floor);
    const isInside = cell.every((at, i) => at >= camera.window[2 * i] && at < camera.window[2 * i + 1]);
    if (!isInside || !indexAt(this.#view, ...cell)) return null;
    const [row, column] = cell.map((at, i) => Math.floor((at - tile.at[i]) / tile.block[i]));
    const window = [row, column].flatMap((at, i) => [at, at + 1].map((edge) => tile.at[i] + edge * tile.block[i]));
    return { window, at: row * tile.shape[1] + column };
  }

  #hover(event) {
    const under = this.#under(event);
    this.#tip.hidden = !under;
    if (!under) return;
    const { values, texts, shape, block } = this.tile;
    const channels = [...values.subarray(under.at * shape[2], (under.at + 1) * shape[2])];
    const { dtype } = this.#view;
    const text = channels.map((value, i) => texts?.[under.at * shape[2] + i] ?? (dtype === "string" ? `${value} long` : exact(value, dtype))).join(", ");
    const where = position(indexAt(this.#view, under.window[0], under.window[2])?.map((at, i) => (this.#view.axes[i].role === "colour" ? ":" : at)));
    this.#tip.textContent = same(block, [1, 1]) ? `${where} = ${text}` : `${text}, the extreme of ${block.join(" × ")} from ${where}`;
    const left = clamp(event.offsetX + 12, 0, this.canvas.clientWidth - this.#tip.offsetWidth);
    this.#tip.style.translate = `${left}px ${event.offsetY + (event.offsetY > 40 ? -30 : 18)}px`;
  }

  #listen() {
    const { canvas } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      if (!this.#view || event.button) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { from: [event.offsetY, event.offsetX], centre: this.#centre, hasMoved: false };
    };
    canvas.onpointermove = (event) => {
      if (!this.#view) return;
      if (!drag) return this.#hover(event);
      const moved = [event.offsetY, event.offsetX].map((at, i) => at - drag.from[i]);
      if (!(drag.hasMoved ||= Math.hypot(...moved) > 4)) return;
      const { cell } = this.#camera();
      this.#centre = drag.centre.map((at, i) => at - moved[i] / cell[i]);
      this.#tip.hidden = true;
      this.paint();
    };
    canvas.onpointerup = (event) => {
      const under = drag && !drag.hasMoved && this.#view && this.#under(event);
      drag = null;
      if (under) this.#hooks.pick(under.window);
    };
    canvas.onpointerleave = () => (this.#tip.hidden = true);
    const zoom = (event) => {
      if (!event.ctrlKey || !this.#view) return; // A bare wheel scrolls the notebook.
      event.preventDefault();
      this.zoomBy(2 ** clamp(-event.deltaY / 100, -0.5, 0.5), this.#camera().at(event));
    };
    canvas.addEventListener("wheel", zoom, { passive: false });
  }
}
