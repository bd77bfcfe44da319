"""`trend`: how each series of jobs has gone over time, and whether its latest job is slower."""

import os
from collections.abc import Collection, Sequence
from datetime import datetime, timezone
from pathlib import Path

from msprof_py import results
from msprof_py.answers.advice import check_gate
from msprof_py.errors import NotAProfileError, UsageError
from msprof_py.findings import Finding
from msprof_py.history import series as grouping
from msprof_py.history.database import Entry, read_history
from msprof_py.history.update import update_history
from msprof_py.history.verdicts import Series, SlowHost, host_finding, judge_series, slow_hosts
from msprof_py.pipeline.archives import given_path
from msprof_py.shown import Rows, Shown
from msprof_py.store.database import is_of
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY, HISTORY_DATABASE_NAME
from msprof_py.units import counted, listed

_HOSTS_NAMED = 3


class Trend(Shown):
    PAGE = "trend"
    database: str
    fail_over: float | None
    regression: bool
    """True if the latest job of a series fails the gate."""
    series: list[Series]
    """Those that fail the gate first, then those that are slower, then the most recent."""
    hosts: list[SlowHost]
    """Those that were stragglers in two jobs or more."""
    findings: list[Finding]
    """What concerns no one series."""
    top: int = 10


def trend(
    target: results.PathArgument,
    *,
    fail_over: float | None = None,
    by_folder: bool = False,
    since: str | None = None,
    job: int | str | None = None,
    top: int = 10,
    prometheus: results.PathArgument | None = None,
) -> Trend:
    """Compare the latest job of each series with those before it, and name the hosts that are often slow.

    Args:
        target: The folder where `batch` wrote, or a `history.db`.
        fail_over: Set `regression` if a latest job is slower by more than this percentage, and by more than the noise.
        by_folder: Make series of jobs whose folders differ only in dates and numbers, whatever they ran.
        since: Leave out the jobs that began before this date or time, such as "2026-12-01". It is in UTC by default.
        job: Only the series of this job, as it stood then. Give its name, its folder or its number.
        top: How many rows each list of work keeps; all if negative.
        prometheus: Also write the figures to this `.prom` file, for a node exporter. Needs the extra `prometheus`.
    """
    check_gate(fail_over)
    since_ns = _nanoseconds(since)
    history, folder = _locate(given_path(target))
    entries, unrecorded = read_history(history)
    entries = [entry for entry in entries if entry.origin.start_ns >= since_ns]
    chosen = None if job is None and folder is None else _chosen(entries, history, job if job is not None else folder)
    groups = _cut_at(grouping.by_folder(entries) if by_folder else grouping.by_workload(entries), chosen)
    now_ns = max((group[-1].origin.start_ns for group in groups.values()), default=0)
    series = [judge_series(name, group, now_ns, fail_over, top) for name, group in groups.items()]
    series.sort(key=lambda one: (not one.regression, one.dormant, one.verdict != "slower", -one.jobs[-1].start_ns))
    shown = {entry.job_id for group in groups.values() for entry in group}
    hosts = slow_hosts([entry for entry in entries if entry.job_id in shown])
    findings = Rows([*map(host_finding, hosts[:_HOSTS_NAMED]), *_on_unrecorded(unrecorded)])
    found = Trend(str(history), fail_over, any(one.regression for one in series), Rows(series), hosts, findings, top)
    if prometheus is not None:
        from msprof_py.history.prometheus import write_metrics

        write_metrics(Path(prometheus), series, hosts)
    return found


def series_of(job: results.Job) -> Series | None:
    """The series of a job of a batch, up to that job. None if the history has no earlier job in it.

    Of the phases of an inference engine, it is the one that fared worst.
    """
    history = job.result.database.with_name(HISTORY_DATABASE_NAME)
    entries = read_history(history)[0] if is_of(HISTORY, history) else []
    own = {entry.job_id for entry in entries if entry.origin.digest == job.row["digest"]}
    groups = _cut_at(grouping.by_workload(entries), own).items()
    found = (judge_series(name, jobs, jobs[-1].origin.start_ns, None, 10) for name, jobs in groups if len(jobs) > 1)
    return max(found, key=lambda one: (one.verdict == "slower", one.slowdown_percent or 0), default=None)


def _nanoseconds(since: str | None) -> int:
    if since is None:
        return 0
    try:
        moment = datetime.fromisoformat(since.strip().replace("Z", "+00:00"))
    except ValueError:
        raise UsageError(f"--since: {since!r} is not a date. Write it as 2026-12-01 or 2026-12-01T18:30.") from None
    return int(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()) * 10**9


def _locate(path: Path) -> tuple[Path, str | None]:
    """The history and, where `path` is a job's folder under the output folder, that folder."""
    if not path.exists():
        raise NotAProfileError(f"{path}: does not exist.")
    if path.is_file() and not is_of(CLUSTER, path):
        return path, None
    start = path if path.is_dir() else path.parent
    inner = Path(os.path.normpath(start.absolute()))
    for output in (start, *inner.parents):
        history, cluster = output / HISTORY_DATABASE_NAME, output / CLUSTER_DATABASE_NAME
        if os.access(output, os.W_OK) and is_of(CLUSTER, cluster):
            update_history(cluster)  # a gate must not pass because `batch` was killed before it recorded the last job
        if os.access(history, os.F_OK):
            return history, None if output is start else inner.relative_to(output).as_posix()
    raise NotAProfileError(
        f"{path}: has no {HISTORY_DATABASE_NAME}. Run `msprof-py batch`, and name the folder where it writes."
    )


def _chosen(entries: Sequence[Entry], history: Path, job: int | str | None) -> set[int]:
    """A name or a folder also finds a job whose dumps are gone. A number is the job's in today's cluster.db."""
    wanted = str(job).rstrip("/")
    found = [entry for entry in entries if entry.record.name == wanted]
    found = found or [entry for entry in entries if Path(entry.origin.folder).is_relative_to(wanted)]
    cluster = history.with_name(CLUSTER_DATABASE_NAME)
    if (isinstance(job, int) or (not found and wanted.isdecimal())) and is_of(CLUSTER, cluster):
        with results.open(cluster, job=job) as result:
            found = [entry for entry in entries if entry.origin.digest == result.jobs[0].row["digest"]]
    if not found:
        known = listed([entry.record.name for entry in reversed(entries)], 8)
        raise UsageError(f"{history}: has no job {wanted}. Its latest jobs: {known or 'none'}.")
    return {entry.job_id for entry in found}


def _cut_at(groups: dict[str, list[Entry]], job_ids: Collection[int] | None) -> dict[str, list[Entry]]:
    """The series that hold one of the jobs, each up to the last of them."""
    if job_ids is None:
        return groups
    ends = {name: at + 1 for name, group in groups.items() for at, entry in enumerate(group) if entry.job_id in job_ids}
    return {name: groups[name][:end] for name, end in ends.items()}


def _on_unrecorded(reasons: dict[str, str]) -> list[Finding]:
    if not reasons:
        return []
    name, reason = [*reasons.items()][-1]
    text = f"The history lacks {counted(len(reasons), 'job')}, which the gate cannot judge. {name}: {reason}"
    remedy = "See what `summary` says of it, and run `batch` again when its files are mended."
    return [Finding("unrecorded", text, remedy, severity="problem", evidence={"jobs": [*reasons][-20:]})]
