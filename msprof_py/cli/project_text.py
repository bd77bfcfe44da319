"""A project's summary in words."""

from msprof_py.analysis.framework import FrameworkTime
from msprof_py.analysis.memory import MemoryPeak
from msprof_py.analysis.project_summary import DeviceTime, Diagnostic, ProjectSummary
from msprof_py.cli.terminal import paragraph, section, table
from msprof_py.units import counted, duration, percent, size

_BAR_WIDTH = 20


def brief(summary: ProjectSummary) -> list[str]:
    """What `parse` prints."""
    work = _operators(summary) or _host_calls(summary)
    notes = [note for note in summary.diagnostics if note.severity != "warning"]
    return [*_heading(summary), *_breakdowns(summary), *_collectives(summary), *work, *_diagnostics(notes)]


def full(summary: ProjectSummary) -> list[str]:
    parts = (_heading, _breakdowns, _collectives, _operators, _framework, _host_calls, _memory)
    return [*(line for part in parts for line in part(summary)), *_diagnostics(summary.diagnostics)]


def warnings(summary: ProjectSummary) -> list[str]:
    return [_diagnostic(note) for note in summary.diagnostics if note.severity == "warning"]


def _heading(summary: ProjectSummary) -> list[str]:
    facts = [
        summary.producer,
        summary.rank_id is not None and f"rank {summary.rank_id}",
        summary.hostname and f"on {summary.hostname}",
        summary.task_count > 0 and counted(summary.task_count, "device task"),
        counted(summary.span_count, "host span"),
        summary.partial and "cut short",
        summary.steps and f"steps {summary.steps} only",
    ]
    return [summary.project, *paragraph(", ".join(fact for fact in facts if fact))]


def _breakdowns(summary: ProjectSummary) -> list[str]:
    if not summary.devices:
        return ["", "The capture holds no device work, so there is no breakdown of device time."]
    return [line for device in summary.devices for line in _breakdown(device)]


def _breakdown(device: DeviceTime) -> list[str]:
    hidden = f"{percent(device.overlap_ns, device.communication_ns)} of {duration(device.communication_ns)} is hidden"
    reasons = (
        (device.launch_wait_ns, "waiting for launches"),
        (device.memory_ns, "copying"),
        (device.margin_ns, "at the edges"),
    )
    noticeable = [f"{duration(time)} {reason}" for time, reason in reasons if time > device.free_ns / 100]
    parts = (
        ("compute", device.compute_ns, ""),
        ("exposed communication", device.exposed_communication_ns, hidden if device.communication_ns else "none"),
        ("idle", device.free_ns, ", ".join(noticeable)),
    )
    rows = [
        (
            name,
            duration(time),
            percent(time, device.span_ns),
            "#" * round(_BAR_WIDTH * time / (device.span_ns or 1)),
            note,
        )
        for name, time, note in parts
    ]
    where = "Host" if device.device_id < 0 else f"Device {device.device_id}"
    steps = f", {counted(device.steps, 'step')} of {duration(device.mean_step_ns)}" if device.steps > 1 else ""
    return section(f"{where}: {duration(device.span_ns)}{steps}", table(rows[0], rows[1:], "<>><<", clip=False))


def _collectives(summary: ProjectSummary) -> list[str]:
    header = ("type", "group", "count", "total", "exposed", "waiting", "in transit", "size")
    rows = [
        (
            op.op_type,
            op.group or "-",
            f"{op.count:,}",
            *map(duration, (op.total_ns, op.exposed_ns, op.wait_ns, op.transit_ns)),
            size(op.bytes),
        )
        for op in summary.collectives
    ]
    return section("Most exposed communication", table(header, rows, "<<>>>>>>")) if rows else []


def _operators(summary: ProjectSummary) -> list[str]:
    header = ("operator", "runs on", "count", "total", "mean", "share")
    rows = [
        (
            op.name,
            op.task_type,
            f"{op.count:,}",
            duration(op.total_ns),
            duration(op.total_ns / op.count),
            percent(op.share),
        )
        for op in summary.operators
    ]
    return section("Top operators", table(header, rows, "<<>>>>")) if rows else []


def _framework(summary: ProjectSummary) -> list[str]:
    scopes = ("module", summary.modules) if summary.modules else ("annotation", summary.annotations)
    return [*_origins("framework operator", summary.framework_operators), *_origins(*scopes)]


def _origins(role: str, times: list[FrameworkTime]) -> list[str]:
    header = (role.split()[-1], "count", "self", "share", "communication", "backward", "with children")
    rows = [
        (
            time.name.removeprefix("nn.Module: "),
            f"{time.count:,}",
            duration(time.self_ns),
            percent(time.share),
            *(duration(part or None) for part in (time.communication_ns, time.backward_ns, time.total_ns)),
        )
        for time in times
    ]
    return section(f"Device time by {role}", table(header, rows, "<>>>>>>")) if rows else []


def _memory(summary: ProjectSummary) -> list[str]:
    return [line for peak in summary.memory for line in _peak(peak)]


def _peak(peak: MemoryPeak) -> list[str]:
    held = [(holder.owner or "no operator", f"{holder.count:,}", holder.bytes) for holder in peak.holders]
    held += [("from before the capture", "-", peak.untraced_bytes)] if peak.untraced_bytes else []
    rows = [(owner, count, size(amount), percent(amount, peak.bytes)) for owner, count, amount in held]
    lines = table(("held by", "blocks", "size", "share"), rows, "<>>>") if rows else []
    others = ", ".join(f"{kind} {size(amount)}" for kind, amount in peak.peaks.items() if kind != peak.kind)
    title = f"Peak memory on {peak.where}: {size(peak.bytes)} ({peak.kind}), {peak.when}"
    return [*section(title, lines), *(paragraph(f"Other peaks: {others}") if others else [])]


def _host_calls(summary: ProjectSummary) -> list[str]:
    rows = [
        (
            call.name,
            call.kind,
            f"{'~' if call.sample_rate else ''}{call.count:,}",
            duration(call.total_ns),
            duration(call.self_ns),
            percent(call.share),
        )
        for call in summary.host_calls
    ]
    lines = table(("span", "kind", "count", "total", "self", "share"), rows, "<<>>>>")
    if any(call.sample_rate for call in summary.host_calls):
        lines.append("~ sampled: the count and the times are scaled up by the sampling rate")
    return section("Top host spans, by self time", lines) if rows else []


def _diagnostics(notes: list[Diagnostic]) -> list[str]:
    return ["", "Diagnostics", *(line for note in notes for line in paragraph(_diagnostic(note)))] if notes else []


def _diagnostic(note: Diagnostic) -> str:
    return f"{note.severity}: {note.source}: {note.message} [{note.code}: {note.count:,}]"
