"""What a rule is given: one job, its replay, and the means to put a figure on a fix."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from msprof_py.advisor.claims import Claims
from msprof_py.advisor.remedies import Remedy
from msprof_py.analysis.replay import CannotTell, Change, Replay
from msprof_py.arrays import Mask, pick
from msprof_py.results import Job, Rank, program
from msprof_py.results.capture import Diagnostic, job_diagnostics
from msprof_py.units import percent

Facts = TypeVar("Facts")
_FEW_KERNELS = 5
"""A capture with no steps and fewer kernels than this is the test of one kernel."""
_START_UP_NS, _START_UP_IDLE_SHARE, _START_UP_STEPS = 10**9, 0.98, 2
"""So few steps, so long and so idle, are a first run that loads and compiles."""


class Case:
    """With `brief`, only the job tables are read: there is no replay, and so no gain."""

    def __init__(self, job: Job, *, brief: bool = False) -> None:
        self.job, self.brief = job, brief or not job.readable_ranks
        self.step_ns = job.step_ns or 0
        self.earlier = Claims()
        """What the rules before this one found. Only `examine` sets it, between one rule and the next."""
        self._blind_spots: list[str] = []
        self._facts: dict[object, Any] = {}

    def once(self, work_out: Callable[["Case"], Facts]) -> Facts:
        """Facts that several rules need. They must not depend on `earlier`, and no rule may change them."""
        if work_out not in self._facts:
            self._facts[work_out] = work_out(self)
        facts: Facts = self._facts[work_out]
        return facts

    @cached_property
    def replay(self) -> Replay:
        return Replay.of(self.job)

    @cached_property
    def can_replay(self) -> bool:
        try:
            return not self.brief and bool(self.replay)
        except CannotTell:
            return False

    @property
    def claimed_spans(self) -> Mask:
        """The replay's host spans that earlier findings explain."""
        return self.earlier.spans(self.replay.spans.length)

    @property
    def unclaimed_stretches(self) -> Mask:
        """The replay's host time that no earlier finding explains."""
        stretches = self.replay.stretches
        in_spans = pick(self.replay.inside(self.claimed_spans), stretches.span, False)
        return ~(in_spans | self.earlier.stretches(stretches.length))

    @property
    def claimed_tasks(self) -> Mask:
        return self.earlier.tasks(self.replay.tasks.length)

    def gain(self, *fix: Change) -> int | None:
        """What a step would gain by the fix; None if the data cannot tell."""
        if not self.can_replay or self.has_lost_work:
            return None
        try:
            return max(self.replay.saving(*fix), 0) if fix else 0
        except CannotTell:
            return None

    def gain_beyond(self, code: str, *fix: Change) -> int | None:
        """What the fix would still gain once the earlier findings that are `part_of` the finding `code` are fixed."""
        done = self.earlier.fixes_within(code)
        first, both = self.gain(*done), self.gain(*done, *fix)
        return None if first is None or both is None else max(both - first, 0)

    def remedy(self, remedy: Remedy, **words: object) -> str:
        """Its wording for this platform."""
        return remedy.on(self.platform).format(**words)

    def cannot_see(self, sentence: str) -> None:
        """Say what a rule could not look at, and which option of the profiler would supply it."""
        self._blind_spots.append(sentence)

    @property
    def caveats(self) -> list[str]:
        """What the rules could not look at. A doubt about a saving is on its finding."""
        return list(dict.fromkeys(self._blind_spots))

    def share(self, time_ns: float) -> str:
        """A time as a percentage of the step."""
        return percent(time_ns, self.step_ns)

    @property
    def a_step(self) -> str:
        """For sentences: `a step`, or `in the run` where the capture has no steps."""
        return "a step" if self.job.step and self.job.step.marked else "in the run"

    @cached_property
    def readable_ranks(self) -> list[Rank]:
        return list(self.job.readable_ranks)

    @cached_property
    def rank(self) -> Rank:
        """A rank to ask what holds for all, such as the chip or the framework."""
        return max(self.readable_ranks, key=lambda rank: rank.device_id is not None)

    @cached_property
    def on_host(self) -> bool:
        """True if there is no device work, so that the host's operators are the compute."""
        return all(rank.device_id is None or rank.device_id < 0 for rank in self.job.ranks)

    @cached_property
    def is_one_shot(self) -> bool:
        """True where the host only sets up: in a kernel's test, or a first run that takes seconds to start."""
        step = self.job.step
        if not step or not self.can_replay or self.on_host or step.steps > _START_UP_STEPS:
            return False
        is_start_up = step.period_ns > _START_UP_NS and step.free_ns > _START_UP_IDLE_SHARE * step.period_ns
        kernels = self.replay.per_step(self.replay.tasks.category == "compute")
        return is_start_up or (not step.marked and kernels < _FEW_KERNELS)

    @cached_property
    def has_framework(self) -> bool:
        return program.has_framework(self.rank)

    @cached_property
    def platform(self) -> program.Platform:
        return "other" if self.brief else program.platform(self.rank)

    @cached_property
    def has_backward(self) -> bool:
        return program.has_backward(self.rank)

    @cached_property
    def warnings(self) -> list[Diagnostic]:
        return [note for note in job_diagnostics(self.job) if note.severity == "warning"]

    @cached_property
    def has_lost_work(self) -> bool:
        """True if most of the chosen steps lost device records, so that idle time may be nothing but that loss."""
        step = self.job.step
        return step is not None and step.damaged_steps > step.steps / 2
