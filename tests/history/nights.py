"""Nightly jobs as small PyTorch traces. Times are microseconds."""

import json
import random

from tests.cluster.traces import EPOCH_US, kernel

DAY_US = 86_400 * 10**6
KERNELS = {"gemm": 6000, "softmax": 2500, "add": 1000}
_ALL_REDUCE = {"Collective name": "allreduce", "Process Group Name": "0", "In msg nelems": 64, "dtype": "Float"}


def write_night(
    folder,
    night,
    *,
    world=1,
    ranks=None,
    kernels=KERNELS,
    scale=1,
    slow_rank=None,
    epoch_us=EPOCH_US,
    buckets=False,
    slow_steps=range(1, 7),
):
    """Six steps that vary by 0.5%. Rank r runs on node r, and the slow rank takes 1.3 times as long to compute.

    With `buckets`, an all-reduce also runs behind the second kernel and those after it.
    """
    chance, time = random.Random(night), epoch_us + round(night * DAY_US)
    events = {rank: [] for rank in range(world)}
    for step in range(1, 7):
        pace = scale * chance.gauss(1, 0.005)
        ends, first = {}, {}
        for rank, own in events.items():
            ends[rank] = time + 20
            for name, length in kernels.items():
                length = round(length * pace * (1.3 if rank == slow_rank and step in slow_steps else 1))
                _launch(own, name, time + 5, ends[rank], length)
                ends[rank] += length
                first.setdefault(rank, ends[rank])
        done = max(ends.values()) + 480
        for rank, own in events.items():
            if buckets:
                length = max(first.values()) + 100 - first[rank]
                _launch(own, "ncclKernel_AllReduce", time + 8, first[rank], length, _ALL_REDUCE | {"stream": 20})
            if world > 1:
                _launch(own, "ncclKernel_AllReduce", time + 10, ends[rank], done - ends[rank], _ALL_REDUCE)
            own.append(_on_host("user_annotation", f"ProfilerStep#{step}", time, done - time))
        time = done
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(world) if ranks is None else ranks:
        header = {"host_name": f"node{rank}", "distributedInfo": {"rank": rank, "world_size": world}}
        (folder / f"rank{rank}.json").write_text(
            json.dumps({"schemaVersion": 1, **header, "traceEvents": events[rank]})
        )
    return folder


def prefill(length=20_000, tokens=4000, wait=0):
    return f"step[EXTEND bs=2 toks={tokens}]", "gemm", length, wait


def decode(length=2000):
    return "step[DECODE bs=8]", "gemv", length, 0


def write_served(path, steps, night=0, rank=0, world=1):
    """An inference engine's steps, each one kernel long, after a wait for requests."""
    events, time = [], EPOCH_US + night * DAY_US
    for annotation, name, length, wait in steps:
        time += wait
        events.append(_on_host("user_annotation", annotation, time, length))
        _launch(events, name, time + 5, time + 20, length - 30)
        time += length
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": world}}
    path.write_text(json.dumps(header | {"traceEvents": events}))
    return path


def _launch(events, name, launch, start, length, args=None):
    link = {"correlation": len(events) + 1}
    events.append(_on_host("cuda_runtime", "cudaLaunchKernel", launch + len(events) % 9 / 4, 0.2, link))
    events.append(kernel(name, start, length, link | (args or {})))


def _on_host(category, name, start, length, args=None):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 9,
        "tid": 9,
        "ts": start,
        "dur": length,
        "args": args or {},
    }
