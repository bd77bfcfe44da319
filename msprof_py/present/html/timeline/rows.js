// Which tracks are shown, and where. `toggled` holds the keys whose fold differs from its default.
export const LANE = 17,
  RULER = 22;
const GAP = 3,
  FOLDED_LANES = 2,
  RANK_HEIGHT = 24;

export const isOpen = (rank, toggled) => rank.is_open !== toggled.has(`${rank.rank}`);

function trackRow(rank, track, toggled) {
  const key = `${rank.rank}/${track.key}`,
    folds = track.lanes > FOLDED_LANES;
  const folded = folds && track.is_folded !== toggled.has(key),
    lanes = folded ? FOLDED_LANES : track.lanes;
  return { key, rank, track, title: track.title, lanes, height: lanes * LANE + GAP, fold: folds ? key : null, folded };
}

function rankRows(rank, toggled) {
  const open = isOpen(rank, toggled),
    track = { key: "steps", kind: "steps" };
  const heading = { key: `${rank.rank}/steps`, rank, track, title: rank.title, lanes: 1, height: RANK_HEIGHT };
  const rows = [{ ...heading, fold: `${rank.rank}`, folded: !open }];
  if (!open || !rank.tracks) return rows;
  const more = `${rank.rank}/more`,
    minor = rank.tracks.filter((each) => each.is_minor).length;
  rows.push(
    ...rank.tracks.filter((each) => !each.is_minor || toggled.has(more)).map((each) => trackRow(rank, each, toggled)),
  );
  const title = toggled.has(more) ? "fewer tracks" : `${minor} more track${minor > 1 ? "s" : ""}`;
  if (minor)
    rows.push({ key: more, rank, title, lanes: 0, height: LANE + GAP, fold: more, folded: !toggled.has(more) });
  return rows;
}

// The pinned rows stay under the ruler, and the others scroll. Each row gets its `top` within its own list.
export function arrange(ranks, toggled, pins) {
  const path = {
    key: "path",
    track: { key: "path", kind: "path" },
    title: "critical path",
    lanes: 1,
    height: LANE + GAP,
  };
  const pinned = [path];
  for (const key of pins) {
    const rank = ranks.find((each) => key.startsWith(`${each.rank}/`));
    const track = rank?.tracks?.find((each) => `${rank.rank}/${each.key}` === key);
    const row = track ? trackRow(rank, track, toggled) : rank && key.endsWith("/steps") && rankRows(rank, toggled)[0];
    if (row) pinned.push({ ...row, title: track && ranks.length > 1 ? `rank ${rank.rank}: ${row.title}` : row.title });
  }
  const scrolling = ranks.flatMap((rank) => rankRows(rank, toggled)).filter((row) => !pins.has(row.key));
  const stack = (rows) => rows.reduce((top, row) => (row.top = top) + row.height, 0);
  return { pinned, scrolling, pinnedHeight: RULER + stack(pinned), scrollingHeight: stack(scrolling) };
}

// The rows on the screen, each with its `y`. The pinned ones come last, so that they are painted over the others.
export function visibleRows(layout, scrollTop, height) {
  const place = (rows, top, pinned) => rows.map((row) => ({ ...row, y: top + row.top, pinned }));
  const inSight = (row) => row.top + row.height > scrollTop && row.top - scrollTop + layout.pinnedHeight < height;
  return [
    ...place(layout.scrolling.filter(inSight), layout.pinnedHeight - scrollTop, false),
    ...place(layout.pinned, RULER, true),
  ];
}

// The toggles that bring a track's lane into the layout.
export function toggledToShow(rank, trackKey, lane, toggled) {
  const wanted = new Set(toggled),
    track = rank.tracks?.find((each) => each.key === trackKey);
  const flip = (key) => wanted.delete(key) || wanted.add(key);
  if (!isOpen(rank, toggled)) flip(`${rank.rank}`);
  if (track?.is_minor) wanted.add(`${rank.rank}/more`);
  if (track && lane >= trackRow(rank, track, toggled).lanes) flip(`${rank.rank}/${track.key}`);
  return wanted;
}
