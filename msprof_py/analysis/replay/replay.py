"""A job's sampled steps as a model of what waits for what, and the questions that it answers."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np

from msprof_py.analysis.replay.changes import CannotTell, Change, Choice, Scenario, tasks_named
from msprof_py.analysis.replay.columns import enclosing, named, subtree_sums
from msprof_py.analysis.replay.graph import Graph
from msprof_py.analysis.replay.job_model import model_job
from msprof_py.analysis.replay.rank_model import Model, model_rank
from msprof_py.analysis.replay.recording import read_recording
from msprof_py.analysis.replay.run import KINDS, Run, typical
from msprof_py.analysis.replay.sample import Sample, choose_sample
from msprof_py.arrays import NULL, Array, Frame, Mask, encode, find, pick, run_starts
from msprof_py.cluster.matches import read_matches
from msprof_py.results import Job, Rank
from msprof_py.store.schema.common import HOST_DEVICE
from msprof_py.units import percent

MOST_ERROR = 0.1
"""A replay that misses the recorded step by more than this share, or cannot explain as much of it, is unreliable."""
_NAMES = {
    "host": "host time outside every span",
    "copy": "prefetched copies",
    "compute": "kernels of other streams",
    "wait": "a rank whose capture begins later",
    "unexplained": "idle for no recorded reason",
}
"""Of the parts of a path that are no task or span."""


class Replay:
    """Build it once with `Replay.of(job)`, and ask it as often as you like.

    Attributes:
        step_ns: The job's typical step.
        rank_ids: The ranks that were sampled.
        tasks: Their device work, in which a communication op is one row: rank, step, id, op_id, operator_id, name,
            op_type, category, stream_id, start_ns, end_ns, work_ns (without the wait for peers), idle_before_ns, and
            span, the row in `spans` of the call that launched it.
        spans: Their host spans: rank, step, id, kind_id, name, kind, layer, thread_id, start_ns, end_ns, parent (a
            row), blocks, blocked_ns, and idle_ns, the time that the device stood idle while the span itself ran.
    """

    def __init__(self, job: Job, sample: Sample, step_ns: int) -> None:
        self._sample, self.step_ns = sample, step_ns
        self._peer_sets = {rank.rank_id: _peer_set(rank) for rank, _ in sample.steps}
        models = {rank.rank_id: _model(job, rank, steps) for rank, steps in sample.steps}
        world_size = max(job.world_size or 0, len(job.all_ranks))
        model = self._model = model_job(models, self._peer_sets, world_size, is_thinned=sample.is_thinned)
        self._graph = Graph(model.moments.clock_ns, model.edges.source, model.edges.target)
        self.rank_ids = sorted(self._peer_sets)
        self.step_ids: list[int] = np.unique(model.steps.index_id).tolist()
        self.tasks, self.spans = model.tasks, model.spans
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
            elapsed *= (self._in_job_time(run) - sum(self._sample.margins_ns)) / elapsed[-1]
        path = parts.only("kind", "rank", "step", "task", "span", "start_ns").take(first)
        path.update(end_ns=parts.end_ns[last], ns=np.diff(np.append(0, np.rint(elapsed))).astype(np.int64))
        path.update(stream_id=pick(self.tasks.stream_id, path.task), thread_id=pick(self.spans.thread_id, path.span))
        path["name"] = self._names(path)
        path = self._with_margins(path)
        return path.take(path.ns > 0)

    def _with_margins(self, path: Frame) -> Frame:
        steps, (before, after) = self._model.steps, self._sample.margins_ns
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
        if self._sample.is_thinned or not self.tasks.lacks_peers.any():
            return 0
        path = self.critical_path(*changes)
        may_wait = (path.kind == "transfer") & pick(self.tasks.may_be_waiting, path.task, False)
        may_wait |= (path.kind == "unexplained") & with_idle
        return int(path.ns[may_wait | ((path.kind == "wait") & (path.task != NULL))].sum())

    @property
    def is_reliable(self) -> bool:
        return max(abs(self.error), self.unexplained_share) <= MOST_ERROR and not self._sample.is_damaged

    @cached_property
    def caveats(self) -> list[str]:
        """What a reader should know before trusting a prediction."""
        sample, lacks_peers = self._sample, self.tasks.lacks_peers.any() and not self._sample.is_thinned
        doubt = (
            f"Predictions are unreliable: {percent(self.unexplained_share)} of the step is idle time that nothing "
            f"recorded explains, and without it the replay is {percent(abs(self.error))} off the recorded step."
        )
        sentences = {
            doubt: max(abs(self.error), self.unexplained_share) > MOST_ERROR,
            "The capture does not tie its tasks to host calls, so it cannot tell whether the host is the limit. "
            "Capture the CPU's activity too, and keep the timeline or the database.": not self.has_host,
            "Some collectives lack members, because ranks are absent or could not be matched. A gain is smaller than "
            "predicted if those ranks limit the step, and larger if the waiting for them shrinks too. Capture all "
            "ranks, and analyse them together.": lacks_peers,
            f"The step is too long to replay whole, so the middle {percent(sample.share_of_step)} of it stands for the "
            "rest. Mark the steps, or let `parse --find-steps` find them.": sample.share_of_step < 1,
            f"The job is large, so {len(self.rank_ids)} ranks, the slowest among them, stand for the "
            "rest.": sample.is_thinned,
            "Device records of the replayed steps are lost or damaged. See the `diagnostics` table.": sample.is_damaged,
        }
        return [sentence for sentence, applies in sentences.items() if applies]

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
        return float(total / self._model.steps.length / self._sample.share_of_step)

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
        unchanged, margins = self._unchanged.step_ns, sum(self._sample.margins_ns)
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
    return NULL if rank.row["peer_set"] is None else int(rank.row["peer_set"])


def _model(job: Job, rank: Rank, steps: Frame) -> Model:
    assert rank.device_id is not None
    model = model_rank(read_recording(rank.view, rank.rank_id, rank.device_id, steps))
    tasks, spans = model.tasks, model.spans
    tasks["match_id"] = np.full(tasks.length, NULL)
    if len(job.ranks) > 1 and len(ops := tasks.op_id[tasks.op_id != NULL]):
        matches = read_matches(job.view, job.job_id, rank.rank_id, ops.min(), ops.max())
        tasks["match_id"] = pick(matches.match_id, find(matches.op_id, tasks.op_id))
    starts = np.where(steps.host_start_ns == NULL, steps.period_start_ns, steps.host_start_ns)
    spans["step"] = steps.index_id[(np.searchsorted(starts, spans.start_ns, "right") - 1).clip(0)]
    tasks["step"] = steps.index_id[tasks.period]
    return model
