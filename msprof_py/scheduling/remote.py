"""The same tasks on Dask workers, which see the projects through a shared file system."""

import logging
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msprof_py
from msprof_py.scheduling.schedule import Answer, Task, perform
from msprof_py.stages.workers import attempt
from msprof_py.vocabulary.errors import ProfileError, UsageError, WorkerKilledError

_CONNECT_SECONDS = 10
_log = logging.getLogger("msprof_py")


def run_on_dask(tasks: Sequence[Task], scheduler: str) -> Generator[tuple[Task, Answer], None, None]:
    """`scheduler` is an address, or the file that `dask scheduler --scheduler-file` wrote."""
    try:
        import distributed
    except ImportError as error:
        raise UsageError("--scheduler needs Dask. In a clone, run: pip install '.[dask]'") from error
    where: dict[str, Any] = {"scheduler_file" if Path(scheduler).is_file() else "address": scheduler}
    try:
        client = distributed.Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ProfileError(f"{scheduler}: cannot reach a Dask scheduler there ({error}).") from error
    with client:
        if not client.nthreads():
            _log.warning("%s has no workers yet. Waiting for some.", scheduler)
        futures = {
            client.submit(partial(_perform_there, task, msprof_py.__version__), priority=-position, pure=False): task
            for position, task in enumerate(tasks)
        }
        for future in distributed.as_completed(list(futures), loop=client.loop):
            task = futures.pop(future)
            if future.cancelled():
                raise ProfileError(f"{scheduler}: the scheduler went away. Run again to resume.")
            try:
                answer = future.result()
            except distributed.KilledWorker:
                answer = WorkerKilledError(f"{task.project}: every worker that tried it died, most likely of memory.")
            except Exception as error:
                answer = ProfileError(f"{task.project}: its Dask worker could not run msprof-py ({error!r}).")
            future.release()  # or Dask would do it again when the worker that holds the answer leaves
            yield task, answer


def _perform_there(task: Task, version: str) -> Answer:
    if version != msprof_py.__version__:
        return ProfileError(f"{task.project}: its Dask worker has msprof-py {msprof_py.__version__}, not {version}.")
    if not task.project.exists():
        return ProfileError(f"{task.project}: its Dask worker sees nothing at this path. Is the file system shared?")
    return attempt(str(task.project), partial(perform, task))
