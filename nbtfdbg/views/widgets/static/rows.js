// A scrolling list that builds only the rows in sight.

import { fill, h } from "./dom.js";

export class VirtualRows {
  #items = [];
  #height;
  #build;
  #wanted = null;
  #sheet = h("div");

  /** `build(item)` makes a row, and `drawn(items)` hears which are in sight. */
  constructor(panel, height, build, drawn = () => {}) {
    this.#height = height;
    this.#build = build;
    this.drawn = drawn;
    this.element = h("div.nb-rows", { tabindex: -1, onscroll: () => this.draw() }, this.#sheet);
    panel.onPaint(this.element, () => this.draw());
  }

  set items(items) {
    this.#items = items;
    this.#sheet.style.height = `${items.length * this.#height}px`;
    this.draw();
  }

  /** Brings a row to the middle, unless it is in sight. */
  reveal(number) {
    if (number < 0) return;
    this.#wanted = number;
    this.draw();
  }

  draw() {
    const { element } = this;
    const height = this.#height;
    if (!element.clientHeight) return;
    if (this.#wanted !== null) {
      const top = this.#wanted * height;
      const isInSight = top >= element.scrollTop && top + height <= element.scrollTop + element.clientHeight;
      if (!isInSight) element.scrollTop = top - Math.floor(element.clientHeight / height / 2) * height;
      this.#wanted = null;
    }
    const first = Math.floor(element.scrollTop / height);
    const shown = this.#items.slice(first, first + Math.ceil(element.clientHeight / height) + 1);
    this.#sheet.style.paddingTop = `${first * height}px`;
    fill(this.#sheet, shown.map(this.#build));
    this.drawn(shown);
  }
}
