// Bokeh draws the charts. This gives each its chosen view, and adds the keyboard and the readout.
import { all, unpack } from "./dom.js";

export async function drawChart(figure) {
  const [item, menu, frame, readout, link] = ["script", "select", ".plot", "output", "a"].map((part) =>
    figure.querySelector(part),
  );
  const [view] = await Bokeh.embed.embed_item(JSON.parse(item.textContent), frame),
    plot = view.model,
    range = plot.x_range;
  const marks = plot.document.get_model_by_name("marks");
  const middle = (at) => marks.data.x?.[at] ?? (marks.data.left[at] + marks.data.right[at]) / 2;
  const level = (at) => marks.data.y?.[at] ?? (marks.data.low[at] + marks.data.high[at]) / 2;

  menu.onchange = async () => {
    const views = all(".view", figure),
      chosen = menu.selectedIndex,
      data = await unpack(views[chosen].dataset.packed);
    if (chosen !== menu.selectedIndex) return;
    views.forEach((other, at) => (other.hidden = at !== chosen));
    const kept = marks.data.tip.length === data.marks.tip.length ? marks.selected.indices : [];
    marks.selected.indices = [];
    marks.data = data.marks;
    for (const [axis, [start, end]] of [
      [range, data.x],
      [plot.y_range, data.y],
    ])
      axis.setv({ start, end });
    marks.selected.indices = kept;
  };

  const read = () => {
    const at = marks.selected.indices.at(-1),
      steps = figure.closest("article").querySelector(".steps select");
    readout.value = [marks.data.tip[at], marks.data.more?.[at]].filter(Boolean).join("\n");
    const option = steps && [...steps.options].find((each) => each.dataset.step === marks.data.step?.[at]);
    link.hidden = !option;
    link.dataset.step = option?.dataset.step ?? "";
    if (option && !option.selected) {
      option.selected = true;
      steps.onchange?.();
    }
  };
  marks.selected.properties.indices.change.connect(read);
  frame.onclick = () => setTimeout(read, 100); // a second click on a mark changes no selection

  frame.onkeydown = (event) => {
    const now = marks.selected.indices.at(-1),
      count = marks.data.tip.length;
    const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const up = { ArrowUp: 1, ArrowDown: -1 }[event.key] * Math.sign(plot.y_range.end - plot.y_range.start);
    if (event.ctrlKey || event.metaKey || event.altKey || !count || !(along || up)) return;
    event.preventDefault();
    let next = now ?? 0;
    if (along && now !== undefined) next = (now + along + count) % count;
    if (up && now !== undefined) {
      const ahead = [...marks.data.tip.keys()].filter((at) => up * (level(at) - level(now)) > 0);
      const far = (at) =>
        Math.abs(middle(at) - middle(now)) / (range.end - range.start) + Math.abs(level(at) - level(now));
      next = ahead.reduce((best, at) => (far(at) < far(best) ? at : best), ahead[0] ?? now);
    }
    marks.selected.indices = [next];
  };

  addEventListener("beforeprint", () => frame.style.setProperty("--width", view.bbox.width));
  await menu.onchange();
  await view.ready;
  figure.plot = plot;
}
