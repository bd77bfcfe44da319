"""Small PyTorch traces of a data-parallel job, and ways to look at a batch's result."""

import json

from tests.support import contents, rows

EPOCH_US = 1_767_225_600_000_000


def write_trace(path, rank, world=4, *, slow_rank=None, steps=4, start_s=0, host="node0", stated=True):
    """Each step computes for 1,000 us, or 1,500 us on the slow rank, and then all-reduces for 100 us."""
    longest = 1000 if slow_rank is None else 1500
    own = 1500 if rank == slow_rank else 1000
    group = {"Collective name": "allreduce", "Process Group Name": "0", "In msg nelems": 64, "dtype": "Float"}
    events = []
    for step in range(steps):
        begin = EPOCH_US + start_s * 10**6 + step * (longest + 110)
        events += [kernel("gemm", begin, own), kernel("ncclKernel_AllReduce", begin + own, longest - own + 100, group)]
    header = {"distributedInfo": {"rank": rank, "world_size": world}} if stated else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, "host_name": host, **header, "traceEvents": events}))
    return path


def kernel(name, start, duration, args=None):
    lane = {"pid": 0, "tid": 7, "args": {"device": 0, "stream": 7, **(args or {})}}
    return {"ph": "X", "cat": "kernel", "name": name, "ts": start, "dur": duration, **lane}


def write_job(folder, world=4, name="trace{}.json", **options):
    return [write_trace(folder / name.format(rank), rank, world, **options) for rank in range(world)]


def write_merged(path, parts, shift_us=0):
    """As SGLang merges them, with a host operator added for each rank."""
    host = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 99, "tid": 99, "ts": EPOCH_US, "dur": 1}
    events = [
        event | {"pid": f"[TP{rank:02d}] {event['pid']}", "ts": event["ts"] + shift_us}
        for rank, part in enumerate(parts)
        for event in (host, *json.loads(part.read_text())["traceEvents"])
    ]
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))


def outcomes(result):
    return {project.project: project.outcome for project in result.projects}


def statuses(database):
    return dict(rows(database, "SELECT project, status FROM ranks"))


def stragglers(database):
    return [rank for (rank,) in rows(database, "SELECT rank_id FROM stragglers")]


def sorted_contents(database):
    return {table: sorted(found, key=repr) for table, found in contents(database).items()}


def snapshot(folder):
    paths = (path for path in (folder, *folder.rglob("*")) if path.suffix != ".lock")
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in paths}


def scratch_folders(folder):
    return [path for path in folder.rglob(".msprof-py-*") if path.is_dir()]
