"""The official communication.json and communication_matrix.json."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Groups, Ints, find, group_by, match, order_by, pick
from msprof_py.exporters.options import ExportOptions
from msprof_py.results.connections import open_database
from msprof_py.store.files import replacing
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import DatabaseView
from msprof_py.vocabulary.errors import ProfileError, UsageError

_TOTAL = "Total HCCL Operators"
_LARGE_PACKET_BYTES = {"RDMA": 500_000, "HCCS": 32_000_000, "PCIE": 32_000_000, "SDMA": 0, "SIO": 32_000_000}
_COUNTER_BYTES = 4
_NEVER = np.iinfo(np.int64).max
Traffic = tuple[int, int, str, int, int, int]
"""The transfers of one size on one link: source, destination, transport, size, count and nanoseconds."""


def export(database: Path, output: Path, options: ExportOptions) -> list[Path]:
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: is not a folder. The format communication writes two files into one.")
    with open_database(database) as view:
        if written := write_files(view, output):
            return written
        has_ops = bool(view.query("SELECT 1 FROM communication_ops LIMIT 1"))
    lack = "no records of the HCCL tasks inside its collectives (they need Level1)" if has_ops else "no communication"
    raise ProfileError(f"{database}: the capture holds {lack}, so there is nothing to export.")


def write_files(view: DatabaseView, folder: Path) -> list[Path]:
    """Nothing is written if no op's tasks are known."""
    ops = view.columns(common.communication_ops, "id", "name", "group_id", "start_ns", "end_ns")
    tasks, kinds, transfers = tasks_and_transfers(view, ops.id)
    if not tasks.length:
        return []
    times, traffic, total_traffic = (
        _times(tasks, kinds, transfers),
        _traffic(transfers, transfers.op),
        _traffic(transfers),
    )
    times = Frame.concatenate([times, _bare_times(ops, np.setdiff1d(np.arange(ops.length), times.op))])
    times = times.take(np.argsort(times.start, kind="stable"))
    keys = [f"{ops.name[op]}@{ops.group_id[op] or 'N/A'}" for op in times.op.tolist()] + [_TOTAL]
    links = [traffic[op] for op in times.op.tolist()] + [total_traffic[0]]
    figures = times.only("start", "elapse", "transit", "wait", "synchronization")
    rows = [*zip(*(column.tolist() for column in figures.values()), strict=True)]
    rows.append((0, *map(sum, list(zip(*rows, strict=True))[1:])))
    details = (
        {"Communication Time Info": _time_info(*row), "Communication Bandwidth Info": _bandwidth_info(own)}
        for row, own in zip(rows, links, strict=True)
    )
    return [
        _write_object(folder / "communication.json", zip(keys, details, strict=True)),
        _write_object(folder / "communication_matrix.json", zip(keys, map(_matrix, links), strict=True)),
    ]


def _write_object(path: Path, entries: Iterator[tuple[str, Any]]) -> Path:
    with replacing(path) as draft, draft.open("w", encoding="ascii") as file:
        for index, (key, value) in enumerate(entries):
            file.write(f"{', ' if index else '{'}{json.dumps(key)}: {json.dumps(value)}")
        file.write("}")
    return path


def tasks_and_transfers(view: DatabaseView, op_ids: Ints) -> tuple[Frame, Frame, Frame]:
    """The described tasks by op, plane and start, with the transfer that each lies in; their kinds; the transfers."""
    tasks, kinds = view.columns(common.communication_tasks), view.columns(common.primitives)
    transfers = view.columns(analysed.transfers)
    tasks = tasks.take(tasks.primitive_id != NULL)
    if tasks.length:
        tasks.update(view.lookup(common.task_records, tasks.id, "start_ns", "end_ns"))
    else:
        tasks.update(start_ns=tasks.id, end_ns=tasks.id)
    tasks.update(kind=find(kinds.id, tasks.primitive_id), op=find(op_ids, tasks.op_id))
    tasks["plane_id"] = kinds.plane_id[tasks.kind]
    tasks = tasks.take(order_by(tasks.op, tasks.plane_id, then=tasks.start_ns))
    first, last = (match([tasks.id], [transfers[edge]]) for edge in ("first_task", "last_task"))
    order = np.argsort(first, kind="stable")
    transfers = Frame(transfers, first=first, last=last, op=tasks.op[first]).take(order)
    latest = np.searchsorted(transfers.first, np.arange(tasks.length), "right") - 1
    tasks["transfer"] = np.where(np.arange(tasks.length) <= pick(transfers.last, latest), latest, NULL)
    return tasks, kinds, transfers


def _times(tasks: Frame, kinds: Frame, transfers: Frame) -> Frame:
    """As the official tool does, look at one plane of each op: that of its first master task."""
    ops = group_by(tasks.op)
    by_start = order_by(ops.of_row, 1 - tasks.is_master, then=tasks.start_ns)
    leader = by_start[group_by(ops.of_row[by_start]).first]
    on_plane = tasks.plane_id == tasks.plane_id[leader][ops.of_row]
    spanned = Frame(
        start=ops.min(np.where(on_plane, tasks.start_ns, _NEVER)), end=ops.max(np.where(on_plane, tasks.end_ns, 0))
    )
    on_plane = tasks.plane_id == _measured_planes(tasks, kinds, ops, leader)[ops.of_row]
    position, transit = np.arange(tasks.length), np.zeros(tasks.length, np.int64)
    remote = transfers.take((transfers.transport != "LOCAL") & on_plane[transfers.first])
    transit[remote.first] = remote.duration_ns
    first_transit = ops.min(np.where(np.isin(position, remote.first), position, _NEVER))
    is_waiting = on_plane & (kinds.name == "Notify_Wait")[tasks.kind] & (tasks.transfer == NULL)
    wait = np.where(is_waiting, tasks.end_ns - tasks.start_ns, 0)
    return Frame(
        op=tasks.op[ops.first],
        start=tasks.start_ns[leader],
        elapse=spanned.end - spanned.start,
        transit=ops.sum(transit),
        wait=ops.sum(wait),
        synchronization=ops.sum(np.where(position < first_transit[ops.of_row], wait, 0)),
    )


def _measured_planes(tasks: Frame, kinds: Frame, ops: Groups, leader: Ints) -> Ints:
    """HCCL begins an FFTS+ op by counting it, on a plane that only ever copies locally. Then the next plane counts."""
    own = tasks.plane_id[leader]
    is_local = np.isin(kinds.name, ("Memcpy", "Reduce_Inline")) & (kinds.link_type == "ON_CHIP")
    is_counter = is_local & (kinds.bytes == _COUNTER_BYTES)
    is_own = tasks.plane_id == own[ops.of_row]
    following = ops.min(np.where(is_own | (tasks.is_master == 0), _NEVER, tasks.plane_id))
    only_copies = ops.min((is_local[tasks.kind] | ~is_own).astype(np.int64)) == 1
    return np.where(is_counter[tasks.kind[leader]] & only_copies & (following != _NEVER), following, own)


def _bare_times(ops: Frame, chosen: Ints) -> Frame:
    """For ops with no described task, such as those that run on the vector cores."""
    unknown = dict.fromkeys(("transit", "wait", "synchronization"), np.zeros(len(chosen), np.int64))
    return Frame(op=chosen, start=ops.start_ns[chosen], elapse=(ops.end_ns - ops.start_ns)[chosen], **unknown)


def _traffic(transfers: Frame, owner: Ints | None = None) -> dict[int, list[Traffic]]:
    """By owner; with none, all under 0."""
    owner = np.zeros(transfers.length, np.int64) if owner is None else owner
    transport = np.unique(transfers.transport.astype(str), return_inverse=True)[1]
    groups = group_by(owner, transfers.src_rank, transfers.dst_rank, transport, transfers.bytes)
    first = transfers.only("src_rank", "dst_rank", "transport", "bytes").take(groups.first)
    columns = (owner[groups.first], *first.values(), groups.sizes(), groups.sum(transfers.duration_ns))
    found: dict[int, list[Any]] = defaultdict(list)
    for key, *row in zip(*(column.tolist() for column in columns), strict=True):
        found[key].append(row)
    return found


def _time_info(start: int, elapse: int, transit: int, wait: int, synchronization: int) -> dict[str, float]:
    return {
        "Start Timestamp(us)": start / 1000,
        "Elapse Time(ms)": elapse / 1e6,
        "Transit Time(ms)": transit / 1e6,
        "Wait Time(ms)": wait / 1e6,
        "Synchronization Time(ms)": synchronization / 1e6,
        "Idle Time(ms)": (elapse - transit - wait) / 1e6,
        "Wait Time Ratio": _ratio(wait, wait + transit),
        "Synchronization Time Ratio": _ratio(synchronization, synchronization + transit),
    }


def _bandwidth_info(traffic: list[Traffic]) -> dict[str, Any]:
    """`SDMA` adds up every copy between devices, and lists no sizes."""
    info = {}
    for bucket, large in _LARGE_PACKET_BYTES.items():
        own = [row for row in traffic if (row[2] not in ("LOCAL", "RDMA") if bucket == "SDMA" else row[2] == bucket)]
        sizes: dict[int, list[int]] = defaultdict(lambda: [0, 0])
        for *_, size, count, time in own if bucket != "SDMA" else ():
            sizes[size] = [sizes[size][0] + count, sizes[size][1] + time]
        counts = [sum(count for size, (count, _) in sizes.items() if size > floor) for floor in (large, NULL)]
        info[bucket] = _transit(own) | {
            "Large Packet Ratio": _ratio(*counts),
            "Size Distribution": {str(size / 1e6): [count, time / 1e6] for size, (count, time) in sizes.items()},
        }
    return info


def _matrix(traffic: list[Traffic]) -> dict[str, Any]:
    links = defaultdict(list)
    for row in traffic:
        if row[0] != NULL:
            links[f"{row[0]}-{row[1]}"].append(row)
    return {
        link: {"Transport Type": None if rows[-1][2] == "SDMA" else rows[-1][2], **_transit(rows)}
        for link, rows in links.items()
    }


def _transit(traffic: Iterable[Traffic]) -> dict[str, Any]:
    size = time = 0
    for *_, one_size, count, nanoseconds in traffic:
        size, time = size + one_size * count, time + nanoseconds
    return {"Transit Size(MB)": size / 1e6, "Transit Time(ms)": time / 1e6, "Bandwidth(GB/s)": _ratio(size, time)}


def _ratio(part: int, whole: int) -> float:
    return round(part / whole, 4) if whole else 0
