"""Finds where the host stops launching, whatever the cause, and the span to which each such stall belongs.

A stall is a gap between two launches that is far longer than the usual one. It belongs to the outermost span that is
peculiar to it: one that is mostly stall, in most of its calls, and that launches little. `preprocess()` with a thousand
CPU operators in it is such a span. `forward()` around it is not, and neither is an `aten::mm` that is slow only once.
Where no span holds them, the CPU operators of a gap are one stall.
"""

import re
from typing import Literal, NamedTuple

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.advisor.places import OPERATORS, called_operators
from msprof_py.analysis.replay import Change, Replay, ScaleHostTime, ScaleSpans, ScaleTasks
from msprof_py.analysis.replay.columns import enclosing, outermost
from msprof_py.analysis.replay.threads import PROGRAM
from msprof_py.arrays import NULL, Array, Ints, Mask, encode, group_by, neighbours, order_by, pick
from msprof_py.units import duration, listed, shortened, stable_name
from msprof_py.vocabulary.stack_frames import is_library_frame

_SHORTEST_NS, _FAR_LONGER = 150_000, 8
_SHORTEST_SILENCE_NS = 500_000
"""Between two calls of an ordinary program, Python often takes a few hundred microseconds."""
_MOSTLY = 0.7
LITTLE_WORK = 0.1
"""Of a step's kernels. A span that launches more is a part of the program, whatever else it holds."""
_FEW_LAUNCHES = 5
"""A step with fewer has no usual gap."""
_MOST_STALLS = 6
_LARGEST_COPY_SHARE = 0.75
"""Of CPU operators with their copies. Beyond it, the copies are the fault, and the rules on waits know those."""
TO_THE_HOST = "DtoH|D2H|Device ?To ?Host"
_NO_ARITHMETIC = (
    r"^c10d|^aten::_?(?:to$|to_copy|copy_|empty|item|pin|local|is_nonzero|view|reshape|select|slice|narrow|as_strided|detach|t$"
    r"|transpose|permute|(?:un)?squeeze|expand|alias|lift_fresh|resize_)"
)


Kind = Literal["span", "cpu operators", "own code", "sporadic", "unrecorded"]
"""All of a span; a run of operators on the CPU that no span holds; a span's own time; calls that are quick at other
times; or time in no span but the step's."""


class Stall(NamedTuple):
    kind: Kind
    spans: Mask
    stretches: Mask
    """The replay's stretches of host time that it is made of."""

    def is_many_short_calls(self, replay: Replay) -> bool:
        return self.kind == "span" and replay.stretches.busy_ns[self.stretches].sum() < _SHORTEST_NS * self.spans.sum()

    def removed(self, replay: Replay) -> tuple[Change, ...]:
        """The copies and the waits in a span go with it."""
        if self.kind not in ("span", "cpu operators"):
            return (ScaleHostTime(self.stretches, 0),)
        return ScaleSpans(self.spans, 0), ScaleTasks(
            replay.launched_in(self.spans) & (replay.tasks.category == "memory"), 0
        )


def name_codes(replay: Replay) -> Ints:
    """Equal for spans that are one place in the program, such as the modules `Block_0` and `Block_7`."""
    names = group_by(encode(replay.spans.name))
    return encode(np.array(list(map(place_name, replay.spans.name[names.first])), object))[names.of_row]


def place_name(name: str) -> str:
    return re.sub(r"^(nn\.Module: .*)_\d+$", r"\1", stable_name(name))


def by_span(replay: Replay, rows: Ints, values: Array) -> Array:
    """For each span, the sum of the values that belong to it, or to spans in it."""
    return replay.total(np.bincount(rows + 1, values, replay.spans.length + 1)[1:])


def find_stalls(case: Case) -> list[Stall]:
    """Those that no earlier finding explains, the longest first."""
    replay, spans, stretches = case.replay, case.replay.spans, case.replay.stretches
    is_long, stands_out, gap = _long_gaps(replay)
    is_stalled = is_long & case.unclaimed_stretches
    if not is_stalled.any():
        return []
    names = name_codes(replay)
    is_peculiar = _peculiar(replay, is_stalled, names)
    owner = pick(enclosing(spans.parent, outermost(spans.parent, is_peculiar)), stretches.span)
    # The ordinary calls on both sides of a stall are in its gap too.
    shares = group_by(gap, pick(names, owner))
    owner[(shares.sum(stretches.busy_ns * is_stalled) < _SHORTEST_NS)[shares.of_row]] = NULL
    is_loose = is_stalled & stands_out & (owner == NULL) & (stretches.busy_ns > _SHORTEST_NS)
    is_sporadic = is_loose & pick(_seldom_stalls(replay, is_stalled, names), stretches.span, False)
    is_loose &= stretches.busy_ns > _SHORTEST_SILENCE_NS
    is_unrecorded = is_loose & pick(spans.is_mark, stretches.span, True)

    def of(kind: Kind, chosen: Mask, rows: Ints) -> Stall:
        return Stall(kind, np.isin(np.arange(spans.length), rows[chosen]), chosen)

    found = [of("unrecorded", is_unrecorded, stretches.span), of("sporadic", is_sporadic, stretches.span)]
    if run := _cpu_operators(replay, np.where(is_stalled, owner, NULL), gap, names):
        found.append(run)
        owner[run.stretches] = NULL
    is_own_code = is_loose & ~is_unrecorded & ~is_sporadic & ~np.isin(stretches.span, replay.tasks.span)
    for chosen, rows in ((owner != NULL, owner), (is_own_code, stretches.span)):
        name = pick(names, rows)
        totals = np.bincount(name[chosen], stretches.busy_ns[chosen])
        longest = np.argsort(-totals)[:_MOST_STALLS]
        found += [of("span" if rows is owner else "own code", chosen & (name == each), rows) for each in longest]
    found.sort(key=lambda stall: -stretches.busy_ns[stall.stretches].sum())
    return [stall for stall in found if stall.stretches.any()][:_MOST_STALLS]


def computes_on_the_cpu(replay: Replay) -> Mask:
    """Operators that do arithmetic, and launch no kernel."""
    kernels = by_span(replay, replay.tasks.span, replay.tasks.category == "compute")
    computes: Mask = replay.spans_named(OPERATORS) & ~replay.spans_named(_NO_ARITHMETIC) & (kernels == 0)
    return computes


def _cpu_operators(replay: Replay, owner: Ints, gap: Ints, names: Ints) -> Stall | None:
    """Operators on the CPU that share their gaps, with the copies that bring their inputs and take their results."""
    spans, stretches, tasks = replay.spans, replay.stretches, replay.tasks
    is_own = pick(computes_on_the_cpu(replay), owner, False)
    if not is_own.any():
        return None
    is_operator = np.isin(np.arange(spans.length), owner[is_own])
    copying_ns = by_span(replay, tasks.span, tasks.work_ns * (tasks.category == "memory"))
    holder = pick(called_operators(replay), stretches.span)
    is_beside = np.isin(gap, gap[is_own]) & ~is_own & (pick(copying_ns, holder, 0) > _SHORTEST_NS / 2)
    fetches = by_span(replay, tasks.span, replay.tasks_named(TO_THE_HOST)) > 0
    is_beside &= np.isin(gap, gap[is_beside & pick(fetches, holder, False)])  # a lone upload may be of any data
    is_copy = np.isin(np.arange(spans.length), holder[is_beside])
    copies_ns = copying_ns[is_copy].sum()
    if copies_ns > _LARGEST_COPY_SHARE * (copies_ns + stretches.busy_ns[is_own].sum()):
        return None
    if len(np.unique(names[is_operator | is_copy])) < 2:
        return None
    return Stall("cpu operators", is_operator | is_copy, is_own | is_beside)


def _long_gaps(replay: Replay) -> tuple[Mask, Mask, Ints]:
    """For each stretch: is its gap between launches long, is it far longer than the usual one, and its number."""
    tasks, stretches = replay.tasks, replay.stretches
    work = tasks.take((tasks.span != NULL) & np.isin(tasks.category, ("compute", "communication")))
    lanes = np.append(np.full(work.length, PROGRAM), replay.spans.lane[work.span])
    times = np.append(work.request_ns, np.where(lanes[work.length :] == PROGRAM, work.request_ns, work.launch_ns))
    last, _ = neighbours([np.tile(work.rank, 2), lanes], times, [stretches.rank, stretches.lane], stretches.start_ns)
    gaps = group_by(stretches.rank, stretches.lane, last)
    busy_ns = gaps.sum(stretches.busy_ns)
    usual_ns = np.median(busy_ns[stretches.lane[gaps.first] == PROGRAM]) if len(busy_ns) else 0
    stands_out = (busy_ns > _FAR_LONGER / 2 * usual_ns) | (replay.per_step(np.ones(work.length)) < _FEW_LAUNCHES)
    is_long = (busy_ns > _SHORTEST_NS) & (stands_out | (busy_ns > replay.step_ns / 20))
    return is_long[gaps.of_row] & (stretches.busy_ns > 0), stands_out[gaps.of_row], gaps.of_row


def _peculiar(replay: Replay, is_stalled: Mask, names: Ints) -> Mask:
    spans, stretches, tasks = replay.spans, replay.stretches, replay.tasks
    busy_ns, stalled_ns = (by_span(replay, stretches.span, stretches.busy_ns * own) for own in (True, is_stalled))
    is_kernel = tasks.category == "compute"
    is_stall = (stalled_ns > _MOSTLY * busy_ns) & ~spans.is_mark
    for values in (is_kernel * 1.0, is_kernel * tasks.work_ns):
        is_stall &= by_span(replay, tasks.span, values) <= LITTLE_WORK * replay.per_step(values)
    # Quick calls merely lie in a long gap, unless all the calls of their name do.
    calls = group_by(spans.rank, names)
    middle = order_by(calls.of_row, then=stalled_ns)[np.cumsum(calls.sizes()) - (calls.sizes() + 1) // 2]
    usual_ns = stalled_ns[middle][calls.of_row]
    is_usual = (usual_ns > _SHORTEST_NS / 2) | calls.min(is_stall)[calls.of_row]
    is_peculiar: Mask = is_stall & is_usual & (stalled_ns < _FAR_LONGER * usual_ns + _SHORTEST_NS)
    return is_peculiar


def _seldom_stalls(replay: Replay, is_stalled: Mask, names: Ints) -> Mask:
    """Operators and library calls, of whose kind most are quick."""
    spans, stretches = replay.spans, replay.stretches
    own_ns = np.bincount(stretches.span + 1, stretches.busy_ns * is_stalled, spans.length + 1)[1:]
    calls = group_by(names)
    is_seldom = 4 * calls.sum((own_ns > _SHORTEST_NS).astype(np.int64)) <= calls.sizes()
    seldom: Mask = is_seldom[calls.of_row] & ~np.isin(spans.layer, ("python", "model"))
    return seldom


def names_for(replay: Replay, outer: Mask) -> tuple[str, str | None]:
    """What to call these spans, and the innermost span that holds most of their time, if that is another.

    A library's Python frame, such as a decorator's, says less than an operator or an annotation that fills it.
    """
    spans, stretches, names = replay.spans, replay.stretches, name_codes(replay)
    inside = replay.inside(outer)
    time_ns = by_span(replay, stretches.span, stretches.busy_ns)
    calls = np.flatnonzero(inside & (pick(names, spans.parent) != names))
    alike = group_by(names[calls])
    totals, depths = alike.sum(time_ns[calls]), alike.sum(_depths(spans.parent)[calls]) / alike.sizes()
    chain = [at for at in np.lexsort((depths, -totals)) if totals[at] >= _MOSTLY * time_ns[outer].sum()]
    heavy = [place_name(name) for name in spans.name[calls[alike.first[chain]]]]
    name = next((each for each in heavy if not is_library_frame(each)), heavy[0])
    return name, heavy[-1] if heavy[-1] != name else None


def _depths(parent: Ints) -> Ints:
    depth: Ints = (parent != NULL).astype(np.int64)
    above = parent
    while (above != NULL).any() and depth.max() <= len(parent):
        depth, above = depth + pick(depth, above, 0), pick(above, above)
    return depth


def sporadic_in_words(case: Case, found: Stall) -> str:
    spans, own = case.replay.spans, case.replay.stretches.take(found.stretches)
    names = group_by(encode(spans.name[own.span]))
    longest = spans.name[own.span[names.first[np.argsort(-names.sum(own.busy_ns))]]]
    return (
        f"Now and then the host stops for about {duration(float(np.median(own.busy_ns)))} inside a call that "
        "is quick at "
        f"other times: {listed([shortened(name, 50) for name in longest])}. A thread that loses its CPU core to "
        "another looks like this, though a trace cannot prove that cause."
    )
