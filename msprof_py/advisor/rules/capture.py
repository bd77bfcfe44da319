"""Rules on the capture itself: whether its figures can be trusted, and what stands out in it."""

from collections.abc import Iterator

from msprof_py.advisor import Case, Finding, rule
from msprof_py.diagnostics import catalogue
from msprof_py.results.across_ranks import hangs
from msprof_py.results.capture import Diagnostic, capture
from msprof_py.results.layout import unusable_projects
from msprof_py.results.work import host_times
from msprof_py.units import counted, duration, percent, shortened
from msprof_py.vocabulary.ranks import RankList

_NO_DOUBT = ("missing_ranks", "rank_conflict", "unread_output")
"""Warnings that have a finding of their own, or that concern another capture."""


@rule(brief=True, needs_steps=False)
def lost_data(case: Case) -> Iterator[Finding]:
    warnings = [note for note in case.warnings if note.code not in _NO_DOUBT]
    is_partial = not case.brief and capture(case.rank).partial
    if not warnings and not is_partial:
        return
    known = catalogue()
    warnings.sort(key=lambda note: not (note.code in known and known[note.code].loses_work))
    cause = "The capture was cut short, so figures may be off." if is_partial else "Some figures may be off."
    quoted = [_quoted(note) for note in warnings[:2]]
    more = [f"`summary` lists {counted(len(warnings) - 2, 'more warning')}."] * (len(warnings) > 2)
    more += ["Most steps are affected, so no gain is predicted."] * case.has_lost_work
    remedies = dict.fromkeys(known[note.code].remedy for note in warnings[:2] if note.code in known)
    yield Finding(
        "lost_data",
        " ".join([cause, *quoted, *more]),
        " ".join(remedies) or "Capture again, and let the profiler stop by itself.",
        severity="problem" if is_partial or case.has_lost_work else "note",
        evidence={"warnings": list(dict.fromkeys(note.code for note in warnings))},
        section="diagnostics",
    )


def _quoted(note: Diagnostic) -> str:
    return f"{shortened(note.message, 400).removesuffix('.')} ({shortened(note.source, 120)}: {note.count:,})."


@rule(brief=True, needs_steps=False)
def left_out(case: Case) -> Iterator[Finding]:
    if projects := unusable_projects(case.job):
        first = projects[0]
        yield Finding(
            "left_out",
            f"No figure includes {counted(len(projects), 'project')} that could not be used. "
            f"{shortened(first.project)} ({first.status}): {shortened(first.message or '', 300)}",
            "Repair or fetch those files again, then run `batch` again.",
            severity="problem",
            ranks=sorted({project.rank_id for project in projects if project.rank_id is not None}),
            section="left-out",
        )


@rule(brief=True, needs_steps=False)
def unfinished(case: Case) -> Iterator[Finding]:
    places = hangs(case.job)
    if stuck := [place for place in places if place.first_unfinished]:
        absent = [place.rank_id for place in places if not place.first_unfinished]
        where = f" on {RankList.of(place.rank_id for place in stuck).in_words()}" * (len(places) > 1)
        never_came = f" Nothing further was launched on {RankList.of(absent).in_words()}." * bool(absent)
        yield Finding(
            "unfinished",
            f"Communication did not finish{where}. The first such op is {shortened(str(stuck[0].first_unfinished))}. "
            f"Either the job hung there, or the capture ended first.{never_came}",
            "If the job hung, look at the ranks that never launched that op. If not, synchronize the device before "
            "the profiler stops.",
            severity="problem",
            ranks=absent,
            section="hangs",
        )


@rule()
def mostly_set_up(case: Case) -> Iterator[Finding]:
    step = case.job.step
    if case.is_one_shot and step and step.free_ns - step.memory_ns > step.period_ns / 2 and not case.has_lost_work:
        count = round(case.replay.per_step(case.replay.tasks.category == "compute"))
        held = f"{counted(count, 'kernel')}, of {duration(step.compute_ns)} in all" if count else "no kernel"
        yield Finding(
            "mostly_set_up",
            f"These {duration(step.period_ns)} hold {held}. The rest is probably start-up, such as loading and "
            "compiling, so the host is not judged.",
            "To tune a kernel, see `efficiency`. To time a program, capture several steps after its warm-up.",
            section="step",
        )


@rule(brief=True)
def heaviest_on_the_host(case: Case) -> Iterator[Finding]:
    for top in host_times(case.job, top=1) if case.on_host and not case.brief else ():
        yield Finding(
            "heaviest",
            f"The capture has no device work, so most rules do not apply. On the host, {shortened(top.name)} takes the "
            f"most: {percent(top.share)} of the spans' self time ({duration(top.self_ns)} in all).",
            "See the others with `summary`. If the job does use a device, capture its activity too.",
            section="host-spans",
        )
