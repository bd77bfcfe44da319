"""Chrome trace JSON, for Perfetto. `parsers.chrome.dialects.own` reads it back."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from sqlalchemy import RowMapping

from msprof_py import __version__
from msprof_py.analysis.members import Member, members
from msprof_py.analysis.project_summary import check_steps_exist
from msprof_py.analysis.results import open_result
from msprof_py.errors import UsageError
from msprof_py.exporters.options import ExportOptions
from msprof_py.exporters.timeline.counters import write_counters
from msprof_py.exporters.timeline.cut import FOREVER, Cut, parse_window
from msprof_py.exporters.timeline.device import Device
from msprof_py.exporters.timeline.events import EventFile, compact
from msprof_py.exporters.timeline.host import Host
from msprof_py.files import replacing
from msprof_py.ranks import RankList
from msprof_py.selection import StepRange, condition
from msprof_py.store.schema.common import HOST_DEVICE
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import duration

_INTERVALS = ("span_records", "task_records", "communication_ops", "steps", "host_steps")
_EXTENTS = " UNION ALL ".join(
    [f"SELECT min(start_ns) AS first, max(end_ns) AS last FROM {table}" for table in _INTERVALS]
    + [f"SELECT min(time_ns), max(time_ns) FROM {table}" for table in ("memory", "counter_samples")]
)


def export(database: Path, output: Path, options: ExportOptions) -> list[Path]:
    low, high = parse_window(options.window)
    chosen = _of_ranks(database, options.ranks)
    origin, last = _extent(chosen)
    if low > last - origin:
        raise UsageError(f"{database}: lasts {duration(last - origin)}, so nothing lies in {options.window}.")
    cut = Cut(origin, origin + low, min(origin + high, FOREVER))
    if options.steps:
        chosen = _with_steps(database, chosen, options.steps, cut)
    with replacing(output) as draft, _opened(draft, output.name.lower().endswith(".gz")) as file:
        file.write(f'{compact(_header(chosen, origin)).removesuffix("}")},"traceEvents":[\n'.encode())
        out = EventFile(file)
        for member in chosen:
            with open_result(member.database) as view:
                _write_member(view, out, member, cut, options.steps)
        file.write(b"\n]}\n")
    return [output]


@contextmanager
def _opened(path: Path, compressed: bool) -> Iterator[IO[bytes]]:
    with path.open("wb") as file:
        if compressed:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield file


def _of_ranks(database: Path, ranks: str | None) -> list[Member]:
    everyone, wanted = members(database), RankList.parse(ranks)
    chosen = [member for member in everyone if wanted is None or member.rank_id in wanted]
    if not chosen:
        known = RankList.of(member.rank_id for member in everyone if member.rank_id is not None)
        raise UsageError(f"{database}: has no rank in {wanted}. Its ranks: {str(known) or 'none is named'}.")
    return chosen


def _with_steps(database: Path, chosen: list[Member], steps: StepRange, cut: Cut) -> list[Member]:
    """A rank that has none of the steps within the window is left out."""
    sql = f"SELECT 1 FROM steps s WHERE {condition(steps)} AND {cut.holds('s')} LIMIT 1"
    if kept := [member for member in chosen if _query(member, sql)]:
        return kept
    with open_result(database) as view:
        check_steps_exist(view, database, steps)
    raise UsageError(f"{database}: nothing lies in both steps {steps} and the chosen window or ranks.")


def _query(member: Member, sql: str) -> list[RowMapping]:
    with open_result(member.database) as view:
        return view.query(sql)


def _extent(chosen: list[Member]) -> tuple[int, int]:
    rows = (row for member in chosen for row in _query(member, _EXTENTS))
    times = [row[edge] for row in rows for edge in ("first", "last") if row[edge] is not None]
    return min(times, default=0), max(times, default=0)


def _header(chosen: list[Member], origin: int) -> dict[str, Any]:
    """The first key marks the file as ours. The others are Kineto's."""
    header = {"msprof_py": {"version": __version__}, "baseTimeNanoseconds": origin, "displayTimeUnit": "ns"}
    if len(chosen) > 1:
        return header
    [row] = _query(chosen[0], "SELECT max(hostname) AS hostname, max(world_size) AS world_size FROM capture")
    job = {"rank": chosen[0].rank_id, "world_size": row["world_size"]}
    return header | {"host_name": row["hostname"], "distributedInfo": job}


def _write_member(view: DatabaseView, out: EventFile, member: Member, cut: Cut, steps: StepRange | None) -> None:
    prefix = f"{member.label}: " if member.label else ""
    host = Host(view, out, out.process(f"{prefix}Host"), _host_cut(view, cut, steps))
    host.write_marks(condition(steps))
    host.write_spans()
    write_counters(view, out, host.pid, HOST_DEVICE, host.cut)
    devices = view.query(
        "SELECT device_id, (SELECT name FROM devices d WHERE d.device_id = u.device_id) AS name FROM (SELECT device_id "
        "FROM steps UNION SELECT device_id FROM memory UNION SELECT device_id FROM counter_samples) u"
    )
    for device_id, name in ((row["device_id"], row["name"]) for row in devices):
        if member.device_id not in (None, device_id):
            continue
        pid = host.pid
        if device_id != HOST_DEVICE:
            title = f"{prefix}Device {device_id}{f' ({name})' if name else ''}"
            pid = out.process(title, device_id=device_id, rank_id=member.rank_id)
        own_cut = cut if steps is None else _cut_to(view, cut, f"steps WHERE device_id = {device_id}", steps)
        device = Device(view, out, pid, device_id, own_cut, host)
        device.write_steps(condition(steps))
        device.write_overlap()
        device.write_ops()
        device.write_tasks()
        if device_id != HOST_DEVICE:
            write_counters(view, out, pid, device_id, own_cut)


def _cut_to(view: DatabaseView, cut: Cut, source: str, steps: StepRange) -> Cut:
    [row] = view.query(f"SELECT ifnull(min(start_ns), 0), ifnull(max(end_ns), 0) FROM {source} AND {condition(steps)}")
    return cut.within(*row.values())


def _host_cut(view: DatabaseView, cut: Cut, steps: StepRange | None) -> Cut:
    """The host runs ahead of the device, so its window opens at the first launch of the steps' work."""
    if steps is None:
        return cut
    on_device = _cut_to(view, Cut(0, -FOREVER, FOREVER), "steps WHERE 1", steps)
    [row] = view.query(
        f"""SELECT min(first), max(last) FROM (
            SELECT min(ifnull(host_start_ns, start_ns), start_ns) AS first, max(ifnull(host_end_ns, 0), end_ns) AS last
            FROM steps WHERE {condition(steps)} UNION ALL
            SELECT min(s.start_ns), NULL FROM task_records t JOIN span_records s ON s.id = t.span_id
            WHERE {on_device.holds("t")})"""
    )
    return cut.within(*row.values())
