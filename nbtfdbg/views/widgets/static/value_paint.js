// Paints a tensor's plane: colours, then glyphs and digits as far as there is room for them.

import { css, diverging, drawGlyph, inkOn } from "./colours.js";
import { h, surface } from "./dom.js";
import { clamp, number, ticks } from "./format.js";
import { axisOf, indexAlong, indexAt } from "./value_plane.js";

export const MARKER = 11; // A bad cell is drawn at least this large, unless there are very many.
const MOST_MARKERS = 300;
const DIGIT_WIDTH = 6.7;
export const DIGIT_LINE = 13;

/** The width in which no number loses any of the digits that tell it from the others. */
export function widthOfDigits({ stats, digits, dtype }) {
  const whole = () => Math.max(...[stats.min, stats.max].map((end) => number(end, digits).length));
  return 6 + DIGIT_WIDTH * (dtype.includes("int") ? whole() : digits + 5);
}

/** In image mode, from a channel's value to a byte. The usual ranges keep their meaning. */
export function imageRange({ min, max }) {
  if (min >= 0 && max <= 1) return [0, 1];
  return min >= 0 && max > 127 && max <= 255 ? [0, 255] : [min, max > min ? max : min + 1];
}

function colouring(panel, view, isImage) {
  const scale = diverging(panel, view.limit);
  const [low, high] = imageRange(view.stats);
  const byte = (value) => (255 * (value - low)) / (high - low);
  return (values, at, channels) => {
    for (let i = at; i < at + channels; i++) if (!Number.isFinite(values[i])) return [scale(values[i]), values[i]];
    if (!isImage) return [scale(values[at])];
    return [[0, 1, 2].map((channel) => byte(values[at + (channels > 1 ? channel : 0)]))];
  };
}

/** The tile as a picture with a pixel for each value, and its bad values. Kept with the tile. */
function pictureOf(panel, view, tile, isImage) {
  const key = `${panel.theme("middle")} ${isImage}`;
  if (tile.picture?.key === key) return tile.picture;
  const [height, width, channels] = tile.shape;
  const colourOf = colouring(panel, view, isImage);
  const image = new ImageData(width, height);
  const bad = [];
  for (let i = 0; i < height * width; i++) {
    const [colour, badValue] = colourOf(tile.values, i * channels, channels);
    image.data.set(colour, 4 * i);
    image.data[4 * i + 3] = 255;
    if (badValue !== undefined) bad.push({ row: Math.floor(i / width), column: i % width, value: badValue, colour });
  }
  const canvas = h("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return (tile.picture = { key, canvas, pixels: image.data, bad });
}

function paintDigits(pen, view, tile, picture, camera) {
  const [top, bottom, left, right] = camera.window;
  const room = Math.floor((camera.cell[1] - 5) / DIGIT_WIDTH);
  const channels = tile.shape[2]; // A pixel's are written one under another.
  const precisions = [Math.max(view.digits, room < 12 ? 4 : 6), view.digits, 3, 2, 1];
  for (let row = Math.max(top, tile.at[0]); row < Math.min(bottom, tile.at[0] + tile.shape[0]); row++) {
    for (let column = Math.max(left, tile.at[1]); column < Math.min(right, tile.at[1] + tile.shape[1]); column++) {
      const at = (row - tile.at[0]) * tile.shape[1] + column - tile.at[1];
      pen.fillStyle = inkOn(picture.pixels.subarray(4 * at, 4 * at + 3));
      tile.values.subarray(at * channels, (at + 1) * channels).forEach((value, channel) => {
        const texts = view.hasTexts ? [tile.texts?.[at * channels + channel] ?? ""] : precisions.map((digits) => number(value, digits));
        const text = texts.find((each) => each.length <= room) ?? `${texts.at(-1).slice(0, room - 1)}…`;
        pen.fillText(text, camera.x(column + 0.5), camera.y(row + 0.5) + 0.5 + DIGIT_LINE * (channel - (channels - 1) / 2));
      });
    }
  }
}

/** Returns where the markers are, so that a click near one can mean its cell. */
function paintBad(pen, panel, tile, picture, camera) {
  const [height, width] = tile.block.map((size, i) => size * camera.cell[i]);
  const isSmall = Math.min(height, width) < MARKER;
  const isCrowded = isSmall && picture.bad.length > MOST_MARKERS;
  const [tall, wide] = [height, width].map((size) => Math.max(size, isCrowded ? 1.5 : MARKER));
  const markers = [];
  for (const { row, column, value, colour } of picture.bad) {
    const cell = [row, column].map((place, i) => tile.at[i] + place * tile.block[i]);
    const [x, y] = [camera.x(cell[1]) + width / 2, camera.y(cell[0]) + height / 2];
    Object.assign(pen, { fillStyle: css(colour) }).fillRect(x - wide / 2, y - tall / 2, wide, tall);
    if (isCrowded) continue;
    if (isSmall) Object.assign(pen, { strokeStyle: panel.theme("back"), lineWidth: 1 }).strokeRect(x - wide / 2, y - tall / 2, wide, tall);
    drawGlyph(pen, value, x, y, 2.8);
    if (isSmall) markers.push({ x, y, wide, tall, cell });
  }
  return markers;
}

function paintGaps(pen, panel, view, camera) {
  const [top, bottom, left, right] = camera.window;
  const { x, y, cell } = camera;
  const isFaceted = view.facet[0] * view.facet[1] > 1;
  pen.fillStyle = panel.theme("back");
  const lines = (first, last, period, pixels, draw) => {
    const gap = pixels >= 12 ? 1 : Math.max(period, 1);
    if (gap * pixels < 8) return;
    for (let at = Math.floor(first / gap + 1) * gap; at < last; at += gap) draw(at, isFaceted && at % period === 0 ? 3 : 1);
  };
  lines(top, bottom, view.facet[0], cell[0], (row, size) => pen.fillRect(x(left), Math.round(y(row) - size / 2), x(right) - x(left), size));
  lines(left, right, view.facet[1], cell[1], (column, size) => pen.fillRect(Math.round(x(column) - size / 2), y(top), size, y(bottom) - y(top)));
  const used = ((axisOf(view, "facets")?.length ?? 1) % view.across) * view.facet[1];
  if (used) pen.fillRect(x(used), y(view.size[0] - view.facet[0]), x(view.size[1]) - x(used) + 1, view.facet[0] * cell[0] + 1);
}

/** With facets, a row's label is its first facet, and a column's what to add to that. */
function paintLabels(pen, panel, view, camera) {
  const [top, bottom, left, right] = camera.window;
  const { box, cell } = camera;
  const facets = axisOf(view, "facets");
  const [height, width] = facets ? view.facet : [1, 1];
  const [rows, columns] = [axisOf(view, "rows"), axisOf(view, "columns")];
  Object.assign(pen, { font: `10px ${panel.theme("sans")}`, fillStyle: panel.theme("muted"), textAlign: "right" });
  for (const line of ticks(top / height - 0.5, bottom / height, ((bottom - top) * cell[0]) / 20, 1)) {
    const y = camera.y((line + 0.5) * height);
    const label = facets ? indexAlong(facets, line * view.across) : rows && indexAlong(rows, line);
    if (label !== undefined && y >= box.top && y <= box.top + box.height) pen.fillText(label, box.left - 7, y);
  }
  pen.textAlign = "center";
  for (const place of ticks(left / width - 0.5, right / width, ((right - left) * cell[1]) / (right > 999 ? 46 : 30), 1)) {
    const x = camera.x((place + 0.5) * width);
    const offset = facets && place * facets.step;
    const label = facets ? (view.size[0] > height ? `${offset < 0 ? "" : "+"}${offset}` : facets.start + offset) : columns && indexAlong(columns, place);
    if (label !== undefined && x >= box.left && x <= box.left + box.width) pen.fillText(label, x, box.top - 10);
  }
}

/** Thin bars beside the plane say which part of it is in sight. */
function paintScrollMarks(pen, panel, view, { box, window: [top, bottom, left, right], isWhole }) {
  pen.fillStyle = panel.theme("zero");
  const span = (first, last, total, length) => {
    const size = Math.max(((last - first) / total) * length, 12);
    return [clamp((first / total) * length, 0, length - size), size];
  };
  const [y, tall] = span(top, bottom, view.size[0], box.height);
  const [x, wide] = span(left, right, view.size[1], box.width);
  if (!isWhole[0]) pen.fillRect(box.left + box.width + 3, box.top + y, 3, tall);
  if (!isWhole[1]) pen.fillRect(box.left + x, box.top + box.height + 3, wide, 3);
}

export function paintPlane(canvas, panel, view, tile, camera, { isImage, hasDigits, selected }) {
  const { pen } = surface(canvas);
  const { box, cell, x, y } = camera;
  const picture = pictureOf(panel, view, tile, isImage);
  const clip = (margin) => {
    pen.save();
    pen.beginPath();
    pen.rect(box.left - margin, box.top - margin, box.width + 2 * margin, box.height + 2 * margin);
    pen.clip();
  };
  Object.assign(pen, { imageSmoothingEnabled: false, textBaseline: "middle", textAlign: "center", font: `11px ${panel.theme("mono")}` });
  clip(0);
  const [tall, wide] = [0, 1].map((i) => tile.shape[i] * tile.block[i] * cell[i]);
  pen.drawImage(picture.canvas, x(tile.at[1]), y(tile.at[0]), wide, tall);
  if (hasDigits) paintDigits(pen, view, tile, picture, camera);
  paintGaps(pen, panel, view, camera);
  pen.restore();
  clip(MARKER / 2);
  const markers = hasDigits ? [] : paintBad(pen, panel, tile, picture, camera);
  if (selected && indexAt(view, ...selected)) {
    const [height, width] = cell.map((size) => Math.max(size, MARKER));
    const frame = [x(selected[1] + 0.5) - width / 2 - 1, y(selected[0] + 0.5) - height / 2 - 1, width + 2, height + 2];
    Object.assign(pen, { strokeStyle: panel.theme("back"), lineWidth: 4 }).strokeRect(...frame);
    Object.assign(pen, { strokeStyle: panel.theme("text"), lineWidth: 2 }).strokeRect(...frame);
  }
  pen.restore();
  paintLabels(pen, panel, view, camera);
  paintScrollMarks(pen, panel, view, camera);
  return markers;
}
