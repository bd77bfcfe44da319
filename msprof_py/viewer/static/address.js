// The address holds the view, so that it can be bookmarked.
import { settings } from "./requests.js";

export function saveAddress(timeline, spot) {
  const state = { from: timeline.from, to: timeline.to, top: Math.round(timeline.scroller.scrollTop) };
  const lists = { toggled: [...timeline.toggled], pins: [...timeline.pins], marks: timeline.marks };
  for (const [name, list] of Object.entries(lists)) if (list.length) state[name] = JSON.stringify(list);
  if (spot) state.spot = JSON.stringify(spot);
  if (timeline.query) state.query = timeline.query;
  if (settings.own_clocks) state.clocks = "own";
  history.replaceState(null, "", `#${new URLSearchParams(state)}`);
}

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const parsed = (name, missing) => {
    try {
      return JSON.parse(given.get(name)) ?? missing;
    } catch {
      return missing;
    }
  };
  return {
    view: parsed("to", 0) > parsed("from", 0) ? [parsed("from", 0), parsed("to", 0)] : null,
    top: parsed("top", null),
    spot: parsed("spot", null),
    show: given.get("show"),
    ownClocks: given.get("clocks") === "own",
    kept: {
      toggled: new Set(parsed("toggled", [])),
      pins: new Set(parsed("pins", [])),
      marks: parsed("marks", []),
      query: given.get("query") ?? "",
    },
  };
}
