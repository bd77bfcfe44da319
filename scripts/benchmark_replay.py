#!/usr/bin/env python3
"""Measure `critical-path` and `whatif` on a large dump, on a large job and, beside HTA, on a trace."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from benchmark import KERNELS_PER_STEP, OURS, TASKS_PER_STEP, compare, measure

import msprof_py
from msprof_py.synthetic.training import TrainingJob
from tests.made_up.hybrid import HybridJob

SLOW_RANK = 5
HTA_PROGRAM = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=1)
"""
app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None)


def measure_commands(target: Path, runs: int, *change: str) -> None:
    """Beside a command that only opens the result, which is the least that any can cost."""
    floor = measure("query 'SELECT 1'", runs, [*OURS, "query", target, "SELECT 1"])
    for command in (("critical-path",), ("whatif", *change)):
        cost = measure(" ".join(command), runs, [*OURS, *command, target, "--json"])
        print(f"  {cost.cpu_seconds / floor.cpu_seconds:.1f} times the CPU time of the query")


@app.command()
def dump(
    tasks: int = 1_000_000,
    steps: Annotated[int | None, typer.Option(help="Few steps make them too long to replay whole.")] = None,
    runs: int = 3,
) -> None:
    """One rank of a synthetic Ascend job."""
    steps = steps or max(tasks // TASKS_PER_STEP, 1)
    kernels = tasks // steps * KERNELS_PER_STEP // TASKS_PER_STEP
    with tempfile.TemporaryDirectory() as folder:
        [rank] = TrainingJob(ranks=1, steps=steps, kernels_per_step=kernels).write(Path(folder))
        measure_commands(msprof_py.parse(rank.folder).database, runs, "--scale", "MatMul=0.5")


@app.command()
def job(ranks: Annotated[int, typer.Option(help="A multiple of 16.")] = 1024, runs: int = 1) -> None:
    """Tensor x pipeline x data parallelism with one slow rank."""
    shape = {"tensor": 4, "pipeline": 4, "steps": 2, "layers": 1, "host_microseconds": 50}
    with tempfile.TemporaryDirectory() as folder:
        slow, healthy = Path(folder, "slow"), Path(folder, "healthy")
        HybridJob(**shape, data=ranks // 16, slow_ranks=[SLOW_RANK]).write(slow)
        HybridJob(**shape, data=2).write(healthy)
        measure("batch", 1, [*OURS, "batch", "--root", slow])
        measure_commands(slow, runs, "--mend-rank", str(SLOW_RANK))
        [mended], [truth] = msprof_py.whatif(slow, mend_ranks=SLOW_RANK).jobs, msprof_py.whatif(healthy).jobs
        print(f"Step {mended.step_ns:,} ns; mended, {mended.predicted_step_ns:,}; of a healthy job, {truth.step_ns:,}")


@app.command()
def trace(file: Path, hta_python: Path, runs: int = 3) -> None:
    """From a PyTorch trace of rank 0 to its critical path. HTA_PYTHON is a Python that has HolisticTraceAnalysis."""
    with tempfile.TemporaryDirectory() as folder:
        alone, database = Path(folder, "trace"), Path(folder, "ours.db")  # HTA reads every trace in a folder
        alone.mkdir()
        parse = [*OURS, "parse", "--project", shutil.copy(file, alone), "--output", database, "--force"]
        ours = measure("parse and critical-path", runs, parse, [*OURS, "critical-path", database])
        compare("ours against HTA", ours, measure("HTA", runs, [hta_python, "-c", HTA_PROGRAM, alone]))


if __name__ == "__main__":
    app()
