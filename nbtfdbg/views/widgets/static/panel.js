// What every panel is given. A panel's module exports
//
//   mount(root, panel) -> { refresh(), revise(), keys }
//
// which fills `root`. `refresh` is called when the panel is first shown, and after each change of
// the selection once it is visible. `revise` is called when the full verdict replaces a preliminary
// one. `keys` maps a key to [description, action]. A tab that `isWide` takes the tensor list's room.

import { fill, h } from "./dom.js";
import { keepFocus } from "./focus.js";
import { Kernel } from "./kernel.js";
import { SharedSelection } from "./selection.js";

const LOST = "The kernel that held these values was restarted or shut down. Run the cell again to browse them. To keep a recording across restarts, save it with rec.save(path), and show it with %tfdump path.";

class Panel {
  #app;
  #frame;
  #problem = h("div.nb-problem", { role: "status", hidden: true });
  #tickets = new Map(); // the latest request for each method that is not yet answered
  #isStale = true;

  constructor(app, name, parent) {
    this.#app = app;
    this.name = name;
    /** The anywidget model, for traits that a panel's own widget adds. */
    this.model = app.model;
    /** The shared selection's `go(by)` and `canGo(by)`. */
    this.history = app.selection;
    const root = h(`div.nb-body.nb-${name}`);
    this.#frame = h("div.nb-panel", { "data-panel": name }, this.#problem, root);
    parent.append(this.#frame);
    this.view = app.panels.find((each) => each.name === name).mount(root, this);
    app.mounted.push(this);
    app.selection.listen(() => this.expire());
    app.model.on("change:_first", () => queueMicrotask(() => this.view.revise?.()));
    queueMicrotask(() => this.#wake());
  }

  /** `{step, tensor, index, iteration, series}`, as `Selection` in subject.py. */
  get selection() {
    return this.#app.selection.current;
  }

  select(changes, replace = false) {
    this.#app.selection.change(changes, replace);
  }

  /** The `{name, title}` of each panel in this widget. */
  get siblings() {
    return this.#app.panels;
  }

  /** Brings another tab to the front, if this widget has it. */
  open(name) {
    this.announce("open", name);
  }

  /** Calls a method of every panel that has it. */
  announce(method, ...given) {
    this.#app.mounted.forEach((each) => each.view[method]?.(...given));
  }

  /** Has `refresh` called now, or else when the panel is next visible. */
  expire() {
    this.#isStale = true;
    this.#wake();
  }

  /** Mounts another panel inside this one. */
  mount(name, parent) {
    return new Panel(this.#app, name, parent);
  }

  get visible() {
    return !this.#frame.hidden;
  }

  set visible(is) {
    this.#frame.hidden = !is;
    this.#wake();
  }

  /**
   * Calls this panel's `handler` in the kernel on the current selection, and gives the result to
   * `show` unless a newer call was made. A failure shows in the panel, or else goes to `failed`.
   */
  load(handler, params, show, failed) {
    const ticket = {};
    this.#tickets.set(handler, ticket);
    this.#frame.setAttribute("aria-busy", true);
    this.#app.kernel.ask(`${this.name}.${handler}`, this.selection, params, ({ result, error }) => {
      if (this.#tickets.get(handler) !== ticket) return;
      this.#tickets.delete(handler);
      this.#frame.setAttribute("aria-busy", this.#tickets.size > 0);
      if (error === undefined) {
        if (this.#problem.dataset.handler === handler) this.#problem.hidden = true;
        show(result);
      } else if (failed) failed(error);
      else {
        Object.assign(this.#problem, { textContent: error, hidden: false });
        this.#problem.dataset.handler = handler;
      }
    });
  }

  /** Calls `paint` whenever `element` gets a size, or the theme changes. It has none at first. */
  onPaint(element, paint) {
    const visibly = () => element.clientWidth && paint();
    const observer = new ResizeObserver(() => requestAnimationFrame(visibly));
    observer.observe(element);
    this.#app.observers.push(observer);
    // JupyterLab hides the page while its theme changes. Observing anew reports once it is back.
    this.#app.painters.push(() => {
      observer.unobserve(element);
      observer.observe(element);
    });
  }

  /** A variable of theme.css, such as "text" for `--nb-text`, for drawing on a canvas. */
  theme(name) {
    return getComputedStyle(this.#frame).getPropertyValue(`--nb-${name}`).trim();
  }

  /** The keys that work now, as `{key: [description, action]}`. */
  get keys() {
    return Object.assign({}, ...this.#app.mounted.filter((each) => each.visible).map((each) => each.view.keys));
  }

  #wake() {
    if (!this.#isStale || !this.visible) return;
    this.#isStale = false;
    this.view.refresh?.();
  }
}

function handleKey(event, root, top) {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
  event.stopPropagation(); // In a notebook, "d d" would delete the cell.
  const isTyping = event.target.matches("input:not([type=checkbox], [type=range]), select, textarea");
  if (event.key === "Escape") {
    if (isTyping) root.focus();
    else if (!top.view.escape?.()) {
      document.activeElement.blur();
      root.closest(".jp-Cell")?.focus(); // JupyterLab takes keys only from a cell that has the focus.
    }
  } else if (!isTyping && !event.target.matches("[type=range]") && event.key in top.keys) {
    event.preventDefault();
    top.keys[event.key][1]();
  }
}

// anywidget evaluates this module once for each widget.
let viewCount = 0;

export function start(model, el, panels) {
  const root = h("div.nbtfdbg.tex2jax_ignore.mathjax_ignore", { tabindex: 0, "data-lm-suppress-shortcuts": "" });
  el.append(root);
  // The rule comes last and goes with the view, so the static output shows whenever this does not.
  const mark = model.get("_hides");
  const hiding = h("style", {}, mark && `.${mark} { display: none; }`);
  el.append(hiding);

  /** Nothing can be asked any more, and old values must not stay under a new step's number. */
  function lost() {
    hiding.remove();
    app.mounted.length = 0;
    fill(root, h("div.nb-lost", { role: "status" }, h("b", "Disconnected. "), LOST));
  }

  const selection = new SharedSelection(model);
  const app = { model, panels, selection, kernel: new Kernel(model, lost), mounted: [], painters: [], observers: [keepFocus(root)] };
  const top = new Panel(app, panels[0].name, root);
  root.addEventListener("keydown", (event) => handleKey(event, root, top));
  viewCount++;

  const themes = new MutationObserver(() => app.painters.forEach((paint) => paint()));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-jp-theme-name", "data-vscode-theme-kind"] });
  themes.observe(document.documentElement, { attributeFilter: ["theme"] }); // Colab's
  return () => {
    [themes, ...app.observers].forEach((observer) => observer.disconnect());
    if (--viewCount) return;
    model.set("_has_left", true);
    model.save_changes();
  };
}
