"""What a project's figures mean, in plain sentences."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msprof_py.analysis.breakdown import Breakdown
from msprof_py.analysis.framework import FrameworkTime
from msprof_py.analysis.members import MAIN_DEVICES
from msprof_py.analysis.memory import MemoryPeak
from msprof_py.analysis.project_summary import Diagnostic, HostTime, OperatorTime, ProjectSummary
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import counted, duration, percent, size

Level = Literal["problem", "note", "fine"]
AI_CPU_TYPES = ("AI_CPU", "KERNEL_AICPU")
_COSTLY_SHARE = 0.1
"""Exposed communication or idle time from this share of the run is a problem."""
_COSTLY_FALLBACK_SHARE = 0.01
_WARM_UP_FACTOR = 1.5
_NAMES_QUOTED = 3


class Finding(NamedTuple):
    code: str
    level: Level
    headline: str
    detail: str = ""
    share: float = 0.0
    """The share of the run at stake, by which findings of one level are ordered."""


class MeanTime(NamedTuple):
    """Over devices or ranks."""

    launch_wait_ns: float
    steps: float
    mean_step_ns: float
    span_ns: float
    communication_ns: float
    overlap_ns: float
    exposed_communication_ns: float
    free_ns: float
    margin_ns: float
    memory_ns: float


def ranked(findings: Iterable[Finding | None]) -> list[Finding]:
    levels = ("problem", "note", "fine")
    return sorted(filter(None, findings), key=lambda finding: (levels.index(finding.level), -finding.share))


def project_findings(view: DatabaseView, summary: ProjectSummary, steps: StepRange | None) -> list[Finding]:
    return ranked(
        [
            lost_data(summary.diagnostics, summary.partial),
            _unfinished(view),
            *(_device_findings(view, summary, steps) if summary.devices else ()),
            warm_up(view, f"{MAIN_DEVICES} AND {condition(steps)}"),
            _heaviest(summary.operators, summary.framework_operators) or _heaviest_on_host(summary.host_calls),
            *map(memory_peak, summary.memory[:1]),
        ]
    )


def _device_findings(view: DatabaseView, summary: ProjectSummary, steps: StepRange | None) -> list[Finding | None]:
    accelerators = [device for device in summary.devices if device.device_id >= 0]
    devices = accelerators or summary.devices
    time = mean_time(devices)
    subject = "The device" if len(devices) == 1 else f"The average of the {len(devices)} devices"
    worst = [op for op in summary.collectives[:1] if op.exposed_ns and devices == summary.devices]
    culprit = "".join(f"The most exposed type is {shortened(op.op_type)} ({duration(op.exposed_ns)})." for op in worst)
    fallbacks = view.query(
        f"SELECT ifnull(o.op_type, o.name) AS name, sum(t.total_ns) AS time {_compute_times(steps)} "
        f"AND o.task_type IN {AI_CPU_TYPES} GROUP BY 1 ORDER BY 2 DESC"
    )
    return [
        exposed_communication(time, culprit),
        idle_time(time, subject, knows_launches(view)) if accelerators else None,
        ai_cpu([(row["name"], row["time"] / len(devices)) for row in fallbacks], time.span_ns),
        memory_bound(view, steps),
    ]


def mean_time(devices: Sequence[Breakdown]) -> MeanTime:
    return MeanTime(*(sum(getattr(device, name) for device in devices) / len(devices) for name in MeanTime._fields))


def exposed_communication(time: MeanTime, culprit: str = "") -> Finding | None:
    if not time.communication_ns:
        return None
    exposed, share = time.exposed_communication_ns, time.exposed_communication_ns / time.span_ns
    headline = f"Exposed communication takes {percent(share)} of the time ({duration(exposed)})."
    hidden = f"{percent(time.overlap_ns, time.communication_ns)} of the {duration(time.communication_ns)}"
    detail = f"Compute hides {hidden} of communication. {culprit}".strip()
    return Finding("exposed_communication", _cost_level(share), headline, detail, share)


def knows_launches(view: DatabaseView) -> bool:
    return bool(view.query("SELECT 1 FROM task_records WHERE span_id IS NOT NULL LIMIT 1"))


def idle_time(time: MeanTime, subject: str, launches_known: bool) -> Finding:
    share, waiting = time.free_ns / (time.span_ns or 1), time.launch_wait_ns
    headline = f"{subject} is idle for {percent(share)} of the time ({duration(time.free_ns)})."
    wait = f"{duration(waiting)} ({percent(waiting, time.free_ns)} of the idle time)"
    if waiting >= _COSTLY_SHARE * time.span_ns > 0 or (share >= _COSTLY_SHARE and 2 * waiting >= time.free_ns):
        launching = f"The host launches too slowly: for {wait}, it had not yet launched the next work."
    elif waiting or launches_known:
        launching = f"Waiting for the host's launches takes {wait}."
    else:
        launching = "The profile does not tie tasks to their launches, so it cannot tell if the host is too slow."
    outside = time.span_ns - time.steps * time.mean_step_ns if time.steps > 1 else 0
    others = (
        (time.memory_ns, "Copies run for {} of the idle time."),
        (time.margin_ns, "{} lies before the first or after the last compute or communication."),
        (outside, "{} of the run lies outside every step."),
    )
    reasons = [(part, text.format(duration(part))) for part, text in others if part >= _COSTLY_SHARE * time.free_ns]
    detail = " ".join(text for _, text in sorted([(waiting, launching), *reasons], reverse=True))
    return Finding("idle", _cost_level(share), headline, detail if time.free_ns else "", share)


def ai_cpu(operators: Sequence[tuple[str, float]], span_ns: float) -> Finding | None:
    """`operators` holds the name and the time of those that ran on AI CPU, the longest first."""
    if not operators:
        return None
    total = sum(time for _, time in operators)
    share = total / (span_ns or 1)
    headline = (
        f"{counted(len(operators), 'operator')} ran on AI CPU, for {duration(total)} ({percent(share)} of the time)."
    )
    detail = f"{_listed(operators)} The usual cause is a type or shape for which AI Core has no kernel."
    return Finding("ai_cpu", "problem" if share >= _COSTLY_FALLBACK_SHARE else "note", headline, detail, share)


def memory_bound(view: DatabaseView, steps: StepRange | None, where: str = "") -> Finding | None:
    """An operator is memory-bound if it loads data (MTE2) for more cycles than its cube or its vector unit computes."""

    def busiest(*units: str) -> str:
        names = (
            f"'{core}{unit}{form}_ratio'" for core in ("", "aic_", "aiv_") for unit in units for form in ("", "_exe")
        )
        return f"max(CASE WHEN metric IN ({', '.join(names)}) THEN value END)"

    rows = view.query(
        f"""WITH m AS (SELECT device_id, operator_id, {busiest("mte2")} > {busiest("mac", "vec")} AS bound
                       FROM operator_metrics GROUP BY 1, 2)
            SELECT name, bound, sum(time) AS time FROM (
                SELECT t.device_id, t.operator_id, ifnull(o.op_type, o.name) AS name, sum(t.total_ns) AS time
                {_compute_times(steps)} GROUP BY 1, 2
            ) LEFT JOIN m USING (device_id, operator_id) GROUP BY 1, 2 ORDER BY 3 DESC"""
    )
    bound = [(row["name"], row["time"]) for row in rows if row["bound"]]
    if not bound:
        return None
    total = sum(time for _, time in bound)
    share = total / (sum(row["time"] for row in rows) or 1)
    headline = f"Memory-bound operators take {percent(share)} of the operator time{where} ({duration(total)})."
    detail = f"{_listed(bound)} They load data (MTE2) for longer than their cube or vector unit computes."
    return Finding("memory_bound", "note", headline, detail, share)


def lost_data(diagnostics: Sequence[Diagnostic], partial: bool = False) -> Finding | None:
    warnings = [note for note in diagnostics if note.severity == "warning"]
    if not warnings and not partial:
        return None
    cause = "The capture was cut short" if partial else "Some data was lost or repaired"
    count = f" ({counted(len(warnings), 'warning')})" if warnings else ""
    quoted = (f"{note.source} ({note.count:,}): {note.message}" for note in warnings[:_NAMES_QUOTED])
    more = " The rest are under Diagnostics." * (len(warnings) > _NAMES_QUOTED)
    detail = " ".join(shortened(text, 300) for text in quoted) + more
    return Finding("lost_data", "problem", f"{cause}, so figures may be off{count}.", detail)


def warm_up(view: DatabaseView, chosen: str) -> Finding | None:
    """Works on a project and on a cluster, since both have `step_breakdown`."""
    steps = view.query(
        f"""SELECT index_id, avg(span_ns) AS time FROM step_breakdown WHERE {chosen} AND model_id =
                (SELECT model_id FROM step_breakdown WHERE {chosen} GROUP BY 1 ORDER BY count(*) DESC LIMIT 1)
            GROUP BY 1 ORDER BY 1"""
    )
    if len(steps) < 3:
        return None
    first, typical = steps[0], sorted(step["time"] for step in steps[1:])[(len(steps) - 1) // 2]
    if not 0 < _WARM_UP_FACTOR * typical <= first["time"]:
        return None
    times = f"{duration(first['time'])} against {duration(typical)}"
    headline = (
        f"Step {first['index_id']} takes {first['time'] / typical:.1f} times as long as a typical step ({times})."
    )
    return Finding("warm_up", "note", headline, f"If it is warm-up, leave it out with --steps {steps[1]['index_id']}-.")


def memory_peak(peak: MemoryPeak) -> Finding:
    headline = f"Memory on {peak.where} peaks at {size(peak.bytes)} ({shortened(peak.kind)}), {peak.when}."
    held = [f"{shortened(holder.owner)} ({size(holder.bytes)})" for holder in peak.holders if holder.owner]
    detail = f"The largest recorded holders: {', '.join(held[:_NAMES_QUOTED])}." if held else ""
    return Finding("memory_peak", "note", headline, detail)


def _unfinished(view: DatabaseView) -> Finding | None:
    ops = view.query("SELECT name FROM unfinished_ops ORDER BY launch_ns")
    if not ops:
        return None
    headline = f"{counted(len(ops), 'communication op')} did not finish."
    detail = f"The first is {shortened(ops[0]['name'])}. Either the job hung there, or the capture ended first."
    return Finding("unfinished", "problem", headline, detail, 1.0)


def _heaviest(operators: Sequence[OperatorTime], askers: Sequence[FrameworkTime]) -> Finding | None:
    if not operators:
        return None
    top, asker = operators[0], max(askers, key=lambda asker: asker.compute_ns, default=None)
    headline = f"{shortened(top.name)} takes {percent(top.share)} of the operator time ({duration(top.total_ns)})."
    if asker is None or not asker.compute_ns:
        return Finding("heaviest", "note", headline)
    detail = f"In the framework, {shortened(asker.name)} launches the most compute ({duration(asker.compute_ns)})."
    return Finding("heaviest", "note", headline, detail)


def _heaviest_on_host(calls: Sequence[HostTime]) -> Finding | None:
    if not calls:
        return None
    top = calls[0]
    headline = f"{shortened(top.name)} takes {percent(top.share)} of the spans' self time ({duration(top.self_ns)})."
    return Finding("heaviest", "note", headline)


def _cost_level(share: float) -> Level:
    return "problem" if share >= _COSTLY_SHARE else "fine"


def _compute_times(steps: StepRange | None) -> str:
    return f"""FROM operator_times t JOIN operators o ON o.id = t.operator_id LEFT JOIN steps s ON s.id = t.step_id
        WHERE o.category = 'compute' AND {condition(steps)}"""


def _listed(times: Sequence[tuple[str, float]]) -> str:
    names = ", ".join(f"{shortened(name)} ({duration(time)})" for name, time in times[:_NAMES_QUOTED])
    return f"{names}{f' and {len(times) - _NAMES_QUOTED:,} more' if len(times) > _NAMES_QUOTED else ''}."


def shortened(name: str, limit: int = 80) -> str:
    """Kernel names run to thousands of characters."""
    return name if len(name) <= limit else f"{name[: limit - 3]}..."
