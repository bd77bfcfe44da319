"""What the rules on the host share: choosing its calls, and wording what they cost the device."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.advisor.claims import Claim
from msprof_py.advisor.places import place_of
from msprof_py.advisor.shares import MINOR_SHARE, NEGLIGIBLE_SHARE
from msprof_py.analysis.replay import Change, ScaleTasks
from msprof_py.analysis.replay.columns import outermost
from msprof_py.arrays import Array, Ints, Mask, encode, group_by
from msprof_py.units import duration, listed, shortened, stable_name
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.ranks import RankList

LAUNCH_BOUND = "launch_bound"
"""The general finding on the host. It gets what the particular ones leave."""
_FAR_MORE = 3


class HostCalls:
    """Some host spans of the replayed steps. The figures are for a typical step of one rank. False if there is none."""

    def __init__(self, case: Case, chosen: Mask) -> None:
        replay, spans = case.replay, case.replay.spans
        self.mask = outermost(spans.parent, chosen & ~replay.inside(case.claimed_spans))
        inside = replay.inside(self.mask) if self.mask.any() else self.mask
        # How long a call waits for the device says more about the other ranks than about its own.
        cost = np.ones(spans.length) if spans.blocks[inside].any() else spans.end_ns - spans.start_ns
        self.ranks = _outstanding(spans.rank, cost * self.mask) if self.mask.any() else []
        """The ranks that have far more of these calls than the rest, if any. The figures are then theirs alone."""
        own = np.isin(spans.rank, self.ranks) if self.ranks else True
        self.spread = len(replay.rank_ids) / len(self.ranks or replay.rank_ids)
        """What turns a mean over all ranks into one over those."""
        self.count = self.spread * replay.in_typical_step(1, self.mask & own, spans.step)
        self.time_ns = self.spread * replay.in_typical_step(spans.end_ns - spans.start_ns, self.mask & own, spans.step)
        self.idle_ns = self.spread * replay.in_typical_step(spans.idle_ns, inside & own, spans.step)
        """How long the device stood idle while the host was in them."""
        self.names = Counter[str]()
        """The time of each."""
        names, lengths = spans.name[self.mask], (spans.end_ns - spans.start_ns)[self.mask]
        alike = group_by(encode(names))
        for name, time_ns in zip(names[alike.first], alike.sum(lengths).tolist(), strict=True):
            self.names[stable_name(name)] += time_ns

    @staticmethod
    def named(case: Case, pattern: str) -> "HostCalls":
        return HostCalls(case, case.replay.spans_named(pattern))

    def __bool__(self) -> bool:
        return self.count > 0

    def in_words(self) -> str:
        names = listed([shortened(name, 50) for name, _ in self.names.most_common()])
        return f"{times(self.count, 'call')} of {names}"


def _outstanding(rank: Ints, cost: Array) -> list[int]:
    ranks = group_by(rank)
    totals = ranks.sum(cost)
    least = max(_FAR_MORE * np.sort(totals)[(len(totals) - 1) // 2], totals.max() / _FAR_MORE)
    return [int(rank_id) for rank_id in rank[ranks.first[totals > least]]]


def times(count: float, noun: str) -> str:
    """A mean over steps need not be whole."""
    number = f"{count:,.0f}" if count >= 9.95 else f"{count:.2g}"
    if noun == "time" and number in ("1", "2"):
        return "once" if number == "1" else "twice"
    return f"{number} {noun}{'s' * (number != '1')}"


def stall(
    case: Case,
    code: str,
    calls: HostCalls,
    text: str,
    remedy: str,
    *fix: Change,
    hides_others: bool = False,
    least_share: float = NEGLIGIBLE_SHARE,
) -> Iterator[Claim]:
    """The finding for host calls that hold the device up. `text` is a sentence without its full stop.

    A fix that `hides_others` lets the host run ahead. It gets no credit for hiding the faults that were found before.
    """
    if case.is_one_shot:
        return
    left_ns = case.gain_beyond(LAUNCH_BOUND, *fix) if hides_others else None
    saving_ns, more = case.gain(*fix), ""
    if saving_ns and left_ns is not None and left_ns < saving_ns - MINOR_SHARE * case.step_ns:
        saving_ns, more = left_ns, " The saving is what is left once the other host findings are fixed."
    if saving_ns is None or saving_ns < least_share * case.step_ns:
        return
    evidence = {"calls": calls.count, "host_time_ns": round(calls.time_ns)}
    if calls.idle_ns > saving_ns / 10:
        evidence["device_idle_ns"] = round(calls.idle_ns)
        part = "all" if calls.idle_ns > 0.99 * calls.time_ns else duration(calls.idle_ns)
        text += f", and the device stands idle for {part} of that"
    if calls.ranks:
        text += f". That is on {RankList.of(calls.ranks).in_words()}; the other ranks have far less of it"
    elif calls.count < 1 < len(case.replay.rank_ids) and saving_ns > _FAR_MORE / 2 * calls.time_ns:
        text += ". That is a mean over the ranks, and all of them wait for the one that it hits"
    where = place_of(case, calls.mask)
    finding = Finding(
        code,
        f"{text}.{more}",
        remedy,
        saving_ns,
        ranks=calls.ranks,
        where=where,
        evidence=evidence,
        section="host-spans",
    )
    removed = [each.which for each in fix if isinstance(each, ScaleTasks) and isinstance(each.which, np.ndarray)]
    yield Claim(finding, spans=calls.mask, tasks=next(filter(np.any, removed), None), fix=fix, part_of=LAUNCH_BOUND)
