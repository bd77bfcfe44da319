"""A simulator of a host and a GPU, which writes a trace. Times are in microseconds."""

import json
from collections import defaultdict

from msprof_py import results


class Machine:
    """A host and a GPU whose queue holds `depth` kernels."""

    def __init__(self):
        self.events, self.now, self.thread, self.depth = [], 1000, 1, 10**6
        self.free, self.ends = defaultdict(int), []

    def event(self, cat, name, tid, ts, dur, **args):
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}
        )

    def span(self, name, until, cat="cpu_op", since=None, **args):
        start = self.now if since is None else since
        self.event(cat, name, self.thread, start, until - start, **args)
        self.now = until

    def work(self, name, microseconds):
        self.span(name, self.now + microseconds)

    def kernel(self, name, microseconds, stream=7):
        ids = {"correlation": len(self.events)}
        room = self.ends[-self.depth] if len(self.ends) >= self.depth else 0
        self.span("cudaLaunchKernel", max(self.now, room) + 4, "cuda_runtime", **ids)
        start = max(self.now + 3, self.free[stream] + 1)
        self.event("kernel", name, stream, start, microseconds, device=0, stream=stream, **ids)
        self.free[stream] = start + microseconds
        self.ends.append(start + microseconds)

    def wait(self, stream, other):
        self.span("cudaEventRecord", self.now + 1, "cuda_runtime")
        self.span("cudaStreamWaitEvent", self.now + 1, "cuda_runtime")
        self.free[stream] = max(self.free[stream], self.free[other])

    def synchronize(self, name="cudaStreamSynchronize", streams=(7,)):
        self.span(name, max(self.now, *(self.free[stream] for stream in streams)) + 3, "cuda_runtime")


def captured(path, program, steps=5, **settings):
    gpu = Machine()
    for step in range(steps):
        start = gpu.now
        gpu.now += 5
        program(gpu, **settings)
        gpu.span(f"ProfilerStep#{step}", gpu.now + 5, "user_annotation", since=start)
    path.write_text(json.dumps({"traceEvents": gpu.events}))
    return results.open(path).jobs[0]
