// The timeline of a report, whose steps are inside the page.
import { all, unpack } from "../dom.js";
import { describe } from "./hits.js";
import { Timeline } from "./timeline.js";

export async function embed(figure) {
  const menu = figure.querySelector("select"),
    readout = figure.querySelector("output"),
    views = all(".view", figure);
  const timeline = new Timeline(figure.querySelector(".timeline"), {
    onClick(hit) {
      const spot = { rank: hit.row?.rank?.rank, track: hit.row?.track.key, lane: hit.lane };
      Object.assign(timeline, { range: null, selection: hit.bar ? { ...hit.bar, spot } : null });
      readout.value = describe(hit);
      timeline.draw();
    },
  });
  timeline.ranks = JSON.parse(figure.querySelector("script").textContent);
  timeline.pathNote = "The critical path of this step was not worked out.";
  await timeline.rearrange();
  const times = views.map((view) => JSON.parse(view.dataset.times));

  menu.onchange = async () => {
    const chosen = menu.selectedIndex,
      drawings = await unpack(views[chosen].dataset.packed),
      [first, from, to] = times[chosen];
    if (chosen !== menu.selectedIndex) return;
    views.forEach((view, at) => (view.hidden = at !== chosen));
    for (const link of all("figcaption a", figure.closest("article")))
      link.hidden = link.dataset.step !== menu.selectedOptions[0].dataset.step;
    Object.assign(timeline, { drawings, extent: [first, to], zero: from, range: null, selection: null });
    readout.value = "";
    timeline.show(from, to);
  };

  for (const link of all("a[data-show]", figure.closest("article"))) {
    const [number, ...edges] = link.dataset.show.split(":"),
      rank = +number;
    const range = timeline.rankOf(rank) && edges.slice(0, 2).map((edge) => timeline.timeFor(rank, edge));
    const middle = range && (range[0] + range[1]) / 2,
      holds = (side) => times.findIndex((each) => each[side] <= middle && middle <= each[2]);
    const at = !range ? -1 : holds(1) < 0 ? holds(0) : holds(1);
    Object.assign(link, { hidden: at < 0, href: `#${figure.closest("section").id}` });
    link.onclick = async () => {
      menu.selectedIndex = at;
      await menu.onchange();
      await timeline.reveal({ rank, track: "steps", lane: 0 });
      timeline.range = range;
      timeline.fit(...range, 0.5);
    };
  }
  await menu.onchange();
  figure.plot = timeline;
}
