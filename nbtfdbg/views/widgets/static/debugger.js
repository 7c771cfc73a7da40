// The whole debugger: the card and the steps above, the tensor list beside the tabs.

import { button, fill, h } from "./dom.js";

const FIXED = ["debugger", "card", "steps", "tensors"];
const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

export function mount(root, panel) {
  const has = (name) => panel.siblings.some((each) => each.name === name);
  const top = h("div.nb-top");
  const side = h("div.nb-side");
  const pages = h("div.nb-pages", { role: "tabpanel" });
  const help = h("div.nb-help", { hidden: true, onclick: () => toggleHelp() });
  for (const name of ["card", "steps"].filter(has)) panel.mount(name, top);
  const list = has("tensors") && panel.mount("tensors", side);
  let isListHidden = false;

  const tabs = panel.siblings
    .filter(({ name }) => !FIXED.includes(name))
    .map(({ name, title }, i) => ({
      name,
      title,
      page: panel.mount(name, pages),
      tab: h("button.nb-tab", { type: "button", role: "tab", title: `${title} (${i + 1})`, onclick: () => open(name) }, title),
    }));
  const back = button("←", "Back to the last selection (b)", () => panel.history.go(-1), { "aria-label": "Back" });
  const forward = button("→", "Forward (f)", () => panel.history.go(1), { "aria-label": "Forward" });
  const widen = button("⇤", "Hide or show the tensor list (w)", toggleList, { "aria-label": "Hide the tensor list", "aria-pressed": false });
  const bar = h(
    "div.nb-tabs",
    h("div", { role: "tablist" }, tabs.map(({ tab }) => tab)),
    h("span.nb-spacer"),
    h("span.nb-group", back, forward, widen, button("?", "Keyboard shortcuts (?)", toggleHelp, { "aria-label": "Help" })),
  );
  fill(root, top, h("div.nb-split", side, h("div.nb-main", bar, pages), help));

  function open(wanted) {
    if (!tabs.some(({ name }) => name === wanted)) return;
    for (const { name, page, tab } of tabs) {
      tab.setAttribute("aria-selected", name === wanted);
      page.visible = name === wanted;
    }
    placeList();
  }

  function placeList() {
    widen.disabled = tabs.some(({ page }) => page.visible && page.view.isWide);
    widen.setAttribute("aria-pressed", (side.hidden = isListHidden || widen.disabled));
    if (list) list.visible = !widen.disabled;
  }

  function toggleList() {
    if (!widen.disabled) isListHidden = !isListHidden;
    placeList();
  }

  function toggleHelp() {
    const keys = Map.groupBy(Object.entries({ ...panel.keys, Esc: ["Back to the notebook"] }), ([, [text]]) => text);
    const lines = [...keys].map(([text, group]) => h("div", h("span", group.map(([key]) => h("kbd", KEY_NAMES[key] ?? key))), text));
    fill(help, h("b", "Keys, after a click anywhere in the debugger"), h("div.nb-keys", lines)).hidden = !help.hidden;
  }

  // The others have not been refreshed yet, so they cost nothing until they are opened.
  open(panel.model.get("_tab"));
  panel.model.on("change:_tab", () => open(panel.model.get("_tab")));
  return {
    open,
    escape: () => !help.hidden && (help.hidden = true),
    refresh() {
      back.disabled = !panel.history.canGo(-1);
      forward.disabled = !panel.history.canGo(1);
    },
    keys: {
      ...Object.fromEntries(tabs.map(({ name }, i) => [i + 1, [tabs.map(({ title }) => title).join(", "), () => open(name)]])),
      b: ["Back, forward", () => panel.history.go(-1)],
      f: ["Back, forward", () => panel.history.go(1)],
      w: ["Hide or show the tensor list", toggleList],
      "?": ["This help", toggleHelp],
    },
  };
}
