"""The small record of a job that is compared, and that outlives the job's dumps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

import msgspec

from msprof_py.arrays import robust_spread
from msprof_py.results.per_step import Cost
from msprof_py.vocabulary.findings import Finding

PARTS = ("compute", "exposed_communication", "free", "communication", "overlap", "launch_wait", "memory")
"""The first three add up to the step."""


class SlowRank(msgspec.Struct):
    rank_id: int
    hostname: str | None
    delay_ns: int
    share: float
    cause: str
    cost_ns: int
    """What it added to a step by the replay or, without one, the most that it can have added."""


class Record(msgspec.Struct, kw_only=True):
    """Times are for one step of one rank."""

    name: str
    rank_count: int
    ranks_read: int
    """How many ranks `work`, `mfu` and `memory_peak_bytes` come from."""
    world_size: int
    chip: str | None = None
    phase: str | None = None
    """An inference engine's job has a record for each phase of its steps."""
    tokens: float | None = None
    """How many its median step serves."""
    shapes: str | None = None
    """Differs between two batch sizes of one model. None if shapes are not known, or change from step to step."""
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
    steps: int
    step_ns: int
    set_up_ns: int | None = 0
    """In a run with no steps, the time before its first work and after its last. That is not judged."""
    spread_ns: int
    periods: list[int] = []
    """The length of each step, or of an even sample of them."""
    mean_step_ns: int
    undisturbed_step_ns: int
    """The step less the most that stragglers can have added. That is a bound, and no job may have been so fast."""
    parts: dict[str, int]
    gap_ns: int | None = None
    mfu: float | None = None
    memory_peak_bytes: int | None = None
    has_warnings: bool = False
    advised: bool = False
    """True if every rule of the advisor ran. If not, `findings` are those that the job tables alone give."""
    work: list[Cost] = []
    left_out_below_ns: dict[str, float] = {}
    """For each kind of work whose list was cut short, the time of its last row."""
    compute_by_rank: dict[int, int] = {}
    stragglers: list[SlowRank] = []
    findings: list[Finding] = []
    """One for each code."""

    def without_set_up(self) -> "Record":
        if not (less_ns := self.set_up_ns):
            return self
        times = {
            name: max(getattr(self, name) - less_ns, 0) for name in ("step_ns", "mean_step_ns", "undisturbed_step_ns")
        }
        parts = self.parts | {"free": max(self.parts["free"] - less_ns, 0)}
        return msgspec.structs.replace(self, **times, set_up_ns=0, periods=[], parts=parts)

    def costs(self, kind: str) -> list[Cost]:
        return [cost for cost in self.work if cost.kind == kind]


def step_of(phase: str | None) -> str:
    """For sentences."""
    return f"{phase} step" if phase else "step"


def typical(records: Sequence[Record]) -> Record:
    """One record for several jobs. Its figures are medians, and each job counts as one of its `steps`."""
    if len(records) == 1:
        return records[0]
    by_step = sorted(records, key=lambda record: record.step_ns)
    middle = by_step[(len(records) - 1) // 2], by_step[len(records) // 2]
    parts = {part: sum(record.parts[part] for record in middle) // 2 for part in PARTS}
    step_ns = sum(record.step_ns for record in middle) // 2
    parts["free"] = max(step_ns - parts["compute"] - parts["exposed_communication"], 0)
    gap_ns, mfu, peak, tokens = (
        median(known) if (known := [value for r in records if (value := getattr(r, name)) is not None]) else None
        for name in ("gap_ns", "mfu", "memory_peak_bytes", "tokens")
    )
    advised = [record for record in records if record.advised]
    return msgspec.structs.replace(
        middle[0],
        steps=len(records),
        step_ns=step_ns,
        spread_ns=round(robust_spread([record.step_ns for record in records])),
        periods=[],
        mean_step_ns=round(median(record.mean_step_ns for record in records)),
        parts=parts,
        gap_ns=gap_ns and round(gap_ns),
        mfu=mfu,
        tokens=tokens,
        memory_peak_bytes=peak and round(peak),
        has_warnings=any(record.has_warnings for record in records),
        advised=bool(advised),
        work=list(_typical_work(records)),
        left_out_below_ns={kind: time for r in by_step for kind, time in r.left_out_below_ns.items()},
        findings=_usual_findings(advised or records),
    )


def _typical_work(records: Sequence[Record]) -> Iterable[Cost]:
    rows = defaultdict(list)
    for cost in (cost for record in records for cost in record.work):
        rows[cost.kind, cost.name, cost.detail].append((cost.count, cost.time_ns, cost.total_ns))
    having = Counter(kind for record in records for kind in {cost.kind for cost in record.work})
    for key, found in rows.items():
        counts, times, totals = zip(*found, *[(0, 0, 0)] * (having[key[0]] - len(found)), strict=True)
        if median(counts):
            yield Cost(*key, median(counts), median(times), median(totals), robust_spread(times))


def _usual_findings(records: Sequence[Record]) -> list[Finding]:
    """Those of most of the jobs, each with its median gain."""
    by_code = defaultdict(list)
    for finding in (finding for record in records for finding in record.findings):
        by_code[finding.code].append(finding)
    return [
        sorted(found, key=lambda finding: finding.saving_ns or 0)[len(found) // 2]
        for found in by_code.values()
        if 2 * len(found) > len(records)
    ]
