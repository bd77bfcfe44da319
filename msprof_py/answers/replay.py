"""`critical-path` and `whatif`: what sets the length of a step, and what a change would make of it."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import msgspec

from msprof_py import results
from msprof_py.analysis.replay import (
    Balance,
    CannotTell,
    Change,
    MendRank,
    Network,
    NoHost,
    Replay,
    ScaleSpans,
    ScaleTasks,
)
from msprof_py.analysis.replay.replay import MOST_ERROR
from msprof_py.arrays import NULL, Frame, encode, group_by
from msprof_py.errors import UsageError
from msprof_py.ranks import RankList, Ranks
from msprof_py.selection import Steps
from msprof_py.shown import Rows, Shown
from msprof_py.units import duration, listed, shortened

_LIMITS = 10


class Part(msgspec.Struct):
    """A stretch of the critical path."""

    rank: int
    kind: str
    """`compute`, `transfer`, `copy`, `other` (device work), `host`, `wait`, `margin` or `unexplained`."""
    name: str
    ns: int
    start_ns: int
    """When it ran in the capture, by its rank's clock."""
    end_ns: int
    stream_id: int | None
    thread_id: int | None


class Limit(msgspec.Struct):
    """All the parts of a path that have one kind and name."""

    kind: str
    name: str
    ns: int
    count: int
    ranks: str


class Replayed(msgspec.Struct, kw_only=True):
    job_id: int
    name: str
    step_ns: int | None
    """The typical step by a stopwatch; None if the job has none of the chosen steps."""
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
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


class JobPath(Replayed, kw_only=True):
    path: list[Part] = []
    """In order. The `ns` add up to `step_ns`."""


class JobPrediction(Replayed, kw_only=True):
    """Its critical path is that of the changed step."""

    predicted_step_ns: int | None = None


class CriticalPath(Shown):
    PAGE = "replay"
    database: str
    name: str
    selection: str
    jobs: list[JobPath]


class Prediction(Shown):
    PAGE = "replay"
    database: str
    name: str
    selection: str
    jobs: list[JobPrediction]
    changes: list[str]
    """In words."""


Answer = TypeVar("Answer", bound=Replayed)


def critical_path(
    target: results.PathArgument,
    *,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
) -> CriticalPath:
    """Find the chain of work that sets the length of a typical step, across all ranks.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only the steps that reach into this time from the start of the capture, such as "10ms-25ms".
        job: Only this job of a batch, by its number, its name or its folder.
    """

    def follow(replay: Replay, answer: JobPath) -> Frame:
        path = replay.critical_path()
        lanes = ([None if lane == NULL else lane for lane in path[key].tolist()] for key in ("stream_id", "thread_id"))
        columns = (path[key].tolist() for key in ("rank", "kind", "name", "ns", "start_ns", "end_ns"))
        answer.path = Rows(map(Part, *columns, *lanes))
        return path

    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        return CriticalPath(str(result.database), result.name, str(result.selection), _each(result, JobPath, follow))


def whatif(
    target: results.PathArgument,
    *changes: Change,
    scale: Mapping[str, float] | Iterable[tuple[str, float]] = (),
    no_host: bool = False,
    network: float | None = None,
    mend_ranks: Ranks = None,
    balance: bool = False,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
) -> Prediction:
    """Predict the typical step after some changes, and say what would limit it then.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        changes: Any of the changes of `msprof_py.analysis.replay`, such as `ScaleSpans("DataLoader", 0)`.
        scale: A factor for the durations of the kernels whose names match each regular expression: {"MatMul": 0.5}.
        no_host: Make the host infinitely fast.
        network: A factor for the durations of transfers: 0.5 is a network twice as fast.
        mend_ranks: Make these ranks as fast as their peers: 3, "0,4-7" or a list.
        balance: Spread the compute evenly over ranks, stages and micro-batches.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only the steps that reach into this time from the start of the capture, such as "10ms-25ms".
        job: Only this job of a batch, by its number, its name or its folder.
    """
    factors = list(scale.items() if isinstance(scale, Mapping) else scale)
    mended = RankList.parse(mend_ranks) or RankList(())
    scaled = [ScaleTasks(_compiled(pattern), factor) for pattern, factor in factors]
    others: list[Change] = [*changes, *[NoHost()] * no_host, *([] if network is None else [Network(network)])]

    def predict(replay: Replay, answer: JobPrediction) -> Frame:
        mends = [MendRank(rank) for span in mended.ranges for rank in span[: len(replay.rank_ids) + 1]]
        chosen = [*mends, *(_of_kernels(replay, change) for change in scaled), *others, *[Balance()] * balance]
        answer.predicted_step_ns = replay.predict(*chosen)
        answer.caveats = _doubts_on_absent_ranks(replay, chosen)
        return replay.critical_path(*chosen)

    words = [*[f"{mended.in_words()} mended"] * bool(mended), *map(str, [*scaled, *others, *[Balance()] * balance])]
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        jobs = _each(result, JobPrediction, predict, mended)
        return Prediction(str(result.database), result.name, str(result.selection), jobs, words)


def _doubts_on_absent_ranks(replay: Replay, changes: list[Change]) -> list[str]:
    """Balancing is meant to end the waits, so all that are kept count. Otherwise only those that a change uncovers."""
    unseen_ns, evens_out = replay.unseen_ns(*changes), any(isinstance(each, Balance) for each in changes)
    if unseen_ns - (0 if evens_out else replay.unseen_ns()) <= MOST_ERROR * replay.step_ns:
        return []
    doubt = (
        f"The changed step spends {duration(unseen_ns)} in communication with ranks that are absent. That time is kept "
        "as recorded, because it cannot be told how much of it is waiting that the change would end."
    )
    if replay.tasks.may_be_waiting.any():
        least_ns = replay.predict(*changes, ScaleTasks(replay.tasks.may_be_waiting, 0))
        doubt += f" If all of it is, the step would take {duration(least_ns)}."
    return [doubt]


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"{pattern!r} is not a regular expression: {error}. Put a backslash before each of ( ) [ ] + * in a name."
        ) from error


def _of_kernels(replay: Replay, change: ScaleTasks) -> Change:
    """A pattern that matches nothing would predict no gain, which is a wrong answer to a slip of the pen."""
    assert isinstance(change.which, re.Pattern) and isinstance(change.factor, int | float)
    if replay.tasks_named(change.which).any():
        return change
    if replay.on_host and replay.spans_named(change.which).any():
        return ScaleSpans(change.which, change.factor)
    heavy = [limit.name for limit in _limits(replay.critical_path()) if limit.kind == "compute" or replay.on_host]
    hint = f" Those that matter most are {listed([shortened(name, 60) for name in heavy[:3]])}." if heavy else ""
    raise CannotTell(f"no kernel of the replayed steps matches {change.which.pattern!r}.{hint}")


def _each(
    result: results.Result, kind: type[Answer], ask: Callable[[Replay, Answer], Frame], ranks: RankList | None = None
) -> list[Answer]:
    """One job that cannot be replayed does not keep the others from being."""
    answers, refusals = Rows[Answer](), []
    for job in result.jobs:
        answer = kind(job_id=job.job_id, name=job.name, step_ns=job.step_ns, marked=bool(job.step and job.step.marked))
        try:
            replay = Replay.of(job, ranks=[rank.rank_id for rank in job.ranks if ranks and rank.rank_id in ranks])
            _describe(answer, replay, ask(replay, answer))
        except CannotTell as refusal:
            refusals.append(refusal)
            answer.caveats = [f"Not replayed: {refusal}"]
        answers.append(answer)
    if refusals and len(refusals) == len(answers):
        raise CannotTell(f"{result.database}: {refusals[0]}")
    return answers


def _describe(answer: Replayed, replay: Replay, path: Frame) -> None:
    answer.replayed_steps, answer.replayed_ranks = replay.step_ids, len(replay.rank_ids)
    answer.error, answer.unexplained_share = round(replay.error, 4), round(replay.unexplained_share, 4)
    answer.reliable = replay.is_reliable and not answer.caveats  # those so far are doubts about the change
    answer.caveats, answer.limits = [*answer.caveats, *replay.caveats], _limits(path)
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


def _limits(path: Frame) -> Rows[Limit]:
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
