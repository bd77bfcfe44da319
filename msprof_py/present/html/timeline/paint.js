// Puts one frame on the canvas. `scene` is the Timeline.
import { duration, quantity, ticks } from "./format.js";
import { LANE, RULER } from "./rows.js";

const INK = "#737f8e",
  CHOSEN = "#d01c8b",
  LETTER = 6.2;

// Neighbours of different names differ a little in shade.
const shadeOf = (text) =>
  1 - ([...text.slice(-24)].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0) % 4) / 12;

function caption(pen, text, left, right, y, colour) {
  const letters = Math.floor((right - left - 6) / LETTER);
  if (letters < 4) return;
  pen.globalAlpha = 1;
  pen.fillStyle = colour;
  pen.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, left + 3, y, right - left - 4);
}

// A step is filled from the bottom by its shares of compute, exposed communication and idle time.
function paintStep(pen, scene, [compute, exposed], left, width, y, height) {
  let floor = y + height;
  pen.globalAlpha = 0.7;
  for (const [colour, share] of [
    ["compute", compute],
    ["communication", exposed],
    ["idle", Math.max(1 - compute - exposed, 0)],
  ]) {
    pen.fillStyle = scene.colours[colour];
    floor -= height * share;
    pen.fillRect(left, floor, width > 4 ? width - 1 : width, height * share);
  }
}

function paintBars(pen, scene, drawing, bars, y, height) {
  if (!drawing.names) return; // nothing of this track is in view
  const query = scene.query.toLowerCase();
  drawing.shades ??= drawing.names.map(([text]) => shadeOf(text));
  const isDimmed = drawing.names.map(([text]) => query && !text.toLowerCase().includes(query));
  bars.start.forEach((start, at) => {
    const length = bars.length[at],
      name = bars.name[at],
      [text, colour] = drawing.names[name],
      alone = bars.count[at] === 1;
    if (start + length < scene.from || start > scene.to) return;
    const left = Math.max(scene.xOf(start), -2),
      right = Math.min(scene.xOf(start + length), scene.width + 2);
    const width = Math.max(right - left, 0.7);
    if (bars.shares) paintStep(pen, scene, bars.shares[at], left, width, y, height);
    else {
      const busy = alone ? drawing.shades[name] : 0.12 + 0.8 * Math.min(bars.busy[at] / (length || 1), 1);
      pen.globalAlpha = isDimmed[name] ? 0.15 : busy;
      pen.fillStyle = scene.colours[colour];
      pen.fillRect(left, y, alone && width > 5 ? width - 0.7 : width, height);
    }
    if (alone) caption(pen, text, Math.max(left, 0), right, y + height / 2, bars.shares ? scene.ink : "#fff");
  });
}

function paintCurve(pen, scene, { times = [], values, most, unit }, y, height) {
  const xOf = (time) => Math.min(Math.max(scene.xOf(time), -2), scene.width + 2),
    floor = y + height;
  pen.beginPath();
  times.forEach((time, at) => {
    const top = floor - (height * Math.max(values[at], 0)) / (most || 1);
    if (!at) pen.moveTo(xOf(time), floor);
    pen.lineTo(xOf(time), top);
    pen.lineTo(xOf(times[at + 1] ?? scene.extent[1]), top);
    if (at === times.length - 1) pen.lineTo(xOf(scene.extent[1]), floor);
  });
  pen.globalAlpha = 0.45;
  pen.fillStyle = scene.colours.copy;
  pen.fill();
  caption(pen, `peak ${quantity(most ?? 0, unit ?? "")}`, 0, 200, y + 7, scene.ink);
}

function paintRow(pen, scene, row) {
  const drawing = scene.drawings[row.key],
    isRank = row.track?.kind === "steps";
  pen.globalAlpha = isRank ? 0.5 : 0.13;
  pen.fillStyle = INK;
  pen.fillRect(0, row.y, scene.width, 1);
  if (row.key === "path" && !drawing) caption(pen, scene.pathNote, 0, scene.width, row.y + 10, INK);
  if (!drawing) return;
  if (row.track.kind === "curve") return paintCurve(pen, scene, drawing, row.y + 2, row.height - 3);
  drawing.lanes?.slice(0, row.lanes).forEach((bars, lane) => {
    paintBars(pen, scene, drawing, bars, row.y + 2 + lane * LANE, isRank ? row.height - 4 : LANE - 1);
  });
  const under = scene.drawings[`under ${row.key}`];
  if (under?.lanes) paintBars(pen, scene, under, under.lanes[0], row.y + row.height - 2, 2);
}

function paintSelection(pen, scene) {
  const { selection } = scene,
    yOf = (spot) => scene.yOf(spot);
  pen.globalAlpha = 1;
  pen.strokeStyle = pen.fillStyle = CHOSEN;
  pen.lineWidth = 2;
  const left = scene.xOf(selection.start),
    right = scene.xOf(selection.end),
    y = yOf(selection.spot);
  if (y === null) return;
  const edge = Math.max(left, -4);
  pen.setLineDash(selection.is_gap ? [4, 3] : []);
  pen.strokeRect(edge, y + 1, Math.max(Math.min(right, scene.width + 4) - edge, 1), LANE);
  pen.setLineDash([]);
  const launchY = selection.launch ? yOf(selection.launch) : null;
  if (launchY === null) return;
  const [x0, y0, y1] = [scene.xOf(selection.launch.time), launchY + LANE / 2, y + LANE / 2];
  const angle = Math.atan2(y1 - y0, left - x0);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(left, y1);
  for (const side of [-0.4, 0.4]) {
    pen.moveTo(left, y1);
    pen.lineTo(left - 9 * Math.cos(angle + side), y1 - 9 * Math.sin(angle + side));
  }
  pen.stroke();
}

function paintBand(pen, scene, [start, end], colour) {
  const left = Math.max(scene.xOf(start), -2),
    width = Math.min(scene.xOf(end), scene.width + 2) - left;
  if (width < 0) return;
  pen.fillStyle = colour;
  pen.globalAlpha = 0.12;
  pen.fillRect(left, 0, width, scene.height);
  pen.globalAlpha = 1;
  for (const x of [left, left + width]) pen.fillRect(x - 0.5, 0, 1, scene.height);
  const text = duration(end - start),
    room = text.length * LETTER + 8;
  pen.fillRect(left + width / 2 - room / 2, 3, room, RULER - 6);
  caption(pen, text, left + width / 2 - room / 2, scene.width + room, RULER / 2, "#fff");
}

export function paint(pen, scene) {
  const rows = scene.rows(),
    marks = ticks(scene.from - scene.zero, scene.to - scene.zero, scene.width / 120);
  pen.clearRect(0, 0, scene.width, scene.height);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  for (const row of rows.filter((each) => !each.pinned)) paintRow(pen, scene, row);
  pen.clearRect(0, 0, scene.width, scene.layout.pinnedHeight);
  for (const row of rows.filter((each) => each.pinned)) paintRow(pen, scene, row);
  for (const { time, text } of marks) {
    const x = scene.xOf(time + scene.zero);
    caption(pen, text, x, x + 200, RULER / 2, INK);
    pen.globalAlpha = 0.18;
    pen.fillRect(x, 0, 1, scene.height);
  }
  for (const mark of scene.marks) paintBand(pen, scene, mark, scene.colours.good);
  if (scene.range) paintBand(pen, scene, scene.range, CHOSEN);
  if (scene.selection) paintSelection(pen, scene);
}
