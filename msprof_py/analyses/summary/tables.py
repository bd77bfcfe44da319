"""The tables of what the time went on. For several ranks each shows the least, the mean and the most on a rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msprof_py.present.document import Format, Section, Table, Text, section
from msprof_py.results.memory import MemoryPeak
from msprof_py.results.serving import Phase
from msprof_py.results.work import UNATTRIBUTED, CollectiveTime, FrameworkTime, HostTime, Spread, Work
from msprof_py.units import counted, duration, percent, size, whole

if TYPE_CHECKING:
    from msprof_py.analyses.summary.record import JobSummary

Row = TypeVar("Row", bound=Work)
_SPREAD: dict[str, Format] = {**dict.fromkeys(("least", "mean", "most"), duration), "on rank": str}


def sections(job: JobSummary, top: int | None) -> list[Section | None]:
    if not (detail := job.detail):
        return [operators(job)]
    scopes = (
        ("modules", "module", detail.modules) if detail.modules else ("annotations", "annotation", detail.annotations)
    )
    return [
        serving(detail.serving),
        collectives(detail.collectives),
        operators(job),
        framework("framework", "framework operator", detail.framework_operators),
        framework(*scopes),
        host_calls(detail.host_calls),
        memory(detail.memory, top),
    ]


def more(items: Sequence[object], top: int | None, noun: str) -> Text | None:
    rest = len(items) - len(items[:top])
    return Text(f"... and {counted(rest, f'more {noun}')}; see --top or --json.", quiet=True) if rest else None


def _table(
    name: str, title: str, rows: Sequence[Row], columns: Mapping[str, Format], cells: Callable[[Row], Sequence[Any]]
) -> Section | None:
    def spread(of: Spread | None) -> Sequence[int | None]:
        return (of.least, of.mean, of.most, of.most_rank) if of else [None] * len(_SPREAD)

    measure = rows[0].MEASURE.removesuffix("_ns") if rows and rows[0].spread else ""
    note = f"Sums over the ranks, then the least, the mean and the most {measure} time on one rank." * bool(measure)
    table = Table.of({**columns, **_SPREAD}, ((*cells(row), *spread(row.spread)) for row in rows))
    return section(name, title, table, note=note)


def serving(phases: Sequence[Phase]) -> Section | None:
    if not phases:
        return None
    columns = {"phase": None, "steps": whole, "step": duration, "longest": duration, "requests": whole}
    rows = (
        (p.phase, p.steps, p.step_ns, p.max_step_ns, p.requests, p.tokens_per_second, p.idle_share, p.mode)
        for p in phases
    )
    table = Table.of(columns | {"tokens/s": whole, "idle": percent, "runs as": None}, rows)
    waiting_ns = sum(phase.waiting_ns for phase in phases)
    waiting = Text(f"The engine also waited {duration(waiting_ns)} for requests.") if waiting_ns else None
    return section("serving", f"Serving ({phases[0].engine}, rank {phases[0].rank_id})", table, waiting)


def collectives(rows: Sequence[CollectiveTime]) -> Section | None:
    times = dict.fromkeys(("total", "exposed", "stalled", "in transit"), duration)
    return _table(
        "collectives",
        "Most exposed communication",
        rows,
        {"type": None, "group": None, "calls": whole, **times, "size": size},
        lambda op: (op.op_type, op.group, op.count, op.total_ns, op.exposed_ns, op.wait_ns, op.transit_ns, op.bytes),
    )


def operators(job: JobSummary) -> Section | None:
    if job.detail:
        return _table(
            "operators",
            "Top operators",
            job.detail.operators,
            {
                "operator": None,
                "runs on": None,
                "kernels": whole,
                "total": duration,
                "each": duration,
                "share": percent,
            },
            lambda op: (op.name, op.task_type, op.count, op.total_ns, op.total_ns / op.count, op.share),
        )
    rows = ((op.name, op.task_type, op.min_ns, op.mean_ns, op.max_ns, op.slowest_rank) for op in job.operators)
    table = Table.of({"operator": None, "runs on": None, **_SPREAD}, rows)
    return section("operators", "Top operators, by total time on a rank", table)


def framework(name: str, role: str, rows: Sequence[FrameworkTime]) -> Section | None:
    def cells(row: FrameworkTime) -> tuple[object, ...]:
        label = f"(no {role}: as in a graph replay)" if role == "framework operator" else f"(no {role})"
        label = label if row.name == UNATTRIBUTED else row.name.removeprefix("nn.Module: ")
        parts = (row.communication_ns, row.backward_ns, row.total_ns)
        return (
            label,
            row.calls or None,
            row.count,
            row.self_ns,
            row.share,
            *(None if row.spread else part or None for part in parts),
        )

    columns = {role.split()[-1]: None, "calls": whole, "kernels": whole, "self": duration, "share": percent}
    columns |= dict.fromkeys(("communication", "backward", "with children"), duration)
    return _table(name, f"Device time by {role}", rows, columns, cells)


def host_calls(rows: Sequence[HostTime]) -> Section | None:
    def cells(span: HostTime) -> tuple[object, ...]:
        name = "(code with no span, in a step)" if span.name == "ProfilerStep" else span.name
        return name, span.kind, span.idle_ns, span.count, span.total_ns, span.self_ns, span.share, span.sample_rate

    columns: dict[str, Format] = {
        "span": None,
        "kind": None,
        "device idle": duration,
        "calls": whole,
        "total": duration,
    }
    columns |= {"self": duration, "share": percent, "scaled up from": percent}
    by_idle = any(span.idle_ns is not None for span in rows)
    title = "Host spans, by how long the device waits for them" if by_idle else "Top host spans, by self time"
    note = "Device idle is for one step of one rank. The other columns are sums over all." * by_idle
    return section("host-spans", title, Table.of(columns, map(cells, rows)), note=note)


def memory(peaks: Sequence[MemoryPeak], top: int | None) -> Section | None:
    """The highest peak in full, and the range of the others."""
    if not peaks:
        return None
    peak = peaks[0]
    held = [(holder.owner or "(no operator)", holder.count, holder.bytes) for holder in peak.holders[:top]]
    held += [("(from before the capture)", None, peak.untraced_bytes)] if peak.untraced_bytes else []  # type: ignore[list-item]
    columns = {"held by": None, "blocks": whole, "size": size, "share": percent}
    table = Table.of(columns, ((*row, row[2] / (peak.bytes or 1)) for row in held))
    others = [f"{kind} {size(amount)}" for kind, amount in peak.peaks.items() if kind != peak.kind]
    others += [f"{o.where} {size(o.bytes)} ({o.kind})" for o in peaks[1:] if o.rank_id == peak.rank_id]
    lines = [f"Other peaks: {', '.join(others)}."] * bool(others)
    by_rank = {other.rank_id or 0: other.bytes for other in reversed(peaks) if other.where[:3] == peak.where[:3]}
    where = peak.where
    if len(by_rank) > 1:
        spread, where = Spread.of(by_rank), f"rank {peak.rank_id}"
        lines.append(
            f"Of {spread.ranks:,} ranks, the lowest peak is {size(spread.least)} and the mean {size(spread.mean)}."
        )
    title = f"Peak memory on {where}: {size(peak.bytes)} ({peak.kind}), {peak.when}"
    return section("memory", title, table, *map(Text, lines)) or Section("memory", title, [])
