"""The critical path of a step, as it is or as a change would leave it."""

from msprof_py.answers.replay import CriticalPath, JobPath, JobPrediction, Prediction, Replayed
from msprof_py.present.document import Chapter, Document, Section, Shares, Table, Text, section
from msprof_py.present.pages import job_title
from msprof_py.units import counted, duration, listed, percent, shortened, whole

_KINDS = {
    "compute": ("Compute", "kernels"),
    "transfer": ("Transfers", "collectives, sends and receives, once all ranks have arrived"),
    "copy": ("Copies", ""),
    "host": ("Host", "the device has to wait for this work"),
    "other": ("Other tasks", "events and the like"),
    "wait": ("Waiting", "for ranks that are absent"),
    "margin": ("Start-up, tear-down", "before the first and after the last work; no change affects them"),
    "unexplained": ("Unexplained", "idle for no recorded reason"),
}
_TRANSFERS_OR_WAITS = ("Communication", "transfers, and any waiting for ranks that are absent")
_RANKS_SHOWN = 6


def page(answer: CriticalPath | Prediction) -> Document:
    jobs: list[JobPath | JobPrediction] = [*answer.jobs]
    return Document(answer.name, [_chapter(answer, job) for job in jobs])


def _chapter(answer: CriticalPath | Prediction, job: JobPath | JobPrediction) -> Chapter:
    title = job_title(answer.name, job.job_id, job.name, len(answer.jobs))
    step = "a step" if job.marked else "the run"
    takes = job.step_ns is not None and f"{step} takes {duration(job.step_ns)}"
    verdict, heading = None, f"What sets the length of {step}"
    if isinstance(answer, Prediction) and isinstance(job, JobPrediction):
        verdict, heading = _verdict(answer.changes, job, step), "What would limit it then"
    sections = [section("prediction", "", verdict), _path(job, heading), _trust(job)]
    return Chapter(title, [takes, answer.selection and f"{answer.selection} only"], sections)


def _verdict(changes: list[str], job: JobPrediction, step: str) -> Text | None:
    before, after = job.step_ns, job.predicted_step_ns
    if before is None or after is None:
        return None
    change = f"{duration(abs(before - after))} {'less' if after < before else 'more'}"
    effect = f"{change} ({percent(abs(before - after), before)})" if abs(before - after) > before / 2000 else "as now"
    doubt = "" if job.reliable else " This is unreliable; see below."
    made = listed(changes, len(changes)) or "no change"
    return Text(f"With {made}, {step} would take {duration(after)}: {effect}.{doubt}", strong=True)


def _path(job: Replayed, heading: str) -> Section | None:
    if not (total := sum(job.kinds_ns.values())):
        return None
    labels = _KINDS | ({"transfer": _TRANSFERS_OR_WAITS} if job.transfers_include_waits else {})
    kinds = [(name, job.kinds_ns.get(kind, 0), remark) for kind, (name, remark) in labels.items()]
    several = job.replayed_ranks > 1
    limits = Table.of(
        {"Work on the path": None, "Kind": None, "Ranks": None, "Times": whole, "Time": duration, "Share": percent},
        (
            (shortened(part.name), part.kind, part.ranks if several else None, part.count, part.ns, part.ns / total)
            for part in job.limits
            if part.ns > total / 500
        ),
    )
    by_rank = sorted(job.ranks_ns.items(), key=lambda rank: -rank[1])
    visits = listed([f"rank {rank} ({percent(ns, total)})" for rank, ns in by_rank], _RANKS_SHOWN)
    route = Text(f"The path runs through {visits}.") if several else None
    has_host = any(part.kind == "host" and part.ns > total / 500 for part in job.limits)
    own_time = Text("A host span's time leaves out that of the spans inside it.", quiet=True) if has_host else None
    return section("path", heading, Shares([kind for kind in kinds if kind[1] > total / 2000]), route, limits, own_time)


def _trust(job: Replayed) -> Section | None:
    check = None
    if job.error is not None and job.unexplained_share is not None:
        steps = counted(len(job.replayed_steps), "step") if job.marked else "the run"
        check = Text(
            f"Replayed: {steps} of {counted(job.replayed_ranks, 'rank')}. The model cannot explain "
            f"{percent(job.unexplained_share)} of the recorded time. With all unexplained gaps taken out, "
            f"the replay is {percent(abs(job.error))} off.",
            quiet=True,
        )
    return section("caveats", "How far to trust this", check, *map(Text, job.caveats))
