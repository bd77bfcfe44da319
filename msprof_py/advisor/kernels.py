"""What the rules on kernels share: the calls, the time that each could take, and the making of a finding."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np

from msprof_py.advisor import MINOR_SHARE, Case, Claim, Finding
from msprof_py.advisor.host import LAUNCH_BOUND
from msprof_py.advisor.kernel_calls import read_calls
from msprof_py.advisor.places import place_of_tasks
from msprof_py.analysis.replay import Change, ScaleSpans, ScaleTasks
from msprof_py.analysis.replay.columns import named
from msprof_py.arrays import NULL, Array, Frame, Mask, encode, group_by, pick
from msprof_py.calculators.efficiency.calculator import by_type
from msprof_py.calculators.efficiency.peaks import Limits
from msprof_py.results.efficiency import STREAMING_KINDS, limits_of, plain_shapes, reachable_ns
from msprof_py.store.schema.efficiency import MATRIX_KINDS
from msprof_py.units import duration, listed, percent, shortened
from msprof_py.vocabulary.model_parts import Pass

LONG_KERNEL_NS = 20_000
"""A shorter kernel is mostly its own start and end, so its pipes and cores say little."""
_NOTABLE_SHARE_OF_KERNELS = 0.05
"""Kernels that would lose this share of all kernel time are named even where the step is mostly idle."""
_BENCHMARK_SHARE = 0.25
"""In a capture with no steps, kernels that would lose this share of all kernel time are what it was made for."""


class Kernels:
    """The sampled calls of one job. Masks and columns here are as long as `calls`, which `read_calls` describes."""

    def __init__(self, case: Case) -> None:
        self._replay, self._a_step = case.replay, case.a_step
        self.ranks = [rank for rank in case.job.all_ranks if rank.rank_id in case.replay.rank_ids]
        self.limits = {rank.rank_id: limits_of(rank) for rank in self.ranks}
        self.calls, self.call_of_task = read_calls(case.replay, self.ranks)
        self.is_matrix: Mask = np.isin(self.calls.kind, MATRIX_KINDS)
        self.is_streaming: Mask = np.isin(self.calls.kind, STREAMING_KINDS)
        self.is_long: Mask = self.calls.total_ns >= LONG_KERNEL_NS
        self.reachable_ns = self.by_rank(reachable_ns) if self.calls.length else np.zeros(0)
        is_update = self.calls_with(self._replay.launched_in(self._replay.spans_named(r"^Optimizer\.step#")))
        self.in_optimizer: Mask = is_update | self.named(r"^Apply|Foreach|_foreach_|_fused_adam")
        """The optimizer's updates, which a rule on the host covers."""
        self.is_backward: Mask = self._replay.tasks.model_pass == Pass.BACKWARD
        """For each task."""
        self.explained = np.zeros(self.calls.length, bool)
        """The calls that earlier findings have claimed. The more general rules leave them alone."""

    @staticmethod
    def of(case: Case) -> "Kernels | None":
        """None if the job has no kernels on a device."""
        if case.on_host or not case.can_replay:
            return None
        kernels = copy(case.once(Kernels))
        kernels.explained = kernels.calls_with(case.claimed_tasks)
        return kernels if kernels.calls.length else None

    def by_rank(self, figure: Callable[[Frame, Limits], Any], **changed: Array) -> Array:
        """A figure for each call, which depends on its device. `changed` replaces columns of the calls."""
        result, calls = np.full(self.calls.length, np.nan), Frame(self.calls, **changed)
        for rank_id, limits in self.limits.items():
            own = slice(*np.searchsorted(calls.rank, [rank_id, rank_id + 1]))
            result[own] = figure(calls.take(own), limits)
        return result

    def named(self, pattern: str) -> Mask:
        return named(self.calls.name, pattern)

    def calls_with(self, tasks: Mask) -> Mask:
        return np.isin(np.arange(self.calls.length), self.call_of_task[tasks])

    def tasks_of(self, calls: Mask) -> Mask:
        return pick(calls, self.call_of_task, False)

    def per_step(self, chosen: Mask, values: Array | None = None) -> float:
        """By default their time. It is for a typical step, as savings are, and a mean over the ranks that have them."""
        spread = len(self.ranks) / max(len(np.unique(self.calls.rank[chosen])), 1)
        values = self.calls.total_ns if values is None else values
        return spread * self._replay.in_typical_step(values, chosen, self.calls.step)

    def whole_ns(self, chosen: Mask) -> float:
        """All the kernel time of a step on those ranks."""
        return self.per_step(np.isin(self.calls.rank, self.calls.rank[chosen]))

    def time_of(self, chosen: Mask, values: Array | None = None) -> str:
        """For sentences, such as `1.20 ms a step (35.0% of the kernel time)`. If the ranks differ, that of the
        worst."""
        ranks, where = group_by(self.calls.rank), ""
        totals = ranks.sum((self.calls.total_ns if values is None else np.nan_to_num(values)) * chosen)
        if totals.max() > 1.1 * totals[totals > 0].min(initial=totals.max()) or not totals.all():
            chosen, where = (
                chosen & (ranks.of_row == totals.argmax()),
                f" on rank {self.calls.rank[ranks.first[totals.argmax()]]}",
            )
        time_ns, whole_ns = self.per_step(chosen, values), self.whole_ns(chosen)
        return f"{duration(time_ns)} {self._a_step}{where} ({percent(time_ns, whole_ns)} of the kernel time)"

    def peak_share(self, chosen: Mask) -> str:
        at_peak_ns = self.by_rank(lambda own, limits: own.flops / by_type(own.data_type, limits.tflops) / 1000)
        return percent(at_peak_ns[chosen].sum(), self.calls.total_ns[chosen].sum())

    def names_of(self, chosen: Mask) -> str:
        """The operators, the longest first."""
        names = self.calls.name[chosen]
        groups = group_by(encode(names))
        order = np.argsort(-groups.sum(self.calls.total_ns[chosen]), kind="stable")
        return listed([shortened(name, 50) for name in names[groups.first[order]]])

    def table(self, chosen: Mask, new_ns: Array | None = None) -> list[dict[str, object]]:
        """Evidence: the five operators and shapes with the most time, or the most to gain, in a step."""
        calls = self.calls.only("name", "shapes", "total_ns").take(chosen)
        groups, scale = (
            group_by(encode(calls.name), encode(calls.shapes)),
            self.per_step(chosen, np.ones(len(chosen))) / calls.length,
        )
        time, count = groups.sum(calls.total_ns) * scale, groups.sizes() * scale
        after = np.zeros(len(time)) if new_ns is None else groups.sum(new_ns[chosen]) * scale
        rows: list[dict[str, object]] = []
        for at in np.argsort(after - time, kind="stable")[:5].tolist():
            first = groups.first[at]
            label = f"{shortened(calls.name[first], 50)} {shortened(plain_shapes(calls.shapes[first]), 50)}".strip()
            rows.append({"operator": label, "calls": round(float(count[at]), 1), "time_ns": round(time[at])})
            rows[-1] |= {} if new_ns is None else {"estimated_time_ns": round(after[at])}
        return rows


def faster(
    case: Case,
    code: str,
    chosen: Mask,
    new_ns: Array,
    describe: Callable[[Mask], tuple[str, str]],
    *,
    unlaunched: Mask | None = None,
    explains: Mask | None = None,
    always: bool = False,
) -> Iterator[Claim]:
    """The finding that the chosen calls could take `new_ns`, unless that is too little to mention.

    `describe` gives the text and the remedy, for those of the calls that would gain or, with `always`, for all.
    `unlaunched` are the calls that the host would no longer make. Later rules leave the calls alone, or only those
    of them that the finding `explains`.
    """
    kernels = case.once(Kernels)
    old_ns = kernels.calls.total_ns
    new_ns = np.where(chosen, np.fmin(new_ns, old_ns), old_ns)
    chosen = chosen if always else new_ns < old_ns
    less_ns = kernels.per_step(chosen, old_ns - new_ns)
    least_ns = min(MINOR_SHARE * case.step_ns, _NOTABLE_SHARE_OF_KERNELS * kernels.whole_ns(chosen))
    if not chosen.any() or (less_ns < least_ns and not always):
        return
    tasks, factor = kernels.tasks_of(chosen), pick(new_ns / np.maximum(old_ns, 1), kernels.call_of_task, 1)
    on_host = _without_launches(case, unlaunched)
    fix: tuple[Change, ...] = (ScaleTasks(tasks, factor), *on_host)
    saving_ns = case.gain(*fix)
    text, remedy = describe(chosen)
    if saving_ns is not None and saving_ns < less_ns / 2 and less_ns >= least_ns:
        is_much = less_ns > kernels.whole_ns(chosen) * _BENCHMARK_SHARE
        is_benchmark = case.is_one_shot or (is_much and not (case.job.step and case.job.step.marked))
        if is_benchmark and saving_ns < MINOR_SHARE * case.step_ns:
            saving_ns = None  # whoever profiles one kernel cares for it, however little of the run it takes
            text += f" The kernels' estimated time is {duration(less_ns)} less."
        else:
            text += f" Their estimated time is {duration(less_ns)} less, but most of that is not on the critical path."
    elif saving_ns and saving_ns > 1.05 * less_ns:
        text += (
            " The saving includes the host's time to launch them."
            if on_host
            else " The saving includes the gaps between them."
        )
    at_fault = np.unique(kernels.calls.rank[chosen]).tolist()
    finding = Finding(
        code,
        text,
        remedy,
        saving_ns,
        ranks=at_fault if len(at_fault) < len(np.unique(kernels.calls.rank)) else [],
        where=place_of_tasks(case, tasks) if (case.replay.tasks.span[tasks] != NULL).any() else None,
        evidence={"kernel_time_ns": round(kernels.per_step(chosen)), "operators": kernels.table(chosen, new_ns)},
        section="roofline",
    )
    claimed = tasks if explains is None else kernels.tasks_of(chosen & explains)
    yield Claim(finding, tasks=claimed, fix=fix, part_of=LAUNCH_BOUND if on_host else None, fix_within=on_host)


def _without_launches(case: Case, calls: Mask | None) -> tuple[ScaleSpans, ...]:
    replay, kernels = case.replay, case.once(Kernels)
    if calls is None or not replay.has_host:
        return ()
    launches = np.append(kernels.calls.span[calls], replay.tasks.span[kernels.tasks_of(calls)])
    return (ScaleSpans(np.isin(np.arange(replay.spans.length), launches), 0),)
