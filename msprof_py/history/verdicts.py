"""The verdict on one series of jobs, and on the hosts that hold jobs up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import Literal, NamedTuple

import msgspec

from msprof_py.history.changes import Cause, Changes
from msprof_py.history.compare import by_load, compare, load_caveats
from msprof_py.history.database import Entry
from msprof_py.history.gate import newest_out_of_order
from msprof_py.history.levels import LASTING, LEAST_JOBS, judge
from msprof_py.history.noise import SMALLEST_CHANGE
from msprof_py.history.record import Record, SlowRank, step_of, typical
from msprof_py.units import counted, date, duration, listed, percent, size
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows

_JOBS_COMPARED = 10
_LEAST_SHIFT = 0.02
_BAD_NIGHTS = 5
"""Stragglers in so many jobs in a row are no bad luck, whichever ranks and hosts they are."""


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
    phase: str | None = None
    """Each phase of an inference engine is a series of its own."""
    verdict: Literal["slower", "faster", "unchanged", "straggler", "too_short"]
    """On the latest job. `straggler`: it is slower, but a rank that was not slow before may account for all of that."""
    regression: bool = False
    """True if the latest job fails the gate."""
    dormant: bool = False
    """True if the series has had no job for a long time, so that it cannot fail the gate."""
    baseline_ns: int | None = None
    baseline_jobs: int = 0
    noise_ns: int | None = None
    slowdown_percent: float | None = None
    """The latest job against the baseline, without what a passing straggler may account for."""
    memory_growth_percent: float | None = None
    """The latest job's memory peak against the baseline's."""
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
    """The most that it can have cost, as a share of the step: the median over those jobs."""
    last_job: str
    last_start_ns: int


class Limits(NamedTuple):
    """Percentages by which the step and the memory peak may grow. None is no limit."""

    step: float | None = None
    memory: float | None = None


def judge_series(name: str, entries: Sequence[Entry], limits: Limits, top: int, *, dormant: bool = False) -> Series:
    """The verdict on the last of the entries, or on a job that came after it and fails the gate."""
    series = _judge_last(name, entries, limits, top, dormant)
    for jobs in () if series.regression else newest_out_of_order(entries):
        if (other := _judge_last(name, jobs, limits, top, dormant)).regression:
            text = (
                f"{other.jobs[-1].name} came with the last run of `batch`, but its clock says "
                f"{date(other.jobs[-1].start_ns)} UTC. It may be the newest, so it is judged too."
            )
            other.findings.append(Finding("out_of_order", text, "Check the clock of its machines."))
            return other
    return series


def _judge_last(name: str, entries: Sequence[Entry], limits: Limits, top: int, dormant: bool) -> Series:
    fail_over = limits.step
    records = [entry.record.without_set_up() for entry in entries]
    latest, last = records[-1], len(records) - 1
    series = Series(name=name, phase=latest.phase, verdict="too_short", jobs=Rows(map(_point, entries)))
    series.dormant = dormant
    if len(entries) < LEAST_JOBS:
        text = f"This series has {counted(len(entries), 'job')}, too few to judge, so it passes. It needs {LEAST_JOBS}."
        series.findings = [Finding("too_short", text, "")]
        return series
    # What a job would have taken without its straggler is a guess, so it is no part of the baseline or of the noise.
    held_up = _held_up(records)
    places = [*(place for place in range(last) if place not in held_up), last]
    if len(places) <= LASTING:
        text = (
            f"Stragglers held up all but {len(places) - 1} of the {last} earlier jobs. That leaves too few to judge "
            f"by, so this series passes. It needs {LASTING}."
        )
        series.findings = [Finding("too_short", text, "")]
        return series
    least_share = SMALLEST_CHANGE if fail_over is None else min(SMALLEST_CHANGE, fail_over / 100)
    times = {
        place: records[place].undisturbed_step_ns if place in held_up else records[place].step_ns for place in places
    }
    found = judge(list(times.values()), least_share)
    baseline = typical([records[places[at]] for at in found.baseline])
    series.baseline_ns, series.noise_ns = round(found.baseline_ns), round(found.noise_ns)
    series.baseline_jobs = len(found.baseline)
    # The step without a straggler lies between the two times. Only what holds for all of that range is claimed.
    judged_ns = min(max(series.baseline_ns, times[last]), latest.step_ns)
    series.slowdown_percent = slowdown = round(100 * (judged_ns / (found.baseline_ns or 1) - 1), 6)
    least_ns = max(found.noise_ns, least_share * found.baseline_ns) + by_load(baseline, latest)
    if abs(judged_ns - found.baseline_ns) > least_ns:
        series.verdict = "slower" if slowdown > 0 else "faster"
    else:
        series.verdict = "straggler" if latest.step_ns - found.baseline_ns > least_ns else "unchanged"
    series.regression = series.verdict == "slower" and not series.dormant and slowdown > _limit(fail_over)
    if series.verdict != "unchanged":
        series.changes = compare(baseline, latest, top=top, noise_ns=found.noise_ns, least_share=least_share)
    levels = [[places[at] for at in level] for level in found.levels]
    series.lasting_changes = Rows(_lasting_changes(entries, levels, held_up))
    series.findings = Rows([*_findings(series, latest, judged_ns, fail_over), *load_caveats(baseline, latest)])
    series.findings += workload_changes(baseline, latest)
    _judge_memory(series, baseline, latest, limits.memory)
    return series


def _judge_memory(series: Series, baseline: Record, latest: Record, limit: float | None) -> None:
    before, now = baseline.memory_peak_bytes, latest.memory_peak_bytes
    if before and now:
        series.memory_growth_percent = growth = round(100 * (now / before - 1), 6)
        text = f"The memory peak of {latest.name} is {size(now)} against {size(before)}, {growth:.1f}% more."
        fails = growth > _limit(limit)
    else:
        text = f"{latest.name} has no memory peak on record, though the jobs before it have, so it cannot pass."
        fails = bool(before) and limit is not None
    if fails and not series.dormant:
        series.regression = True
        remedy = "Run `msprof-py diff` on it and an earlier job to see what grew."
        series.findings.append(Finding("memory_regression", text, remedy, severity="problem"))


def workload_changes(baseline: Record, latest: Record) -> list[Finding]:
    facts = {"number of ranks": "world_size", "chip": "chip", "kind of step": "marked", "set of shapes": "shapes"}
    pairs = {label: (getattr(baseline, name), getattr(latest, name)) for label, name in facts.items()}
    changed = [label for label, (old, new) in pairs.items() if None not in (old, new) and old != new]
    text = f"{latest.name} took this series' place in its folder, with another {listed(changed)}."
    remedy = "If that is meant, accept it by giving its date to --since."
    return [Finding("workload_changed", text, remedy)] if changed else []


def _limit(fail_over: float | None) -> float:
    return float("inf") if fail_over is None else fail_over


def _point(entry: Entry) -> Point:
    record = entry.record
    parts = record.parts["compute"], record.parts["exposed_communication"], record.parts["free"]
    times = entry.origin.start_ns, record.step_ns, record.spread_ns
    return Point(record.name, *times, *parts, record.mfu, record.memory_peak_bytes, record.stragglers)


def _held_up(records: Sequence[Record]) -> set[int]:
    """The places of the jobs that a passing straggler made longer.

    A bad night is no regression. A host that stays slow is one, and so is a rank that is slow on whatever host it runs.
    """
    names = [{name for rank in record.stragglers for name in (rank.hostname, rank.rank_id)} for record in records]
    staying: list[set[object]] = [set() for _ in records]
    for start in range(len(records) - LASTING + 1):
        for own in staying[start : start + LASTING]:
            own |= set.intersection(*names[start : start + LASTING]) - {None}

    def is_held_up(place: int) -> bool:
        record = records[place]
        is_passing = any(not {rank.hostname, rank.rank_id} & staying[place] for rank in record.stragglers)
        return is_passing and record.undisturbed_step_ns < (1 - SMALLEST_CHANGE) * record.step_ns

    runs = [list(run) for is_bad, run in groupby(range(len(records)), is_held_up) if is_bad]
    return {place for run in runs if len(run) < _BAD_NIGHTS for place in run}


def _lasting_changes(entries: Sequence[Entry], levels: list[list[int]], held_up: set[int]) -> Iterator[LastingChange]:
    records = [entry.record.without_set_up() for entry in entries]
    for before, after in pairwise(levels):
        old = [records[place] for place in before]
        new = [records[place] for place in after if place not in held_up]
        old_ns, new_ns = (round(median(record.step_ns for record in level)) for level in (old, new))
        if abs(new_ns - old_ns) > _LEAST_SHIFT * old_ns > 0:
            start = after[0]
            while start - 1 in held_up and _is_surely_nearer(records[start - 1], new_ns, old_ns):
                start -= 1
            first, growth = entries[start], round(100 * (new_ns / old_ns - 1), 6)
            jobs = len(new) + sum(start <= place <= after[-1] for place in held_up)
            causes = compare(typical(old[-_JOBS_COMPARED:]), typical(new[:_JOBS_COMPARED]), top=0, noise_ns=0).causes
            yield LastingChange(first.record.name, first.origin.start_ns, old_ns, new_ns, growth, jobs, causes)


def _is_surely_nearer(record: Record, level_ns: int, other_ns: int) -> bool:
    return all(abs(time - level_ns) < abs(time - other_ns) for time in (record.undisturbed_step_ns, record.step_ns))


def _findings(series: Series, latest: Record, judged_ns: int, fail_over: float | None) -> Iterator[Finding]:
    baseline_ns, noise_ns = series.baseline_ns or 1, series.noise_ns or 0
    step_ns = latest.step_ns if series.verdict == "straggler" else judged_ns
    is_bound = step_ns != latest.step_ns
    time = f"at least {duration(step_ns)} without its straggler ({duration(latest.step_ns)} with it),"
    against = (
        f"a {step_of(latest.phase)} takes {time if is_bound else duration(step_ns)} against {duration(baseline_ns)}, "
        f"the median of {counted(series.baseline_jobs, 'earlier job')}"
    )
    if series.verdict == "straggler":
        worst = max(latest.stragglers, key=lambda rank: rank.cost_ns)
        text = (
            f"{latest.name} is {percent(latest.step_ns - baseline_ns, baseline_ns)} slower: {against}. "
            f"Rank {worst.rank_id}{f' on {worst.hostname}' * bool(worst.hostname)} held it up by about "
            f"{duration(worst.cost_ns)} a step, which may account for that."
        )
        remedy = f"Check that machine. If that rank or host is slow in {LASTING} jobs in a row, it is a regression."
        yield Finding("passing_straggler", text, remedy, ranks=[rank.rank_id for rank in latest.stragglers])
    elif series.verdict != "unchanged":
        change = f"{'at least ' * is_bound}{abs(series.slowdown_percent or 0):.1f}%"
        text = f"{latest.name} is {change} {series.verdict}: {against}."
        is_slower = series.verdict == "slower"
        yield Finding(
            "regression" if is_slower else "improvement", text, "", severity="problem" if is_slower else "note"
        )
    for shift in series.lasting_changes[-1:]:
        text = (
            f"A lasting change began with {shift.job} ({date(shift.start_ns)} UTC): the step went from "
            f"{duration(shift.before_ns)} to {duration(shift.after_ns)} ({shift.percent:+.1f}%) and stayed there "
            f"for {counted(shift.jobs, 'job')}."
        )
        yield Finding("lasting_change", " ".join([text, *(cause.text for cause in shift.causes[:1])]), "")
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
    by_host: dict[str, dict[tuple[str, int], tuple[Entry, list[SlowRank]]]] = defaultdict(dict)
    for entry in entries:
        job = entry.origin.digest, entry.origin.start_ns  # the same for each of its phases
        for rank in entry.record.stragglers:
            if rank.hostname:
                by_host[rank.hostname].setdefault(job, (entry, []))[1].append(rank)
    hosts = []
    for hostname, jobs in by_host.items():
        last, ranks = [*jobs.values()][-1][0], [rank for _, found in jobs.values() for rank in found]
        ids, causes = sorted({rank.rank_id for rank in ranks}), sorted({rank.cause for rank in ranks})
        share = median(_cost(entry.record, hostname) for entry, _ in jobs.values())
        hosts.append(SlowHost(hostname, len(jobs), ids, causes, share, last.record.name, last.origin.start_ns))
    return Rows(sorted((host for host in hosts if host.jobs > 1), key=lambda host: (-host.jobs, host.hostname)))


def _cost(record: Record, hostname: str) -> float:
    return max(rank.cost_ns for rank in record.stragglers if rank.hostname == hostname) / (record.mean_step_ns or 1)


def host_finding(host: SlowHost) -> Finding:
    text = (
        f"{host.hostname} was a straggler in {counted(host.jobs, 'job')}, last in {host.last_job}. It ran "
        f"{RankList.of(host.ranks).in_words()}, and typically cost up to {percent(host.share)} of the step."
    )
    remedy = "Check its devices, cooling and links, or keep jobs off it."
    return Finding("slow_host", text, remedy, severity="problem", ranks=host.ranks, section="hosts")
