"""The report's timeline: which steps and ranks fit in the page, and what is said about the rest."""

import shlex

import numpy as np

from msprof_py.analyses.summary.record import JobSummary
from msprof_py.analysis.replay import CannotTell, Replay
from msprof_py.arrays import NULL, Frame, group_by, match, pick
from msprof_py.arrays.intervals import Intervals, merge
from msprof_py.present.document import Scene, Section, Text, Tracks, section
from msprof_py.results import Job, Rank
from msprof_py.results.steps import unusual_steps
from msprof_py.results.track_rows import row_count, step_count
from msprof_py.store.files import temporary_folder
from msprof_py.tracks.job_tracks import JobTracks, RankHeading
from msprof_py.tracks.path import path_drawings
from msprof_py.tracks.track import Drawing
from msprof_py.units import duration
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.selection import FOREVER, Window

MOST_RANKS = 16
_RANKS_OPEN = 4
_MOST_STEPS = 64
_BARS_IN_PAGE = 250_000
_BARS_IN_STEP = 40_000
_FEWEST_BINS = 100
_MOST_LANES = 8
_ROWS_REPLAYED = 400_000
"""A limit on the work of writing the page, in tasks and host spans. The typical and the slowest step may exceed it."""
_SCANS_IN_A_READ = 20
"""Reading a row costs about as much as passing over this many."""


class Timeline:
    """`share_of_page` is how much of the room for timelines this one may take."""

    def __init__(self, job: Job, figures: JobSummary, share_of_page: float) -> None:
        self._job, self._figures, self._share = job, figures, share_of_page
        self._replays: dict[int, Replay] = {}
        self._drawn_steps: set[int] = set()
        self._drawn_ranks: set[int] = set()
        self._bins = _BARS_IN_STEP
        chosen_job = ["--job", str(job.job_id)] if job.result.chosen_job or len(job.result.jobs) > 1 else []
        self._command = shlex.join(["msprof-py", "view", job.result.name, *chosen_job])

    def elsewhere(self, step: int, rank: int | None = None) -> str:
        """How to see a step or a rank that `section` left out; empty for those that it drew."""
        if step in self._drawn_steps and (rank is None or rank in self._drawn_ranks):
            return ""
        what = f"Rank {rank}" if step in self._drawn_steps else f"Step {step}"
        return f"{what} is not in this page's timeline. To see it, run: {self._command}"

    def section(self) -> Section | None:
        job, steps = self._job, self._job.step_table
        working = set(steps.rank_id[steps.period_ns > 0].tolist())
        ranks = [rank for rank in job.readable_ranks if rank.rank_id in working]
        if not ranks or not job.step:
            return None
        groups = group_by(steps.index_id)
        means = groups.sum(steps.period_ns) // groups.sizes()
        lengths = dict(zip(steps.index_id[groups.first].tolist(), means.tolist(), strict=True))
        longest_first = sorted(lengths, key=lambda step: -lengths[step])
        typical, slowest = job.step.index_id, longest_first[0]
        self._replay([typical, slowest, *longest_first], row_count(ranks[0]) * min(len(ranks), MOST_RANKS))
        ranks = self._most_telling(ranks, typical)
        wanted = [typical, slowest, *self._of_findings(), *unusual_steps(job).index_id.tolist(), *self._replays]
        order = self._fitting([step for step in dict.fromkeys([*wanted, *longest_first]) if step in lengths], ranks)
        scenes = []
        with temporary_folder() as folder:
            tracks = JobTracks(job, ranks, folder)
            headings, origins, times = self._indexed(tracks, order)
            for step in [typical, *sorted(set(order) - {typical})]:
                name = f"Step {step}: {duration(lengths[step])}" if job.step.marked else "The whole run"
                name += ", typical" * (step == typical) + ", slowest" * (step == slowest)
                scenes.append(self._scene(name, step, tracks, headings, origins, times[step]))
        self._drawn_steps, self._drawn_ranks = set(order), {rank.rank_id for rank in ranks}
        left_out = [
            f"{len(order):,} of {len(lengths):,} steps fit in this page." if len(order) < len(lengths) else "",
            f"Of {len(job.ranks):,} ranks it has {RankList.of(self._drawn_ranks).in_words()}."
            if len(ranks) < len(job.ranks)
            else "",
            "For every step, thread and counter, and to have what you click explained, run:",
        ]
        rest = Text(" ".join(filter(None, left_out)), quiet=True), Text(self._command, command=True)
        note = (
            "Drag to pan. To zoom, use the buttons, or turn the wheel with Ctrl held. Merged bars are paler, the "
            "less busy."
        )
        title = "Inside a step" if job.step.marked else "Inside the run"
        return section("timeline", title, Tracks(headings, scenes), *rest, note=note)

    def _of_findings(self) -> list[int]:
        """The steps in which the findings can be seen."""
        steps, found = self._job.step_table, []
        for seen in (finding.instance for finding in self._figures.findings if finding.instance):
            middle_ns = (seen.start_ns + seen.end_ns) // 2
            holds = (steps.rank_id == seen.rank_id) & (steps.start_ns <= middle_ns) & (steps.end_ns > middle_ns)
            found += steps.index_id[holds].tolist()
        return found

    def _replay(self, steps: list[int], rows_scanned: int) -> None:
        """Each replay gives the critical paths of a few neighbouring steps. The first two steps always get theirs."""
        rows = 0
        for place, step in enumerate(steps[:_MOST_STEPS]):
            if step in self._replays or (place >= 2 and rows > _ROWS_REPLAYED * self._share):
                continue
            try:
                replay = Replay.of(self._job, step=step)
            except CannotTell:
                return
            self._replays = dict.fromkeys(replay.step_ids, replay) | self._replays
            rows += replay.tasks.length + replay.spans.length + rows_scanned // _SCANS_IN_A_READ

    def _most_telling(self, ranks: list[Rank], step: int) -> list[Rank]:
        """In this order: stragglers, the ranks of findings and of the critical path, and others from all over the
        job."""
        by_id = {rank.rank_id: rank for rank in ranks}
        wanted = [straggler.rank_id for straggler in self._figures.stragglers[: MOST_RANKS // 4]]
        wanted += [finding.instance.rank_id for finding in self._figures.findings if finding.instance]
        if step in self._replays:
            path = self._replays[step].critical_path(step=step)
            groups = group_by(path.rank)
            wanted += path.rank[groups.first][np.argsort(-groups.sum(path.ns))][: MOST_RANKS // 2].tolist()
        spread = [ranks[at * len(ranks) // MOST_RANKS].rank_id for at in range(MOST_RANKS)]
        return [by_id[rank] for rank in dict.fromkeys([*wanted, *spread[::2], *spread]) if rank in by_id][:MOST_RANKS]

    def _fitting(self, order: list[int], ranks: list[Rank]) -> list[int]:
        steps = max(step_count(ranks[0]), 1)
        in_step = min(max(sum(map(row_count, ranks)) / steps, 1), _BARS_IN_STEP)
        return order[: max(int(min(_MOST_STEPS, _BARS_IN_PAGE / in_step) * self._share), 2)]

    def _indexed(
        self, tracks: JobTracks, order: list[int]
    ) -> tuple[list[RankHeading], dict[int, int], dict[int, Frame]]:
        """The headings, each rank's origin, and each step's times on the axis, with a row for each rank."""
        origin_ns, parts = tracks.extent(own_clocks=False).start_ns, []
        origins = {rank_id: origin_ns + offset for rank_id, offset in tracks.offsets.items()}
        for rank_id, rank in tracks.ranks.items():
            own = tracks.steps_of(rank_id)
            own = own.take(np.isin(own.index_id, order))
            start_ns = own.start_ns + own.waiting_ns
            # The host may have begun the step long before the device did.
            host_ns = pick(rank.steps.host_start_ns, match([rank.steps.index_id], [own.index_id]))
            times = Frame(
                first_ns=np.where(host_ns == NULL, start_ns, np.minimum(host_ns, start_ns)),
                start_ns=start_ns,
                end_ns=own.end_ns,
            )
            times = Frame({name: edge.clip(*self._job.window or (None, FOREVER)) for name, edge in times.items()})
            tracks.index(rank_id, merge(Intervals(times.first_ns, times.end_ns)))
            parts.append(Frame({name: edge - origins[rank_id] for name, edge in times.items()}, step=own.index_id))
        headings = tracks.headings(origins, list(tracks.ranks)[:_RANKS_OPEN])
        for heading in headings:
            heading.tracks = [track for track in heading.tracks or () if not track.is_minor and track.kind != "curve"]
            for track in heading.tracks:
                track.lanes, track.is_folded = min(track.lanes, _MOST_LANES), track.is_folded or len(headings) > 1
        every = Frame.concatenate(parts)
        return headings, origins, {step: every.take(every.step == step) for step in order}

    def _scene(
        self,
        name: str,
        step: int,
        tracks: JobTracks,
        headings: list[RankHeading],
        origins: dict[int, int],
        times: Frame,
    ) -> Scene:
        first, start, end = (
            int(edge(column)) if times.length else 0
            for edge, column in ((min, times.first_ns), (min, times.start_ns), (max, times.end_ns))
        )
        end = max(end, start + 1)
        most = min(_BARS_IN_STEP, _BARS_IN_PAGE * self._share / 2)
        while True:
            drawings = {}
            for rank in headings:
                window = Window(first + origins[rank.rank], end + origins[rank.rank])
                for key in ("steps", *(track.key for track in rank.tracks or ())):
                    drawings[f"{rank.rank}/{key}"] = tracks.track(rank.rank, key).drawing(
                        window, origins[rank.rank], self._bins, _MOST_LANES
                    )
            if _bar_count(drawings) <= most or self._bins <= _FEWEST_BINS:
                break
            self._bins //= 2
        if step in self._replays:
            drawings |= path_drawings(self._job, self._replays[step], [step], origins, self._bins)
        is_ahead = start - first > (end - start) / 20
        note = f"The host began this step {duration(start - first)} before the device did. Pan left to see that."
        return Scene(name, str(step), (first, start, end), drawings, note if is_ahead else "")


def _bar_count(drawings: dict[str, Drawing]) -> int:
    return sum(len(bars.start) for drawing in drawings.values() for bars in drawing.lanes)
