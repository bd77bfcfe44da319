"""A data-parallel Ascend job whose collectives wait for each peer as HCCL's do, with faults that tests can plant."""

from dataclasses import dataclass

import numpy as np

from msprof_py import advise, batch
from msprof_py.synthetic.dump import Dump, Group, Op, Primitive
from tests.made_up.communication import plain_collective

MS, MB = 1_000_000, 2**20
SPEED = 20
"""Bytes a nanosecond."""


@dataclass
class MeshJob:
    """A step: a forward kernel of 4 ms, a backward kernel of 2 ms for each of four layers, and an update of 1 ms.

    `buckets` gives, for each all-reduce, the layer after which it starts and its size.
    """

    ranks: int = 4
    steps: int = 6
    buckets: tuple = ((0, 16 * MB), (1, 16 * MB), (2, 16 * MB))
    pace: object = 1.0
    """Factor on the kernels, by rank and step."""
    pauses: object = 0
    """Idle time before the step, by rank and step."""
    kind: str = "allReduce"
    trains: bool = True
    is_ring: bool = False
    drag: object = 1.0
    """Factor on the transfers, by bucket and step."""
    link_drag: object = 1.0
    """Factor on the transfers, by sender."""
    rdma: bool = False

    def findings(self, root, captured=None):
        self.write(root, range(self.ranks) if captured is None else captured)
        return {finding.code: finding for finding in advise(batch(root, workers=1)).findings}

    def write(self, root, captured):
        shape = (self.ranks, self.steps)
        pace = np.random.default_rng(0).uniform(0.995, 1.005, shape) * self.pace
        now, done, work = np.zeros(shape, int) + self.pauses + 2000, 0, []
        drags = np.broadcast_to(self.drag, (len(self.buckets), self.steps))

        def kernel(name, start, milliseconds):
            work.append((Op(name), start + 2000, start + (milliseconds * MS * pace).astype(int)))
            return work[-1][2]

        now = kernel("MatMulV2", now, 4)
        for layer in range(4):
            now = kernel("MatMulGrad" if self.trains else "MatMulV2", now, 2)
            for (after, size), drag in zip(self.buckets, drags, strict=True):
                if after == layer:
                    start = np.maximum(now, done) + 2000
                    moving = (np.reshape(self.link_drag, (-1, 1)) * drag * (20_000 + size / SPEED)).astype(int)
                    ready = start.max(axis=0) + 2000
                    done = ready + moving.max(axis=0) + 6000
                    work.append((size, start, done, ready, np.broadcast_to(moving, shape)))
        now = kernel("ApplyAdamW" if self.trains else "ArgMax", np.maximum(now, done), 1)
        self.step_ns = now.max(axis=0) + 2000
        origin = MS + np.cumsum(self.step_ns) - self.step_ns
        for rank in captured:
            dump, group = Dump(rank, rank, "node0"), Group("world", self.ranks, rank, 5)
            dump.host_ns = origin - MS // 2
            dump.mark(60000, np.arange(self.steps) + 1, origin + 1000)
            for what, start, end, *transfer in work:
                if transfer:
                    times = (origin + start, origin + transfer[0], transfer[1][rank], origin + end)
                    plain_collective(dump, self.kind, group, what, self._primitives(rank, what, *times))
                else:
                    dump.kernel(what, origin + start[rank], origin + end[rank])
            dump.mark(60001, np.arange(self.steps) + 1, origin + self.step_ns - 1000)
            dump.write(root / f"PROF_{rank:06d}_MESH")

    def _primitives(self, rank, size, start, ready, moving, end):
        """On a ring, the only peer is heard from when all have come."""
        following, own = (rank + 1) % self.ranks, start[rank] + 400
        heard = {peer: np.maximum(start[peer], own) + 400 for peer in range(self.ranks) if peer != rank}
        heard = {(rank - 1) % self.ranks: ready - 400} if self.is_ring else heard
        tasks = [Primitive("Notify_Record", start[rank], own, following)]
        tasks += [Primitive("Notify_Wait", own, time, peer, plane=1 + peer) for peer, time in heard.items()]
        if self.rdma:
            tasks.append(
                Primitive("RDMASend", ready, ready + 400, following, size, "ROCE", "RDMA", "RDMA_SEND_PAYLOAD")
            )
            edges = [ready + 400, ready + 800, ready + 1200, ready + 1600, ready + moving]
            tasks += [Primitive("Notify_Wait", *edges[at : at + 2]) for at in range(4)]
        else:
            tasks.append(Primitive("Reduce_Inline", ready, ready + moving, following, size))
        return [*tasks, Primitive("Notify_Record", end - 400, end, following)]
