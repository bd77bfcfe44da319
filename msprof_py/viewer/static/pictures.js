// Keeps the timeline supplied with what is on the screen. One request is under way at a time, and the latest view wins.
import { ask, complain } from "./requests.js";

const PIXELS_A_BIN = 2,
  MARGIN = 0.15,
  STEPS_WITH_A_PATH = 12,
  PAUSE_MS = 400;

export function supplier(timeline, stepNs) {
  let asked = "",
    busy = false,
    picture = {},
    path = {},
    pathTimer,
    pathAskedAt = null;
  const merge = () => {
    timeline.drawings = { ...picture, ...path };
    timeline.draw();
  };

  async function fetchPicture() {
    const margin = Math.round(MARGIN * (timeline.to - timeline.from));
    const tracks = timeline
      .rows()
      .filter((row) => row.rank && row.track)
      .map((row) => [row.rank.rank, row.track.key, row.lanes]);
    const bins = Math.min(Math.ceil(((1 + 2 * MARGIN) * timeline.width) / PIXELS_A_BIN), 4000);
    const viewport = { start: timeline.from - margin, end: timeline.to + margin, bins, tracks };
    if (busy) return;
    timeline.element.ariaBusy = JSON.stringify(viewport) !== asked;
    if (JSON.stringify(viewport) === asked) return;
    [asked, busy] = [JSON.stringify(viewport), true];
    picture = (await ask("picture", viewport).catch(complain)) ?? picture;
    busy = false;
    merge();
    fetchPicture();
  }

  // A path needs a replay, so it is asked for only where the view has come to rest on a few steps.
  async function fetchPath() {
    const time = Math.round((timeline.from + timeline.to) / 2),
      bars = path.path?.lanes[0];
    const isKnown = bars && time >= bars.start[0] && time <= bars.start.at(-1) + bars.length.at(-1);
    if (isKnown || (pathAskedAt !== null && Math.abs(time - pathAskedAt) < stepNs / 2)) return;
    if (timeline.to - timeline.from > STEPS_WITH_A_PATH * stepNs) {
      timeline.pathNote = "Zoom in on a few steps to see their critical path.";
      return merge();
    }
    [pathAskedAt, timeline.pathNote] = [time, "Working out the critical path…"];
    merge();
    const found = await ask("path", { time }).catch(complain);
    if (pathAskedAt !== time) return;
    [path, timeline.pathNote] = [found ?? {}, "This capture cannot be replayed."];
    merge();
  }

  return () => {
    fetchPicture();
    clearTimeout(pathTimer);
    pathTimer = setTimeout(fetchPath, PAUSE_MS);
  };
}
