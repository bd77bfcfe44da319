"""What `critical-path` and `whatif` share: a replayed job's record, and its sections."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from msprof_py.analyses._answer import JobAnswer, about_job
from msprof_py.analysis.replay import CannotTell, Replay
from msprof_py.analysis.replay.trust import MOST_ERROR
from msprof_py.arrays import Frame, encode, group_by
from msprof_py.present.document import Section, Shares, Table, Text, section
from msprof_py.results import Result
from msprof_py.units import counted, duration, listed, percent, shortened, whole
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows

_LIMITS = 10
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


class Limit(msgspec.Struct):
    """All the parts of a path that have one kind and name."""

    kind: str
    name: str
    ns: int
    count: int
    ranks: str


class Replayed(JobAnswer, kw_only=True):
    replayed_steps: list[int] = []
    replayed_ranks: int = 0
    error: float | None = None
    """By what share the replay misses the recorded steps when the gaps that it cannot explain are taken out."""
    unexplained_share: float | None = None
    reliable: bool = False
    caveats: list[str] = []
    """What limits the replay or, for a job that could not be replayed, why not."""
    transfers_include_waits: bool = False
    """True if waiting for absent ranks cannot be told from moving data."""
    kinds_ns: dict[str, int] = {}
    """The critical path, added up by kind."""
    ranks_ns: dict[int, int] = {}
    """The same by rank."""
    limits: list[Limit] = []
    """The work that takes the most of it."""


Kind = TypeVar("Kind", bound=Replayed)


def replay_each(
    result: Result, kind: type[Kind], ask: Callable[[Replay, Kind], Frame], ranks: RankList | None = None
) -> list[Kind]:
    """One job that cannot be replayed does not keep the others from being."""
    answers, refusals = Rows[Kind](), []
    for job in result.jobs:
        answer = kind(**about_job(job), reliable=True)
        try:
            replay = Replay.of(job, ranks=[rank.rank_id for rank in job.ranks if ranks and rank.rank_id in ranks])
            _describe(answer, replay, ask(replay, answer))
        except CannotTell as refusal:
            refusals.append(refusal)
            answer.caveats, answer.reliable = [f"Not replayed: {refusal}"], False
        answers.append(answer)
    if refusals and len(refusals) == len(answers):
        raise CannotTell(f"{result.database}: {refusals[0]}")
    return answers


def _describe(answer: Replayed, replay: Replay, path: Frame) -> None:
    answer.replayed_steps, answer.replayed_ranks = replay.step_ids, len(replay.rank_ids)
    answer.error, answer.unexplained_share = round(replay.error, 4), round(replay.unexplained_share, 4)
    answer.reliable &= replay.trust.is_reliable
    answer.caveats, answer.limits = [*answer.caveats, *replay.trust.faults, *replay.trust.limits], limits_of(path)
    answer.transfers_include_waits = replay.transfers_include_waits
    answer.kinds_ns = {kind: int(path.ns[path.kind == kind].sum()) for kind in sorted(set(path.kind))}
    hidden_ns = answer.kinds_ns.get("unexplained", 0)
    if answer.reliable and hidden_ns > MOST_ERROR * replay.step_ns:
        answer.reliable = False
        doubt = (
            f"The changed step is held up for {duration(hidden_ns)} by idle time that nothing recorded explains. "
            "If that time would shrink too, the gain is larger than predicted."
        )
        answer.caveats = [doubt, *answer.caveats]
    answer.ranks_ns = {rank: int(path.ns[path.rank == rank].sum()) for rank in sorted(set(path.rank.tolist()))}


def limits_of(path: Frame) -> Rows[Limit]:
    groups = group_by(encode(path.kind), encode(path.name))
    total, count = groups.sum(path.ns), groups.sizes()
    return Rows(
        Limit(
            path.kind[groups.first[group]],
            path.name[groups.first[group]],
            int(total[group]),
            int(count[group]),
            str(RankList.of(set(path.rank[groups.of_row == group].tolist()))),
        )
        for group in (-total).argsort(kind="stable")[:_LIMITS]
    )


def path_section(job: Replayed, heading: str) -> Section | None:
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


def trust_section(job: Replayed) -> Section | None:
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
