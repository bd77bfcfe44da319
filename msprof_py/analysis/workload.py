"""What one step of a run costs, on average over its steps, devices and ranks."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from sqlalchemy import literal_column

from msprof_py.analysis.breakdown import sums_of_steps
from msprof_py.analysis.members import MAIN_DEVICES, Member, members
from msprof_py.analysis.project_summary import check_steps_exist, host_times
from msprof_py.analysis.results import open_result
from msprof_py.arrays import NULL, Frame
from msprof_py.errors import UsageError
from msprof_py.intervals import Intervals, merge
from msprof_py.selection import StepRange, condition
from msprof_py.store.schema import analysed
from msprof_py.store.view_model import DatabaseView

PARTS = ("compute", "exposed_communication", "free", "communication", "overlap", "launch_wait", "memory")
_STEP_NUMBER = re.compile(r"#\d+$")


@dataclass
class Cost:
    count: float = 0
    time_ns: float = 0
    """What counts towards the step: an operator's duration, a collective's exposed time, a span's self time."""
    total_ns: float = 0

    def add(self, count: float, time_ns: float, total_ns: float) -> None:
        self.count += count
        self.time_ns += time_ns
        self.total_ns += total_ns


@dataclass
class Workload:
    """Sums over `step_count` steps. Operators are kept by type, which may be None, and name."""

    database: Path
    jobs: int
    devices: int = 0
    step_count: int = 0
    has_marks: bool = False
    has_warnings: bool = False
    step_ns: int = 0
    gap_count: int = 0
    gap_ns: int = 0
    parts: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    operators: dict[tuple[str | None, str], Cost] = field(default_factory=lambda: defaultdict(Cost))
    framework_operators: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    collectives: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    host_calls: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    compute_by_rank: dict[str, float] = field(default_factory=dict)
    """Already a mean over the rank's steps."""


def workload(database: Path, steps: StepRange | None) -> Workload:
    everyone = members(database)
    load = Workload(database, jobs=len({member.job_id for member in everyone}))
    for member in everyone:
        with open_result(member.database) as view:
            _add(load, view, member, steps)
    if not load.step_count:
        with open_result(everyone[0].database) as view:
            check_steps_exist(view, database, steps)
        raise UsageError(f"{database}: holds no device task and no host span, so there is nothing to compare.")
    return load


def _add(load: Workload, view: DatabaseView, member: Member, steps: StepRange | None) -> None:
    own = "1" if member.device_id is None else f"device_id = {member.device_id:d}"
    chosen = f"{own} AND index_id IS NOT NULL AND {condition(steps)}"
    on_main_devices = f"{chosen} AND {MAIN_DEVICES}"
    rows = view.columns(analysed.steps, where=literal_column(on_main_devices))
    if not rows.length:
        return
    devices, on_host = np.unique(rows.device_id).tolist(), bool((rows.host_start_ns != NULL).any())
    load.devices += len(devices)
    load.step_count += rows.length
    load.has_marks |= on_host or bool(rows.index_id.any())
    load.has_warnings |= bool(view.query("SELECT 1 FROM diagnostics WHERE severity = 'warning' LIMIT 1"))
    compute_before = load.parts.get("compute", 0)
    for device_id in devices:
        _add_steps(load, rows.take(rows.device_id == device_id))
    for sums in sums_of_steps(view, on_main_devices).values():
        for part in PARTS:
            load.parts[part] += sums[f"{part}_ns"]
    if member.label:
        load.compute_by_rank[member.label] = (load.parts.get("compute", 0) - compute_before) / rows.length
    _add_work(load, view, chosen)
    # Only marks on the host tell which of its calls came before the first step or after the last.
    window = StepRange(int(rows.index_id.min()), int(rows.index_id.max())) if on_host else steps
    for call in host_times(view, window, top=-1):
        figures = (figure * len(devices) for figure in (call.count, call.self_ns, call.total_ns))
        load.host_calls[_STEP_NUMBER.sub("", call.name)].add(*figures)


def _add_steps(load: Workload, steps: Frame) -> None:
    """A device's steps come by their start. They overlap where one launches work that runs well into the next."""
    load.step_ns += merge(Intervals(steps.start_ns, steps.end_ns)).total
    gaps = np.maximum(steps.start_ns[1:] - np.maximum.accumulate(steps.end_ns)[:-1], 0)
    gaps = gaps[(np.diff(steps.index_id) == 1) & (np.diff(steps.model_id) == 0)]
    load.gap_count += len(gaps)
    load.gap_ns += int(gaps.sum())


def _add_work(load: Workload, view: DatabaseView, chosen: str) -> None:
    in_steps = f"t.step_id IN (SELECT id FROM steps WHERE {chosen})"
    for row in view.query(
        f"""SELECT o.op_type, o.name, sum(t.count) AS count, sum(t.total_ns) AS time
            FROM operator_times t JOIN operators o ON o.id = t.operator_id
            WHERE o.category IN ('compute', 'memory') AND {in_steps} GROUP BY 1, 2"""
    ):
        load.operators[row["op_type"], row["name"]].add(row["count"], row["time"], row["time"])
    for row in view.query(
        f"""SELECT name, sum(count) AS count, sum(self_ns) AS time FROM framework_times t
            WHERE role = 'operator' AND name IS NOT NULL AND category != 'communication' AND {in_steps} GROUP BY 1"""
    ):
        load.framework_operators[row["name"]].add(row["count"], row["time"], row["time"])
    for row in view.query(
        f"""SELECT ifnull(op_type, op_name) AS name, count(*) AS count, sum(end_time - start_time) AS total,
               sum(overlap_time) AS hidden FROM HcclOperatorOverlap WHERE {chosen} GROUP BY 1"""
    ):
        load.collectives[row["name"]].add(row["count"], row["total"] - row["hidden"], row["total"])
