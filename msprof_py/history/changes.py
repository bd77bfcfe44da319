"""What a comparison of two records gives. A is the baseline, and times are for one step of one device."""

from typing import Literal

import msgspec

from msprof_py.vocabulary.findings import Finding


class TimeChange(msgspec.Struct):
    name: str
    a_ns: int
    b_ns: int
    change_ns: int
    percent: float | None
    """The change over `a_ns`; null where that is 0."""

    @staticmethod
    def of(name: str, before: float, after: float) -> "TimeChange":
        percent = round(100 * (after - before) / before, 6) if before > 0 else None
        return TimeChange(name, round(before), round(after), round(after) - round(before), percent)


class WorkChange(TimeChange):
    """The times are an operator's duration, a collective's exposed time or a host span's self time."""

    share: float
    """This change over the sum of all changes in its list, whatever their sign."""
    a_count: float
    b_count: float
    a_total_ns: int
    b_total_ns: int
    mostly: str | None = None
    """The one operator of a type that accounts for more than half of the type's change."""
    shape: str | None = None
    a_mean_ns: int | None = None
    """The time of one call. For a collective, with the part that was hidden."""
    b_mean_ns: int | None = None
    beyond_noise: bool = True


class FindingChange(msgspec.Struct):
    """`text`, `remedy` and `where` are those of the run in which the finding is larger."""

    code: str
    change: Literal["came", "went", "grew", "shrank"]
    a_saving_ns: int | None
    b_saving_ns: int | None
    change_ns: int | None
    """Null for a finding whose gain is not known."""
    text: str
    remedy: str
    where: str | None


class Cause(msgspec.Struct):
    kind: Literal["finding", "block", "fusion", "operator", "collective", "host_call", "part"]
    name: str
    """The code of the finding, or the name of the row."""
    change_ns: int | None
    text: str


class FigureChange(msgspec.Struct):
    a: float
    b: float


class Changes(msgspec.Struct, kw_only=True):
    """Each list is sorted by the size of the change, and leaves out what did not change."""

    verdict: Literal["slower", "faster", "unchanged"]
    causes: list[Cause]
    """What explains the change of the step, the best explanation first. If it is unchanged, only a fusion."""
    step: TimeChange
    """The median step by a stopwatch."""
    judged: TimeChange
    """What the verdict is on: the `step`; with no steps, the `work` from first to last; in a benchmark, its `calls`."""
    noise_ns: int | None
    """How large a change of the step chance alone may give; null if both runs have a single step."""
    findings: list[FindingChange]
    breakdown: list[TimeChange]
    """`compute`, `exposed_communication` and `free` add up to the step."""
    between_steps: TimeChange | None
    """The part of a step that lies between the last task of the step before and its own first task."""
    mfu: FigureChange | None
    memory_peak_bytes: FigureChange | None
    blocks: list[WorkChange]
    """Compute by pass and block, which compares even runs whose kernels share no name."""
    operators: list[WorkChange]
    shapes: list[WorkChange]
    framework_operators: list[WorkChange]
    modules: list[WorkChange]
    collectives: list[WorkChange]
    host_calls: list[WorkChange]
    rank_compute: list[TimeChange]
    caveats: list[Finding]
    """What limits the comparison."""
    rows_left_out: dict[str, int] = {}
    """By the name of a list, how many changes beyond the noise `top` has cut from it."""
