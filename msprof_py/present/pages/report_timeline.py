"""The report's timeline: which steps and ranks fit in the page, and what is said about the rest."""

import shlex

import numpy as np

from msprof_py.analysis.replay import CannotTell, Replay
from msprof_py.arrays import NULL, Frame, group_by, pick
from msprof_py.intervals import Intervals
from msprof_py.present.document import Axis, Chart, Section, Text, View, section
from msprof_py.present.pages import report_tracks
from msprof_py.present.pages.report_tracks import Tracks
from msprof_py.ranks import RankList
from msprof_py.results import Job, Rank
from msprof_py.results.activity import HOST, activity, row_count
from msprof_py.results.summary import JobSummary
from msprof_py.results.work import readable
from msprof_py.selection import FOREVER
from msprof_py.units import duration

MOST_RANKS = 16
SLOW_STEP = 1.5
"""From this many times the typical step, a step is worth pointing out."""
_MOST_STEPS = 64
_MARKS_IN_PAGE = 150_000
_MARKS_IN_STEP = 16_000
# Limits on the work of writing the page, in tasks and host spans. The typical and the slowest step may exceed them.
_ROWS_READ = 400_000
_ROWS_REPLAYED = 400_000
_ROWS_TIMES_STEPS = 60_000_000
"""Every row of a database is tested against the window of every step that is drawn."""
_SCANS_IN_A_READ = 20
"""Reading a row costs about as much as passing over this many."""
_ROW_HEIGHT = 17


class Timeline:
    """`steps` is the job's `rank_steps`. `share_of_page` is how much of the room for timelines this one may take."""

    def __init__(self, job: Job, figures: JobSummary, steps: Frame, share_of_page: float) -> None:
        self._job, self._figures, self._steps, self._share = job, figures, steps, share_of_page
        self._paths: dict[int, Frame] = {}
        self._drawn_steps: set[int] = set()
        self._drawn_ranks: set[int] = set()
        chosen_job = ["--job", str(job.job_id)] if job.result.chosen_job or len(job.result.jobs) > 1 else []
        self._export = shlex.join(
            ["msprof-py", "export", str(job.result.database), *chosen_job, "--format", "timeline"]
        )

    def command(self, step: int, rank: int | None = None) -> str:
        ranks = "" if rank is None else f" --ranks {rank}"
        if self._job.step and not self._job.step.marked:
            window = f" --window {self._job.selection.window}" * bool(self._job.window)
            return f"{self._export}{window}{ranks} --output timeline.json.gz"
        return f"{self._export} --step {step}{ranks} --output step{step}.json.gz"

    def elsewhere(self, step: int, rank: int | None = None) -> str:
        """How to see a step or a rank that `section` left out; empty for those that it drew."""
        lacks_rank = rank is not None and rank not in self._drawn_ranks
        if step in self._drawn_steps and not lacks_rank:
            return ""
        what = f"Rank {rank}" if step in self._drawn_steps else f"Step {step}"
        return f"{what} is not in this page's timeline. To see it in Perfetto:\n{self.command(step, rank)}"

    def section(self) -> Section | None:
        job, steps = self._job, self._steps
        working = set(steps.rank_id[steps.span_ns > 0].tolist())
        ranks = [rank for rank in readable(job) if rank.rank_id in working and rank.row.get("has_kernels") != 0]
        if not ranks or not job.step:
            return None
        groups = group_by(steps.index_id)
        means = groups.sum(steps.span_ns) // groups.sizes()
        lengths = dict(zip(steps.index_id[groups.first].tolist(), means.tolist(), strict=True))
        typical, slowest = job.step.index_id, max(lengths, key=lengths.__getitem__)
        longest_first = sorted(lengths, key=lambda step: -lengths[step])
        slow = [step for step in longest_first if lengths[step] >= SLOW_STEP * lengths[typical]]
        self._find_paths([typical, slowest, *longest_first], row_count(ranks[0]) * min(len(ranks), MOST_RANKS))
        ranks = self._most_telling(ranks, self._paths.get(typical))
        wanted = [typical, slowest, *slow, *self._paths, *longest_first]
        order, shortest_span_ns = self._fitting([s for s in dict.fromkeys(wanted) if s in lengths], ranks, lengths)
        windows = {step: self._windows(step) for step in order}
        work = {rank.rank_id: self._activity(rank, list(windows.values()), shortest_span_ns) for rank in ranks}
        if len(ranks) == 1 and not (work[ranks[0].rank_id].kind == HOST).any():
            # The host may have run so far ahead that it had finished before the device began.
            windows = {step: self._windows(step, _first_launch(ranks[0], step)) for step in order}
            work = {rank.rank_id: self._activity(rank, list(windows.values()), shortest_span_ns) for rank in ranks}
        tracks = Tracks(work, has_path=bool(self._paths))
        views = []
        for step in [typical, *sorted(set(order) - {typical})]:
            name = f"Step {step}: {duration(lengths[step])}" if job.step.marked else "The whole run"
            name += ", typical" * (step == typical) + ", slowest" * (step == slowest)
            marks, note = tracks.marks(windows[step], self._paths.get(step), self._marks_in_step)
            note += " The critical path of this step was not worked out." * (step not in self._paths)
            views.append(View(marks, name, note.strip(), report_tracks.legend(marks), step=str(step)))
        self._drawn_steps, self._drawn_ranks = set(order), set(work)
        axes = Axis(f"From the start of the {'step' if job.step.marked else 'run'}", "ns"), Axis(labels=tracks.labels)
        chart = Chart("Timeline", *axes, views, height=90 + _ROW_HEIGHT * len(tracks.labels), zoom=True)
        note = "Drag to pan. To zoom, pinch, turn the wheel with Ctrl held, or use the tools. Click a bar to read it."
        left_out = [
            f"{len(order):,} of {len(lengths):,} steps fit in this page." * (len(order) < len(lengths)),
            f"Of {len(job.ranks):,} ranks it has {RankList.of(work).in_words()}." * (len(work) < len(job.ranks)),
            f"Host spans under {duration(shortest_span_ns)} are left out." * bool(shortest_span_ns),
            tracks.left_out,
            f"To see {'any step' if job.step.marked else 'it'} in full, write it out and open it at ui.perfetto.dev:",
        ]
        rest = Text(" ".join(filter(None, left_out)), quiet=True), Text(self.command(slowest), command=True)
        title = "Inside a step" if job.step.marked else "Inside the run"
        return section("timeline", title, chart, *rest, note=note) if tracks.labels else None

    @property
    def _marks_in_step(self) -> int:
        return int(min(_MARKS_IN_STEP, _MARKS_IN_PAGE * self._share / 2))

    def _find_paths(self, steps: list[int], rows_scanned: int) -> None:
        """Each replay gives the critical paths of a few neighbouring steps. The first two steps always get theirs."""
        rows = 0
        for place, step in enumerate(steps[:_MOST_STEPS]):
            if step in self._paths or (place >= 2 and rows > _ROWS_REPLAYED * self._share):
                continue
            try:
                replay = Replay.of(self._job, step=step)
                paths = {one: replay.critical_path(step=one) for one in replay.step_ids if one not in self._paths}
            except CannotTell:
                return
            for path in paths.values():
                path["task_id"], path["op_id"] = (pick(replay.tasks[name], path.task) for name in ("id", "op_id"))
            self._paths |= paths
            rows += replay.tasks.length + replay.spans.length + rows_scanned // _SCANS_IN_A_READ

    def _most_telling(self, ranks: list[Rank], path: Frame | None) -> list[Rank]:
        """The stragglers, the ranks that hold most of the critical path, and others from all over the job."""
        by_id = {rank.rank_id: rank for rank in ranks}
        wanted = [straggler.rank_id for straggler in self._figures.stragglers[: MOST_RANKS // 4]]
        if path is not None:
            groups = group_by(path.rank)
            wanted += path.rank[groups.first][np.argsort(-groups.sum(path.ns))][: MOST_RANKS // 2].tolist()
        spread = [ranks[at * len(ranks) // MOST_RANKS].rank_id for at in range(MOST_RANKS)]
        chosen = [rank for rank in dict.fromkeys([*wanted, *spread[::2], *spread]) if rank in by_id]
        return [by_id[rank] for rank in sorted(chosen[:MOST_RANKS])]

    def _fitting(self, order: list[int], ranks: list[Rank], lengths: dict[int, int]) -> tuple[list[int], int]:
        """The first steps of `order`, and the length below which host spans are not worth reading."""
        rows = sum(map(row_count, ranks))
        in_step = max(rows / max(len(ranks[0].view.query("SELECT id FROM steps")), 1), 1)
        limits = (
            _MARKS_IN_PAGE / min(in_step, self._marks_in_step),
            _ROWS_READ / in_step,
            _ROWS_TIMES_STEPS / (rows + 1),
        )
        count = max(int(min(_MOST_STEPS, *limits) * self._share), 2)
        is_crowded = in_step > _ROWS_READ / 2 and not self._job.window
        return order[:count], lengths[order[0]] // _MARKS_IN_STEP * is_crowded

    def _windows(self, step: int, from_ns: int = FOREVER) -> Frame:
        """When the step ran on each rank, within the chosen window of time: rank_id, start_ns and end_ns."""
        rows = self._steps.take(self._steps.index_id == step)
        start, end = self._job.window or (-FOREVER, FOREVER)
        return Frame(
            rank_id=rows.rank_id,
            start_ns=rows.start_ns.clip(max=from_ns).clip(start, end),
            end_ns=rows.end_ns.clip(start, end),
        )

    @staticmethod
    def _activity(rank: Rank, windows: list[Frame], shortest_span_ns: int) -> Frame:
        own = Frame.concatenate([window.take(window.rank_id == rank.rank_id) for window in windows])
        return activity(rank, Intervals(own.start_ns, own.end_ns), shortest_span_ns)


def _first_launch(rank: Rank, step: int) -> int:
    starts = rank.steps.host_start_ns[rank.steps.index_id == step]
    return int(starts[starts != NULL].min(initial=FOREVER))
