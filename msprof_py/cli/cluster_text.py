"""A cluster's summary in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msprof_py.analysis.cluster_summary import ClusterSummary, JobSummary, RankTime
from msprof_py.cli.terminal import paragraph, section, table
from msprof_py.cluster.stragglers import THRESHOLD
from msprof_py.ranks import RankList
from msprof_py.scheduling.record import Note
from msprof_py.units import counted, duration, percent, size

_BRIEF_JOBS = 10


def full(summary: ClusterSummary) -> list[str]:
    top = summary.top if summary.top >= 0 else None
    lines = _notes(note for note in summary.diagnostics if note.job_id is None)[1:]
    for job in summary.jobs:
        lines += [*_heading(job, summary.steps), *_stragglers(job, top), *_hangs(job, top), *_ranks(job, top)]
        lines += [*_operators(job), *_slow_links(job, top), *_advice(job), *_left_out(job, top)]
        lines += _notes((note for note in summary.diagnostics if note.job_id == job.job_id), job)
    return lines[lines[:1] == [""] :] or [f"{summary.database} holds no jobs."]


def brief(summary: ClusterSummary) -> list[str]:
    """What `batch` prints. Jobs with stragglers come first."""
    jobs = sorted(summary.jobs, key=lambda job: not job.stragglers)
    lines = [line for job in jobs[:_BRIEF_JOBS] for line in (*_heading(job, None), *_verdict(job, summary.top))]
    return lines + (["", f"... and {counted(len(jobs) - _BRIEF_JOBS, 'more job')}"] if jobs[_BRIEF_JOBS:] else [])


def note_text(note: Note) -> str:
    return f"{note.severity}: {note.source}: {note.message} [{note.code}: {note.count:,}]"


def _ranks_text(ranks: Iterable[int]) -> str:
    return RankList.of(ranks).in_words()


def _more(items: Sequence[object], top: int | None, noun: str) -> list[str]:
    rest = len(items) - len(items[:top])
    return [f"... and {counted(rest, f'more {noun}')}; see --top or --json"] if rest else []


def _heading(job: JobSummary, steps: str | None) -> list[str]:
    hosts = {rank.hostname for rank in job.ranks} - {None}
    facts = [
        counted(job.rank_count, "rank") + (f" of {job.world_size:,}" if job.missing_ranks else ""),
        hosts and counted(len(hosts), "host"),
        job.rank_count > 0 and job.parallel_mode.replace("_", " ") + ("" if job.mode_stated else " (inferred)"),
        job.collectives and f"{counted(job.collectives, 'collective')} matched",
        steps and f"steps {steps} only",
    ]
    name = "" if job.name == "." else f" ({job.name})"
    return ["", f"Job {job.job_id}{name}: {', '.join(str(fact) for fact in facts if fact)}"]


def _verdict(job: JobSummary, top: int | None) -> list[str]:
    if not job.stragglers:
        if any(rank.wait_ns is not None for rank in job.ranks):
            return paragraph(f"No stragglers: no rank stands out by costing its peers {THRESHOLD:.0%} of the run.")
        return paragraph("No collectives match across ranks, so nobody is named.") if len(job.ranks) > 1 else []
    lines = []
    for host in job.hosts[:top] if len({rank.hostname for rank in job.ranks}) > 1 else ():
        if len(host.stragglers) > 1:
            share = f"{len(host.stragglers)} of its {counted(host.ranks, 'rank')}"
            lines += paragraph(
                f"Host {host.hostname} has {share} among the stragglers: {_ranks_text(host.stragglers)}."
            )
    for rank in job.stragglers[:top]:
        where = f" on {rank.hostname}" if rank.hostname else ""
        lines += paragraph(
            f"Rank {rank.rank_id}{where} kept its peers waiting {duration(rank.delay_ns)}, {percent(rank.share)} of "
            f"the run, in {counted(rank.collectives, 'collective')}."
        )
        lines += paragraph(rank.reason, "    ")
        if held_up := RankList.parse(rank.held_up):
            lines += paragraph(f"Late only from waiting for it: {held_up.in_words()}.", "    ")
    return lines + [f"  {line}" for line in _more(job.stragglers, top, "straggler")]


def _stragglers(job: JobSummary, top: int | None) -> list[str]:
    lines = _verdict(job, None if top is None else (top + 2) // 3)
    return ["", "Stragglers", *lines] if job.stragglers else lines


def _hangs(job: JobSummary, top: int | None) -> list[str]:
    places = defaultdict(list)
    for hang in job.hangs:
        places[hang.last_finished, hang.first_unfinished].append(hang.rank_id)
    # The odd ones out come first: a rank that never launched what the others wait in is the likely cause.
    rows = [
        (_ranks_text(ranks), finished or "-", unfinished or "none launched")
        for (finished, unfinished), ranks in sorted(places.items(), key=lambda at: (bool(at[0][1]), len(at[1])))
    ]
    lines = table(("", "last finished", "first unfinished"), rows[:top], "<<<") + _more(rows, top, "row")
    return section("Communication that never finished: the job hung, or its capture stopped", lines) if rows else []


def _ranks(job: JobSummary, top: int | None) -> list[str]:
    if not job.ranks:
        return []
    shown, title = job.ranks, "Ranks"
    if top is not None and len(shown) > top:
        by_own_time = sorted(shown, key=lambda rank: (rank.delay_ns or 0, rank.compute_ns), reverse=True)
        shown, title = by_own_time[:top], f"Ranks: the {top} of {len(shown):,} that cost their peers most"
    header = ["rank", "host", "time", "mean step", "compute", "exposed comm.", "idle", "bubble", "waited", "caused"]
    rows = [[rank.rank_id, rank.hostname or "-", *_times([rank])] for rank in shown]
    rows += [["mean", "", *_times(job.ranks)]] if len(job.ranks) > 1 else []
    has_waits = any(rank.wait_ns is not None for rank in job.ranks)
    keep = [True, any(rank.hostname for rank in job.ranks), *[True] * 5, any(rank.bubble_ns for rank in job.ranks)]
    columns = [index for index, kept in enumerate([*keep, has_waits, has_waits]) if kept]
    align = "".join("<" if index == 1 else ">" for index in columns)
    return section(title, table([header[at] for at in columns], ([row[at] for at in columns] for row in rows), align))


def _times(ranks: Sequence[RankTime]) -> list[str]:
    def mean(name: str) -> float:
        return sum(getattr(rank, name) or 0 for rank in ranks) / len(ranks)

    span = mean("span_ns")
    shares = (percent(mean(name), span) for name in ("compute_ns", "exposed_communication_ns", "free_ns", "bubble_ns"))
    return [duration(span), duration(mean("mean_step_ns")), *shares, *map(duration, map(mean, ("wait_ns", "delay_ns")))]


def _operators(job: JobSummary) -> list[str]:
    rows = [
        (op.name, op.task_type, *map(duration, (op.min_ns, op.mean_ns, op.max_ns)), op.slowest_rank)
        for op in job.operators
    ]
    header = ("operator", "runs on", "least", "mean", "most", "on rank")
    return section("Top operators, by total time on a rank", table(header, rows, "<<>>>>")) if rows else []


def _slow_links(job: JobSummary, top: int | None) -> list[str]:
    rows = [
        (
            link.src_rank,
            "?" if link.dst_rank is None else link.dst_rank,
            link.transport,
            size(link.bytes),
            *(f"{speed:.1f} GB/s" for speed in (link.bandwidth_gbps, link.typical_gbps)),
        )
        for link in job.slow_links
    ]
    lines = table(("from", "to", "transport", "moved", "bandwidth", "typical"), rows[:top], ">><>>>")
    return section("Slow links, over the whole run", lines + _more(rows, top, "link")) if rows else []


def _advice(job: JobSummary) -> list[str]:
    lines = [line for advice in job.advice for line in paragraph(advice.message)]
    if job.stragglers and any(advice.code != "well_split" for advice in job.advice):
        lines += paragraph("These figures include the waiting for the stragglers, so mend those first.")
    return ["", "Advice", *lines] if lines else []


def _left_out(job: JobSummary, top: int | None) -> list[str]:
    rows = [row for row in job.left_out if row.status != "conflict"]  # those are among the diagnostics
    lines = [line for row in rows[:top] for line in paragraph(f"{row.status}: {row.message}")]
    return ["", "Left out", *lines, *(f"  {line}" for line in _more(rows, top, "project"))] if rows else []


def _notes(notes: Iterable[Note], job: JobSummary | None = None) -> list[str]:
    by_code = defaultdict(list)
    for note in notes:
        by_code[note.code].append(note)
    texts = [
        note_text(first) + (f" The same for {len(others):,} more." if others else "")
        for first, *others in by_code.values()
    ]
    if job and job.ranks_with_warnings:
        texts.append(f"warning: {_ranks_text(job.ranks_with_warnings)}: see the warnings in each project's summary.")
    return ["", "Diagnostics", *(line for text in texts for line in paragraph(text))] if texts else []
