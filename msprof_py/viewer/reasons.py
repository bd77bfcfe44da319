"""The slow questions about a job, which need the replay or whole tables: why, what if, and the analyses."""

import shlex
from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np

from msprof_py import analyses
from msprof_py.analyses.summary import page, tables
from msprof_py.analyses.summary.record import job_detail, job_summary
from msprof_py.analysis.replay import CannotTell, Change, Replay, ScaleHostTime, ScaleSpans, ScaleTasks
from msprof_py.arrays import Frame, Mask
from msprof_py.exporters.report import report_page
from msprof_py.present.document import Block, Document, Section, Text, section
from msprof_py.results import Job, Rank, records
from msprof_py.tracks.path import path_drawings
from msprof_py.tracks.track import Drawing
from msprof_py.units import duration, percent, rate, shortened
from msprof_py.viewer import waits
from msprof_py.viewer.facts import listing
from msprof_py.viewer.messages import Subject
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.selection import Selection, Window

_PATH_BINS = 20_000
_ROWS_OF_A_RANGE = 200


class Reasoner:
    def __init__(self, job: Job) -> None:
        self.job, self._ranks = job, {rank.rank_id: rank for rank in job.ranks}
        self._latest: Replay | None = None
        self.document = lru_cache(16)(self._document)
        self._extent = cache(lambda rank_id: self._of_rank(rank_id).extent)

    def _document(self, name: str) -> Document:
        result = self.job.result.only(self.job)
        if name == "report":
            return report_page(result)
        answer = analyses.load(name).of_result
        assert answer
        return answer(result).document()

    def path(self, time: int, origins: Mapping[int, int]) -> dict[str, Drawing]:
        """Of the step at that time, and of the neighbours that are replayed with it."""
        if not (rank := next(iter(self.job.readable_ranks), None)):
            return {}
        time_ns = origins[rank.rank_id] + time
        try:
            replay = self._replay(Subject(rank.rank_id, "range", "", time_ns, time_ns))
            return path_drawings(self.job, replay, replay.step_ids, origins, _PATH_BINS)
        except CannotTell:
            return {}

    def why(self, subject: Subject) -> list[Section | None]:
        rank = self._ranks[subject.rank_id]
        if subject.kind == "range":
            return self._range(subject)
        if subject.kind == "task" and subject.id is not None:
            return [section("why", "Why it began then", *self._waiting(subject)), _rates(rank, subject.id)]
        if subject.kind == "op" and subject.id is not None:
            members, size = records.members(self.job, rank, subject.id), records.group_size(self.job, rank, subject.id)
            return [
                section("members", "Members", *waits.arrivals(members, size, records.longest_stall(rank, subject.id))),
                section("why", "Why it began then", *self._waiting(subject)),
            ]
        name = "why" if subject.kind == "gap" else "meanwhile"
        return [section(name, name.capitalize(), *self._waiting(subject))]

    def _waiting(self, subject: Subject) -> list[Block | None]:
        try:
            replay = self._replay(subject)
        except CannotTell as refusal:
            return [Text(f"This cannot be told: {refusal}")]
        tasks, outside = (
            replay.tasks,
            Text("It lies outside the steps that can be replayed, or is no work of its own.", quiet=True),
        )
        if subject.kind == "span":
            own = _chosen(replay.spans, subject)
            idle_ns, blocked_ns = (replay.total(replay.spans[name])[own].sum() for name in ("idle_ns", "blocked_ns"))
            figures = [("the device stood idle for it", idle_ns), ("it waited for the device", blocked_ns)]
            return [listing((name, duration(time)) for name, time in figures) if own.any() else outside]
        if subject.kind != "gap":
            rows = np.flatnonzero(_chosen(tasks, subject))
            return [Text(f"It waited for {waits.waited_for(replay, rows[0])}") if len(rows) else outside]
        follows = (tasks.rank == subject.rank_id) & (tasks.start_ns == subject.end_ns)
        rows = np.flatnonzero(follows & ((tasks.id == subject.id) | (subject.id is None)))
        following = [
            Text(f"The next task, `{shortened(tasks.name[row])}`, waited for {waits.waited_for(replay, row)}")
            for row in rows[:1]
        ]
        return [*waits.idle_causes(replay, subject), *following] or [outside]

    def _range(self, subject: Subject) -> list[Section | None]:
        """The very figures of `summary` for that rank and window."""
        extent = self._extent(subject.rank_id)
        window = Window(max(subject.start_ns - extent.start_ns, 0), subject.end_ns - extent.start_ns)
        job = self._of_rank(subject.rank_id, window)
        job.extent = extent
        if window.end_ns <= 0 or not job.step or not job.readable_ranks:
            return [section("range", "", Text("No step of this rank has work on record in that range."))]
        figures = job_summary(job, _ROWS_OF_A_RANGE, job_detail(job, _ROWS_OF_A_RANGE, None, brief=True))
        assert figures.detail
        chosen = ["--job", str(job.job_id)] if len(self.job.result.jobs) > 1 or job.result.chosen_job else []
        chosen += ["--ranks", str(subject.rank_id)] if len(self._ranks) > 1 else []
        command = shlex.join(["msprof-py", "summary", str(job.result.database), *chosen, "--window", str(window)])
        work = tables.operators(figures) or tables.host_calls(figures.detail.host_calls)
        return [
            page.step(figures, True),
            work,
            tables.collectives(figures.detail.collectives),
            section("command", "", Text(command, command=True)),
        ]

    def what_if(self, subject: Subject, factor: float) -> list[Section | None]:
        """Its own step if it alone changed, and the typical step if all of its name did."""
        steps = self._steps_of(subject)
        alone = Replay.of(self.job.only_steps(steps), ranks=[subject.rank_id])
        name = f"step {steps[0]}" if len(steps) == 1 else f"the typical one of steps {steps[0]} to {steps[-1]}"
        name = name if self.job.step and self.job.step.marked else "the run"
        lines = [_predicted(alone, _changes(alone, subject, factor), f"If this took {factor:g} times as long, {name}")]
        if subject.kind in ("task", "op", "span"):
            replay, opening = self._replay(subject), "If all of its name did, on every rank, the typical step"
            rows = replay.spans if subject.kind == "span" else replay.tasks
            column = rows.op_type if subject.kind == "op" and rows.op_type.astype(bool).any() else rows.name
            if (own := _chosen(rows, subject)).any():
                scale = ScaleSpans if subject.kind == "span" else ScaleTasks
                lines.append(_predicted(replay, [scale(column == column[own][0], factor)], opening))
        return [section("what-if", "", *lines, *(Text(doubt, quiet=True) for doubt in alone.trust.faults))]

    def _of_rank(self, rank_id: int, window: Window | None = None) -> Job:
        return self.job.with_selection(Selection(ranks=RankList.of([rank_id]), window=window))

    def _steps_of(self, subject: Subject) -> list[int]:
        """Those that it reaches into, or else the nearest. The host may be some steps ahead of the device."""
        steps = self._ranks[subject.rank_id].steps
        if not (steps := steps.take(np.isin(steps.index_id, self.job.step_table.index_id))).length:
            raise CannotTell(f"rank {subject.rank_id} has no steps to replay.")
        start, end = steps.period_start_ns, steps.period_start_ns + steps.period_ns
        if subject.kind == "span" and (steps.host_start_ns > 0).all():
            start, end = steps.host_start_ns, steps.host_end_ns
        shared_ns = np.minimum(end, subject.end_ns) - np.maximum(start, subject.start_ns)
        is_chosen = (shared_ns > 0) & (subject.kind == "range")
        chosen: list[int] = np.unique(steps.index_id[is_chosen if is_chosen.any() else [shared_ns.argmax()]]).tolist()
        return chosen

    def _replay(self, subject: Subject) -> Replay:
        step, latest = self._steps_of(subject)[0], self._latest
        if not (latest and step in latest.step_ids and subject.rank_id in latest.rank_ids):
            latest = self._latest = Replay.of(self.job, step=step, ranks=[subject.rank_id])
        return latest


def _chosen(rows: Frame, subject: Subject) -> Mask:
    chosen: Mask = (rows.rank == subject.rank_id) & (rows["op_id" if subject.kind == "op" else "id"] == subject.id)
    return chosen


def _changes(replay: Replay, subject: Subject, factor: float) -> list[Change]:
    if subject.kind in ("task", "op", "span"):
        own = _chosen(replay.spans if subject.kind == "span" else replay.tasks, subject)
        if not own.any():
            raise CannotTell("It lies outside the steps that can be replayed, or is no work of its own.")
        return [ScaleSpans(own, factor) if subject.kind == "span" else ScaleTasks(own, factor)]

    def share_inside(rows: Frame) -> np.ndarray:
        inside_ns = np.minimum(rows.end_ns, subject.end_ns) - np.maximum(rows.start_ns, subject.start_ns)
        share: np.ndarray = inside_ns.clip(0) / (rows.end_ns - rows.start_ns).clip(1) * (rows.rank == subject.rank_id)
        return share

    on_host = ScaleHostTime(np.ones(replay.stretches.length, bool), 1 + (factor - 1) * share_inside(replay.stretches))
    tasks = ScaleTasks(np.ones(replay.tasks.length, bool), 1 + (factor - 1) * share_inside(replay.tasks))
    return [on_host] if subject.kind == "gap" else [on_host, tasks]


def _predicted(replay: Replay, changes: list[Change], opening: str) -> Text:
    after_ns = replay.predict(*changes)
    effect = f"{duration(after_ns)} instead of {duration(replay.step_ns)} ({after_ns / replay.step_ns - 1:+.1%})"
    others = [reading.step_ns for reading in replay.trust.other_readings(changes)]
    doubt = (
        f" That rests on a guess: the range is {duration(min(after_ns, *others))} to "
        f"{duration(max(after_ns, *others))}."
        if others
        else ""
    )
    return Text(f"{opening} would take {effect}.{doubt}", strong=True)


def _rates(rank: Rank, task_id: int) -> Section | None:
    if not (kernel := records.kernel(rank, task_id)):
        return None
    pipes = [
        f"{name.removesuffix('_ratio')} {percent(share)}"
        for name, share in kernel.items()
        if name.endswith("_ratio") and share
    ]
    tflops, share, gbps = (kernel.get(name) for name in ("tflops", "peak_share", "bandwidth_gbps"))
    known = [
        ("operator", kernel["operator"]),
        ("module", kernel["module"]),
        ("input shapes", kernel["input_shapes"]),
        ("busy pipes", ", ".join(pipes)),
        ("FLOPs", tflops and f"{tflops:,.1f} TFLOPS" + (f", {percent(share)} of the peak" if share else "")),
        ("memory", gbps and rate(gbps)),
        ("bound by", kernel.get("bound")),
    ]
    note = f"Rates are over the {kernel['calls']:,} calls of this operator and shape." if tflops or gbps else ""
    return section("rates", "How well it runs", listing(known), note=note)
