// The controls that choose which part of a tensor is shown, and how its axes are laid out.

import { choice, fill, h } from "./dom.js";
import { same } from "./kernel.js";
import { offsetAlong, partOf } from "./value_plane.js";

const ROLES = ["rows", "columns", "facets", "slider"];

export const layoutOf = (axes, parts = axes.map(partOf)) => ({ slice: parts.join(", "), roles: axes.map((axis) => axis.role) });

/** The same layout, moved or widened as far as it takes to show an element. */
export function layoutShowing(axes, index) {
  const part = (axis, i) => (axis.role === "slider" ? String(index[i]) : offsetAlong(axis, index[i]) === null ? ":" : partOf(axis));
  return layoutOf(axes, axes.map(part));
}

/** Gives an axis a role. The axis that had the role takes this one's in exchange. */
export function layoutWithRole(axes, number, role) {
  const before = axes[number].role === "colour" ? "slider" : axes[number].role;
  const roles = axes.map((axis, i) => (i === number ? role : axis.role === role && role !== "slider" ? before : axis.role));
  const parts = axes.map((axis, i) => (roles[i] !== axis.role && [roles[i], axis.role].includes("slider") ? ":" : partOf(axis)));
  return { slice: parts.join(", "), roles };
}

export class AxisControls {
  element = h("span.nb-value-axes");
  #axes = [];
  #sliders = [];
  #hooks;

  /** `hooks`: `arrange(layout)` shows another layout, and `slide(axis, index)` follows a slider. */
  constructor(hooks) {
    this.#hooks = hooks;
    const onchange = () => hooks.arrange({ slice: this.box.value, roles: null }, true);
    this.box = h("input.nb-input.nb-mono.nb-value-slice", { title: "A NumPy slice, such as 3, :, 10:20", "aria-label": "Slice", spellcheck: "false", onchange });
  }

  show(axes) {
    const outline = (all) => all.map(({ role, size }) => [role, size]);
    const isOther = !same(outline(axes), outline(this.#axes));
    this.#axes = axes;
    this.box.value = axes.map(partOf).join(", ");
    this.box.style.width = `${Math.max(this.box.value.length, 7) + 3}ch`;
    // Building them anew would take a slider from under the pointer.
    if (isOther) fill(this.element, axes.length > 0 && h("label.nb-group", "[", this.box, "]"), axes.length > 1 && axes.map((axis, i) => this.#control(axis, i)));
    this.#sliders.forEach((slider, i) => axes[i] && !slider.matches(":active") && (slider.value = axes[i].start));
  }

  #control({ role, size }, number) {
    if (size < 2) return null;
    const roles = [...ROLES, ...(size === 3 || size === 4 ? ["colour"] : [])].map((each) => [each, each]);
    const choose = (wanted) => this.#hooks.arrange(layoutWithRole(this.#axes, number, wanted));
    const oninput = (event) => this.#hooks.slide(number, event.target.valueAsNumber);
    const slider = (this.#sliders[number] = h("input", { type: "range", min: 0, max: size - 1, "aria-label": `Index along axis ${number}`, oninput }));
    return h("span.nb-group", h("span.nb-muted", `${number}:`), choice(`Axis ${number}, of size ${size}`, roles, role, choose), role === "slider" && slider);
  }
}
