"""Nightly jobs as small PyTorch traces. Times are microseconds."""

import json
import random

from tests.cluster.traces import EPOCH_US, kernel

DAY_US = 86_400 * 10**6
KERNELS = {"gemm": 6000, "softmax": 2500, "add": 1000}
_ALL_REDUCE = {"Collective name": "allreduce", "Process Group Name": "0", "In msg nelems": 64, "dtype": "Float"}


def write_night(folder, night, *, world=1, ranks=None, kernels=KERNELS, scale=1, slow_rank=None, epoch_us=EPOCH_US):
    """Six steps that vary by 0.5%. Rank r runs on node r, and the slow rank takes 1.3 times as long to compute."""
    chance, time = random.Random(night), epoch_us + night * DAY_US
    events = {rank: [] for rank in range(world)}
    for step in range(1, 7):
        pace = scale * chance.gauss(1, 0.005)
        ends = {}
        for rank, own in events.items():
            ends[rank] = time + 20
            for name, length in kernels.items():
                length = round(length * pace * (1.3 if rank == slow_rank else 1))
                _launch(own, name, time + 5, ends[rank], length)
                ends[rank] += length
        done = max(ends.values()) + 480
        for rank, own in events.items():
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
