// The timeline of the viewer and of the report. Its owner gives it `ranks` and `drawings`, and hears of it by hooks:
// onClick(hit), and perhaps onRange(hit), onChange(), tracksOf(rank) and keysFrom. Times are nanoseconds from an origin.
import { listen } from "./gestures.js";
import { paint } from "./paint.js";
import { arrange, isOpen, LANE, toggledToShow, visibleRows } from "./rows.js";

const NARROWEST = 20;

export class Timeline {
  ranks = [];
  drawings = {};
  extent = [0, 1];
  from = 0;
  to = 1;
  zero = 0; // the time that the ruler calls 0
  toggled = new Set();
  pins = new Set();
  marks = [];
  range = null;
  selection = null;
  query = "";
  pathNote = "";
  pointerX = null;

  constructor(element, hooks) {
    [this.scroller, this.spacer, this.labels, this.canvas, this.tip] = [
      ".scroller",
      ".spacer",
      ".labels",
      "canvas",
      ".tip",
    ].map((part) => element.querySelector(part));
    Object.assign(this, {
      element,
      hooks,
      colours: JSON.parse(element.dataset.colours),
      layout: arrange([], this.toggled, this.pins),
    });
    element.timeline = this;
    this.#measure();
    new ResizeObserver(() => this.#measure()).observe(this.scroller);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    this.scroller.onscroll = () => this.#changed(true);
    listen(this);
  }

  xOf = (time) => ((time - this.from) * this.width) / (this.to - this.from);
  timeOf = (x) => this.from + (x * (this.to - this.from)) / this.width;
  rows = () => visibleRows(this.layout, this.scroller.scrollTop, this.height);
  chosenTime = () => this.range ?? (this.selection && [this.selection.start, this.selection.end]);
  rankOf = (number) => this.ranks.find((rank) => rank.rank === number);
  timeFor = (number, ownClock) => Number(BigInt(ownClock) - BigInt(this.rankOf(number).origin));

  // Where a spot's lane is, even off the screen. A lane that is folded away gives the last that is shown.
  yOf({ rank, track, lane }) {
    const key = track === "path" ? track : `${rank}/${track}`,
      { pinned, scrolling, pinnedHeight } = this.layout;
    const row =
      this.rows().find((each) => each.key === key) ?? [...pinned, ...scrolling].find((each) => each.key === key);
    return row
      ? (row.y ?? pinnedHeight + row.top - this.scroller.scrollTop) + Math.min(lane, row.lanes - 1) * LANE
      : null;
  }

  show(from, to) {
    const [first, last] = this.extent,
      margin = (last - first) / 2;
    const width = Math.min(Math.max(to - from, NARROWEST), Math.max(last - first + 2 * margin, NARROWEST));
    this.from = Math.round(Math.max(Math.min((from + to - width) / 2, last + margin - width), first - margin));
    this.to = this.from + Math.round(width);
    this.#changed();
  }

  fit = (start, end, margin = 0.1) => this.show(start - margin * (end - start), end + margin * (end - start));
  pan = (share) => this.show(this.from + share * (this.to - this.from), this.to + share * (this.to - this.from));

  zoom(factor, x) {
    const chosen = this.chosenTime(),
      middle = chosen && (chosen[0] + chosen[1]) / 2;
    const centre =
      x === null && chosen && middle > this.from && middle < this.to ? middle : this.timeOf(x ?? this.width / 2);
    this.show(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  toggleMark() {
    const chosen = this.chosenTime(),
      others = this.marks.filter((mark) => `${mark}` !== `${chosen}`);
    this.marks = !chosen ? [] : others.length < this.marks.length ? others : [...others, chosen];
    this.#changed();
  }

  async rearrange() {
    const isNeeded = (rank) =>
      isOpen(rank, this.toggled) || [...this.pins].some((key) => key.startsWith(`${rank.rank}/`));
    for (const rank of this.ranks.filter((each) => !each.tracks && isNeeded(each)))
      rank.tracks = await this.hooks.tracksOf(rank);
    this.layout = arrange(this.ranks, this.toggled, this.pins);
    this.#measure();
  }

  // Opens what hides the spot's lane, and scrolls to it.
  async reveal(spot) {
    const rank = this.rankOf(spot.rank);
    rank.tracks ??= await this.hooks.tracksOf(rank);
    this.toggled = toggledToShow(rank, spot.track, spot.lane, this.toggled);
    await this.rearrange();
    const { pinnedHeight } = this.layout,
      y = this.yOf(spot),
      top = this.yOf({ rank: spot.rank, track: "steps", lane: 0 });
    if (
      y === null ||
      this.pins.has(`${spot.rank}/${spot.track}`) ||
      (y > pinnedHeight && y < this.height - 2 * LANE && spot.track !== "steps")
    )
      return;
    this.scroller.scrollTop += Math.max(top - pinnedHeight, y + 4 * LANE - this.height);
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.ink = getComputedStyle(this.element).color;
      const pen = this.canvas.getContext("2d");
      pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      paint(pen, this);
    });
  }

  #measure() {
    this.height = this.scroller.clientHeight;
    this.width = Math.max(this.scroller.clientWidth - this.labels.offsetWidth, 1);
    this.spacer.style.height = `${Math.max(this.layout.pinnedHeight + this.layout.scrollingHeight, this.height)}px`;
    Object.assign(this.canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    Object.assign(this.canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    this.#changed(true);
  }

  #changed(rowsToo) {
    if (rowsToo) this.labels.replaceChildren(...this.rows().map((row) => this.#label(row)));
    this.draw();
    this.hooks.onChange?.();
  }

  #label(row) {
    const label = document.createElement("div");
    const button = (text, title, set, key) => {
      const made = Object.assign(document.createElement("button"), { textContent: text, title });
      made.onclick = () => {
        if (!set.delete(key)) set.add(key);
        this.rearrange();
      };
      return made;
    };
    const { title } = row;
    const name = row.fold
      ? button(`${row.folded ? "▸" : "▾"} ${title}`, title, this.toggled, row.fold)
      : Object.assign(document.createElement("span"), { textContent: title, title });
    label.append(name);
    if (row.rank && row.track)
      label.append(
        Object.assign(button(row.pinned ? "unpin" : "pin", "Keep it at the top", this.pins, row.key), {
          className: "pin",
        }),
      );
    label.className = [row.track?.kind === "steps" && "rank", row.rank?.is_slow && "slow", row.pinned && "pinned"]
      .filter(Boolean)
      .join(" ");
    label.dataset.key = row.key;
    Object.assign(label.style, { top: `${row.y}px`, height: `${row.height}px` });
    return label;
  }
}
