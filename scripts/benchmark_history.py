#!/usr/bin/env python3
"""Time the commands on a root with many small jobs, beside a root with one. docs/performance.md has the results."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.made_up.kineto import BASE_NS, write_kineto_trace

DAY_NS = 86_400 * 10**9


def cpu_seconds(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "msprof_py", *map(str, arguments)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_job(root: Path, night: int, trace: str) -> None:
    (folder := root / f"night-{night:04}").mkdir(parents=True)
    (folder / "trace.json").write_text(trace.replace(str(BASE_NS), str(BASE_NS + night * DAY_NS)))


def measure(folder: Path, jobs: int, trace: str) -> dict[str, float]:
    root, results = folder / "dumps", folder / "results"
    batch = ("batch", "--root", root, "--output", results, "--workers", 1)
    for night in range(jobs):
        write_job(root, night, trace)
    seconds = {"first batch": cpu_seconds(*batch), "batch, nothing new": cpu_seconds(*batch)}
    seconds["summary"] = cpu_seconds("summary", results)
    seconds["summary --job"] = cpu_seconds("summary", results, "--job", 1)
    write_job(root, jobs, trace)
    seconds["batch, one new job"] = cpu_seconds(*batch)
    seconds["diff of two jobs"] = cpu_seconds("diff", results, "--job", 1, "--job", 2)
    seconds["trend"] = cpu_seconds("trend", results)
    print(f"{jobs + 1:,} jobs: history.db has {(results / 'history.db').stat().st_size / 1e6:.1f} MB", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as name:
        write_kineto_trace(sample := Path(name, "trace.json"), 0.05)
        one, many = (measure(Path(name, f"{at}"), count, sample.read_text()) for at, count in enumerate((1, jobs)))
    print(f"{'CPU seconds':20}{'1 job':>10}{f'{jobs:,} jobs':>12}{'ratio':>8}")
    for command, seconds in many.items():
        print(f"{command:20}{one[command]:10.2f}{seconds:12.2f}{seconds / one[command]:8.1f}")


if __name__ == "__main__":
    main()
