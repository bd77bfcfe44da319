"""The quick questions about a job: what is on the screen, what lies at a spot, and where a name is next found."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from msprof_py.arrays import Array
from msprof_py.present.document import Section
from msprof_py.results import Job, records
from msprof_py.results.track_rows import row_count
from msprof_py.tracks.job_tracks import JobTracks
from msprof_py.tracks.track import Drawing, Heading, Track, on_screen
from msprof_py.viewer import facts
from msprof_py.viewer.messages import Asking, Hits, Outline, Picked, RankWanted, Record, Search, Spot, Subject, Viewport
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.selection import FOREVER, Window

_OPEN_AT_FIRST = 2
_SUBJECTS = {"task": "task", "op": "op", "span": "span", "marks": "span", "idle": "gap"}
"""By the kind of track. A bar of any other kind stands for its range of time."""


class Browser:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job = job
        with tqdm(total=len(job.ranks), desc="Lining up", unit="rank", leave=False, disable=None, delay=0.5) as bar:
            self._tracks = JobTracks(job, job.ranks, folder, bar.update)
        self._first_open = self._most_telling()
        rows = sum(2 * row_count(rank) for rank in job.readable_ranks if rank.rank_id in self._first_open)
        with tqdm(total=rows, desc="Indexing", unit="row", unit_scale=True, leave=False, disable=None) as bar:
            for rank_id in self._first_open:
                self._tracks.index(rank_id, tick=bar.update)
        self._extents = {own: self._tracks.extent(own_clocks=own) for own in (False, True)}
        self._origins = {own: self._tracks.origin(own_clocks=own) for own in (False, True)}
        self._matching = lru_cache(256)(self._names_matching)

    def _most_telling(self) -> list[int]:
        """The worst straggler, and a rank that is none."""
        slow = [straggler.rank_id for straggler in self.job.all_stragglers]
        others = [rank.rank_id for rank in self.job.readable_ranks if rank.rank_id not in slow]
        return [*slow[:1], *others][:_OPEN_AT_FIRST]

    def databases_read(self) -> set[Path]:
        return {self._tracks.ranks[rank_id].database for rank_id in self._tracks.indexed}

    def origins(self, asking: Asking) -> dict[int, int]:
        return {rank_id: self._origin(asking, rank_id) for rank_id in self._tracks.ranks}

    def _origin(self, asking: Asking, rank_id: int) -> int:
        if rank_id not in self._tracks.ranks:
            raise UsageError(f"The job has no rank {rank_id}.")
        return self._origins[asking.own_clocks] + (0 if asking.own_clocks else self._tracks.offsets[rank_id])

    def outline(self, asking: Asking) -> Outline:
        start, end = (edge - self._origins[asking.own_clocks] for edge in self._extents[asking.own_clocks])
        ranks = self._tracks.headings(self.origins(asking), self._first_open)
        return Outline(ranks, start, max(end, start + 1), self.job.step_ns)

    def headings(self, wanted: RankWanted) -> list[Heading]:
        self._origin(wanted, wanted.rank)  # refuses a rank that the job lacks
        return self._tracks.index(wanted.rank)

    def picture(self, viewport: Viewport) -> dict[str, Drawing]:
        drawings = {}
        for rank_id, key, lanes in viewport.tracks:
            origin_ns = self._origin(viewport, rank_id)
            window = Window(origin_ns + viewport.start, origin_ns + max(viewport.end, viewport.start + 1))
            drawings[f"{rank_id}/{key}"] = self._tracks.track(rank_id, key).drawing(
                window, origin_ns, viewport.bins, lanes
            )
        return drawings

    def subject(self, spot: Spot) -> Subject:
        origin_ns = self._origin(spot, spot.rank)
        time_ns = origin_ns + spot.time
        if spot.until is not None:
            return Subject(spot.rank, "range", "The range", time_ns, max(origin_ns + spot.until, time_ns + 1))
        track = self._tracks.track(spot.rank, spot.track)
        if isinstance(track, Track) and spot.lane < len(track.lanes):
            bar, following = track.lanes[spot.lane].around(time_ns)
            if bar is not None and (time_ns < bar["end_ns"] or time_ns == bar["start_ns"]):
                kind, name = _SUBJECTS.get(track.kind, "range"), track.names[bar["name"]].text
                row = int(bar["id"]) if kind not in ("range", "gap") else None
                return Subject(spot.rank, kind, name, int(bar["start_ns"]), int(bar["end_ns"]), row)
            if track.kind == "task" and spot.lane == 0 and bar is not None and following is not None:
                edges = int(bar["end_ns"]), int(following["start_ns"])
                return Subject(spot.rank, "gap", f"A gap in {track.title}", *edges, int(following["id"]))
        raise UsageError("Nothing ran there.")

    def pick(self, spot: Spot) -> tuple[Picked, list[Section | None]]:
        subject, origin_ns = self.subject(spot), self._origin(spot, spot.rank)
        rank, launch = self._tracks.ranks[spot.rank], None
        described, span_id = facts.describe(rank, subject, origin_ns)
        for call in records.stack(rank, span_id)[:1]:
            record = Record(spot.rank, "span", str(span_id), call["start_ns"] - origin_ns, own_clocks=spot.own_clocks)
            launch = self.spot_of(record)
        return Picked(
            subject.start_ns - origin_ns, subject.end_ns - origin_ns, subject.kind == "gap", launch
        ), described

    def spot_of(self, record: Record) -> Spot | None:
        origin_ns = self._origin(record, record.rank)
        self._tracks.index(record.rank)
        for track in (each for each in self._tracks.bar_tracks(record.rank) if _SUBJECTS.get(each.kind) == record.kind):
            for depth, lane in enumerate(track.lanes):
                if (bar := lane.with_id(int(record.id), origin_ns + record.time)) is not None:
                    return Spot(record.rank, int(bar["start_ns"]) - origin_ns, track.key, depth)
        return None

    def search(self, search: Search) -> Hits:
        """The hit that follows a spot, or comes before it. After the last comes the first again."""
        count, after = 0, search.after
        for rank_id in self._tracks.indexed:
            for track in self._tracks.bar_tracks(rank_id):
                count += int(track.name_counts[self._matching(rank_id, track.key, search.text)[track.used_names]].sum())
        choose, again = (max, FOREVER // 2) if search.backwards else (min, -FOREVER // 2)
        for place in ((after.time, after.rank, after.track, after.lane), (again, 0, "", 0)):
            if hit := choose(self._hits(search, place), default=None):
                return Hits(count, len(self._tracks.indexed), Spot(hit[1], hit[0], *hit[2:]))
        return Hits(count, len(self._tracks.indexed), None)

    def _hits(self, search: Search, place: tuple[int, int, str, int]) -> Iterator[tuple[int, int, str, int]]:
        """The nearest of each lane. Hits go by time, then by rank, track and lane."""
        for rank_id in self._tracks.indexed:
            origin_ns = self._origin(search, rank_id)
            for track in self._tracks.bar_tracks(rank_id):
                is_wanted = self._matching(rank_id, track.key, search.text)
                for depth, lane in enumerate(track.lanes if is_wanted.any() else ()):
                    own = rank_id, track.key, depth
                    comes_first = own < place[1:] or (own == place[1:] and not search.backwards)
                    time_ns = origin_ns + place[0] + comes_first
                    if (bar := lane.next_named(is_wanted, time_ns, backwards=search.backwards)) is not None:
                        yield int(bar["start_ns"]) - origin_ns, *own

    def _names_matching(self, rank_id: int, key: str, text: str) -> Array:
        """By the whole name, or by the shorter one that is on the screen."""
        track, text = self._tracks.track(rank_id, key), text.strip().lower()
        assert isinstance(track, Track)
        is_wanted = np.zeros(len(track.names), bool)
        names = (track.names[name].text for name in track.used_names.tolist())
        is_wanted[track.used_names] = [text in name.lower() or text in on_screen(name).lower() for name in names]
        return is_wanted
