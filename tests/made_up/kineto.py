"""A Kineto trace of any size, laid out as torch 2.4 and later write one with shapes and stacks.

Its mix of events follows real training traces: about half are Python frames, a quarter are operators and runtime
calls, and the rest are kernels and flows. Every layer launches one compute kernel.
"""

import gzip
import json
import random
from pathlib import Path
from typing import NamedTuple

BASE_NS = 1_759_300_074_000_000_000
STEPS = 5
"""As in real captures, a large file has long steps rather than many."""
_LAYERS_PER_COLLECTIVE = 25
_LAYER_NS = 200_000
_FIRST_NS = 2_915_995_412_000_000
_PROCESS = 4242
_OPERATORS = ("addmm", "mul", "add", "native_layer_norm", "gelu", "bmm", "_softmax", "copy_")
_HEADER = {
    "schemaVersion": 1,
    "deviceProperties": [{"id": 0, "name": "Synthetic GPU"}],
    "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 2},
    "displayTimeUnit": "ms",
    "baseTimeNanoseconds": BASE_NS,
}
_COLLECTIVE = (
    '"Collective name": "allreduce", "In msg nelems": 1048576, "Out msg nelems": 1048576, "Group size": 2, '
    '"dtype": "Float", "Process Group Name": "0", "Process Group Ranks": "[0, 1]"'
)


class Planted(NamedTuple):
    compute_ns: int
    communication_ns: int
    overlap_ns: int


def write_kineto_trace(path: Path, megabytes: float) -> Planted:
    """Write a trace whose text has this size. A name that ends in .gz is gzipped."""
    writer = _Events()
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        size = file.write(f'{json.dumps(_HEADER, indent=2)[:-2]},\n  "traceEvents": ['.encode())
        for step in range(1, STEPS + 1):
            start = writer.now
            while size < megabytes * 10**6 * step / STEPS or writer.now == start:
                size += file.write(writer.layer().encode())
            mark = writer.host("user_annotation", f"ProfilerStep#{step}", start, writer.now - start - 1000)
            size += file.write(mark.encode())
        name = (
            f'{{"name": "process_name", "ph": "M", "ts": 0, "pid": {_PROCESS}, "tid": 0, "args": {{"name": "python"}}}}'
        )
        file.write(f'\n  {name}\n  ],\n  "traceName": "synthetic"\n}}'.encode())
    return Planted(writer.compute_ns, writer.communication_ns, writer.overlap_ns)


class _Events:
    def __init__(self) -> None:
        self._layers = self.compute_ns = self.communication_ns = self.overlap_ns = self._ids = 0
        self._random = random.Random(5)

    @property
    def now(self) -> int:
        return _FIRST_NS + self._layers * _LAYER_NS

    def layer(self) -> str:
        index, start = self._layers, self.now + 1000
        self._layers += 1
        operator, width = _OPERATORS[index % len(_OPERATORS)], 256 * (1 + index % 13)
        frames = [f"nn.Module: Block_{index % 50}"]
        frames += [f"model/layers/{operator}.py({40 + 7 * depth + index % 5}): forward" for depth in range(11)]
        events = [
            self.host("python_function", frame, start + 900 * depth, 150_000 - 1900 * depth - self._jitter())
            for depth, frame in enumerate(frames)
        ]
        inputs = f'"Input type": ["float", "float"], "Input Dims": [[32, {width}], [{width}, {width}]]'
        for name, offset, length in ((operator, 20_000, 60_000), ("empty", 22_000, 3000), ("view", 26_000, 2000)):
            events.append(self.host("cpu_op", f"aten::{name}", start + offset, length - self._jitter(), inputs))
        events.append(self.host("cuda_runtime", "cudaStreamIsCapturing", start + 30_000, 1000 + self._jitter()))
        kernel = f"void at::native::vectorized_{operator}_kernel<4, float, {width}>(int, float*, float const*, long)"
        duration = self._random.randrange(60_000, 120_000)
        events.append(self._launch(kernel, 7, start + 40_000, duration, f'"grid": [{width}, 1, 1]'))
        self.compute_ns += duration
        if index % _LAYERS_PER_COLLECTIVE == 0:  # begins 50 us into the kernel above, and outlasts it
            events.append(
                self._launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, start + 90_000, 100_000, _COLLECTIVE)
            )
            self.communication_ns += 100_000
            self.overlap_ns += duration - 50_000
        return "".join(events)

    def _jitter(self) -> int:
        return self._random.randrange(500)

    def host(self, category: str, name: str, start: int, duration: int, more: str = "") -> str:
        self._ids += 1
        args = {
            "python_function": f'"Python parent id": {self._ids - 1}, "Python id": {self._ids}, "Ev Idx": {self._ids}',
            "cuda_runtime": f'"External id": {self._ids}, "cbid": 211, "correlation": {self._ids}',
        }.get(category, f'"External id": {self._ids}, "Record function id": 0, "Ev Idx": {self._ids}')
        return _event(category, name, _PROCESS, _PROCESS, start, duration, f"{args}, {more}" if more else args)

    def _launch(self, kernel: str, stream: int, start: int, duration: int, more: str) -> str:
        call = self.host("cuda_runtime", "cudaLaunchKernel", start, 5000 + self._jitter())
        args = (
            f'"External id": {self._ids}, "queued": 0, "device": 0, "context": 1, "stream": {stream}, '
            f'"correlation": {self._ids}, "registers per thread": 32, "shared memory": 0, "block": [128, 1, 1], {more}'
        )
        flows = "".join(
            f'\n  {{\n    "ph": "{phase}", "id": {self._ids}, "pid": {pid}, "tid": {tid}, "ts": {_us(time)},\n'
            '    "cat": "ac2g", "name": "ac2g"\n  },'
            for phase, pid, tid, time in (("s", _PROCESS, _PROCESS, start), ("f", 0, stream, start + 8000))
        )
        return call + _event("kernel", kernel, 0, stream, start + 8000, duration, args) + flows


def _event(category: str, name: str, pid: int, tid: int, start: int, duration: int, args: str) -> str:
    return (
        f'\n  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid},\n'
        f'    "ts": {_us(start)}, "dur": {_us(duration)},\n    "args": {{\n      {args}\n    }}\n  }},'
    )


def _us(nanoseconds: int) -> str:
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"
