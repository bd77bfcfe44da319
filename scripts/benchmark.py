#!/usr/bin/env python3
"""Time msprof-py against its peers, in one run on the same cores. docs/performance.md explains the method."""

import compileall
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from typing import Annotated, NamedTuple
from unittest.mock import patch

import psutil
import typer

import msprof_py
from msprof_py.parsers.chrome.events import EventDecoder
from msprof_py.pipeline.runner import SAVING
from msprof_py.synthetic.training import TrainingJob
from msprof_py.vocabulary.errors import SCRATCH_PREFIX
from tests.made_up.kineto import write_kineto_trace

OURS = [sys.executable, "-m", "msprof_py"]
SAMPLE_SECONDS = 0.1
TASKS_PER_STEP = 1877
KERNELS_PER_STEP = 1025
HTA_PROGRAM = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""
LIBRARIES = "import msgspec, numpy, rich.table, sqlalchemy.dialects.sqlite, typer; typer.run(lambda workers=1: None)"
Command = list[str | Path]
app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of the resident memory, added up over the process tree."""


def peak_while(is_over: Event, probe: Callable[[], int]) -> int:
    """Samples seldom, so as not to take much of the cores that are being timed."""
    peak = 0
    while not is_over.wait(SAMPLE_SECONDS):
        with suppress(psutil.Error, OSError):
            peak = max(peak, probe())
    return peak


def watching(action: Callable[[], object], probe: Callable[[], int]) -> int:
    is_over = Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(peak_while, is_over, probe)
        try:
            action()
        finally:
            is_over.set()
    return peak.result()


def run_all(commands: list[Command]) -> None:
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"{command} failed:\n{(done.stdout + done.stderr)[-2000:]}")


def measure_once(commands: list[Command]) -> Cost:
    os.sync()  # so that no run pays for the one before
    began, spent = time.perf_counter(), sum(os.times()[2:4])
    peak = watching(
        lambda: run_all(commands), lambda: sum(child.memory_info().rss for child in psutil.Process().children(True))
    )
    return Cost(time.perf_counter() - began, sum(os.times()[2:4]) - spent, peak / 1e6)


def measure(label: str, runs: int, *commands: Command, before: Callable[[], object] = lambda: None) -> Cost:
    costs = [(before(), measure_once(list(commands)))[1] for _ in range(runs)]
    seconds, cpu_seconds, megabytes = zip(*costs, strict=True)
    cost = Cost(statistics.median(seconds), statistics.median(cpu_seconds), max(megabytes))
    print(f"{label:<34}{cost.seconds:8.2f} s{cost.cpu_seconds:8.2f} CPU s{cost.megabytes:8,.0f} MB", flush=True)
    return cost


def compare(label: str, ours: Cost, theirs: Cost) -> None:
    speed, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
    print(f"  {label}: {speed:.2f} times as fast, with {memory:.0%} of the memory")


def print_stages(project: Path, database: Path) -> None:
    """No number of workers shortens saving, since SQLite has one writer, or a trace's parser outside its pieces."""
    seconds: dict[str, float] = {}
    decode_piece, in_pieces = EventDecoder.decode_piece, []

    def timed(*arguments: object) -> object:
        began, decoded = time.perf_counter(), decode_piece(*arguments)
        in_pieces.append(time.perf_counter() - began)
        return decoded

    database.unlink(missing_ok=True)
    with patch.object(EventDecoder, "decode_piece", timed):
        disk = watching(
            lambda: seconds.update(msprof_py.parse(project, database, workers=1).stage_seconds),
            lambda: sum(file.stat().st_size for file in database.parent.glob(f"{SCRATCH_PREFIX}*/*")),
        )
    print("Seconds by stage, with one worker:")
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True):
        print(f"  {name:<32}{seconds[name]:8.2f}") if seconds[name] >= 0.01 else None
    serial = sum(seconds.get(name, 0) for name in (SAVING, "TraceParser", "TimelineCapture")) - sum(in_pieces)
    print(f"Serial share: {serial / sum(seconds.values()):.0%}. Disk space at the peak: {disk / 1e6:,.0f} MB.")


@app.command()
def ascend(
    tasks: Annotated[int, typer.Option(help="Size of the dump to make.")] = 1_000_000,
    dynamic_shapes: Annotated[bool, typer.Option(help="Give every launch in it new shapes.")] = False,
    dump: Annotated[Path | None, typer.Option(help="Use this PROF_ folder instead.")] = None,
    official: Annotated[Path | None, typer.Option(help="A checkout of Ascend/msprof with its C++ library.")] = None,
    runs: int = 3,
    official_runs: int = 1,
    csv: Annotated[bool, typer.Option(help="Also time the CSV export.")] = True,
    details: Annotated[bool, typer.Option(help="Also time one worker, and each stage.")] = True,
) -> None:
    """A raw 910B dump, against the official parser."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if dump is None:
            steps = max(round(tasks / TASKS_PER_STEP), 1)
            job = TrainingJob(ranks=1, steps=steps, kernels_per_step=KERNELS_PER_STEP, dynamic_shapes=dynamic_shapes)
            dump = job.write(scratch / "made")[0].folder
        database, copy = scratch / "ours.db", scratch / "official" / dump.name
        parse: Command = [*OURS, "parse", "--project", dump, "--output", database, "--force"]
        fresh = lambda: database.unlink(missing_ok=True)  # noqa: E731
        if details:
            measure("import the libraries alone", runs, [sys.executable, "-c", LIBRARIES])
        ours = {"db": measure("parse", runs, parse, before=fresh)}
        if details:
            compare(
                "against one worker",
                ours["db"],
                measure("parse, 1 worker", runs, [*parse, "--workers", "1"], before=fresh),
            )
        if csv:
            export: Command = [*OURS, "export", database, "--format", "csv", "--output", scratch / "csv"]
            ours["summary"] = measure("parse + export csv", runs, parse, export, before=fresh)
        measure("summary", runs, [*OURS, "summary", database])
        with closing(sqlite3.connect(database)) as connection:
            [(count,)] = connection.execute("SELECT count(*) FROM device_tasks")
        raw = sum(path.stat().st_size for path in dump.glob("*/data/*"))
        print(f"{count:,} device tasks, {raw / 1e6:,.0f} MB raw, {database.stat().st_size / 1e6:,.0f} MB of database")

        def copy_dump() -> None:  # the official tool writes into the dump, and skips what it has parsed before
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(dump, copy, ignore=shutil.ignore_patterns("msprof-py.db"))

        for kind in ours if official else ():
            result = "msprof_*.db" if kind == "db" else "*/op_summary*.csv"
            command: Command = [sys.executable, official / "analysis/msprof/msprof.py", "export", kind, "-dir", copy]
            theirs = measure(f"official export {kind}", official_runs, command, before=copy_dump)
            if not any(copy.glob(result)):  # it exits with 0 when it fails
                sys.exit(f"The official parser wrote no {result}. Is its C++ library built?")
            compare(f"ours against export {kind}", ours[kind], theirs)
        if details:
            print_stages(dump, database)


@app.command()
def trace(
    megabytes: Annotated[int, typer.Option(help="Size of the trace to make.")] = 600,
    file: Annotated[Path | None, typer.Option(help="Use this Kineto trace instead.")] = None,
    hta_python: Annotated[Path | None, typer.Option(help="A Python that has HolisticTraceAnalysis.")] = None,
    runs: int = 3,
    hta_runs: int = 1,
) -> None:
    """A Kineto trace, against HolisticTraceAnalysis."""
    with tempfile.TemporaryDirectory() as folder:
        database, alone = Path(folder) / "ours.db", Path(folder) / "trace"  # HTA reads every trace in a folder
        alone.mkdir()
        path = alone / (file.name if file else "made.json")
        shutil.copyfile(file, path) if file else write_kineto_trace(path, megabytes)
        ours = measure("parse", runs, [*OURS, "parse", "--project", path, "--output", database, "--force"])
        if hta_python:
            compare(
                "ours against HTA",
                ours,
                measure("HTA load and overlap", hta_runs, [hta_python, "-c", HTA_PROGRAM, alone]),
            )
        print_stages(path, database)


@app.command()
def text(
    dump: Annotated[Path, typer.Argument(help="A PROF_ folder.")],
    output: Annotated[Path, typer.Argument(help="The mindstudio_profiler_output that the official parser made of it.")],
    runs: int = 5,
) -> None:
    """An op_summary.csv against its own raw dump, and an Ascend timeline against json.load."""
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "ours.db"

        def alone(pattern: str) -> Path:  # files that lie beside it would be read with it
            [file] = output.glob(pattern)
            return Path(shutil.copy(file, tempfile.mkdtemp(dir=folder)))

        def parse(label: str, path: Path) -> Cost:
            command: Command = [*OURS, "parse", "--project", path, "--output", database]
            return measure(label, runs, command, before=lambda: database.unlink(missing_ok=True))

        sheet, timeline = alone("op_summary*.csv"), alone("msprof_[0-9]*.json")
        compare(
            "the CSV file against the raw dump", parse("parse op_summary.csv", sheet), parse("parse the dump", dump)
        )
        load: Command = [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", timeline]
        compare("ours against json.load", parse("parse the timeline", timeline), measure("json.load", runs, load))
        print_stages(timeline, database)


@app.command()
def memory(allocations: int = 10_000_000) -> None:
    """The calculators and `memory` on so many blocks, which are planted straight into the tables."""
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "ours.db"
        measure("calculators", 1, [sys.executable, "-m", "tests.made_up.allocations", database, str(allocations)])
        measure("memory", 1, [*OURS, "memory", database])


@app.command()
def steps(most: int = 10_000) -> None:
    """Each command on a quarter, a half and all of so many steps. No time should grow faster than the steps."""
    for count in (most // 4, most // 2, most):
        with tempfile.TemporaryDirectory() as root:
            TrainingJob(ranks=2, steps=count, kernels_per_step=10).write(Path(root))
            measure(f"batch, {count:,} steps", 1, [*OURS, "batch", "--root", root])
            for command in ("summary", "advise", "layers", "efficiency", "critical-path", "report"):
                measure(f"  {command}", 1, [*OURS, command, root])
            measure("  diff", 1, [*OURS, "diff", root, root])


@app.command()
def names(count: int = 100_000, runs: int = 3) -> None:
    """A trace in which every kernel has a name of its own, as generated kernels do."""
    name = "void at::native::generated_kernel_{}<4, float, 256>(int, float*, float const*, long)"
    kernel = {"ph": "X", "cat": "kernel", "pid": 0, "tid": 7, "dur": 8, "args": {"device": 0, "stream": 7}}
    events = [kernel | {"name": name.format(index), "ts": 10 * index} for index in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "names.json"
        path.write_text(json.dumps({"traceEvents": events}))
        measure("parse", runs, [*OURS, "parse", "--project", path, "--force"])
        print_stages(path, Path(folder) / "ours.db")


@app.command()
def read(result: Path, runs: int = 3) -> None:
    """The commands that read a result."""
    for name in ("summary", "advise", "efficiency"):
        measure(name, runs, [*OURS, name, result])
    measure("diff", runs, [*OURS, "diff", result, result])
    with tempfile.TemporaryDirectory() as folder:
        measure("export timeline", 1, [*OURS, "export", result, "--format=timeline", f"--output={folder}/t.json.gz"])


if __name__ == "__main__":
    compileall.compile_dir(Path(msprof_py.__file__).parent, quiet=1)  # as an installed copy is
    app()
