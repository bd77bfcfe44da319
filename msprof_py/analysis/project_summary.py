"""Where one project's time went."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from msprof_py.analysis.breakdown import FIGURES, Breakdown, sums_of_steps
from msprof_py.analysis.framework import FrameworkTime, framework_times
from msprof_py.analysis.memory import MemoryPeak, memory_peaks
from msprof_py.errors import UsageError
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView

Row = TypeVar("Row")


class DeviceTime(Breakdown):
    """The whole run of one device, or the time of the chosen steps. Device -1 is the host."""

    device_id: int
    name: str | None


class CollectiveTime(msgspec.Struct):
    """Sums over the ops of one type and group. Ops that run at the same time each count."""

    op_type: str
    group: str | None
    count: int
    total_ns: int
    exposed_ns: int
    wait_ns: int | None
    transit_ns: int | None
    bytes: int | None


class OperatorTime(msgspec.Struct):
    """Compute tasks of one operator type, or of one name where the source gives no types."""

    name: str
    task_type: str
    count: int
    total_ns: int
    max_ns: int
    share: float


class HostTime(msgspec.Struct):
    """Host spans of one name. Sampled spans are scaled up by their rate."""

    name: str
    kind: str
    count: int
    total_ns: int
    self_ns: int
    share: float
    sample_rate: float | None


class Diagnostic(msgspec.Struct):
    severity: str
    code: str
    source: str
    count: int
    message: str


class ProjectSummary(msgspec.Struct, tag_field="kind", tag="project"):
    database: str
    project: str
    source: str
    producer: str
    hostname: str | None
    rank_id: int | None
    partial: bool
    steps: str | None
    task_count: int
    span_count: int
    devices: list[DeviceTime]
    collectives: list[CollectiveTime]
    operators: list[OperatorTime]
    framework_operators: list[FrameworkTime]
    modules: list[FrameworkTime]
    annotations: list[FrameworkTime]
    host_calls: list[HostTime]
    memory: list[MemoryPeak]
    diagnostics: list[Diagnostic]


def summarise_project(view: DatabaseView, database: Path, steps: StepRange | None, top: int) -> ProjectSummary:
    """Each list holds its `top` largest rows, or all if `top` is negative."""
    check_steps_exist(view, database, steps)
    [head] = view.query(
        "SELECT project, source, producer, hostname, rank_id, partial,"
        " (SELECT ifnull(sum(count), 0) FROM operator_times) AS task_count,"
        " (SELECT ifnull(sum(count), 0) FROM span_times) AS span_count FROM provenance, capture LIMIT 1"
    )
    return ProjectSummary(
        **{**head, "partial": bool(head["partial"])},
        database=str(database),
        steps=None if steps is None else str(steps),
        devices=device_times(view, steps),
        collectives=collective_times(view, steps, top),
        operators=operator_times(view, steps, top),
        framework_operators=framework_times(view, steps, top, "operator"),
        modules=framework_times(view, steps, top, "module"),
        annotations=framework_times(view, steps, top, "annotation"),
        host_calls=host_times(view, steps, top),
        memory=memory_peaks(view, steps, top),
        diagnostics=select(
            view, Diagnostic, "SELECT severity, code, source, count, message FROM diagnostics ORDER BY 1 DESC, 2, 3"
        ),
    )


def select(view: DatabaseView, row_type: type[Row], sql: str, **parameters: Any) -> list[Row]:
    return [row_type(**row) for row in view.query(sql, **parameters)]


def check_steps_exist(view: DatabaseView, database: Path, steps: StepRange | None) -> None:
    if steps and not view.query(f"SELECT 1 FROM steps WHERE {condition(steps)} LIMIT 1"):
        [known] = view.query("SELECT min(index_id) AS first, max(index_id) AS last FROM steps")
        has = "none" if known["first"] is None else f"{known['first']} to {known['last']}"
        raise UsageError(f"{database}: has no step in {steps}. Its steps: {has}.")


def device_times(view: DatabaseView, steps: StepRange | None) -> list[DeviceTime]:
    runs = select(
        view,
        DeviceTime,
        f"""SELECT r.device_id, (SELECT name FROM devices d WHERE d.device_id = r.device_id) AS name,
               count(*) AS steps, sum(s.span_ns) / count(*) AS mean_step_ns,
               {", ".join(f"r.{name}" for name in FIGURES)}
            FROM run_breakdown r JOIN step_breakdown s USING (device_id)
            WHERE {condition(steps)} GROUP BY r.device_id""",
    )
    if steps is None:
        return runs
    sums = sums_of_steps(view, condition(steps))
    return [msgspec.structs.replace(run, **sums[run.device_id]) for run in runs]


def collective_times(view: DatabaseView, steps: StepRange | None, top: int) -> list[CollectiveTime]:
    return select(
        view,
        CollectiveTime,
        f"""SELECT ifnull(op_type, name) AS op_type, ifnull(group_name, group_id) AS "group", count(*) AS count,
               sum(duration_ns) AS total_ns, sum(exposed_ns) AS exposed_ns, sum(wait_ns) AS wait_ns,
               sum(transit_ns) AS transit_ns, sum(bytes) AS bytes
            FROM collectives WHERE {condition(steps)} GROUP BY 1, 2 ORDER BY exposed_ns DESC, 1, 2 LIMIT :top""",
        top=top,
    )


def operator_times(view: DatabaseView, steps: StepRange | None, top: int) -> list[OperatorTime]:
    return select(
        view,
        OperatorTime,
        f"""SELECT ifnull(o.op_type, o.name) AS name, o.task_type, sum(t.count) AS count, sum(t.total_ns) AS total_ns,
               max(t.max_ns) AS max_ns, ifnull(1.0 * sum(t.total_ns) / sum(sum(t.total_ns)) OVER (), 0.0) AS share
            FROM operator_times t JOIN operators o ON o.id = t.operator_id LEFT JOIN steps s ON s.id = t.step_id
            WHERE o.category = 'compute' AND {condition(steps)} GROUP BY 1, 2 ORDER BY 4 DESC, 1 LIMIT :top""",
        top=top,
    )


def host_times(view: DatabaseView, steps: StepRange | None, top: int) -> list[HostTime]:
    """With a range of steps, the spans that begin between the start of its first step and the end of its last."""
    source = "span_times"
    if steps:
        window = f"FROM steps WHERE {condition(steps)}"
        source = f"""(SELECT kind_id, count(*) AS count, sum(end_ns - start_ns) AS total_ns, sum(self_ns) AS self_ns
            FROM span_records JOIN span_tree USING (id)
            WHERE start_ns >= (SELECT min(ifnull(host_start_ns, start_ns)) {window})
              AND start_ns < (SELECT max(ifnull(host_end_ns, end_ns)) {window}) GROUP BY kind_id)"""
    count, total, own = (f"sum(t.{name} / ifnull(k.sample_rate, 1))" for name in ("count", "total_ns", "self_ns"))
    return select(
        view,
        HostTime,
        f"""SELECT k.name, k.kind, CAST(round({count}) AS INTEGER) AS count, CAST({total} AS INTEGER) AS total_ns,
               CAST({own} AS INTEGER) AS self_ns, ifnull(1.0 * {own} / sum({own}) OVER (), 0.0) AS share,
               min(k.sample_rate) AS sample_rate
            FROM {source} t JOIN span_kinds k ON k.id = t.kind_id GROUP BY 1, 2 ORDER BY 5 DESC, 1 LIMIT :top""",
        top=top,
    )
