// The one selection of a widget, mirrored in Python, with its history.

import { samePlace } from "./kernel.js";

export class SharedSelection {
  #model;
  #history;
  #at = 0;
  #listeners = [];

  constructor(model) {
    this.#model = model;
    this.#history = [model.get("selection")];
    model.on("change:selection", () => this.#move(model.get("selection"), false));
  }

  get current() {
    return this.#history[this.#at];
  }

  listen(listener) {
    this.#listeners.push(listener);
  }

  /** Another tensor starts with no element. `replace` makes no new entry in the history. */
  change(changes, replace = false) {
    const isOther = "tensor" in changes && changes.tensor !== this.current.tensor;
    this.#move({ ...this.current, ...(isOther && { index: null, iteration: null }), ...changes }, replace);
  }

  canGo(by) {
    return this.#at + by in this.#history;
  }

  go(by) {
    if (!this.canGo(by)) return;
    this.#at += by;
    this.#publish();
  }

  #move(place, replace) {
    if (samePlace(place, this.current)) return;
    if (!replace) this.#at++;
    this.#history.splice(this.#at, Infinity, place);
    this.#publish();
  }

  #publish() {
    for (const listener of this.#listeners) listener();
    if (samePlace(this.#model.get("selection"), this.current)) return;
    this.#model.set("selection", this.current);
    this.#model.save_changes();
  }
}
