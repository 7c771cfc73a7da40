// The controls that choose which part of a tensor is shown, and how its axes are laid out.

import { choice, fill, h } from "./dom.js";
import { same } from "./kernel.js";
import { indexAlong, offsetAlong, partOf } from "./value_plane.js";

const ROLES = ["rows", "columns", "facets", "slider"];

export const layoutOf = (axes, parts = axes.map(partOf), at = axes.map((axis) => axis.start)) => ({ slice: parts.join(", "), roles: axes.map((axis) => axis.role), at });

/** The indices that a slider moves among, in the terms of an axis. */
const reachOf = ({ reach, size }) => (reach ? { start: reach[0], step: reach[1], length: reach[2] } : { start: 0, step: 1, length: size });

/** The same layout, moved or widened as far as it takes to show an element. */
export function layoutShowing(axes, index) {
  const slid = (axis, at) => (axis.reach && offsetAlong(reachOf(axis), at) !== null ? partOf(axis) : String(at));
  const part = (axis, i) => (axis.role === "slider" ? slid(axis, index[i]) : offsetAlong(axis, index[i]) === null ? ":" : partOf(axis));
  return layoutOf(axes, axes.map(part), index);
}

/** Gives an axis a role. The axis that had the role takes this one's in exchange. */
export function layoutWithRole(axes, number, role) {
  const before = axes[number].role === "colour" ? "slider" : axes[number].role;
  const roles = axes.map((axis, i) => (i === number ? role : axis.role === role && role !== "slider" ? before : axis.role));
  const parts = axes.map((axis, i) => (roles[i] !== axis.role && [roles[i], axis.role].includes("slider") ? ":" : partOf(axis)));
  return { ...layoutOf(axes, parts), roles };
}

export class AxisControls {
  element = h("span.nb-value-axes");
  #controls = h("span.nb-value-axes");
  #axes = [];
  #sliders = [];
  #hooks;

  /** `hooks`: `arrange(layout)` shows another layout, and `slide(axis, index)` follows a slider. */
  constructor(hooks) {
    this.#hooks = hooks;
    const onchange = () => hooks.arrange({ slice: this.box.value, roles: null }, true);
    this.box = h("input.nb-input.nb-mono.nb-value-slice", { title: "A NumPy slice, such as 3, :, 10:20", "aria-label": "Slice", spellcheck: "false", onchange });
    fill(this.element, h("label.nb-group", "[", this.box, "]"), this.#controls);
  }

  show(axes) {
    const outline = (all) => all.map(({ role, size, reach }) => [role, size, reach]);
    const isOther = !same(outline(axes), outline(this.#axes));
    this.#axes = axes;
    this.box.value = axes.map(partOf).join(", ");
    this.box.style.width = `${Math.max(this.box.value.length, 7) + 3}ch`;
    // Building them anew would take a slider from under the pointer.
    if (isOther) fill(this.#controls, axes.length > 1 && axes.map((axis, i) => this.#control(axis, i)));
    this.element.hidden = !axes.length;
    axes.forEach((axis, i) => {
      const [slider, label] = this.#sliders[i] ?? [];
      if (slider && !slider.matches(":active")) slider.value = offsetAlong(reachOf(axis), axis.start);
      if (label) label.textContent = axis.reach ? axis.start : "";
    });
  }

  #control(axis, number) {
    const { role, size } = axis;
    if (size < 2) return null;
    const roles = [...ROLES, ...(size === 3 || size === 4 ? ["colour"] : [])].map((each) => [each, each]);
    const choose = (wanted) => this.#hooks.arrange(layoutWithRole(this.#axes, number, wanted));
    const oninput = (event) => this.#hooks.slide(number, indexAlong(reachOf(axis), event.target.valueAsNumber));
    const slider = h("input", { type: "range", min: 0, max: reachOf(axis).length - 1, "aria-label": `Index along axis ${number}`, oninput });
    this.#sliders[number] = [slider, h("span.nb-mono")];
    return h("span.nb-group", h("span.nb-muted", `${number}:`), choice(`Axis ${number}, of size ${size}`, roles, role, choose), role === "slider" && this.#sliders[number]);
  }
}
