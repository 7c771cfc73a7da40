// Between a tensor's indices and the cells of its plane, as `Plane` in planes.py lays them out.

export const axisOf = (view, role) => view.axes.find((axis) => axis.role === role);
export const indexAlong = (axis, offset) => axis.start + axis.step * offset;

export function offsetAlong(axis, index) {
  const offset = (index - axis.start) / axis.step;
  return Number.isInteger(offset) && offset >= 0 && offset < axis.length ? offset : null;
}

export function indexAt(view, row, column) {
  const [height, width] = view.facet;
  if (row < 0 || column < 0 || row >= view.size[0] || column >= view.size[1]) return null;
  const facets = Math.floor(row / height) * view.across + Math.floor(column / width);
  const offsets = { rows: row % height, columns: column % width, facets };
  if (facets >= (axisOf(view, "facets")?.length ?? 1)) return null;
  return view.axes.map((axis) => indexAlong(axis, offsets[axis.role] ?? 0));
}

/** The row and column, or null if the plane does not show that element. */
export function cellOf(view, index) {
  if (index?.length !== view.axes.length) return null;
  const offsets = { rows: 0, columns: 0, facets: 0 };
  for (const [i, axis] of view.axes.entries()) if ((offsets[axis.role] = offsetAlong(axis, index[i])) === null) return null;
  const [height, width] = view.facet;
  return [Math.floor(offsets.facets / view.across) * height + offsets.rows, (offsets.facets % view.across) * width + offsets.columns];
}

/** An axis as a part of a NumPy slice. */
export function shownPartOf({ role, size, start, step, length }) {
  if (role === "slider" && length) return String(start);
  return length === size && step === 1 ? ":" : rangeText(start, step, length);
}

/** The same, but a range that was typed stays as it was, on a slider too. */
export const partOf = (axis) => (axis.reach ? rangeText(...axis.reach) : shownPartOf(axis));

function rangeText(start, step, length) {
  const stop = start + step * (length - 1) + Math.sign(step);
  return `${start}:${stop < 0 ? "" : stop}${step === 1 ? "" : `:${step}`}`;
}
