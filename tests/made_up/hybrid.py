"""Tensor x pipeline x data parallel training on Ascend 910B, with faults planted on chosen ranks.

The pipeline runs one forward, one backward. Each layer ends in an all-reduce within the tensor group, gradients are
reduced across replicas during the last backward pass, and a step ends with a gradient norm over the whole model.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints
from msprof_py.parsers.ascend.enums import ACL
from msprof_py.synthetic.dump import Dump, Group, Op
from msprof_py.synthetic.records import DEVICE_TICK_NS

_FORWARD = ((Op("FlashAttentionScore"), 400), (Op("MatMulV2"), 600))  # with their microseconds
_BACKWARD = ((Op("FlashAttentionScoreGrad"), 800), (Op("MatMulV3"), 1200))
_UPDATE = Op("ApplyAdamW", "AI_VECTOR_CORE"), 300
_ACTIVATION_BYTES, _GRADIENT_BYTES, _NORM_BYTES, _BYTES_PER_NS = 2**21, 2**23, 4, 20
_LAUNCH_NS = 20_000
"""More than the calls that launch a kernel or a collective take."""
_STEP_START, _STEP_END = 60000, 60001
_STAGE, _REPLICA, _SHARD = range(3)


class _Span(NamedTuple):
    """A kind of group: the ranks that differ only along `axes`."""

    name: str
    axes: tuple[int, ...]
    stream: int


_TENSOR, _DATA = _Span("tensor", (_SHARD,), 5), _Span("data", (_REPLICA,), 6)
_PIPELINE, _MODEL = _Span("pipeline", (_STAGE,), 7), _Span("model", (_STAGE, _SHARD), 8)


@dataclass
class HybridJob:
    """Rank numbers run through the shards first, then the replicas, then the stages."""

    tensor: int = 2
    pipeline: int = 2
    data: int = 2
    steps: int = 3
    micro_batches: int = 4
    layers: int = 2
    """In each stage."""
    seed: int = 1
    slow_ranks: Collection[int] = ()
    """Their kernels take `slowdown` times as long."""
    slowdown: float = 1.3
    idle_ranks: Collection[int] = ()
    """They pause for half a millisecond before each pass."""
    slow_link_ranks: Collection[int] = ()
    """They send to their tensor group at a fifth of the speed."""
    ranks_per_host: int = 8
    kernel_factors: Mapping[str, float] = field(default_factory=dict)
    """Kernels of these types take this many times as long."""
    network_factor: float = 1
    host_microseconds: int | None = None
    """What the host spends before each kernel. With None it is far ahead, and its wait for the device is not logged."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.pipeline, self.data, self.tensor

    def write(self, root: Path) -> list[Path]:
        """One PROF_ folder for each rank."""
        stages = [_Stage(self, number) for number in range(self.pipeline)]
        _run_pipeline(self, stages)
        lengths = np.max([stage.now.max(axis=(0, 1)) for stage in stages], axis=0) + 20_000
        origins = 1_000_000 + np.cumsum(lengths) - lengths
        folders = []
        for rank, place in enumerate(np.ndindex(self.shape)):
            dump = Dump(rank, rank % self.ranks_per_host, f"node{rank // self.ranks_per_host}")
            dump.host_ns = origins
            for action in stages[place[_STAGE]].actions:
                action(_Rank(dump, place, origins))
            folders.append(dump.write(root / f"PROF_{rank + 1:06d}_20260528202640000_{dump.pid:08d}HYBRID"))
        return folders


class _Rank(NamedTuple):
    dump: Dump
    place: tuple[int, ...]
    origins: Ints

    def at(self, time: Ints) -> Ints:
        own: Ints = time[self.place[1:]] + self.origins
        return own

    def group(self, span: _Span, shape: tuple[int, ...]) -> Group:
        fixed = "_".join(str(index) for axis, index in enumerate(self.place) if axis not in span.axes)
        sizes = [shape[axis] for axis in span.axes]
        number = np.ravel_multi_index([self.place[axis] for axis in span.axes], sizes)
        return Group(f"{span.name}_{fixed}", int(np.prod(sizes)), int(number), span.stream)


class _Stage:
    """One step of a stage, simulated for all its ranks and steps at once: times are over (replica, shard, step)."""

    def __init__(self, job: HybridJob, number: int) -> None:
        self._job, self.number = job, number
        self._random = np.random.default_rng([job.seed, number])
        ranks = np.arange(np.prod(job.shape)).reshape(job.shape)[number, :, :, None]
        self._pace = np.where(np.isin(ranks, list(job.slow_ranks)), job.slowdown, 1)
        self._pause = np.isin(ranks, list(job.idle_ranks)) * 500_000
        self._drag = np.where(np.isin(ranks, list(job.slow_link_ranks)), 5, 1)
        self.actions: list[Callable[[_Rank], None]] = []
        self.now = self.gradients_done = self._about(100_000)
        self._host = np.full(self.now.shape, _LAUNCH_NS)
        self.mark(_STEP_START)

    def _about(self, nanoseconds: float | Array) -> Ints:
        jittered = nanoseconds * self._random.uniform(0.98, 1.02, (self._job.data, self._job.tensor, self._job.steps))
        return (jittered / DEVICE_TICK_NS).astype(np.int64) * DEVICE_TICK_NS

    def _transit(self, size: float | Array) -> Ints:
        return self._about((2000 + size / _BYTES_PER_NS) * self._job.network_factor)

    def _launched(self, ready: Ints, microseconds: int | None = 0) -> Ints:
        """Have the host prepare and launch the next piece of work. Returns when that can start."""
        if self._job.host_microseconds is None:
            return ready
        prepared = self._host + 1000 * (microseconds or 0)
        if microseconds:
            self._call("aclnnGetWorkspaceSize", self._host, prepared)
        self._host = prepared + _LAUNCH_NS
        start: Ints = np.maximum(ready, self._host)
        return start

    def _call(self, name: str, start: Ints, end: Ints) -> None:
        def plant(rank: _Rank) -> None:
            rank.dump.host_ns = np.maximum(rank.dump.host_ns, rank.at(start))
            with rank.dump.call(ACL, name):
                rank.dump.host_ns = np.maximum(rank.dump.host_ns, rank.at(end))

        self.actions.append(plant)

    def end_step(self) -> None:
        self.mark(_STEP_END)
        if self._job.host_microseconds is not None:
            self._call("aclrtSynchronizeStream", self._host, self.now + 5000)

    def mark(self, tag: int) -> None:
        time = self.now = self.now + 200
        self.actions.append(lambda rank: rank.dump.mark(tag, np.arange(self._job.steps) + 1, rank.at(time)))

    def kernel(self, op: Op, microseconds: int) -> None:
        start = self._launched(self.now, self._job.host_microseconds) + self._about(2000)
        factor = self._pace * self._job.kernel_factors.get(op.type, 1)
        end = self.now = start + self._about(microseconds * 1000 * factor)
        self.actions.append(lambda rank: rank.dump.kernel(op, rank.at(start), rank.at(end)))

    def run_layers(self, *, backward: bool, is_last: bool) -> None:
        self.now = self.now + self._pause
        for _ in range(self._job.layers):
            for op, microseconds in _BACKWARD if backward else _FORWARD:
                self.kernel(op, microseconds)
            if self._job.tensor > 1:
                self.now = self._all_reduce(_TENSOR, _ACTIVATION_BYTES, self.now, self._drag)
            if backward and is_last and self._job.data > 1:
                start = np.maximum(self.now, self.gradients_done)
                self.gradients_done = self._all_reduce(_DATA, _GRADIENT_BYTES, start, 1)

    def _all_reduce(self, span: _Span, size: int, after: Ints, drag: int | Array) -> Ints:
        axis, start, transit = span.axes[0] - 1, self._launched(after) + self._about(2000), self._transit(size * drag)
        end: Ints = np.broadcast_to(start.max(axis, keepdims=True) + transit.max(axis, keepdims=True), start.shape)
        self._plant("allReduce", span, size, start, end - transit, end)
        return end

    def reduce_norm(self, all_arrived: Ints) -> None:
        start, self.now = self.now + 1000, np.broadcast_to(all_arrived + 11_000, self.now.shape)
        self._plant("allReduce", _MODEL, _NORM_BYTES, start, self.now - 2000, self.now)

    def send(self, peer: int) -> Ints:
        """Sends are buffered, so they do not wait for the receiver. Returns when it began."""
        start = self._launched(self.now) + self._about(2000)
        self.now = start + self._transit(_ACTIVATION_BYTES)
        self._plant("send", _PIPELINE, _ACTIVATION_BYTES, start, start, self.now, peer)
        return start

    def receive(self, peer: int, sent: Ints) -> None:
        start = self._launched(self.now) + self._about(2000)
        ready = np.maximum(start, sent)
        self.now = ready + self._transit(_ACTIVATION_BYTES)
        self._plant("receive", _PIPELINE, _ACTIVATION_BYTES, start, ready, self.now, peer)

    def _plant(
        self, kind: str, span: _Span, size: int, start: Ints, ready: Ints, end: Ints, peer: int | None = None
    ) -> None:
        def plant(rank: _Rank) -> None:
            group = rank.group(span, self._job.shape)
            rank.dump.collective(kind, group, size, rank.at(start), rank.at(ready), rank.at(end), peer=peer)

        self.actions.append(plant)


def _passes(job: HybridJob, stage: int) -> Iterator[int]:
    """The way that each pass moves through the stages: 1 forward, -1 backward."""
    warm_up = min(job.pipeline - 1 - stage, job.micro_batches)
    yield from (*[1] * warm_up, *[1, -1] * (job.micro_batches - warm_up), *[-1] * warm_up)


def _run_pipeline(job: HybridJob, stages: list[_Stage]) -> None:
    to_do = [deque(_passes(job, stage.number)) for stage in stages]
    mail: dict[tuple[int, int], deque[Ints]] = defaultdict(deque)
    while any(to_do):
        for stage, passes in zip(stages, to_do, strict=True):
            source, target = (stage.number - passes[0], stage.number + passes[0]) if passes else (0, 0)
            has_source = 0 <= source < job.pipeline
            if not passes or (has_source and not mail[source, stage.number]):
                continue
            if has_source:
                stage.receive(source, mail[source, stage.number].popleft())
            stage.run_layers(backward=passes.popleft() < 0, is_last=not passes)
            if 0 <= target < job.pipeline:
                mail[stage.number, target].append(stage.send(target))
    for stage in stages:
        stage.now = np.maximum(stage.now, stage.gradients_done)
    all_arrived = np.max([stage.now for stage in stages], axis=(0, 2), keepdims=True)[0]
    for stage in stages:
        if job.pipeline * job.tensor > 1:
            stage.reduce_norm(all_arrived)
        stage.kernel(*_UPDATE)
        stage.end_step()
