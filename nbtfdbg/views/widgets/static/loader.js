// anywidget loads one module from a string, where relative imports fail. So the others arrive as
// text too, and each becomes a blob whose imports are rewritten. They must not import in a cycle.

const RELATIVE_IMPORT = /(\bfrom\s+)"\.\/([\w.]+)"/g;

function importer(sources) {
  const urls = new Map();
  const urlOf = (name) => {
    if (!urls.has(name)) {
      const text = sources[name].replace(RELATIVE_IMPORT, (_, from, other) => `${from}"${urlOf(other)}"`);
      const blob = new Blob([`${text}\n//# sourceURL=nbtfdbg/${name}`], { type: "text/javascript" });
      urls.set(name, URL.createObjectURL(blob));
    }
    return urls.get(name);
  };
  return { load: (name) => import(urlOf(`${name}.js`)), release: () => urls.forEach(URL.revokeObjectURL) };
}

export default {
  async render({ model, el }) {
    const { load, release } = importer(model.get("_modules"));
    const panels = model.get("_panels");
    try {
      const [{ start }, ...modules] = await Promise.all(["panel", ...panels.map((p) => p.name)].map(load));
      return start(model, el, panels.map((panel, i) => ({ ...panel, mount: modules[i].mount })));
    } finally {
      release();
    }
  },
};
