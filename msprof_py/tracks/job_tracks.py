"""The tracks of a job's ranks, on one axis of time."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import msgspec
import numpy as np

from msprof_py.arrays import Frame, order_by
from msprof_py.arrays.intervals import Intervals
from msprof_py.results import Job, Rank
from msprof_py.tracks.clocks import clock_offsets
from msprof_py.tracks.indexing import index_rank
from msprof_py.tracks.overviews import steps_track
from msprof_py.tracks.track import Curve, Heading, Track
from msprof_py.units import printable
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.selection import Window


class RankHeading(msgspec.Struct):
    rank: int
    title: str
    is_slow: bool
    is_open: bool
    origin: str
    """The time by its own clock that is drawn at 0. It is text because JavaScript's numbers cannot hold it."""
    tracks: list[Heading] | None
    """None until it is indexed."""


class JobTracks:
    """A rank's steps come from the job's tables. Its other tracks need `index`, which reads its database."""

    def __init__(self, job: Job, ranks: Sequence[Rank], folder: Path, tick: Callable[[int], object] = int) -> None:
        self.job, self.ranks, self._folder = job, {rank.rank_id: rank for rank in ranks}, folder
        self.offsets = clock_offsets(job, ranks, tick)
        self.indexed: dict[int, dict[str, Track | Curve]] = {}
        self._steps = job.step_table.take(order_by(job.step_table.rank_id))
        self._step_tracks: dict[int, Track] = {}

    def steps_of(self, rank_id: int) -> Frame:
        return self._steps.take(slice(*np.searchsorted(self._steps.rank_id, [rank_id, rank_id + 1])))

    def index(
        self, rank_id: int, within: Intervals | None = None, tick: Callable[[int], object] = int
    ) -> list[Heading]:
        if rank_id not in self.indexed:
            rank, tracks = self.ranks[rank_id], []
            if rank.has_kernels and rank.database.is_file():
                folder = Path(tempfile.mkdtemp(dir=self._folder))
                tracks = index_rank(rank, self.steps_of(rank_id), folder, within=within, tick=tick)
            self.indexed[rank_id] = {track.key: track for track in tracks}
        return [track.heading() for track in self.indexed[rank_id].values()]

    def track(self, rank_id: int, key: str) -> Track | Curve:
        if key != "steps":
            if rank_id not in self.indexed:
                self.index(rank_id)
            if key not in self.indexed[rank_id]:
                raise UsageError(f"Rank {rank_id} has no track {key!r}.")
            return self.indexed[rank_id][key]
        if rank_id not in self._step_tracks:
            self._step_tracks[rank_id] = steps_track(
                self.steps_of(rank_id), bool(self.job.step and self.job.step.marked)
            )
        return self._step_tracks[rank_id]

    def bar_tracks(self, rank_id: int) -> list[Track]:
        return [track for track in self.indexed.get(rank_id, {}).values() if isinstance(track, Track)]

    def extent(self, *, own_clocks: bool) -> Window:
        """Of the steps and of what is indexed so far, by the first rank's clock or by each rank's own."""
        edges = []
        for rank_id in self.ranks:
            steps, offset = self.steps_of(rank_id), 0 if own_clocks else self.offsets[rank_id]
            own = [(lane.start_ns, lane.end_ns) for track in self.bar_tracks(rank_id) for lane in track.lanes]
            own += [(int(steps.start_ns.min()), int(steps.end_ns.max()))] if steps.length else []
            edges += [(start - offset, end - offset) for start, end in own]
        return Window(min((start for start, _ in edges), default=0), max((end for _, end in edges), default=0))

    def origin(self, *, own_clocks: bool) -> int:
        """Where the axis has its 0. Curves may begin before any bar, and `--window` counts from them too."""
        starts = [self.extent(own_clocks=own_clocks).start_ns]
        for rank_id, tracks in self.indexed.items():
            offset = 0 if own_clocks else self.offsets[rank_id]
            starts += [track.start_ns - offset for track in tracks.values() if isinstance(track, Curve)]
        return min(starts)

    def headings(self, origins: dict[int, int], opened: Collection[int]) -> list[RankHeading]:
        slow = {straggler.rank_id for straggler in self.job.all_stragglers}
        return [
            RankHeading(
                rank=rank_id,
                title=printable(
                    f"rank {rank_id}{' (straggler)' if rank_id in slow else ''}"
                    + (f" on {rank.hostname}" if rank.hostname else "")
                ),
                is_slow=rank_id in slow,
                is_open=rank_id in opened,
                origin=str(origins[rank_id]),
                tracks=self.index(rank_id) if rank_id in self.indexed else None,
            )
            for rank_id, rank in sorted(self.ranks.items())
        ]
