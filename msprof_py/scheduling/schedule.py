"""The work on one project, and how it is spread over this machine's cores."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from msprof_py.pipeline.discovery import identify
from msprof_py.pipeline.project import parse_project
from msprof_py.stages import ParseOptions
from msprof_py.stages.workers import Workers, usable_cores
from msprof_py.vocabulary.errors import ProfileError, ProjectChangedError

_WORKER_BYTES = 100 * 2**20
_MEMORY_PER_INPUT_BYTE = 3
_CGROUPS = Path("/sys/fs/cgroup")


class Task(NamedTuple):
    """All that a worker is told: paths, never the files themselves."""

    project: Path
    database: Path
    options: ParseOptions
    fingerprint: str
    force: bool
    size: int
    """Bytes to decode."""


Answer = float | ProfileError
"""The seconds that a task took, or why it failed."""


def perform(task: Task) -> float:
    """Runs in a local worker and in a Dask worker alike."""
    began = time.perf_counter()
    project = identify(task.project)
    if project is None or project.fingerprint(task.options) != task.fingerprint:
        raise ProjectChangedError(f"{task.project}: its files changed while it waited for its turn.")
    parse_project(project, task.database, task.options, workers=1, force=task.force)
    return time.perf_counter() - began


def run_locally(tasks: Sequence[Task], workers: int | None) -> Generator[tuple[Task, Answer], None, None]:
    """Start the tasks in order. With no number of workers given, as many as the cores and the memory allow."""
    limit = usable_cores() if workers is None else workers
    memory = usable_memory() if workers is None else float("inf")
    waiting = deque(tasks)
    # Even on one core, a child of its own keeps a project that runs out of memory from ending the run.
    with Workers(max(limit, 2) if workers is None else limit, perform) as pool:
        while waiting or pool.busy:
            while waiting and pool.busy < limit and pool.has_room and (not pool.busy or _needs(waiting[0]) <= memory):
                task = waiting.popleft()
                memory -= _needs(task)
                pool.start(task, str(task.project))
            task, answer = pool.next_answer()
            memory += _needs(task)
            yield task, answer


def _needs(task: Task) -> int:
    return _WORKER_BYTES + _MEMORY_PER_INPUT_BYTE * task.size


def usable_memory(membership: Path = Path("/proc/self/cgroup"), cgroups: Path = _CGROUPS) -> int:
    """Slurm and containers limit memory through control groups, which psutil does not see."""
    limits = [psutil.virtual_memory().available]
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            for group in (Path(name.lstrip("/")), *Path(name.lstrip("/")).parents):
                with suppress(OSError, ValueError):  # no limit is an absent file, or `max`
                    file = cgroups / controllers / group / ("memory.limit_in_bytes" if controllers else "memory.max")
                    limits.append(int(file.read_text()))
    return min(limits)
