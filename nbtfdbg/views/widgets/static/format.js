// Numbers as text.

export function number(value, digits = 4) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 10 ** (digits + 2)) return String(value);
  if (size >= 1e-3 && size < 10 ** (digits + 1)) return String(Number(value.toPrecision(digits)));
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/** Two ends, with `digits` or as many more as tell them apart. */
export function ends(low, high, digits) {
  while (digits < 17 && low !== high && number(low, digits) === number(high, digits)) digits++;
  return [number(low, digits), number(high, digits)];
}

/** The shortest text that stands for this very element of a tensor of `dtype`. */
export function exact(value, dtype) {
  if (dtype.includes("int") || !Number.isFinite(value)) return number(value, 17);
  if (dtype.endsWith("16")) return number(value, 5);
  const stored = Math.fround(value) === value && dtype !== "float64" ? Math.fround : Number;
  let digits = 1;
  while (digits < 17 && stored(Number(value.toPrecision(digits))) !== value) digits++;
  return number(value, Math.max(digits, 4));
}

export const count = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const position = (index) => (index?.length ? `[${index.join(",")}]` : "");
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function scaled(value, base, units) {
  const power = clamp(Math.floor(Math.log(value) / Math.log(base)), 0, units.length - 1);
  return `${number(value / base ** power, 3)} ${units[power]}`;
}

export const seconds = (value) => scaled(value * 1e9, 1000, ["ns", "µs", "ms", "s"]);
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB"]);

/** About `wanted` round numbers between `low` and `high`, at least `least` apart. */
export function ticks(low, high, wanted, least = 0) {
  const rough = Math.max((high - low) / Math.max(wanted, 1), least);
  if (!(rough > 0 && rough < Infinity)) return [low];
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.max(Math.floor(high / gap) - first + 1, 0) }, (_, i) => (first + i) * gap);
}
