"""A job's sampled steps as a model of what waits for what, and the questions that it answers."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msprof_py.analysis.replay.changes import CannotTell, Change, Choice, Scenario, tasks_named
from msprof_py.analysis.replay.columns import enclosing, named, subtree_sums
from msprof_py.analysis.replay.graph import Graph
from msprof_py.analysis.replay.job_model import model_job
from msprof_py.analysis.replay.rank_model import Edge, Model, model_rank
from msprof_py.analysis.replay.recording import read_recording
from msprof_py.analysis.replay.run import KINDS, Run, typical
from msprof_py.analysis.replay.sample import Sample, choose_sample
from msprof_py.analysis.replay.trust import Trust
from msprof_py.arrays import NULL, Array, Frame, Mask, encode, find, pick, run_starts
from msprof_py.cluster.matches import read_matches
from msprof_py.results import Job, Rank
from msprof_py.results.labels import labels_of_ops, labels_of_tasks
from msprof_py.store.schema.common import HOST_DEVICE
from msprof_py.vocabulary.model_parts import Labels

_NAMES = {
    "host": "host time outside every span",
    "copy": "prefetched copies",
    "compute": "kernels of other streams",
    "wait": "a rank whose capture begins later",
    "unexplained": "idle for no recorded reason",
}
"""Of the parts of a path that are no task or span."""


class Wait(NamedTuple):
    kind: Edge
    task: int
    """The row of the task that was waited for, or -1."""
    since_ns: int
    """How long before the start that ended."""
    gap_ns: int
    """The part of that time which nothing explains."""


class Replay:
    """Build it once with `Replay.of(job)`, and ask it as often as you like.

    Attributes:
        step_ns: The job's typical step.
        rank_ids: The ranks that were sampled.
        tasks: Their device work, in which a communication op is one row: rank, step, id, op_id, operator_id, name,
            op_type, category, stream_id, start_ns, end_ns, work_ns (without the wait for peers), idle_before_ns,
            model_pass, layer and block (see `vocabulary.model_parts`), and span, the row in `spans` of the call that
            launched it.
        spans: Their host spans: rank, step, id, kind_id, name, kind, layer, thread_id, start_ns, end_ns, parent (a
            row), blocks, blocked_ns, and idle_ns, the time that the device stood idle while the span itself ran.
        stretches: The host's time, cut so that each piece is in one innermost span: rank, step, lane, span, start_ns,
            end_ns, busy_ns (0 while it waits) and idle_ns.
    """

    def __init__(self, job: Job, sample: Sample, step_ns: int, *, guesses: bool = True) -> None:
        self._job, self.sample, self.step_ns = job, sample, step_ns
        self._peer_sets = {rank.rank_id: _peer_set(rank) for rank, _ in sample.steps}
        models = {rank.rank_id: _model(job, rank, steps, guesses) for rank, steps in sample.steps}
        world_size = max(job.world_size or 0, len(job.all_ranks))
        model = model_job(models, self._peer_sets, world_size, is_thinned=sample.is_thinned, guesses=guesses)
        self._model = model
        self._graph = Graph(model.moments.clock_ns, model.edges.source, model.edges.target)
        self.rank_ids = sorted(self._peer_sets)
        self.step_ids: list[int] = np.unique(model.steps.index_id).tolist()
        self.tasks, self.spans, self.stretches = model.tasks, model.spans, model.stretches
        self.on_host = all(rank.device_id == HOST_DEVICE for rank, _ in sample.steps)
        """True if there is no device, so that the host's operators are the kernels."""
        self.has_host = bool(model.stretches.length)

    @staticmethod
    def of(job: Job, *, step: int | None = None, ranks: Collection[int] = ()) -> "Replay":
        """Model a sample of the job's chosen steps and ranks. It holds `step` and `ranks`, if the job has them."""
        if not job.step_ns:
            raise CannotTell(f"job {job.name} has no step that takes any time, so there is nothing to replay.")
        return Replay(job, choose_sample(job, job.step_ns, step, tuple(ranks)), job.step_ns)

    def predict(self, *changes: Change) -> int:
        """The typical step under the changes. With none it is `step_ns`."""
        return self._in_job_time(self._run(changes))

    def saving(self, *changes: Change) -> int:
        """What the changes would take off the typical step."""
        return self.step_ns - self.predict(*changes)

    def critical_path(self, *changes: Change, step: int | None = None) -> Frame:
        """The chain of work that sets the length of the typical step, or of one of `step_ids`, under the changes.

        Its rows are in order: kind, name, ns, rank, step, task and span (rows, or -1), stream_id or thread_id, and
        start_ns and end_ns, which say when the part ran in the capture, by its rank's clock.
        """
        if step is not None and step not in self.step_ids:
            raise CannotTell(f"step {step} is not among the steps that were replayed.")
        run = self._run(changes)
        parts = run.path(step)
        is_same = ~run_starts(parts.rank, encode(parts.kind), parts.task, parts.span)
        first, last = np.flatnonzero(~is_same), np.flatnonzero(np.append(~is_same[1:], parts.length > 0))
        elapsed = np.cumsum(parts.ns)[last]
        if step is None and parts.length:
            elapsed *= (self._in_job_time(run) - sum(self.sample.margins_ns)) / elapsed[-1]
        path = parts.only("kind", "rank", "step", "task", "span", "start_ns").take(first)
        path.update(end_ns=parts.end_ns[last], ns=np.diff(np.append(0, np.rint(elapsed))).astype(np.int64))
        path.update(stream_id=pick(self.tasks.stream_id, path.task), thread_id=pick(self.spans.thread_id, path.span))
        path["name"] = self._names(path)
        path = self._with_margins(path)
        return path.take(path.ns > 0)

    def last_wait(self, task: int) -> Wait:
        """What held back the start of a row of `tasks` in the capture."""
        edges, moments, started = self._model.edges, self._model.moments, self.tasks.started[task]
        into = edges.take(edges.target == started)
        last = int(np.argmax(moments.time_ns[into.source] + into.work_ns + into.latency_ns))
        source = into.source[last]
        others = np.flatnonzero((self.tasks.ended == source) | (self.tasks.started == source))
        since_ns = int(moments.time_ns[started] - moments.time_ns[source])
        return Wait(
            Edge(into.kind[last]), int(others[0]) if len(others) else NULL, since_ns, int(moments.gap_ns[started])
        )

    def _with_margins(self, path: Frame) -> Frame:
        steps, (before, after) = self._model.steps, self.sample.margins_ns
        begin, end = steps.period_start_ns[0], steps.period_end_ns[0]
        margins = Frame({name: np.full(2, NULL) for name in path}, ns=np.array([before, after]))
        margins.update(kind=np.full(2, "margin", object), name=np.array(["start-up", "tear-down"], object))
        margins.update(start_ns=np.array([begin - before, end]), end_ns=np.array([begin, end + after]))
        margins.update(rank=steps.rank[[0, 0]], step=steps.index_id[[0, 0]])
        return Frame.concatenate([margins.take(slice(1)), path, margins.take(slice(1, 2))])

    @cached_property
    def error(self) -> float:
        """By what share the replay misses the recorded steps when the gaps that it cannot explain are taken out."""
        scenario, steps = Scenario(self._model, self._peer_sets), self._model.steps
        scenario.gaps[:] = 0
        return Run(self._graph, scenario).chain_ns / max(typical(steps, steps.period_ns), 1) - 1

    @cached_property
    def unexplained_share(self) -> float:
        """The share of the critical path, start-up and tear-down aside, that lies in unexplained gaps."""
        path = self.critical_path()
        return float(path.ns[path.kind == "unexplained"].sum() / max(path.ns[path.kind != "margin"].sum(), 1))

    @property
    def transfers_include_waits(self) -> bool:
        """True if some collective lacks members, and the capture does not say how long it waited for them."""
        return bool((self.tasks.lacks_peers & (self.tasks.peer_wait_ns == 0)).any())

    def unseen_ns(self, *changes: Change, with_idle: bool = False) -> int:
        """How much of the critical path is, or may be, waiting for absent ranks. The replay keeps that as recorded.

        `with_idle` adds the unexplained gaps, which may be barriers with those ranks that were not recorded.
        """
        if self.sample.is_thinned or not self.tasks.lacks_peers.any():
            return 0
        path = self.critical_path(*changes)
        may_wait = (path.kind == "transfer") & pick(self.tasks.may_be_waiting, path.task, False)
        may_wait |= (path.kind == "unexplained") & with_idle
        return int(path.ns[may_wait | ((path.kind == "wait") & (path.task != NULL))].sum())

    @cached_property
    def without_guesses(self) -> "Replay":
        """The other reading of the capture, in which no wait is inferred from a coincidence. Its tasks and spans are
        the same."""
        if not self._model.edges.is_guess.any():
            return self
        return Replay(self._job, self.sample, self.step_ns, guesses=False)

    @cached_property
    def trust(self) -> Trust:
        return Trust(self)

    def tasks_named(self, pattern: Choice) -> Mask:
        return tasks_named(self.tasks, pattern)

    def spans_named(self, pattern: str | re.Pattern[str]) -> Mask:
        return named(self.spans.name, pattern)

    def inside(self, spans: Mask) -> Mask:
        """These spans and all that they contain, across a task queue too."""
        is_inside: Mask = enclosing(self.spans.parent, spans) != NULL
        return is_inside

    def launched_in(self, spans: Mask) -> Mask:
        """The tasks that these spans, or calls in them, launched."""
        return pick(self.inside(spans), self.tasks.span, False)

    def total(self, values: Array) -> Array:
        """For each span, its value plus those of all that it contains."""
        return subtree_sums(self.spans.parent, values)

    def per_step(self, values: Array, rows: Mask | None = None) -> float:
        """The sum of a column over the sample, or over some of its rows, as a mean for one step of one rank."""
        total = (values if rows is None else values[rows]).sum()
        return float(total / self._model.steps.length / self.sample.share_of_step)

    def in_typical_step(self, values: Array | float, rows: Mask, step: Array) -> float:
        """As `per_step`, but the median of the steps, which a rare stall does not move. `step` is that of each row."""
        chosen = np.broadcast_to(values, len(rows))[rows]
        totals = np.bincount(np.searchsorted(self.step_ids, step[rows]), chosen, len(self.step_ids))
        return self.per_step(np.full(len(totals), np.median(totals) or totals.mean()))

    def _run(self, changes: Collection[Change]) -> Run:
        if not changes:
            return self._unchanged
        scenario = Scenario(self._model, self._peer_sets)
        for change in changes:
            change.apply(scenario)
        return Run(self._graph, scenario)

    @cached_property
    def _unchanged(self) -> Run:
        return Run(self._graph, Scenario(self._model, self._peer_sets))

    def _in_job_time(self, run: Run) -> int:
        """The sample stands for the job, so the job's step changes in the same proportion."""
        unchanged, margins = self._unchanged.step_ns, sum(self.sample.margins_ns)
        predicted_ns = margins + round((self.step_ns - margins) * (run.step_ns / unchanged if unchanged > 0 else 1))
        # If one step ends sooner and the next does not, the next seems longer. That is no loss.
        is_no_loss = run.is_nowhere_slower_than(self._unchanged)
        return min(predicted_ns, self.step_ns) if is_no_loss else predicted_ns

    def _names(self, path: Frame) -> Array:
        names = np.where(
            path.span == NULL, pick(self.tasks.name, path.task, None), pick(self.spans.name, path.span, None)
        )
        op_type = pick(self.tasks.op_type, path.task, None)
        names = np.where((pick(self.tasks.op_id, path.task) != NULL) & op_type.astype(bool), op_type, names)
        has_own_name = (path.span != NULL) | ((path.task != NULL) & np.isin(path.kind, list(KINDS.values())))
        for kind, name in _NAMES.items():
            names[(path.kind == kind) & ~has_own_name] = name
        names[(path.kind == "wait") & (path.task != NULL)] = "a rank that is absent"
        return names


def _peer_set(rank: Rank) -> int:
    return NULL if rank.peer_set is None else rank.peer_set


def _model(job: Job, rank: Rank, steps: Frame, guesses: bool) -> Model:
    assert rank.device_id is not None
    model = model_rank(read_recording(rank.view, rank.rank_id, rank.device_id, steps), guesses=guesses)
    tasks = model.tasks
    tasks["match_id"] = np.full(tasks.length, NULL)
    if len(job.ranks) > 1 and len(ops := tasks.op_id[tasks.op_id != NULL]):
        matches = read_matches(job.view, job.job_id, rank.rank_id, ops.min(), ops.max())
        tasks["match_id"] = pick(matches.match_id, find(matches.op_id, tasks.op_id))
    starts = np.where(steps.host_start_ns == NULL, steps.period_start_ns, steps.host_start_ns)
    for host in (model.spans, model.stretches):
        host["step"] = steps.index_id[(np.searchsorted(starts, host.start_ns, "right") - 1).clip(0)]
    tasks["step"] = steps.index_id[tasks.period]
    is_kernel = tasks.category == "compute"
    labels = labels_of_tasks(rank, np.where(is_kernel, tasks.id, NULL)).ids + labels_of_ops(rank, tasks.op_id).ids
    tasks.update(Labels.of(labels)._asdict())
    return model
