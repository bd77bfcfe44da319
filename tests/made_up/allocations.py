"""A training run with any number of allocations, for the benchmark. Run it with a database's path and the number."""

import sys
from pathlib import Path

import numpy as np

from msprof_py.store.schema import resources
from tests.support import plant_steps, plant_tasks, planted_database

STEP_NS, BLOCKS_IN_A_STEP = 10**9, 100_000


def plant_allocations(out, count):
    """In each step, a tenth of the blocks live until the mirror moment of its second half, and the rest briefly."""
    steps = [(step * STEP_NS, (step + 1) * STEP_NS) for step in range(1, count // BLOCKS_IN_A_STEP + 1)]
    plant_steps(out, steps)
    plant_tasks(out, "compute", steps)
    turn = np.arange(BLOCKS_IN_A_STEP)
    begun = turn * (STEP_NS // BLOCKS_IN_A_STEP)
    ended = np.where((turn % 10 == 0) & (begun < STEP_NS // 2), STEP_NS - begun - 1, begun + 5000)
    size, order = 4096 * (1 + turn % 997), np.argsort(np.append(begun, ended))
    for start, _ in steps:
        out.write(
            resources.allocations,
            device_id=0,
            start_ns=start + begun,
            end_ns=start + ended,
            bytes=size,
            owner="aten::mm",
        )
        held = 10**9 + np.cumsum(np.append(size, -size)[order])
        out.write(
            resources.memory, device_id=0, kind="allocated", time_ns=start + np.append(begun, ended)[order], bytes=held
        )


if __name__ == "__main__":
    planted_database(Path(sys.argv[1]), lambda out: plant_allocations(out, int(sys.argv[2])))
