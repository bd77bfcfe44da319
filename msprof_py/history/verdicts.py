"""The verdict on one series of jobs, and on the hosts that hold jobs up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from itertools import groupby, pairwise
from statistics import median
from typing import Literal

import msgspec

from msprof_py.findings import Finding
from msprof_py.history.changes import Cause, Changes
from msprof_py.history.compare import compare
from msprof_py.history.database import Entry
from msprof_py.history.levels import LASTING, LEAST_JOBS, Judgement, judge
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import Record, SlowRank, typical
from msprof_py.ranks import RankList
from msprof_py.shown import Rows
from msprof_py.units import counted, duration, percent

_DORMANT_NS = 14 * 86_400 * 10**9
_JOBS_COMPARED = 10
_LEAST_SHIFT = 0.02


class Point(msgspec.Struct):
    """One job. Compute, exposed communication and free time add up to the step."""

    name: str
    start_ns: int
    step_ns: int
    spread_ns: int
    compute_ns: int
    exposed_communication_ns: int
    free_ns: int
    mfu: float | None
    memory_peak_bytes: int | None
    stragglers: list[SlowRank]


class LastingChange(msgspec.Struct):
    job: str
    """The first job on the new level."""
    start_ns: int
    before_ns: int
    after_ns: int
    percent: float
    jobs: int
    """How many jobs lie on the new level."""
    causes: list[Cause]


class Series(msgspec.Struct, kw_only=True):
    name: str
    verdict: Literal["slower", "faster", "unchanged", "straggler", "too_short"]
    """On the latest job. `straggler`: it is slower, but only because a rank held it up, as it did not before."""
    regression: bool = False
    """True if the latest job fails the gate."""
    dormant: bool = False
    """True if the series has had no job for a long time, so that it cannot fail the gate."""
    baseline_ns: int | None = None
    baseline_jobs: int = 0
    noise_ns: int | None = None
    slowdown_percent: float | None = None
    """The latest job against the baseline, without the time lost to a passing straggler."""
    findings: list[Finding] = []
    lasting_changes: list[LastingChange] = []
    changes: Changes | None = None
    """What `diff` would say of the baseline (A) and the latest job (B). Null if that job is unchanged."""
    jobs: list[Point]
    """The oldest first."""


class SlowHost(msgspec.Struct):
    hostname: str
    jobs: int
    """In how many jobs one of its ranks was a straggler."""
    ranks: list[int]
    causes: list[str]
    share: float
    """The median share of a run that it cost."""
    last_job: str
    last_start_ns: int


def date(time_ns: int) -> str:
    return f"{datetime.fromtimestamp(time_ns // 10**9, timezone.utc):%Y-%m-%d %H:%M}"


def judge_series(name: str, entries: Sequence[Entry], now_ns: int, fail_over: float | None, top: int) -> Series:
    """`now_ns` is when the newest job of any series began."""
    records, series = (
        [e.record for e in entries],
        Series(name=name, verdict="too_short", jobs=Rows(map(_point, entries))),
    )
    pauses = [b.start_ns - a.start_ns for a, b in pairwise(series.jobs)] or [0]
    series.dormant = now_ns - series.jobs[-1].start_ns > max(_DORMANT_NS, 3 * median(pauses))
    if len(entries) < LEAST_JOBS:
        text = f"This series has {counted(len(entries), 'job')}, too few to judge, so it passes. It needs {LEAST_JOBS}."
        series.findings = [Finding("too_short", text, "")]
        return series
    least_share = SMALLEST_CHANGE if fail_over is None else min(SMALLEST_CHANGE, fail_over / 100)
    times = _judged_times(records)
    found = judge(times, least_share)
    series.verdict, series.baseline_jobs = found.verdict, len(found.baseline)
    series.baseline_ns, series.noise_ns = round(found.baseline_ns), round(found.noise_ns)
    series.slowdown_percent = slowdown = round(100 * (times[-1] / (found.baseline_ns or 1) - 1), 6)
    least_ns = max(found.noise_ns, least_share * found.baseline_ns)
    if found.verdict != "slower" and records[-1].step_ns - found.baseline_ns > least_ns:
        series.verdict = "straggler"
    series.regression = series.verdict == "slower" and not series.dormant and slowdown > _limit(fail_over)
    if series.verdict != "unchanged":
        baseline = _usual(records, times, found.baseline)
        series.changes = compare(baseline, records[-1], top=top, noise_ns=found.noise_ns, least_share=least_share)
    series.lasting_changes = Rows(_lasting_changes(entries, times, found))
    series.findings = Rows(_findings(series, records[-1], times[-1], fail_over))
    return series


def _limit(fail_over: float | None) -> float:
    return float("inf") if fail_over is None else fail_over


def _point(entry: Entry) -> Point:
    record = entry.record
    parts = record.parts["compute"], record.parts["exposed_communication"], record.parts["free"]
    times = entry.origin.start_ns, record.step_ns, record.spread_ns
    return Point(record.name, *times, *parts, record.mfu, record.memory_peak_bytes, record.stragglers)


def _judged_times(records: Sequence[Record]) -> list[int]:
    """A host that has a bad night is no regression, so its delay is left out. One that stays slow is."""

    def culprit(record: Record) -> object:
        return next((rank.hostname or rank.rank_id for rank in record.stragglers), None)

    runs = [list(run) for _, run in groupby(records, culprit)]
    return [job.step_ns if len(run) >= LASTING else job.undisturbed_step_ns for run in runs for job in run]


def _usual(records: Sequence[Record], times: Sequence[int], places: Sequence[int]) -> Record:
    undisturbed = [place for place in places if records[place].step_ns == times[place]]
    return typical([records[place] for place in undisturbed or places])


def _lasting_changes(entries: Sequence[Entry], times: Sequence[int], found: Judgement) -> Iterator[LastingChange]:
    records = [entry.record for entry in entries]
    for before, after in pairwise(found.levels):
        old_ns, new_ns = (round(median(times[place] for place in level)) for level in (before, after))
        if abs(new_ns - old_ns) > _LEAST_SHIFT * old_ns > 0:
            sides = _usual(records, times, before[-_JOBS_COMPARED:]), _usual(records, times, after[:_JOBS_COMPARED])
            first, growth = entries[after[0]], round(100 * (new_ns / old_ns - 1), 6)
            causes = compare(*sides, top=0, noise_ns=0).causes
            yield LastingChange(first.record.name, first.origin.start_ns, old_ns, new_ns, growth, len(after), causes)


def _findings(series: Series, latest: Record, judged_ns: int, fail_over: float | None) -> Iterator[Finding]:
    baseline_ns, noise_ns = series.baseline_ns or 1, series.noise_ns or 0
    step_ns = latest.step_ns if series.verdict == "straggler" else judged_ns
    without = " without a straggler's delay," * (step_ns != latest.step_ns)
    against = (
        f"a step takes {duration(step_ns)}{without} against {duration(baseline_ns)}, the median of "
        f"{counted(series.baseline_jobs, 'earlier job')}"
    )
    if series.verdict == "straggler":
        worst = latest.stragglers[0]
        text = (
            f"{latest.name} is {percent(latest.step_ns - baseline_ns, baseline_ns)} slower, but only because rank "
            f"{worst.rank_id}{f' on {worst.hostname}' * bool(worst.hostname)} held it up: {against}."
        )
        remedy = f"Check that machine. This counts as a regression once it has happened in {LASTING} jobs in a row."
        yield Finding("passing_straggler", text, remedy, ranks=[rank.rank_id for rank in latest.stragglers])
    elif series.verdict != "unchanged":
        text = f"{latest.name} is {abs(series.slowdown_percent or 0):.1f}% {series.verdict}: {against}."
        is_slower = series.verdict == "slower"
        yield Finding(
            "regression" if is_slower else "improvement", text, "", severity="problem" if is_slower else "note"
        )
    for change in series.lasting_changes[-1:]:
        text = (
            f"A lasting change began with {change.job} ({date(change.start_ns)} UTC): the step went from "
            f"{duration(change.before_ns)} to {duration(change.after_ns)} ({change.percent:+.1f}%) and stayed there "
            f"for {counted(change.jobs, 'job')}."
        )
        yield Finding("lasting_change", " ".join([text, *(cause.text for cause in change.causes[:1])]), "")
    if 100 * noise_ns / baseline_ns > _limit(fail_over) and series.verdict != "slower":
        text = (
            f"The jobs vary so much that the gate sees no slowdown below {percent(noise_ns, baseline_ns)} in one job."
        )
        yield Finding("noisy_series", text, "Capture more steps, on the same machines each time.")
    if series.dormant:
        text = f"This series has had no job since {date(series.jobs[-1].start_ns)} UTC, so it cannot fail the gate."
        yield Finding("dormant", text, "")


def slow_hosts(entries: Sequence[Entry]) -> Rows[SlowHost]:
    """Those that were stragglers in two jobs or more, the most often first."""
    by_host: dict[str, dict[int, tuple[Entry, list[SlowRank]]]] = defaultdict(dict)
    for entry in entries:
        for rank in entry.record.stragglers:
            if rank.hostname:
                by_host[rank.hostname].setdefault(entry.job_id, (entry, []))[1].append(rank)
    hosts = []
    for hostname, jobs in by_host.items():
        last, ranks = [*jobs.values()][-1][0], [rank for _, found in jobs.values() for rank in found]
        ids, causes = sorted({rank.rank_id for rank in ranks}), sorted({rank.cause for rank in ranks})
        share = median(found[0].share for _, found in jobs.values())
        hosts.append(SlowHost(hostname, len(jobs), ids, causes, share, last.record.name, last.origin.start_ns))
    return Rows(sorted((host for host in hosts if host.jobs > 1), key=lambda host: (-host.jobs, host.hostname)))


def host_finding(host: SlowHost) -> Finding:
    text = (
        f"{host.hostname} was a straggler in {counted(host.jobs, 'job')}, last in {host.last_job}. It ran "
        f"{RankList.of(host.ranks).in_words()}, and typically cost {percent(host.share)} of the run."
    )
    remedy = "Check its devices, cooling and links, or keep jobs off it."
    return Finding("slow_host", text, remedy, severity="problem", ranks=host.ranks, section="hosts")
