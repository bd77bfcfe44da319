"""Data-parallel training on Ascend 910B: sharded weights are gathered in forward, gradients reduced in backward."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints
from msprof_py.synthetic.dump import COMPUTE_STREAM, Dump, Group, Op
from msprof_py.synthetic.records import DEVICE_TICK_NS, EPOCH_NS, TASK_IDS

_TOKENS, _WIDE, _HEADS, _ROWS, _BIAS = (4096, 1024), (4096, 4096), (8, 16, 512, 64), (4096, 1), (1024,)
_QKV, _SQUARE, _UP, _DOWN, _STATISTICS = (1024, 3072), (1024, 1024), (1024, 4096), (4096, 1024), (8, 16, 512, 8)


def _matmul(left: tuple[int, int], right: tuple[int, int], name: str = "MatMulV2") -> tuple[Op, int]:
    """At about 250 TFLOPS."""
    return Op(name, "AI_CORE", 24, (left, right), ((left[0], right[1]),)), 2 * left[0] * left[1] * right[
        1
    ] // 250_000_000


def _gradients(weight: tuple[int, int]) -> tuple[tuple[Op, int], ...]:
    return _matmul((4096, weight[1]), weight[::-1]), _matmul((weight[0], 4096), (4096, weight[1]), "MatMulV3")


_NORM = Op("RmsNorm", "AI_VECTOR_CORE", 48, (_TOKENS, _BIAS), (_TOKENS, _ROWS)), 20
_NORM_GRAD = Op("RmsNormGrad", "AI_VECTOR_CORE", 48, (_TOKENS, _TOKENS, _ROWS, _BIAS), (_TOKENS, _BIAS)), 40
_FORWARD = (  # one layer: each operator with its microseconds
    _NORM,
    _matmul(_TOKENS, _QKV),
    (Op("FlashAttentionScore", "MIX_AIC", 8, (_HEADS,) * 3, (_STATISTICS, _STATISTICS, _HEADS)), 150),
    _matmul(_TOKENS, _SQUARE),
    (Op("RandomUniform", "AI_CPU", 0, ((2,), ()), (_TOKENS,)), 25),
    (Op("Add", "AI_VECTOR_CORE", 48, (_TOKENS, _TOKENS), (_TOKENS,)), 20),
    _NORM,
    _matmul(_TOKENS, _UP),
    (Op("Gelu", "AI_VECTOR_CORE", 48, (_WIDE,), (_WIDE,)), 62),
    _matmul(_WIDE, _DOWN, "MatMulV3"),
    (Op("ReduceMean", "MIX_AIV", 48, (_TOKENS,), ((),)), 12),
)
_BACKWARD = (
    *_gradients(_DOWN),
    (Op("GeluGrad", "AI_VECTOR_CORE", 48, (_WIDE, _WIDE), (_WIDE,)), 90),
    *_gradients(_UP),
    _NORM_GRAD,
    (Op("ZerosLike", "AI_VECTOR_CORE", 1, (), (_BIAS,)), 3),
    *_gradients(_SQUARE),
    (Op("FlashAttentionScoreGrad", "MIX_AIC", 8, (_HEADS,) * 5, (_HEADS,) * 3), 270),
    *_gradients(_QKV),
    _NORM_GRAD,
    (Op("Mul", "AI_VECTOR_CORE", 48, (_TOKENS, ()), (_TOKENS,)), 15),
)
_UPDATE = Op("ApplyAdamW", "AI_VECTOR_CORE", 48, (_UP,) * 4 + ((),), (_UP,) * 3), 54
_GATHER_STREAM, _REDUCE_STREAM = 5, 6
_BYTES_PER_NS = 20
_STEP_START, _STEP_END = 60000, 60001


class PlantedRank(NamedTuple):
    """What was planted, as rows of (start, end) on the wall clock."""

    folder: Path
    compute: Ints
    communication: Ints
    copies: Ints
    steps: Ints


@dataclass
class TrainingJob:
    ranks: int = 4
    steps: int = 4
    kernels_per_step: int = 120
    seed: int = 1
    slow_rank: int | None = None
    slowdown: float = 1.3
    slice_bytes: int = 2 * 2**20
    dynamic_shapes: bool = False

    def write(self, root: Path) -> list[PlantedRank]:
        """One PROF_ folder for each rank. A single rank is written as one of two."""
        step = _Step(self)
        planted = []
        for rank in range(self.ranks):
            dump = Dump(rank, rank % 8, f"node{rank // 8}", first_task_ids={_GATHER_STREAM: TASK_IDS - 30})
            dump.dynamic_shapes = self.dynamic_shapes
            for action in step.actions:
                action(dump, partial(step.place, rank))
            folder = dump.write(root / f"PROF_{rank + 1:06d}_20260528202640000_{dump.pid:08d}DEMO", self.slice_bytes)
            edges = (np.array([(start[rank], end[rank]) for start, end in pairs]) for pairs in step.planted.values())
            planted.append(
                PlantedRank(folder, *((e + step.origin + EPOCH_NS).transpose(2, 0, 1).reshape(-1, 2) for e in edges))
            )
        return planted


Placement = Callable[[Ints], Ints]
"""Turns times within the step, for all ranks, into one rank's times for each step."""


class _Step:
    """One step, simulated for all ranks and steps at once: every time is an array over (rank, step)."""

    def __init__(self, job: TrainingJob) -> None:
        self._random = np.random.default_rng(job.seed)
        self._shape = max(job.ranks, 2), job.steps
        self._pace = np.where(np.arange(self._shape[0]) == job.slow_rank, job.slowdown, 1.0)[:, None]
        self.actions: list[Callable[[Dump, Placement], object]] = []
        self.planted: dict[str, list[tuple[Ints, Ints]]] = {kind: [] for kind in PlantedRank._fields[1:]}
        begin = self._now = self._about(30_000)
        self._free = {_GATHER_STREAM: begin, _REDUCE_STREAM: begin}
        self.actions.append(lambda dump, at: setattr(dump, "host_ns", at(begin * 0)))
        self._mark(_STEP_START)
        self.planted["copies"].append(self._control("MEMCPY_ASYNC", self._now + self._about(60_000)))
        forward, backward = job.kernels_per_step * 2 // 5, job.kernels_per_step // 2
        if layers := min(forward // len(_FORWARD), backward // len(_BACKWARD)):
            forward, backward = layers * len(_FORWARD), layers * len(_BACKWARD)
        for index in range(forward):
            if index % 20 == 0:
                self._collective("allGather", _GATHER_STREAM, 4 * 2**20)
            if index % 20 == 3:
                self._control("EVENT_WAIT", self._free[_GATHER_STREAM])
            self._kernel(*_FORWARD[index % len(_FORWARD)])
        self._on_thread(1)
        for index in range(backward):
            self._kernel(*_BACKWARD[index % len(_BACKWARD)])
            if index % 15 == 14 or index == backward - 1:
                self._collective("allReduce", _REDUCE_STREAM, 12 * 2**20)
        self._on_thread(0)
        for free in self._free.values():
            self._control("EVENT_WAIT", free)
        for _ in range(job.kernels_per_step - forward - backward):
            self._kernel(*_UPDATE)
        self._mark(_STEP_END)
        self.planted["steps"].append((begin + 200, self._now))
        lengths = self._now.max(axis=0) + 100_000
        self.origin = 1_000_000 + np.cumsum(lengths) - lengths

    def place(self, rank: int, time: Ints) -> Ints:
        placed: Ints = time[rank] + self.origin
        return placed

    def _about(self, nanoseconds: float | Array) -> Ints:
        jittered = nanoseconds * self._random.uniform(0.95, 1.05, self._shape)
        return (jittered / DEVICE_TICK_NS).astype(np.int64) * DEVICE_TICK_NS

    def _on_thread(self, offset: int) -> None:
        self.actions.append(lambda dump, _: setattr(dump, "thread", dump.pid + 100_000 * offset))

    def _mark(self, tag: int) -> None:
        time = self._now = self._now + 200
        self.actions.append(lambda dump, at: dump.mark(tag, np.arange(self._shape[1]) + 1, at(time)))

    def _control(self, runtime_type: str, until: Ints) -> tuple[Ints, Ints]:
        start = self._now + 200
        end = self._now = np.maximum(start + 20, until)
        self.actions.append(lambda dump, at: dump.control(runtime_type, COMPUTE_STREAM, at(start), at(end)))
        return start, end

    def _kernel(self, op: Op, microseconds: int) -> None:
        start = self._now + self._about(1500)
        end = start + self._about(microseconds * 1000 * self._pace)
        self._now = end + 100
        self.planted["compute"].append((start, end))
        self.actions.append(lambda dump, at: dump.kernel(op, at(start), at(end)))

    def _collective(self, kind: str, stream: int, size: int) -> None:
        _, recorded = self._control("EVENT_RECORD", self._now)
        waiting = self._free[stream] + 200
        start = np.maximum(recorded, waiting) + self._about(2000)
        ready = np.broadcast_to(start.max(axis=0) + 400, self._shape)
        end = ready + self._about(size / _BYTES_PER_NS)
        self._free[stream] = end + 400
        self.planted["communication"].append((start, end))

        def plant(dump: Dump, at: Placement) -> None:
            group = Group(f"{kind}_group", self._shape[0], dump.rank, stream, ffts=kind == "allReduce")
            dump.control("EVENT_WAIT", stream, at(np.maximum(waiting, recorded)), at(start - 200))
            dump.collective(kind, group, size, at(start), at(ready), at(end))
            dump.control("EVENT_RECORD", stream, at(end + 200), at(end + 220))

        self.actions.append(plant)
