"""Chrome trace JSON, for Perfetto. `parsers.chrome.dialects.own` reads it back."""

import gzip
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from msprof_py import __version__
from msprof_py.arrays import Frame
from msprof_py.exporters.timeline.counters import write_counters
from msprof_py.exporters.timeline.cut import Cut
from msprof_py.exporters.timeline.device import DeviceWriter
from msprof_py.exporters.timeline.events import EventFile, compact
from msprof_py.exporters.timeline.host import Host
from msprof_py.exporters.timeline.path import critical_paths, write_path
from msprof_py.results import Device, Rank, Result
from msprof_py.store.files import replacing
from msprof_py.store.schema.common import HOST_DEVICE
from msprof_py.store.view_model import DatabaseView
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.selection import FOREVER, StepRange, condition


def export_result(result: Result, output: Path) -> list[Path]:
    origin = min(job.extent.start_ns for job in {rank.job for rank in result.ranks})
    ranks = [rank for rank in result.ranks if _has_chosen_steps(rank)]
    if not ranks:
        raise UsageError(f"{result.database}: nothing lies in {result.selection}.")
    paths = {job: critical_paths(job) for job in {rank.job for rank in ranks}}
    by_database = defaultdict(list)
    for rank in ranks:
        by_database[rank.database].append(rank)
    with replacing(output) as draft, _opened(draft, output.name.lower().endswith(".gz")) as file:
        file.write(f'{compact(_header(ranks, origin)).removesuffix("}")},"traceEvents":[\n'.encode())
        out = EventFile(file)
        for housemates in by_database.values():
            job = housemates[0].job
            _write_project(out, housemates, Cut(origin, *(job.window or (origin, FOREVER))), paths[job])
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


def _has_chosen_steps(rank: Rank) -> bool:
    steps, cut = rank.job.selection.steps, Cut(0, *(rank.job.window or (-FOREVER, FOREVER)))
    return steps is None or bool(rank.query(f"SELECT 1 FROM steps s WHERE {condition(steps)} AND {cut.holds('s')}"))


def _stated_id(rank: Rank) -> int | None:
    """None for a lone rank that nothing numbers, so that it stays unnumbered when it is read back."""
    return None if not rank.is_numbered and len(rank.job.all_ranks) == 1 else rank.rank_id


def _header(ranks: list[Rank], origin: int) -> dict[str, Any]:
    """The first key marks the file as ours. The others are Kineto's."""
    header = {"msprof_py": {"version": __version__}, "baseTimeNanoseconds": origin, "displayTimeUnit": "ns"}
    if len(ranks) > 1:
        return header
    [row] = ranks[0].query("SELECT max(hostname) AS hostname, max(world_size) AS world_size FROM capture")
    job = {"rank": _stated_id(ranks[0]), "world_size": row["world_size"]}
    return header | {"host_name": row["hostname"], "distributedInfo": job}


def _prefix(ranks: list[Rank]) -> str:
    """What tells these ranks from the others of the result."""
    job, numbers = ranks[0].job, ", ".join(str(rank.rank_id) for rank in ranks)
    if len(job.result.jobs) > 1:
        return f"{job.name}, rank {numbers}: "
    return f"Rank {numbers}: " if len(ranks) < len(job.all_ranks) else ""


def _write_project(out: EventFile, ranks: list[Rank], cut: Cut, path: Frame | None) -> None:
    """Ranks that share a database share a host."""
    view, steps = ranks[0].view, ranks[0].job.selection.steps
    host = Host(view, out, out.process(f"{_prefix(ranks)}Host"), _host_cut(view, cut, steps))
    host.write_marks(condition(steps))
    host.write_spans()
    write_counters(view, out, host.pid, HOST_DEVICE, host.cut)
    for rank in ranks:
        for device in _devices(rank):
            pid, device_id = host.pid, device.device_id
            if device_id != HOST_DEVICE:
                title = f"{_prefix([rank])}Device {device_id}{f' ({device.name})' if device.name else ''}"
                pid = out.process(title, device_id=device_id, rank_id=_stated_id(rank))
            own_cut = cut if steps is None else _cut_to(view, cut, f"steps WHERE device_id = {device_id}", steps)
            writer = DeviceWriter(device, out, pid, own_cut, host)
            writer.write_steps(condition(steps))
            if path is not None and device_id == rank.device_id:
                write_path(out, pid, path.take(path.rank == rank.rank_id), cut)
            writer.write_overlap()
            writer.write_ops()
            writer.write_tasks()
            if device_id != HOST_DEVICE:
                write_counters(view, out, pid, device_id, own_cut)


def _devices(rank: Rank) -> list[Device]:
    """With those that have only counters."""
    rows = rank.query(
        """SELECT device_id, (SELECT name FROM devices d WHERE d.device_id = u.device_id) AS name
           FROM (SELECT device_id FROM steps UNION SELECT device_id FROM memory
                 UNION SELECT device_id FROM counter_samples) u WHERE own_device(device_id)"""
    )
    return [Device(rank, **row) for row in rows]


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
