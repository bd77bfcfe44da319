// The timeline's page: what a click, a search or a finding selects, and the panel that explains it.
import { all } from "../../present/html/dom.js";
import { isOpen } from "../../present/html/timeline/rows.js";
import { Timeline } from "../../present/html/timeline/timeline.js";
import { readAddress, saveAddress } from "./address.js";
import { supplier } from "./pictures.js";
import { ask, complain, fill, say, settings } from "./requests.js";

const part = (id) => document.getElementById(id);

class Browsing {
  spot = null;

  constructor() {
    this.timeline = new Timeline(document.querySelector(".timeline"), {
      keysFrom: document,
      tracksOf: ({ rank }) => ask("tracks", { rank }).catch((error) => complain(error) ?? []),
      onChange: () => this.changed?.(),
      onClick: (hit) => this.click(hit),
      onRange: (hit) => this.selectRange(hit.row?.rank?.rank, ...this.timeline.range),
    });
  }

  async load() {
    const { timeline } = this,
      address = readAddress();
    this.changed = null;
    settings.own_clocks = part("clocks").firstElementChild.checked = address.ownClocks;
    const outline = await ask("outline"),
      supply = supplier(timeline, outline.step_ns ?? 0);
    Object.assign(timeline, address.kept, { ranks: outline.ranks, extent: [outline.start, outline.end], drawings: {} });
    part("search").value = timeline.query;
    part("clocks").hidden = outline.ranks.length < 2;
    await timeline.rearrange();
    timeline.scroller.scrollTop = address.top ?? 0;
    let saving;
    this.changed = () => {
      supply();
      clearTimeout(saving); // browsers limit how often the address may change
      saving = setTimeout(() => saveAddress(timeline, this.spot), 100);
    };
    timeline.show(...(address.view ?? timeline.extent));
    if (address.show) await this.showInstance(address.show);
    else if (address.spot) await this.select(address.spot);
  }

  click({ row, lane, bar, time }) {
    if (bar?.count > 1) return this.timeline.zoom(0.1, this.timeline.xOf(time));
    if (bar && !row.rank)
      return this.selectRange(
        +(/^rank (\d+): /.exec(bar.name)?.[1] ?? this.timeline.ranks[0].rank),
        bar.start,
        bar.end,
      );
    const isGap = row?.track.kind === "task" && lane === 0;
    return this.select(
      bar || isGap ? { rank: row.rank.rank, track: row.track.key, lane, time: bar?.start ?? time } : null,
    );
  }

  selectRange(rank, time, until) {
    const { ranks, toggled } = this.timeline;
    return this.select({ rank: rank ?? (ranks.find((each) => isOpen(each, toggled)) ?? ranks[0]).rank, time, until });
  }

  async select(spot) {
    const { timeline } = this,
      isRange = Number.isInteger(spot?.until);
    this.spot = spot;
    Object.assign(timeline, { selection: null, range: isRange ? [spot.time, spot.until] : null });
    for (const box of [part("reasons"), part("calls"), part("what-if").lastElementChild]) say(box, "");
    part("what-if").hidden = true;
    timeline.draw();
    this.changed();
    if (!spot) return say(part("selection"), "");
    const picking = ask("pick", spot);
    await fill(
      part("selection"),
      picking.then((picked) => picked.facts),
    );
    const picked = await picking.catch(() => null);
    if (!picked || spot !== this.spot) return;
    timeline.selection = isRange ? null : { ...picked, spot };
    timeline.draw();
    part("what-if").hidden = false;
    document.querySelector("aside").scrollTop = 0;
    fill(part("calls"), Promise.resolve(picked.calls));
    fill(part("reasons"), ask("why", spot));
  }

  async goTo(spot, margin) {
    const { timeline } = this;
    await timeline.reveal({ track: "steps", lane: 0, ...spot });
    await this.select(spot);
    const [start, end] = timeline.chosenTime() ?? [],
      width = timeline.to - timeline.from;
    const isInSight = start >= timeline.from && end <= timeline.to && end - start > width / 200;
    if (end !== undefined && (margin < 1 || !isInSight)) timeline.fit(start, Math.max(end, start + 100), margin);
  }

  // A finding names its instance as rank:start:end:kind:id, by that rank's own clock.
  async showInstance(text) {
    const [number, start, end, kind, id] = text.split(":"),
      rank = +number;
    const [time, until] = [start, end].map((edge) => this.timeline.timeFor(rank, edge));
    const spot = kind ? await ask("spot", { rank, kind, id, time }) : null;
    await this.goTo(spot ?? { rank, time, until }, spot ? 0.9 : 0.2);
  }

  async search(backwards) {
    const { timeline } = this,
      text = timeline.query;
    if (!text) return;
    const after =
      this.spot && !Number.isInteger(this.spot.until)
        ? this.spot
        : { rank: -1, time: backwards ? timeline.to : timeline.from };
    const { count, ranks, spot } = await ask("search", { text, after, backwards });
    const where = ranks < timeline.ranks.length ? ` in the ${ranks} ranks that have been opened` : "";
    part("hits").value = `${count.toLocaleString("en")} ${count === 1 ? "hit" : "hits"}${where}`;
    if (spot) await this.goTo(spot, 4);
  }
}

export async function browse() {
  const page = new Browsing(),
    { timeline } = page;
  part("search").oninput = () => {
    [timeline.query, part("hits").value] = [part("search").value.trim(), ""];
    timeline.draw();
    page.changed?.();
  };
  part("search").onkeydown = (event) => void (event.key === "Enter" && page.search(event.shiftKey).catch(complain));
  part("next").onclick = () => page.search(false).catch(complain);
  part("previous").onclick = () => page.search(true).catch(complain);
  part("clocks").onchange = ({ target }) => {
    settings.own_clocks = target.checked;
    page.select(null);
    saveAddress(Object.assign(timeline, { from: 0, to: 0, marks: [] }), null); // the times of the old axis mean nothing now
    timeline.show(...timeline.extent);
    page.load().catch(complain);
  };
  part("what-if").onsubmit = (event) => {
    event.preventDefault();
    fill(
      event.target.lastElementChild,
      ask("what-if", { spot: { ...page.spot, ...settings }, factor: +event.target.factor.value }),
    );
  };
  addEventListener("hashchange", () => page.load().catch(complain));
  await page.load().catch(complain);
  await fill(part("findings"), ask("findings"));
  for (const link of all("a[data-show]", part("findings"))) {
    link.hidden = false;
    link.onclick = (event) => {
      event.preventDefault();
      page.showInstance(link.dataset.show).catch(complain);
    };
  }
}
