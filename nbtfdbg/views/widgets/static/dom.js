// Building elements. Children are nodes or text, never markup, so a user's string stays a string.

function built(element, classes, [first, ...rest]) {
  const hasAttributes = first?.constructor === Object;
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(hasAttributes ? first : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false || name.startsWith("aria-")) element.setAttribute(name, value ?? "");
  }
  return fill(element, hasAttributes ? rest : [first, rest]);
}

/** `h("div.a.b", {title, onclick}, ...children)`. The attributes are optional. */
export function h(tag, ...content) {
  const [name, ...classes] = tag.split(".");
  return built(document.createElement(name), classes, content);
}

/** As `h`, for SVG. */
export function svg(tag, ...content) {
  const [name, ...classes] = tag.split(".");
  return built(document.createElementNS("http://www.w3.org/2000/svg", name), classes, content);
}

/** Replaces the children. Lists are flattened, and what is false, null or empty is skipped. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function button(label, title, onclick, attributes = {}) {
  return h("button.nb-button", { type: "button", title, onclick, ...attributes }, label);
}

/** A drop-down list of `[value, label]`. */
export function choice(title, options, current, choose) {
  const onchange = (event) => choose(options[event.target.selectedIndex][0]);
  const items = options.map(([value, label]) => h("option", { selected: value === current }, label));
  return h("select.nb-input", { title, "aria-label": title, onchange }, items);
}

/** A name that is cut at its start when short of room, since its end says most. */
export const nameLabel = (name) => h("span.nb-name", { title: name }, h("bdi", name));

/** A cleared 2D context for a canvas that CSS has sized, in CSS pixels. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

export function download(filename, data, type) {
  const href = URL.createObjectURL(new Blob([data], { type }));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
