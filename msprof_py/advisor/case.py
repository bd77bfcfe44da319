"""What a rule is given: one job, its replay, and the means to put a figure on a fix."""

import re
from collections import defaultdict
from functools import cached_property
from typing import Literal

import numpy as np

from msprof_py.analysis.replay import CannotTell, Change, Replay
from msprof_py.arrays import Array, Mask
from msprof_py.findings import Finding
from msprof_py.results import Job, Rank
from msprof_py.results.capture import Diagnostic, capture, job_diagnostics
from msprof_py.results.work import readable
from msprof_py.units import percent

_FEW_KERNELS, _START_UP_NS = 5, 10**9
Platform = Literal["ascend", "cuda", "rocm", "other"]


class Case:
    """With `brief`, only the job tables are read: there is no replay, and so no gain."""

    def __init__(self, job: Job, *, brief: bool = False) -> None:
        self.job, self.brief = job, brief or not readable(job)
        self.step_ns = job.step_ns or 0
        self.findings: list[Finding] = []
        """What the rules before this one found."""
        self.owners: dict[str, Array] = {}
        """Kept for `places`."""
        self._blind_spots: list[str] = []
        self._fixes: dict[str, list[Change]] = defaultdict(list)

    @cached_property
    def replay(self) -> Replay:
        return Replay.of(self.job)

    @cached_property
    def can_replay(self) -> bool:
        try:
            return not self.brief and bool(self.replay)
        except CannotTell:
            return False

    @cached_property
    def blamed_spans(self) -> Mask:
        """The replay's host spans that a finding has named so far."""
        return np.zeros(self.replay.spans.length, bool)

    def gain(self, *fix: Change, part_of: str | None = None) -> int | None:
        """What a step would gain by the fix; None if the data cannot tell.

        `part_of` names the general finding that contains this one, which then gets only what is left.
        """
        saving_ns = self._saving(*fix)
        if part_of and saving_ns:
            self._fixes[part_of] += fix
        return saving_ns

    def gain_beyond(self, code: str, *fix: Change) -> int | None:
        """What the fix would still gain once the particular causes within the general finding `code` are mended."""
        first, both = self._saving(*self._fixes[code]), self._saving(*self._fixes[code], *fix)
        return None if first is None or both is None else max(both - first, 0)

    def _saving(self, *fix: Change) -> int | None:
        if not self.can_replay or self.has_lost_work:
            return None
        try:
            return max(self.replay.saving(*fix), 0) if fix else 0
        except CannotTell:
            return None

    def cannot_see(self, sentence: str) -> None:
        """Say what a rule could not look at, and which option of the profiler would supply it."""
        self._blind_spots.append(sentence)

    @property
    def caveats(self) -> list[str]:
        has_gains = any(finding.saving_ns for finding in self.findings)
        return list(dict.fromkeys([*(self.replay.caveats if has_gains else ()), *self._blind_spots]))

    def share(self, time_ns: float) -> str:
        """A time as a percentage of the step."""
        return percent(time_ns, self.step_ns)

    @property
    def a_step(self) -> str:
        """For sentences: `a step`, or `in the run` where the capture has no steps."""
        return "a step" if self.job.step and self.job.step.marked else "in the run"

    @cached_property
    def rank(self) -> Rank:
        """A rank to ask what holds for all, such as the chip or the framework."""
        return max(readable(self.job), key=lambda rank: rank.device_id is not None)

    @cached_property
    def on_host(self) -> bool:
        """True if there is no device work, so that the host's operators are the compute."""
        return all(rank.device_id is None or rank.device_id < 0 for rank in self.job.ranks)

    @cached_property
    def is_one_shot(self) -> bool:
        """True where the host only sets up: in a kernel's test, or a first run that takes seconds to start."""
        step = self.job.step
        if not step or not self.can_replay or self.on_host or step.steps > 2:
            return False
        is_start_up = step.period_ns > _START_UP_NS and step.free_ns > 0.98 * step.period_ns
        kernels = self.replay.per_step(self.replay.tasks.category == "compute")
        return is_start_up or (not step.marked and kernels < _FEW_KERNELS)

    @cached_property
    def has_framework(self) -> bool:
        """Whether PyTorch's operators were recorded. Without them the program may as well be C++."""
        return bool(self.rank.query("SELECT 1 FROM span_kinds WHERE layer = 'framework' LIMIT 1"))

    @cached_property
    def platform(self) -> Platform:
        calls = self.rank.query("SELECT name FROM span_kinds WHERE name LIKE '%Launch%' LIMIT 20")
        words = " ".join([capture(self.rank).producer, *(row["name"] for row in calls)])
        patterns: dict[Platform, str] = {
            "ascend": r"Ascend|CANN|torch_npu|msprof\b(?!-py)|\bacl",
            "rocm": r"\bhip",
            "cuda": r"\bcu",
        }
        return next((name for name, pattern in patterns.items() if re.search(pattern, words)), "other")

    @cached_property
    def has_backward(self) -> bool:
        """Whether the capture shows a backward pass, by its operators or by the names of its kernels."""
        return bool(
            self.rank.query(
                """SELECT 1 FROM framework_times WHERE is_backward UNION ALL
                   SELECT 1 FROM iterations WHERE backward_end_ns IS NOT NULL UNION ALL
                   SELECT 1 FROM operators WHERE id IN (SELECT operator_id FROM name_times)
                       AND category = 'compute' AND (ifnull(op_type, name) GLOB '*Grad*'
                       OR name LIKE '%backward%' OR name LIKE '%backprop%' OR name LIKE '%_wgrad%') LIMIT 1"""
            )
        )

    @cached_property
    def warnings(self) -> list[Diagnostic]:
        return [note for note in job_diagnostics(self.job) if note.severity == "warning"]

    @cached_property
    def has_lost_work(self) -> bool:
        """True if most of the chosen steps lost device records, so that idle time may be nothing but that loss."""
        step = self.job.step
        return step is not None and step.damaged_steps > step.steps / 2
