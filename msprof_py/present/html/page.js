"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const button of all(".copy")) {
  button.onclick = () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    document.execCommand("copy"); // navigator.clipboard is absent from a page that is served over plain HTTP
  };
}

for (const box of all(".table")) {
  const body = box.querySelector("tbody"), headings = all("th", box), search = box.querySelector("[type=search]");
  headings.forEach((heading, column) => heading.onclick = () => {
    const figures = heading.matches(".figure");
    const sign = heading.ariaSort ? (heading.ariaSort === "ascending" ? -1 : 1) : figures ? -1 : 1;
    const compare = figures
      ? (a, b) => !a.dataset.n - !b.dataset.n || sign * (a.dataset.n - b.dataset.n)
      : (a, b) => sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    body.replaceChildren(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
    for (const other of headings) other.ariaSort = other !== heading ? null : sign > 0 ? "ascending" : "descending";
  });
  search?.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/), rows = [...body.rows];
    for (const row of rows) {
      const text = [...row.cells].map((cell) => (cell.querySelector("code") ?? cell).textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    search.previousElementSibling.value = search.value && `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  });
}

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Bokeh draws, zooms and pans. This gives it the chosen view, and adds the keyboard, the readout and the labels.
async function draw(figure) {
  const [item, menu, frame, readout, link] = ["script", "select", ".plot", "output", "a"].map((s) => figure.querySelector(s));
  const [view] = await Bokeh.embed.embed_item(JSON.parse(item.textContent), frame), plot = view.model, range = plot.x_range;
  const [marks, labels] = ["marks", "labels"].map((name) => plot.document.get_model_by_name(name));
  const middle = (at) => marks.data.x?.[at] ?? (marks.data.left[at] + marks.data.right[at]) / 2;
  const level = (at) => marks.data.y?.[at] ?? (marks.data.low[at] + marks.data.high[at]) / 2;

  menu.onchange = async () => {
    const views = all(".view", figure), chosen = menu.selectedIndex, data = await unpack(views[chosen].dataset.packed);
    if (chosen !== menu.selectedIndex) return;
    views.forEach((other, at) => other.hidden = at !== chosen);
    const kept = marks.data.tip.length === data.marks.tip.length && !labels ? marks.selected.indices : [];
    marks.selected.indices = [];
    marks.data = data.marks;
    for (const [axis, [start, end]] of [[range, data.x], [plot.y_range, data.y]]) {
      axis.bounds = null; // or the last view's bounds would clip the new range
      axis.setv({ start, end, reset_start: start, reset_end: end });
      axis.bounds = [Math.min(start, end), Math.max(start, end)];
    }
    marks.selected.indices = kept;
    label();
  };

  marks.selected.properties.indices.change.connect(() => {
    const at = marks.selected.indices.at(-1), steps = figure.closest("article").querySelector(".steps select");
    readout.value = [marks.data.tip[at], marks.data.more?.[at]].filter(Boolean).join("\n");
    const option = steps && [...steps.options].find((option) => option.dataset.step === marks.data.step?.[at]);
    link.hidden = !option;
    if (option && !option.selected) {
      option.selected = true;
      steps.onchange?.();
    }
  });

  function label() {
    if (!labels) return;
    const data = { x: [], y: [], text: [] }, lettersPerUnit = plot.inner_width / (range.end - range.start) / 6.6;
    marks.data.label.forEach((text, at) => {
      const left = Math.max(marks.data.left[at], range.start), right = Math.min(marks.data.right[at], range.end);
      const letters = Math.floor((right - left) * lettersPerUnit - 0.5);
      if (letters < 6 || !text) return;
      data.x.push(left);
      data.y.push(level(at));
      data.text.push(text.length > letters ? `${text.slice(0, letters - 1)}…` : text);
    });
    labels.data = data;
  }
  for (const signal of [range.change, plot.properties.inner_width.change]) signal.connect(label);

  frame.onkeydown = (event) => {
    const now = marks.selected.indices.at(-1), count = marks.data.tip.length;
    const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const up = { ArrowUp: 1, ArrowDown: -1 }[event.key] * Math.sign(plot.y_range.end - plot.y_range.start);
    const zoom = "zoom" in frame.dataset ? { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[event.key] : undefined;
    if (event.ctrlKey || event.metaKey || event.altKey || !count || !(along || up || zoom)) return;
    event.preventDefault();
    let next = now ?? (zoom ? undefined : 0);
    if (along && now !== undefined) next = (now + along + count) % count;
    if (up && now !== undefined) {
      const ahead = [...marks.data.tip.keys()].filter((at) => up * (level(at) - level(now)) > 0);
      const far = (at) => Math.abs(middle(at) - middle(now)) / (range.end - range.start) + Math.abs(level(at) - level(now));
      next = ahead.reduce((best, at) => (far(at) < far(best) ? at : best), ahead[0] ?? now);
    }
    const centre = next === undefined ? (range.start + range.end) / 2 : middle(next);
    if (zoom || centre < range.start || centre > range.end) {
      const [first, last] = range.bounds, width = Math.min((range.end - range.start) * (zoom ?? 1), last - first);
      const start = Math.min(Math.max(centre - width / 2, first), last - width);
      range.setv({ start, end: start + width });
    }
    if (next !== undefined) marks.selected.indices = [next];
  };

  addEventListener("beforeprint", () => frame.style.setProperty("--width", view.bbox.width));
  await menu.onchange();
  await view.ready;
  figure.plot = plot;
}

// One chart at a time, after the text has been painted, so that the page can be read at once.
requestAnimationFrame(() => setTimeout(async () => {
  window.Bokeh?.logger.set_level("warn");
  for (const figure of all("figure")) await draw(figure).catch(reportError);
}));
