"""`batch`: parse what is new under a root, compare the ranks of each job, and keep a record of the job."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec

from msprof_py.history.update import update_history
from msprof_py.scheduling import run
from msprof_py.scheduling.record import BatchResult

Arguments = ParamSpec("Arguments")


def _with_history(parse_all: Callable[Arguments, BatchResult]) -> Callable[Arguments, BatchResult]:
    @wraps(parse_all, assigned=("__name__", "__qualname__", "__doc__", "__annotations__"))
    def batch(*arguments: Arguments.args, **options: Arguments.kwargs) -> BatchResult:
        done = parse_all(*arguments, **options)
        done.history_error = update_history(Path(done), again={job.job_id for job in done.jobs if job.written})
        return done

    return batch


batch = _with_history(run.batch)
