"""Raw 910B dumps whose kernels have chosen shapes, types, times and counters. The chip has 24 cores at 1,800 MHz."""

from typing import NamedTuple

import numpy as np

import msprof_py
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.synthetic.dump import Dump, Op, number_of, times

US, MS = 1000, 1_000_000
PEAK_TFLOPS = 24 * 1800 * 8192 / 1e6
CYCLES_PER_NS = 1.6
"""Of each core, as the writer plants them."""


class Kernel(NamedTuple):
    op: Op
    us: float
    types: tuple[str, ...] = ("FLOAT16",)
    """Of the inputs and then the outputs. The last one stands for the rest."""
    pipes: dict | None = None


def cube(op_type, inputs, outputs, us, *, blocks=24, types=("FLOAT16",), **pipes):
    return Kernel(Op(op_type, "AI_CORE", blocks, inputs, outputs), us, types, pipes or {"mac": 0.85})


def vector(op_type, inputs, outputs, us, *, blocks=48, types=("FLOAT16",), **pipes):
    return Kernel(Op(op_type, "AI_VECTOR_CORE", blocks, inputs, outputs), us, types, pipes or {"vec": 0.85})


def matmul(m, k, n, share=0.8, **options):
    """A product that runs at this share of the fp16 peak."""
    return cube("MatMulV2", ((m, k), (k, n)), ((m, n),), 2 * m * k * n / PEAK_TFLOPS / 1e6 / share, **options)


class TypedDump(Dump):
    types = ()

    def record(self, kind, layout, level, number, /, **fields):
        if kind == "additional.tensor_info":
            for slot in range(fields["count"]):
                fields["tensors"][..., slot, 2] = number_of(enums.DATA_TYPES, self.types[0])
                self.types = self.types[1:] or self.types
        super().record(kind, layout, level, number, **fields)

    def plant(self, kernel, start):
        busy = kernel.pipes or {}
        is_cube = kernel.op.core == "AI_CORE"
        order = (
            ("mac", "", "scalar", "mte1", "mte2", "fixpipe") if is_cube else ("vec", "", "scalar", "", "mte2", "mte3")
        )
        self.types, self.shares = kernel.types, (*(busy.get(pipe, 0) for pipe in order), 0.01, 0.001)
        end = start + int(kernel.us * US)
        self.kernel(kernel.op, start, end)
        return end


def planted(folder, kernels, *, steps=3, mhz=None, **settings):
    """The database of a job whose host runs far ahead, so that a step takes as long as its kernels."""
    dump = TypedDump(**settings)
    step_ns = 10 * (sum(int(kernel.us * US) + 100 for kernel in kernels) // 10 + 20)
    starts = now = times(100 * MS + step_ns * np.arange(steps))
    dump.host_ns = times(MS + 5 * US * (len(kernels) + 2) * np.arange(steps))
    dump.mark(60000, np.arange(steps) + 1, starts)
    for kernel in kernels:
        now = dump.plant(kernel, now + 100)
    dump.mark(60001, np.arange(steps) + 1, starts + step_ns - 50)
    if mhz:
        changes = np.zeros((55, 2), np.int64)
        changes[0] = dump.device_ticks(50 * MS), mhz
        dump.on_device("lpmFreqConv.data", layouts.FREQUENCIES, count=1, slots=changes)
    return msprof_py.parse(dump.write(folder / f"PROF_{dump.rank}"), workers=1).database
