// Colour scales for canvases, and the glyphs that say the same without colour.

export const rgb = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
export const css = (colour) => `rgb(${colour.join(" ")})`;
export const mix = (from, to, share) => from.map((part, i) => Math.round(part + (to[i] - part) * share));
export const inkOn = ([r, g, b]) => (0.299 * r + 0.587 * g + 0.114 * b > 135 ? "#14171a" : "#ffffff");
export const glyphOf = (value) => (Number.isNaN(value) ? "✕" : value > 0 ? "▲" : "▼");

/** From a number to a colour. Zero is in the middle, and both ends saturate at `limit`. */
export function diverging(panel, limit) {
  const [negative, middle, positive, nan, inf] = ["negative", "middle", "positive", "nan", "inf"].map((name) => rgb(panel.theme(name)));
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? nan : inf;
    return mix(middle, value < 0 ? negative : positive, Math.min(Math.abs(value) / limit, 1) ** 0.8);
  };
}

/** From a share between 0 and 1 to a colour of `--nb-rising`. */
export function rising(panel) {
  const stops = panel.theme("rising").split(/,\s*/).map(rgb);
  return (share) => {
    const at = Math.max(0, Math.min(share, 0.9999)) * (stops.length - 1);
    return mix(stops[Math.floor(at)], stops[Math.floor(at) + 1], at % 1);
  };
}

/** A cross for NaN, or a triangle that points the way of an infinity, centred on x and y. */
export function drawGlyph(pen, value, x, y, radius) {
  pen.beginPath();
  if (Number.isNaN(value)) {
    for (const side of [radius, -radius]) {
      pen.moveTo(x - radius, y - side);
      pen.lineTo(x + radius, y + side);
    }
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: 1.4 }).stroke();
  } else {
    const tip = Math.sign(value) * radius;
    [[x, y - tip], [x - radius - 0.5, y + tip], [x + radius + 0.5, y + tip]].forEach((corner) => pen.lineTo(...corner));
    Object.assign(pen, { fillStyle: "#fff" }).fill();
  }
}
