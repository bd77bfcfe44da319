"""Telling apart jobs that run the same operators in turn, as two batch sizes of one model do."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from math import log
from statistics import median

from msprof_py.history.database import Entry

_NUMBER_OR_HASH = re.compile(r"(?<![A-Za-z\d])(\d+(?:T\d+)?Z?|(?=[a-f]*\d)[\da-f]{7,})(?![A-Za-z\d])")
_OTHER_LEVEL = 0.1
"""Variants whose steps are closer than this may as well be judged together."""
_TURNS = 6
"""With nothing else to tell two variants apart, so many jobs must alternate between two step times."""


def folder_pattern(folder: str) -> str:
    """Dates, numbers and commit hashes become `*`: `llama-7b/2026-12-01` is `llama-7b/*`, and `run12` is `run*`."""
    pattern = re.sub(r"\*(?:[-_.: ]\*)+", "*", _NUMBER_OR_HASH.sub("*", folder))
    return pattern if "*" in pattern else re.sub(r"\d+$", "*", pattern)


def usual_pause_ns(series: Sequence[Entry]) -> float:
    return median([abs(b.origin.start_ns - a.origin.start_ns) for a, b in pairwise(series)] or [0])


def variants(group: Sequence[Entry]) -> list[list[Entry]]:
    return [lane for own in _by_folder_and_shapes(group) for lane in _by_turn(own)]


def _key(entry: Entry) -> tuple[str, str | None]:
    return folder_pattern(entry.origin.first_folder or entry.origin.folder), entry.record.shapes


def _level(entries: Sequence[Entry]) -> float:
    return median(log(max(entry.record.step_ns, 1)) for entry in entries)


def _by_folder_and_shapes(group: Sequence[Entry]) -> list[list[Entry]]:
    """A variant is a series of its own once it has taken turns with another. Any other job joins the nearest."""
    places = defaultdict(list)
    for at, entry in enumerate(group):
        places[_key(entry)].append(at)
    regular = {key: own for key, own in places.items() if len(own) > 1}

    def take_turns(a: tuple[str, str | None], b: tuple[str, str | None]) -> bool:
        ours, theirs = regular[a], regular[b]
        gap = min(_distance(group[one], [group[other]]) for one in ours[:2] for other in theirs[:2])
        differ = (None not in (a[1], b[1]) and a[1] != b[1]) or gap > _OTHER_LEVEL
        return differ and _turns(ours, theirs) >= 3

    lanes: dict[tuple[str, str | None], list[Entry]] = {
        key: [] for key in regular if any(take_turns(key, other) for other in regular)
    }
    if not lanes:
        return [list(group)]
    for entry in group:
        key = _key(entry)
        if key not in lanes:
            neighbours = [other for other in lanes if other[0] == key[0]] or lanes
            key = min(neighbours, key=lambda other: _distance(entry, lanes[other] or [group[regular[other][0]]]))
        lanes[key].append(entry)
    return list(lanes.values())


def _turns(ours: list[int], theirs: list[int]) -> int:
    return sum(a != b for (_, a), (_, b) in pairwise(sorted([*((at, 0) for at in ours), *((at, 1) for at in theirs)])))


def _distance(entry: Entry, lane: Sequence[Entry]) -> float:
    return abs(_level([entry]) - _level(lane[-3:]))


def _by_turn(group: list[Entry]) -> list[list[Entry]]:
    """Once jobs have alternated between two step times, each goes where it is due, whatever its own step."""
    levels = [_level([entry]) for entry in group]
    for end in range(_TURNS, len(group) + 1):
        even, odd = levels[end - _TURNS : end : 2], levels[end - _TURNS + 1 : end : 2]
        gap = abs(median(even) - median(odd))
        if gap > max(_OTHER_LEVEL, 3 * (max(even) - min(even)), 3 * (max(odd) - min(odd))):
            break
    else:
        return [group]
    lanes: list[list[Entry]] = [[], []]
    for entry, level in zip(group[:end], levels, strict=False):
        lanes[abs(level - median(odd)) < abs(level - median(even))].append(entry)
    for entry in group[end:]:
        max(lanes, key=lambda lane: (_is_due(entry, lane), -_distance(entry, lane))).append(entry)
    return lanes


def _is_due(entry: Entry, lane: Sequence[Entry]) -> bool:
    return entry.origin.start_ns - lane[-1].origin.start_ns > 0.75 * usual_pause_ns(lane)
