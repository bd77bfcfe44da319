// What lies under the pointer, and what is said of it.
import { duration, percent, quantity } from "./format.js";
import { LANE } from "./rows.js";

const REACH = 2; // pixels

function barAt(scene, drawing, lane, time) {
  const bars = drawing?.lanes?.[lane],
    slack = (REACH * (scene.to - scene.from)) / scene.width;
  const far = (at) => Math.max(bars.start[at] - time, time - bars.start[at] - bars.length[at], 0);
  const nearest =
    bars?.start.reduce((best, _, at) => (best === null || far(at) <= far(best) ? at : best), null) ?? null;
  if (nearest === null || far(nearest) > slack) return null;
  const [start, length, count, busy] = [bars.start, bars.length, bars.count, bars.busy].map(
    (column) => column[nearest],
  );
  return {
    start,
    end: start + length,
    count,
    busy,
    name: drawing.names[bars.name[nearest]][0],
    shares: bars.shares?.[nearest],
  };
}

export function hitAt(scene, x, y) {
  const row = scene.rows().findLast((each) => y >= each.y && y < each.y + each.height),
    time = Math.round(scene.timeOf(x));
  if (!row?.track) return { time };
  const lane = Math.min(Math.max(Math.floor((y - row.y - 2) / LANE), 0), row.lanes - 1),
    drawing = scene.drawings[row.key];
  const sample = drawing?.times?.findLastIndex((each) => each <= time) ?? -1;
  return {
    time,
    row,
    lane,
    bar: barAt(scene, drawing, lane, time),
    value: sample < 0 ? null : quantity(drawing.values[sample], drawing.unit),
  };
}

export function describe({ bar, value }) {
  if (!bar) return value ?? "";
  if (bar.count > 1) {
    const others = `${(bar.count - 1).toLocaleString("en")} more`;
    return `${bar.name} and ${others}, for ${percent(bar.busy / (bar.end - bar.start || 1))} of the time\n${duration(bar.busy)}`;
  }
  const [compute, exposed] = bar.shares ?? [];
  const parts = bar.shares
    ? `: compute ${percent(compute)}, exposed communication ${percent(exposed)}, idle ${percent(Math.max(1 - compute - exposed, 0))}`
    : "";
  return `${bar.name}\n${duration(bar.end - bar.start)}${parts}`;
}
