"""`trend`: how each series of jobs has gone over time, and whether its latest job is slower."""

import os
from collections.abc import Collection, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

from msprof_py import results
from msprof_py.analyses._answer import Answer
from msprof_py.analyses._declare import analysis
from msprof_py.analyses.trend import page
from msprof_py.history import series as grouping
from msprof_py.history.database import Entry, Unrecorded, read_history
from msprof_py.history.gate import is_dormant, unjudged
from msprof_py.history.update import update_history
from msprof_py.history.verdicts import Limits, Series, SlowHost, host_finding, judge_series, slow_hosts
from msprof_py.pipeline.archives import given_path
from msprof_py.present.document import Document, Section
from msprof_py.results.locate import refresh_batch
from msprof_py.store.database import is_of
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.schema.history import HISTORY, HISTORY_DATABASE_NAME
from msprof_py.units import counted, listed
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, UsageError
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.options import Option, PathArgument, TopOption, check_gate
from msprof_py.vocabulary.rows import Rows

_HOSTS_NAMED = 3


class Trend(Answer):
    database: str
    fail_over: float | None
    fail_over_memory: float | None
    regression: bool
    """True if the latest job of a series fails the gate."""
    not_judged: list[str]
    """Why the newest runs could not be judged. That fails a gate too."""
    series: list[Series]
    """Those that fail the gate first, then those that are slower, then the most recent."""
    hosts: list[SlowHost]
    """Those that were stragglers in two jobs or more."""
    findings: list[Finding]
    """What concerns no one series."""
    top: int = 10

    def document(self) -> Document:
        return page.page(self)

    def failure(self) -> str | None:
        return page.verdict(self) if self.is_gate and (self.regression or self.not_judged) else None

    @property
    def is_gate(self) -> bool:
        return self.fail_over is not None or self.fail_over_memory is not None


def _in_report(job: results.Job) -> list[Section | None]:
    """The history knows whole jobs, so a selection does not narrow it."""
    series = series_of(job)
    return [page.report_section(series)] if series else []


@analysis(examples=["./results", "./results --fail-over 5 --output trend.html"], report=_in_report)
def trend(
    target: Annotated[PathArgument, Option("The folder where `batch` wrote, or a history.db.", "DIR", str)],
    *,
    fail_over: Annotated[
        float | None,
        Option(
            "Fail, with exit status 4, if a latest job is slower by more than this percentage and than the noise.",
            "PERCENT",
            in_python="That sets `regression`.",
        ),
    ] = None,
    fail_over_memory: Annotated[
        float | None, Option("Likewise, if its memory peak has grown by more than this percentage.", "PERCENT")
    ] = None,
    by_folder: Annotated[
        bool, Option("Make series of jobs whose folders differ only in dates and numbers, whatever they ran.")
    ] = False,
    since: Annotated[
        str | None,
        Option("Leave out the jobs that began before this date or time, by default in UTC: 2026-12-01.", "DATE"),
    ] = None,
    job: Annotated[
        int | str | None,
        Option("Only the series of this job, as it stood then. Give its name, folder or number.", "JOB", str | None),
    ] = None,
    top: TopOption = 10,
    prometheus: Annotated[
        PathArgument | None,
        Option(
            "Also write a .prom file for a node exporter. Needs the extra `prometheus`.",
            "FILE",
            Path | None,
            writes=True,
        ),
    ] = None,
) -> Trend:
    """Compare the latest job of each series with those before it, and name the hosts that are often slow."""
    check_gate(fail_over)
    check_gate(fail_over_memory)
    since_ns = _nanoseconds(since)
    history, folder, not_judged = _locate(given_path(target))
    everything, unrecorded = read_history(history)
    entries = [entry for entry in everything if entry.origin.start_ns >= since_ns]
    wanted = job if job is not None else folder
    chosen = None if wanted is None else _chosen(entries, unrecorded, history, wanted)
    groups = _cut_at(grouping.by_folder(entries) if by_folder else grouping.by_workload(entries), chosen)
    judged = [entry for group in groups.values() for entry in group]
    series = [
        judge_series(name, group, Limits(fail_over, fail_over_memory), top, dormant=is_dormant(group, judged))
        for name, group in groups.items()
    ]
    lacking = [run for run in unjudged(unrecorded, everything) if wanted is None or _is_named(run, wanted)]
    not_judged += [f"{run.name}: {run.reason}" for run in lacking]
    series.sort(key=lambda one: (not one.regression, one.dormant, one.verdict != "slower", -one.jobs[-1].start_ns))
    shown = {entry.job_id for entry in judged}
    hosts = slow_hosts([entry for entry in entries if entry.job_id in shown])
    found = Trend(
        database=str(history),
        fail_over=fail_over,
        fail_over_memory=fail_over_memory,
        regression=any(one.regression for one in series),
        not_judged=not_judged,
        series=Rows(series),
        hosts=hosts,
        findings=Rows([*map(host_finding, hosts[:_HOSTS_NAMED]), *_on_unrecorded(unrecorded)]),
        top=top,
    )
    if prometheus is not None:
        from msprof_py.history.prometheus import write_metrics

        write_metrics(Path(prometheus), series, hosts, len(not_judged))
    return found


def series_of(job: results.Job) -> Series | None:
    """The series of a job of a batch, up to that job. Of an inference engine's phases, the one that fared worst."""
    return next((series for series, _ in latest_of_each_series([job])), None)


def latest_of_each_series(jobs: Sequence[results.Job]) -> list[tuple[Series, results.Job]]:
    """Each series up to the last of these jobs in it, with that job; the worst first. A lone job is no series."""
    history = jobs[0].result.database.with_name(HISTORY_DATABASE_NAME) if jobs else None
    entries = read_history(history)[0] if history and is_of(HISTORY, history) else []
    by_digest = {job.digest: job for job in jobs}
    own = {entry.job_id for entry in entries if entry.origin.digest in by_digest}
    groups = _cut_at(grouping.by_workload(entries), own).items()
    found = [
        (judge_series(name, group, Limits(), 10), by_digest[group[-1].origin.digest])
        for name, group in groups
        if len(group) > 1
    ]
    return sorted(found, key=lambda one: (one[0].verdict == "slower", one[0].slowdown_percent or 0), reverse=True)


def _nanoseconds(since: str | None) -> int:
    if since is None:
        return 0
    try:
        moment = datetime.fromisoformat(since.strip().replace("Z", "+00:00"))
    except ValueError:
        raise UsageError(f"--since: {since!r} is not a date. Write it as 2026-12-01 or 2026-12-01T18:30.") from None
    return int(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()) * 10**9


def _locate(path: Path) -> tuple[Path, str | None, list[str]]:
    """The history; that job's folder, if `path` is one under the output folder; and why the history is behind."""
    if not path.exists():
        raise NotAProfileError(f"{path}: does not exist.")
    if path.is_file() and not is_of(CLUSTER, path):
        return path, None, _catch_up(path.parent) if path.name == HISTORY_DATABASE_NAME else []
    start = path if path.is_dir() else path.parent
    inner = Path(os.path.normpath(start.absolute()))
    for output in (start, *inner.parents):
        behind, history = _catch_up(output), output / HISTORY_DATABASE_NAME
        if os.access(history, os.F_OK):
            return history, None if output is start else inner.relative_to(output).as_posix(), behind
        if behind:
            raise ProfileError(behind[-1])
    raise NotAProfileError(
        f"{path}: has no {HISTORY_DATABASE_NAME}. Run `msprof-py batch`, and name the folder where it writes."
    )


def _catch_up(output: Path) -> list[str]:
    """A gate must not pass because `batch` was killed before it had parsed or recorded the last job."""
    cluster = output / CLUSTER_DATABASE_NAME
    if not (os.access(output, os.X_OK) and is_of(CLUSTER, cluster)):
        return []
    return list(filter(None, [refresh_batch(cluster), update_history(cluster)]))


def _is_named(run: Unrecorded, job: int | str) -> bool:
    wanted = str(job).rstrip("/")
    return run.name == wanted or Path(run.folder or run.name).is_relative_to(wanted)


def _chosen(entries: Sequence[Entry], lacking: Sequence[Unrecorded], history: Path, job: int | str) -> set[int]:
    """A name or a folder also finds a job whose dumps are gone. A number is the job's in today's cluster.db."""
    wanted = str(job).rstrip("/")
    found = [entry for entry in entries if entry.record.name == wanted]
    found = found or [entry for entry in entries if Path(entry.origin.folder).is_relative_to(wanted)]
    cluster = history.with_name(CLUSTER_DATABASE_NAME)
    if (isinstance(job, int) or (not found and wanted.isdecimal())) and is_of(CLUSTER, cluster):
        with results.open(cluster, job=job) as result:
            found = [entry for entry in entries if entry.origin.digest == result.jobs[0].digest]
    if not found and not any(_is_named(run, job) for run in lacking):
        known = listed([entry.record.name for entry in reversed(entries)], 8)
        raise UsageError(f"{history}: has no job {wanted}. Its latest jobs: {known or 'none'}.")
    return {entry.job_id for entry in found}


def _cut_at(groups: dict[str, list[Entry]], job_ids: Collection[int] | None) -> dict[str, list[Entry]]:
    """The series that hold one of the jobs, each up to the last of them."""
    if job_ids is None:
        return groups
    ends = {name: at + 1 for name, group in groups.items() for at, entry in enumerate(group) if entry.job_id in job_ids}
    return {name: groups[name][:end] for name, end in ends.items()}


def _on_unrecorded(runs: Sequence[Unrecorded]) -> list[Finding]:
    if not runs:
        return []
    text = f"The history lacks {counted(len(runs), 'job')}. {runs[-1].name}: {runs[-1].reason}"
    remedy = "Fix or delete its files, and run `batch` again."
    return [
        Finding("unrecorded", text, remedy, severity="problem", evidence={"jobs": [run.name for run in runs[-20:]]})
    ]
