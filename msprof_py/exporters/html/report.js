"use strict";

const COLOURS = {
  "Compute": [47, 111, 191],
  "Communication": [96, 178, 160],
  "Exposed communication": [226, 106, 44],
  "Idle": [172, 180, 191],
};
const LINE_COLOURS = ["#2f6fbf", "#e26a2c", "#3a9a84", "#8a5cc2", "#b58a00", "#6b7685"];
const RAMP = [[255, 236, 194], [247, 170, 84], [204, 66, 41], [96, 16, 44]];
const UNITS = {
  ns: [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]],
  B: [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]],
  "GB/s": [["GB/s", 1]],
};

function quantity(value, unit) {
  const [name, size] = UNITS[unit].find(([, size]) => Math.abs(value) >= size) ?? UNITS[unit].at(-1);
  return value ? `${Number((value / size).toPrecision(4))} ${name}` : "0";
}

const rgb = (colour) => `rgb(${colour})`;
const add = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));
const titled = (text) => ({ display: Boolean(text), text });
const measure = (unit, more) => ({ type: "linear", ticks: { callback: (value) => quantity(value, unit) }, ...more });
const labelled = (labels, title) => ({
  type: "category", labels, offset: true, title: titled(title), grid: { display: false },
  ticks: { maxRotation: 0, autoSkipPadding: 8 },
});

function rampColour(position) {
  const at = Math.min(Math.max(position, 0), 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(at), RAMP.length - 2);
  return RAMP[low].map((channel, index) => channel + (RAMP[low + 1][index] - channel) * (at - low));
}

// Axes around a picture with a pixel for each cell: a chart element for each would be far too slow.
function cells(figure, { width, height, pixelsPerRow, scales, colour, describe, inscribe }) {
  const picture = Object.assign(document.createElement("canvas"), { width, height });
  const paint = () => {
    const image = new ImageData(width, height);
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++) image.data.set(colour(row, column), 4 * (row * width + column));
    }
    picture.getContext("2d").putImageData(image, 0, 0);
  };
  const draw = ({ ctx, chartArea: area }) => {
    ctx.imageSmoothingEnabled = false;
    ctx.drawImage(picture, area.left, area.top, area.width, area.height);
    ctx.fillStyle = "#fff";
    for (let row = 1; row < height && area.height > 12 * height; row++) {
      ctx.fillRect(area.left, area.top + (area.height * row) / height - 1, area.width, 2);
    }
    for (let column = 1; column < width && area.width > 12 * width; column++) {
      ctx.fillRect(area.left + (area.width * column) / width - 1, area.top, 2, area.height);
    }
    if (!inscribe || area.width < 80 * width || area.height < 16 * height) return;
    Object.assign(ctx, { textAlign: "center", textBaseline: "middle", font: `12px ${Chart.defaults.font.family}` });
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++) {
        ctx.fillStyle = colour(row, column)[1] < 120 ? "#fff" : "#1c2430";
        const [x, y] = [(area.width * (column + 0.5)) / width, (area.height * (row + 0.5)) / height];
        ctx.fillText(inscribe(row, column), area.left + x, area.top + y);
      }
    }
  };
  paint();
  figure.querySelector(".frame").style.height = `${Math.min(pixelsPerRow * height, 512) + 56}px`;
  const canvas = figure.querySelector("canvas");
  const chart = new Chart(canvas, {
    type: "scatter", data: { datasets: [] }, options: { scales, events: [] }, plugins: [{ afterDraw: draw }],
  });
  const readout = add(figure.querySelector("figcaption"), "output");
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const area = chart.chartArea;
    const row = Math.floor(((offsetY - area.top) / area.height) * height);
    const column = Math.floor(((offsetX - area.left) / area.width) * width);
    readout.textContent = row >= 0 && row < height && column >= 0 && column < width ? describe(row, column) : "";
  });
  return () => { paint(); chart.draw(); };
}

const CHARTS = {
  bars(figure, { labels, title, series }) {
    const datasets = series.map(({ name, values }) => (
      { label: name, data: values, backgroundColor: rgb(COLOURS[name]), maxBarThickness: 72 }));
    const lying = labels.length < 4;
    const [steps, time] = [{ ...labelled(labels, title), stacked: true }, measure("ns", { stacked: true })];
    if (lying) figure.querySelector(".frame").style.height = `${76 + 44 * labels.length}px`;
    const label = ({ dataset, raw, dataIndex }) => {
      const total = series.reduce((sum, { values }) => sum + values[dataIndex], 0);
      return `${dataset.label}: ${quantity(raw, "ns")} (${((100 * raw) / (total || 1)).toFixed(1)}%)`;
    };
    new Chart(figure.querySelector("canvas"), {
      type: "bar",
      data: { labels, datasets },
      options: {
        indexAxis: lying ? "y" : "x",
        scales: lying ? { x: time, y: steps } : { x: steps, y: time },
        interaction: { mode: "index", intersect: false, axis: lying ? "y" : "x" },
        plugins: { tooltip: { callbacks: { label, title: ([item]) => `${title} ${item.label}` } } },
      },
    });
  },

  grid(figure, { rows, columns, row_title, column_title, layers }) {
    let layer = layers[0];
    const caption = add(figure, "figcaption");
    const menu = add(caption, "select", { ariaLabel: "What the colour shows" });
    for (const { name } of layers) add(menu, "option", { textContent: name });
    const [low, ramp, high] = ["span", "span", "span"].map((tag) => add(caption, tag));
    ramp.className = "ramp";
    // Dark is what deserves a look: a long time, but a low bandwidth.
    const shade = (position) => rampColour(layer.low_is_bad ? 1 - position : position);
    const showScale = () => {
      [low.textContent, high.textContent] = [layer.low, layer.high].map((end) => quantity(end, layer.unit));
      ramp.style.background = `linear-gradient(to right, ${RAMP.map((_, i) => rgb(shade(i / (RAMP.length - 1))))})`;
    };
    const inscribe = (row, column) => (layer.values[row][column] === null ? "" : quantity(layer.values[row][column], layer.unit));
    const redraw = cells(figure, {
      width: columns.length,
      height: rows.length,
      pixelsPerRow: 26,
      scales: { x: labelled(columns, column_title), y: labelled(rows, row_title) },
      colour(row, column) {
        const value = layer.values[row][column];
        return value === null ? [247, 248, 250, 255] : [...shade((value - layer.low) / (layer.high - layer.low || 1)), 255];
      },
      inscribe,
      describe: (row, column) =>
        `${row_title} ${rows[row]}, ${column_title.toLowerCase()} ${columns[column]}: ${inscribe(row, column) || "nothing"}`,
    });
    showScale();
    menu.addEventListener("change", () => { layer = layers[menu.selectedIndex]; showScale(); redraw(); });
  },

  strip(figure, { span_ns, lanes }) {
    add(figure, "figcaption");
    const width = lanes[0].percent.length;
    const labels = lanes.map(({ owner, name }) => (owner ? `${owner}: ${name.toLowerCase()}` : name));
    cells(figure, {
      width,
      height: lanes.length,
      pixelsPerRow: 26,
      scales: { x: measure("ns", { min: 0, max: span_ns, grid: { drawOnChartArea: false } }), y: labelled(labels) },
      colour: (row, column) => [...COLOURS[lanes[row].name], 2.55 * lanes[row].percent[column]],
      describe: (row, column) =>
        `${labels[row]}: ${lanes[row].percent[column]}% of the time at ${quantity((span_ns * column) / width, "ns")}`,
    });
  },

  lines(figure, { series, peak }) {
    const datasets = series.map(({ name, points }, index) => {
      const colour = LINE_COLOURS[index % LINE_COLOURS.length];
      const look = { borderColor: colour, backgroundColor: colour, borderWidth: 1.5, pointRadius: points.length > 1 ? 0 : 3 };
      return { label: name, data: points, showLine: true, stepped: true, ...look };
    });
    datasets.unshift({ label: "Peak", data: [peak], pointRadius: 5, backgroundColor: "#a02614", clip: false });
    const label = ({ dataset, parsed }) => `${dataset.label}: ${quantity(parsed.y, "B")} at ${quantity(parsed.x, "ns")}`;
    new Chart(figure.querySelector("canvas"), {
      type: "scatter",
      data: { datasets },
      options: {
        scales: { x: measure("ns"), y: measure("B", { beginAtZero: true, grace: "5%" }) },
        interaction: { mode: "nearest", intersect: false },
        plugins: { tooltip: { callbacks: { label } } },
      },
    });
  },
};

function sortBy(heading) {
  const holdsFigures = heading.classList.contains("figure");
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : holdsFigures;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const body = heading.closest("table").tBodies[0];
  const byText = new Intl.Collator("en", { numeric: true }).compare;
  const compare = (a, b) => (holdsFigures ? a.dataset.n - b.dataset.n : byText(a.textContent, b.textContent));
  const isEmpty = (cell) => cell.classList.contains("none");
  const sorted = Array.from(body.rows, (row) => row.cells[heading.cellIndex])
    .sort((a, b) => isEmpty(a) - isEmpty(b) || (descending ? compare(b, a) : compare(a, b)));
  body.replaceChildren(...sorted.map((cell) => cell.parentNode));
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("th")) sortBy(target.closest("th"));
  else if (getSelection().isCollapsed) target.closest("tbody tr")?.classList.toggle("open");
});

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#5a6675" });
Object.assign(Chart.defaults.plugins.legend, { align: "end" });
Chart.defaults.plugins.legend.labels.boxWidth = 12;
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
for (const figure of document.querySelectorAll("figure")) {
  const chart = JSON.parse(figure.querySelector("script").textContent);
  CHARTS[chart.kind](figure, chart);
}
requestAnimationFrame(() => setTimeout(() => document.body.classList.remove("opening"), 50));
