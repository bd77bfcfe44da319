"""The tables that a project's report and a cluster's have in common."""

from collections.abc import Iterable

from msprof_py.analysis.framework import FrameworkTime
from msprof_py.analysis.project_summary import CollectiveTime, Diagnostic, HostTime, OperatorTime
from msprof_py.exporters.html.page import Section, table_section, whole
from msprof_py.units import duration, percent, size


def operators(rows: Iterable[OperatorTime], note: str = "") -> Section | None:
    times = dict.fromkeys(("Total", "Mean", "Longest"), duration)
    return table_section(
        "operators",
        "Operators",
        {"Operator": None, "Runs on": None, "Count": whole, **times, "Share": percent},
        ((op.name, op.task_type, op.count, op.total_ns, op.total_ns / op.count, op.max_ns, op.share) for op in rows),
        note,
    )


def framework(name: str, title: str, rows: Iterable[FrameworkTime], note: str = "") -> Section | None:
    times = dict.fromkeys(("Self", "Compute", "Communication", "Copying", "Backward", "With children"), duration)

    def cells(row: FrameworkTime) -> tuple[object, ...]:
        parts = (row.compute_ns, row.communication_ns, row.memory_ns, row.backward_ns)
        return row.name, row.count, row.self_ns, *(part or None for part in parts), row.total_ns, row.share

    columns = {"Name": None, "Tasks": whole, **times, "Share": percent}
    note = f"{note} By the device time that each one launched itself.".strip()
    return table_section(name, title, columns, map(cells, rows), note)


def collectives(rows: Iterable[CollectiveTime], note: str = "") -> Section | None:
    times = dict.fromkeys(("Total", "Exposed", "Waiting", "In transit"), duration)
    return table_section(
        "collectives",
        "Collectives",
        {"Type": None, "Group": None, "Count": whole, **times, "Size": size},
        (
            (op.op_type, op.group, op.count, op.total_ns, op.exposed_ns, op.wait_ns, op.transit_ns, op.bytes)
            for op in rows
        ),
        f"{note} Ops that run at the same time each count.".strip(),
    )


def host_calls(rows: Iterable[HostTime]) -> Section | None:
    times = dict.fromkeys(("Total", "Self"), duration)
    return table_section(
        "host-spans",
        "Host spans",
        {"Span": None, "Kind": None, "Count": whole, **times, "Share": percent, "Scaled up from": percent},
        ((row.name, row.kind, row.count, row.total_ns, row.self_ns, row.share, row.sample_rate) for row in rows),
        "By self time, which leaves out the spans inside.",
    )


def diagnostics(rows: Iterable[Diagnostic]) -> Section | None:
    return table_section(
        "diagnostics",
        "Diagnostics",
        {"Severity": None, "Code": None, "Source": None, "Count": whole, "Message": None},
        ((note.severity, note.code, note.source, note.count, note.message) for note in rows),
    )
