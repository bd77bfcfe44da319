#!/usr/bin/env python3
"""Measure how `batch` scales with the number of ranks, and the memory that matching collectives takes."""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

SLOW_RANK = 5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} / {self.seconds:.1f}"


def measure(*arguments: object) -> Cost:
    """CPU time includes the workers'; memory is the largest process's."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def blamed(folder: Path) -> str:
    with closing(sqlite3.connect(folder / "cluster.db")) as connection:
        return str(*connection.execute("SELECT group_concat(rank_id) FROM stragglers").fetchone())


def scaling(scratch: Path, sizes: list[int]) -> None:
    print("Seconds are CPU / wall clock.")
    print(f"ranks{'first run':>16}{'one rank changed':>18}{'nothing new':>16}  CPU a rank  peak memory  blamed")
    for ranks in sizes:
        root = scratch / str(ranks)
        measure(__file__, "write-hybrid", root, ranks)
        command = ("-m", "msprof_py", "batch", "--root", root)
        first, again = measure(*command), measure(*command)
        os.utime(next(root.glob("PROF_*/host/info.json")))
        changed = measure(*command)
        print(
            f"{ranks:5}{first!s:>16}{changed!s:>18}{again!s:>16}  {1000 * first.cpu_seconds / ranks:7.0f} ms  "
            f"{first.peak_megabytes:8.0f} MB  {blamed(root):>6}",
            flush=True,
        )
        shutil.rmtree(root)


def matching(scratch: Path, ranks: int, collectives: int) -> None:
    measure(__file__, "write-databases", scratch, ranks, collectives)
    cost = measure(__file__, "match", scratch, ranks)
    print(
        f"{ranks} ranks of {collectives:,} collectives in one group: {cost.cpu_seconds:.1f} CPU s, "
        f"{cost.peak_megabytes:.0f} MB at the peak; blamed: {blamed(scratch)}"
    )


# A child's peak memory starts from its parent's, so the parent stays small and these run in children.


def write_hybrid(root: Path, ranks: int) -> None:
    from tests.made_up.hybrid import HybridJob

    HybridJob(tensor=4, pipeline=4, data=ranks // 16, steps=2, layers=1, slow_ranks=[SLOW_RANK]).write(root)


def write_databases(folder: Path, ranks: int, collectives: int) -> None:
    """Parsed ranks in lockstep, 30 collectives a step. Their dumps would take far longer to write than to match."""
    import numpy as np

    from msprof_py.calculators.common import COMMON_CALCULATORS
    from msprof_py.pipeline.project import build_database
    from msprof_py.stages import Parser
    from msprof_py.store.schema import analysed, common

    work = np.random.default_rng(1).integers(980_000, 1_020_000, (ranks, collectives))
    work[SLOW_RANK] += 300_000
    ends = np.cumsum(work.max(axis=0) + 100_000)
    begins = np.append(0, ends[:-1])

    class Planted(Parser):
        writes = (common.capture, common.operators, common.task_records, common.communication_ops, analysed.iterations)

        def parse(self, out):
            arrivals, sequence = begins + work[rank], np.arange(collectives)
            out.write(common.capture, producer="benchmark", rank_id=rank, wall_clock=0, partial=0)
            kind = {"name": "MatMul", "task_type": "AI_CORE", "category": "compute", "is_operator": 1, "bounds_run": 1}
            task = {"device_id": 0, "stream_id": 0, "task_id": 0, "operator_id": out.intern(common.operators, **kind)}
            out.write(common.task_records, **task, start_ns=begins, end_ns=arrivals)
            op = {"device_id": 0, "name": "allReduce", "op_type": "allReduce", "group_id": "world", "bytes": 2**20}
            out.write(common.communication_ops, **op, sequence=sequence, start_ns=arrivals, end_ns=ends)
            step = {"device_id": 0, "kind": "framework", "model_id": common.NO_MODEL, "index_id": sequence[::30] // 30}
            out.write(analysed.iterations, **step, start_ns=begins[::30], end_ns=np.append(begins[30::30], ends[-1]))

    for rank in range(ranks):
        stages = [Planted(), *(calculator() for calculator in COMMON_CALCULATORS)]
        provenance = {"project": f"rank{rank}", "source": "benchmark", "fingerprint": ""}
        (folder / f"rank{rank}").mkdir()
        build_database(folder / f"rank{rank}" / "msprof-py.db", stages, provenance, 2**30, 1, False)


def match(folder: Path, ranks: int) -> None:
    from msprof_py.cluster.database import writing_cluster
    from msprof_py.cluster.entries import Entry
    from msprof_py.cluster.jobs import find_jobs

    entries = [Entry(Path(f"rank{rank}"), folder / f"rank{rank}" / "msprof-py.db") for rank in range(ranks)]
    with writing_cluster(folder / "cluster.db", find_jobs(entries), {}):
        pass


def main() -> None:
    children = {"write-hybrid": write_hybrid, "write-databases": write_databases, "match": match}
    if sys.argv[1:] and sys.argv[1] in children:
        children[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="*", default=[64, 256, 1024], help="sizes, each a multiple of 16")
    parser.add_argument("--matched-ranks", type=int, default=256, help="0 leaves the matching out")
    parser.add_argument("--collectives", type=int, default=30_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.ranks:
            scaling(Path(scratch), options.ranks)
        if options.matched_ranks:
            matching(Path(scratch), options.matched_ranks, options.collectives)


if __name__ == "__main__":
    main()
