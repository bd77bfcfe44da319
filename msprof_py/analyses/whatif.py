"""`whatif`: what a change would make of a step."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated

from msprof_py.analyses._answer import ByJob, about
from msprof_py.analyses._declare import analysis
from msprof_py.analyses._replayed import Replayed, limits_of, path_section, replay_each, trust_section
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
from msprof_py.analysis.replay.trust import MOST_ERROR
from msprof_py.arrays import Frame, Mask
from msprof_py.present.document import Section, Text, section
from msprof_py.results import Result
from msprof_py.units import duration, listed, percent, shortened
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, PASS_NAMES
from msprof_py.vocabulary.options import Option
from msprof_py.vocabulary.ranks import RankList, Ranks


class JobPrediction(Replayed, kw_only=True):
    """Its critical path is that of the changed step."""

    predicted_step_ns: int | None = None
    predicted_range_ns: tuple[int, int] | None = None
    """The least and the most, where the prediction rests on a guess. The caveats name each guess."""
    changes: list[str] = []
    """In words."""

    def sections(self) -> list[Section | None]:
        verdict = section("prediction", "", _verdict(self.changes, self, self.a_step))
        return [verdict, path_section(self, "What would limit it then"), trust_section(self)]


class Prediction(ByJob, kw_only=True):
    jobs: list[JobPrediction]
    changes: list[str]
    """In words."""


@analysis(
    examples=["./PROF_xxx --scale 'MatMul=0.5' --no-host", "./dumps --mend-rank 3 --network 0.5 --json"], report=False
)
def whatif(
    result: Result,
    *changes: Annotated[
        Change, Option('Any of the changes of `msprof_py.analysis.replay`, such as `ScaleSpans("DataLoader", 0)`.')
    ],
    scale: Annotated[
        Mapping[str, float] | Iterable[str | tuple[str, float]],
        Option(
            "Multiply the durations of the kernels whose names match: MatMul=0.5. Or of those in a part of the model: "
            "block:attention=0.5, pass:recompute=0, layer:3=2 or annotation:REGEX=0.5.",
            "REGEX=FACTOR",
            list[str] | None,
            in_python='A list of such texts, or a mapping: {"MatMul": 0.5}.',
        ),
    ] = (),
    no_host: Annotated[bool, Option("Make the host infinitely fast.")] = False,
    network: Annotated[
        float | None, Option("Multiply the durations of transfers: 0.5 is a network twice as fast.", "FACTOR")
    ] = None,
    mend_ranks: Annotated[
        Ranks, Option("Make these ranks as fast as their peers: 3 or 0,4-7.", "N", list[str] | None, "--mend-rank")
    ] = None,
    balance: Annotated[bool, Option("Spread the compute evenly over ranks, stages and micro-batches.")] = False,
) -> Prediction:
    """Predict the step time after a change, and what would limit it then."""
    factors = scale.items() if isinstance(scale, Mapping) else map(_pattern_and_factor, scale)
    mended = RankList.parse(
        ",".join(map(str, mend_ranks)) or None if isinstance(mend_ranks, list) else mend_ranks
    ) or RankList(())
    scaled = [ScaleTasks(_compiled(pattern), factor) for pattern, factor in factors]
    others: list[Change] = [*changes, *[NoHost()] * no_host, *([] if network is None else [Network(network)])]

    def predict(replay: Replay, answer: JobPrediction) -> Frame:
        mends = [MendRank(rank) for span in mended.ranges for rank in span[: len(replay.rank_ids) + 1]]
        chosen = [*mends, *(_of_kernels(replay, change) for change in scaled), *others, *[Balance()] * balance]
        answer.changes = words
        answer.predicted_step_ns = replay.predict(*chosen)
        if readings := replay.trust.other_readings(chosen):
            times = [answer.predicted_step_ns, *(reading.step_ns for reading in readings)]
            answer.predicted_range_ns, answer.caveats = (min(times), max(times)), list(map(str, readings))
            # An inferred wait has its evidence in the times. For an absent rank's share there is none.
            unknown = [abs(each.step_ns - times[0]) for each in readings if each.is_about_absent_ranks]
            answer.reliable = max(unknown, default=0) <= MOST_ERROR * replay.step_ns
        return replay.critical_path(*chosen)

    words = [
        *[f"{mended.in_words()} fixed"] * bool(mended),
        *map(_in_words, scaled),
        *map(str, [*others, *[Balance()] * balance]),
    ]
    return Prediction(**about(result), jobs=replay_each(result, JobPrediction, predict, mended), changes=words)


def _in_words(change: ScaleTasks) -> str:
    return re.sub(r"that match '(block|pass|layer|annotation):", r"in the \1 '", str(change))


def _pattern_and_factor(given: str | tuple[str, float]) -> tuple[str, float]:
    if not isinstance(given, str):
        return given
    try:
        pattern, factor = given.rsplit("=", 1)
        return pattern, float(factor)
    except ValueError:
        raise UsageError(f"--scale takes REGEX=FACTOR, such as MatMul=0.5 to halve the time, not {given!r}.") from None


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"{pattern!r} is not a regular expression: {error}. Put a backslash before each of ( ) [ ] + * in a name."
        ) from error


def _labelled(column: str, names: Sequence[str]) -> Callable[[Replay, str], Mask]:
    return lambda replay, name: (
        (replay.tasks.category == "compute") & (replay.tasks[column] == (names.index(name) if name in names else -2))
    )


_PARTS: dict[str, Callable[[Replay, str], Mask]] = {
    "block": _labelled("block", BLOCK_NAMES),
    "pass": _labelled("model_pass", PASS_NAMES),
    "layer": _labelled("layer", [str(number) for number in range(1000)]),
    "annotation": lambda replay, name: (
        (replay.tasks.category == "compute")
        & replay.launched_in((replay.spans_named(name) | (replay.spans.name == name)) & (replay.spans.layer == "model"))
    ),
}


def _of_kernels(replay: Replay, change: ScaleTasks) -> Change:
    """A pattern that matches nothing would predict no gain, which is a wrong answer to a slip of the pen."""
    assert isinstance(change.which, re.Pattern) and isinstance(change.factor, int | float)
    sort, _, name = change.which.pattern.partition(":")
    if sort in _PARTS and name:
        if not (chosen := _PARTS[sort](replay, name)).any():
            raise CannotTell(f"no kernel of the replayed steps is in the {sort} {name!r}. `layers` lists those found.")
        return ScaleTasks(chosen, change.factor)
    if replay.tasks_named(change.which).any():
        return change
    for choose in _PARTS.values():  # a bare name that no kernel has
        if (chosen := choose(replay, change.which.pattern)).any() and not change.which.pattern.isdecimal():
            return ScaleTasks(chosen, change.factor)
    if replay.on_host and replay.spans_named(change.which).any():
        return ScaleSpans(change.which, change.factor)
    heavy = [limit.name for limit in limits_of(replay.critical_path()) if limit.kind == "compute" or replay.on_host]
    hint = f" Those that matter most are {listed([shortened(name, 60) for name in heavy[:3]])}." if heavy else ""
    raise CannotTell(f"no kernel of the replayed steps matches {change.which.pattern!r}.{hint}")


def _verdict(changes: list[str], job: JobPrediction, step: str) -> Text | None:
    before, after = job.step_ns, job.predicted_step_ns
    if before is None or after is None:
        return None
    change = f"{duration(abs(before - after))} {'less' if after < before else 'more'}"
    effect = f"{change} ({percent(abs(before - after), before)})" if abs(before - after) > before / 2000 else "as now"
    doubt = "" if job.reliable else " This is unreliable; see below."
    if job.predicted_range_ns:
        low, high = map(duration, job.predicted_range_ns)
        doubt = f" That rests on a guess, and the range is {low} to {high}.{doubt}"
    made = listed(changes, len(changes)) or "no change"
    return Text(f"With {made}, {step} would take {duration(after)}: {effect}.{doubt}", strong=True)
