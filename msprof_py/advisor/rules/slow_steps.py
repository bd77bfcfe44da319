"""Rules on steps that take longer than the others. Each is explained by what it has that a typical step lacks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from msprof_py.advisor import MINOR_SHARE, Case, Finding, rule
from msprof_py.advisor.causes import CAUSES, Cause
from msprof_py.advisor.instances import span_instance, step_instance, task_instance
from msprof_py.advisor.places import place_of
from msprof_py.advisor.remedies import host as remedies
from msprof_py.advisor.stalls import LITTLE_WORK, by_span, name_codes, place_name
from msprof_py.analysis.replay import Replay
from msprof_py.arrays import NULL, Array, Frame, Ints, encode, group_by, pick
from msprof_py.results import steps
from msprof_py.units import counted, duration, listed, shortened
from msprof_py.vocabulary.findings import Instance
from msprof_py.vocabulary.stack_frames import is_library_frame

_SLOWER, _DEVIATIONS = 1.1, 5
_MOST_EXAMINED = 8
_EXPLAINS = 0.5
"""Of a slow step's excess."""
_CLUE = 0.05
"""Of a silence on the host."""
_TIMES = ("busy_ns", "kernel_ns", "serial_ns", "own_ns")
_NO_SPAN = "host time outside every span"


class _Culprit(NamedTuple):
    name: str
    is_kernel: bool
    excess_ns: float
    is_new: bool
    """True if a typical step has nothing of that name."""
    cause: Cause | None = None
    names: frozenset[str] = frozenset()
    where: str | None = None
    instance: Instance | None = None
    rank_id: int = 0


@rule()
def rare_stalls(case: Case) -> Iterator[Finding]:
    typical = case.job.step
    if not typical or case.has_lost_work:
        return
    slow = steps.unusual_steps(case.job, max(_SLOWER, 1 + _DEVIATIONS * min(typical.spread_ns / case.step_ns, 0.1)))
    explained = [finding for finding in case.earlier.findings if finding.section == "ranks" and finding.mean_step_ns]
    slow = slow.take(~slow.is_damaged & (slow.phase == typical.phase))
    slow["excess_ns"] = slow.period_ns - slow.usual_ns
    if 2 * slow.length >= typical.steps or slow.excess_ns.sum() < MINOR_SHARE * typical.mean_ns * typical.steps:
        return
    found: dict[str, list[tuple[SimpleNamespace, _Culprit, float]]] = defaultdict(list)
    # Where there are many, one is examined for each run of similar length.
    for alike in np.array_split(np.arange(slow.length), min(slow.length, _MOST_EXAMINED)):
        [step] = slow.take(alike[len(alike) // 2 :][:1]).rows()
        if (culprit := _culprit(case, step)) and not (step.is_first and len(alike) == 1 and _is_warm_up(step, culprit)):
            share = min(culprit.excess_ns / step.excess_ns, 1)
            key = culprit.cause.code if culprit.cause else culprit.name
            found[key] += [(each, culprit, share * each.excess_ns) for each in slow.take(alike).rows()]
    for hits in found.values():
        if explained and (hits[0][1].is_kernel or hits[0][1].name == _NO_SPAN):
            continue  # that would add nothing to the finding on the late rank
        finding = _finding(case, hits, typical)
        if slow.length > _MOST_EXAMINED:
            finding.doubts.append(
                f"{_MOST_EXAMINED} of the {slow.length:,} slow steps were examined, and stand for all."
            )
        if (finding.saving_ns or 0) >= MINOR_SHARE * typical.mean_ns:
            yield finding


def _is_warm_up(step: SimpleNamespace, culprit: _Culprit) -> bool:
    if step.period_ns < steps.UNUSUAL_STEP * step.usual_ns:
        return True
    return culprit.cause.is_set_up if culprit.cause else not culprit.is_new or culprit.is_kernel


def _finding(case: Case, hits: list[tuple[SimpleNamespace, _Culprit, float]], typical: steps.StepTime) -> Finding:
    ids, total_ns = sorted(step.index_id for step, _, _ in hits), sum(cost for _, _, cost in hits)
    culprit, time = hits[0][1], f"{duration(total_ns / len(hits))}{' each' if ids[1:] else ''}"
    name, more = shortened(culprit.name), "" if culprit.is_new else " more than in a typical step"
    code, remedy = "host_stall", case.remedy(remedies.OUT_OF_THE_STEP)
    what = f"{name} takes {time}{more}."
    if culprit.cause:
        code, remedy = culprit.cause.code, culprit.cause.remedy_for(case, culprit.names)
        what = f"{culprit.cause.text.format(time=time + more, calls=name)}, in {name}.".replace(f"{name}, in ", "")
    elif culprit.name == _NO_SPAN:
        code, remedy = "host_pause", case.remedy(remedies.SEE_THE_PAUSE)
        what = f"The host records nothing for {time}{more}, and the capture cannot tell why."
        if culprit.where:
            what = (
                f"Calls of {shortened(culprit.where)}, which a typical step lacks, and code that records nothing take "
                f"{time}. The capture cannot tell what that code does."
            )
    elif culprit.is_kernel:
        code, remedy = "slow_step", f"See what is different about it with `advise --steps {ids[0]}`."
    ranks = sorted({culprit.rank_id for _, culprit, _ in hits})
    return Finding(
        code,
        f"{len(ids):,} of {counted(typical.steps, 'step')} {'are' if ids[1:] else 'is'} slow "
        f"({listed([f'step {index}' for index in ids])}). {what} A typical step takes {duration(typical.period_ns)}.",
        remedy,
        round(total_ns / typical.steps),
        ranks=ranks if len(ranks) < len(case.job.ranks) else [],
        where=culprit.where,
        evidence={"slow_steps": ids[:200]},
        section="breakdown",
        mean_step_ns=typical.mean_ns,
        doubts=["It is in the first step alone, so it may be warm-up."]
        if len(hits) == 1 and hits[0][0].is_first
        else [],
        instance=culprit.instance,
    )


def _culprit(case: Case, step: SimpleNamespace) -> _Culprit | None:
    """On the rank that had the most to do beyond its usual. The others only waited for it."""
    table = case.job.step_table
    ranks = group_by(table.rank_id)
    own_ns = table.period_ns - table.exposed_communication_ns
    excess_ns = own_ns - ranks.min(own_ns)[ranks.of_row]
    is_candidate = (table.index_id == step.index_id) & np.isin(
        table.rank_id, [rank.rank_id for rank in case.readable_ranks]
    )
    slow = Case(
        case.job.only_steps([step.index_id], [int(table.rank_id[np.where(is_candidate, excess_ns, -1).argmax()])])
    )
    if not slow.can_replay:
        return None
    least_ns = _EXPLAINS * step.excess_ns
    found = _slow_span(slow, case.once(_usual_spans), least_ns) or _slow_kernel(
        slow, case.once(_usual_kernels), least_ns
    )
    return found and found._replace(rank_id=slow.replay.rank_ids[0])


def _span_times(replay: Replay) -> Frame:
    """For each span that is in none of its own name: the host's time in it, its own, and that of its tasks.

    `serial_ns` is the host's and the tasks' together, as far as they ran in turns within the span.
    """
    spans, stretches, tasks = replay.spans, replay.stretches, replay.tasks
    names = name_codes(replay)
    is_outer = pick(names, spans.parent) != names
    busy_ns = by_span(replay, stretches.span, stretches.busy_ns) * is_outer
    kernel_ns = by_span(replay, tasks.span, tasks.work_ns * (tasks.op_id == NULL)) * is_outer
    return Frame(
        code=names,
        busy_ns=busy_ns,
        kernel_ns=kernel_ns,
        serial_ns=np.minimum(busy_ns + kernel_ns, spans.end_ns - spans.start_ns),
        own_ns=np.bincount(stretches.span + 1, stretches.busy_ns, spans.length + 1)[1:],
    )


def _in_typical_step(replay: Replay, codes: Ints, step: Ints, values: Array) -> Array:
    """By code."""
    count = len(replay.step_ids)
    cells = np.bincount(
        codes * count + np.searchsorted(replay.step_ids, step), values, (codes.max(initial=0) + 1) * count
    )
    medians: Array = np.median(cells.reshape(-1, count), axis=1) / len(replay.rank_ids)
    return medians


def _usual_spans(case: Case) -> dict[str, tuple[float, ...]]:
    replay, spans, times = case.replay, case.replay.spans, _span_times(case.replay)
    usual = [_in_typical_step(replay, times.code, spans.step, times[name]) for name in _TIMES]
    names = map(place_name, spans.name[group_by(times.code).first])
    loose = replay.stretches.span == NULL
    in_none = replay.in_typical_step(replay.stretches.busy_ns, loose, replay.stretches.step)
    return dict(zip(names, zip(*usual, strict=True), strict=False)) | {_NO_SPAN: (in_none, 0, in_none, in_none)}


def _slow_span(slow: Case, usual: dict[str, tuple[float, ...]], least_ns: float) -> _Culprit | None:
    replay, spans = slow.replay, slow.replay.spans
    if not replay.has_host:
        return None
    times = _span_times(replay)
    calls = group_by(times.code)
    names = np.array(list(map(place_name, spans.name[calls.first])), object)
    usual_ns = np.array([usual.get(name, (0,) * len(_TIMES)) for name in names]).T
    *excesses, own_excess_ns = (calls.sum(times[name]) - ns for name, ns in zip(_TIMES, usual_ns, strict=True))
    busy_ns, kernel_ns = usual_ns[:2]
    excess_ns, is_new = np.max(excesses, axis=0), busy_ns + kernel_ns == 0
    holds_the_step = (spans.start_ns == spans.start_ns.min()) & (spans.end_ns >= spans.start_ns.max())
    is_part = (kernel_ns > LITTLE_WORK * kernel_ns.max()) | calls.max(spans.is_mark | holds_the_step)
    heavy = np.flatnonzero((excess_ns >= least_ns) & ~is_part)
    if not len(heavy):
        loose_ns = replay.stretches.busy_ns[replay.stretches.span == NULL].sum() - usual[_NO_SPAN][0]
        loose_ns += own_excess_ns[calls.max(spans.is_mark)].sum()
        if loose_ns >= least_ns:
            # What else only this step does is the best clue to the silence.
            clue = int(np.argmax(excess_ns * (is_new & ~is_part)))
            if is_new[clue] and not is_part[clue] and excess_ns[clue] > _CLUE * loose_ns:
                return _Culprit(_NO_SPAN, False, loose_ns + excess_ns[clue], False, where=names[clue])
            return _Culprit(_NO_SPAN, False, loose_ns, False)
        heavy, excess_ns = np.flatnonzero(own_excess_ns >= least_ns), own_excess_ns
    if not len(heavy):
        return None
    # What only the slow step has says the most, and of that the outermost, which is the longest.
    best = min(
        heavy.tolist(), key=lambda at: (not is_new[at], is_library_frame(names[at]), -excess_ns[at], calls.first[at])
    )
    chosen, heavy_names = times.code == best, frozenset(names[heavy])
    return _Culprit(
        name=names[best],
        is_kernel=False,
        excess_ns=excess_ns[best],
        is_new=is_new[best],
        cause=next((cause for cause in CAUSES if any(re.search(cause.pattern, name) for name in heavy_names)), None),
        names=heavy_names,
        where=place_of(slow, chosen),
        instance=span_instance(slow, int(((spans.end_ns - spans.start_ns) * chosen).argmax())),
    )


def _usual_kernels(case: Case) -> dict[str, float]:
    tasks = case.replay.tasks
    codes = encode(tasks.name)
    return dict(
        zip(
            tasks.name[group_by(codes).first],
            _in_typical_step(case.replay, codes, tasks.step, tasks.work_ns),
            strict=False,
        )
    )


def _slow_kernel(slow: Case, usual: dict[str, float], least_ns: float) -> _Culprit | None:
    tasks = slow.replay.tasks
    names = group_by(encode(tasks.name))
    usual_ns = np.array([usual.get(name, 0) for name in tasks.name[names.first]])
    excess_ns = names.sum(tasks.work_ns * (tasks.op_id == NULL)) - usual_ns
    if excess_ns.max(initial=0) < least_ns:
        return None
    best = int(excess_ns.argmax())
    instance = task_instance(slow, int((tasks.work_ns * (names.of_row == best)).argmax()))
    return _Culprit(tasks.name[names.first[best]], True, excess_ns[best], not usual_ns[best], instance=instance)


@rule(brief=True)
def unusual_steps(case: Case) -> Iterator[Finding]:
    def described(step: SimpleNamespace) -> str:
        against = f"a typical {step.phase + ' ' if step.phase else ''}step"
        times = f"{duration(step.period_ns)} against {duration(step.usual_ns)}"
        return f"Step {step.index_id} takes {step.period_ns / step.usual_ns:.1f} times as long as {against} ({times})."

    long = steps.unusual_steps(case.job)
    explained = [index for finding in case.earlier.findings for index in finding.evidence.get("slow_steps", ())]
    long = long.take(~np.isin(long.index_id, explained))
    for first in long.take(long.is_first).rows():
        remedy = f"If it is warm-up, leave it out with --steps {first.index_id + 1}-."
        yield Finding("warm_up", described(first), remedy, section="breakdown")
    if later := list(long.take(~long.is_first).rows()):
        worst, *others = later
        also = f" Also long: {listed([f'step {step.index_id}' for step in others])}." if others else ""
        yield Finding(
            "slow_step",
            described(worst) + also,
            f"See what is different about it with `advise --steps {worst.index_id}`.",
            evidence={"steps": sorted(step.index_id for step in later)[:20]},
            section="breakdown",
            instance=None if case.brief else step_instance(case, worst.index_id, []),
        )
