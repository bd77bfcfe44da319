"""Cuts an answer to fit a model's context. It stays JSON, and says what it lost."""

import json
from bisect import bisect_left
from collections import Counter
from itertools import islice
from typing import Any

MOST_CHARACTERS = 29_000
_LONGEST_TEXTS = (4000, 400, 80)
_KEYS_OF_A_RECORD = 64
_PLACES_NAMED = 8
_HOW = (
    "This answer was cut: each list keeps its first items. For the rest, raise `max_characters`, narrow the question "
    "(`steps`, `ranks`, `job`, `top`; LIMIT and OFFSET in SQL), or run the command with --json."
)


def fitted(answer: dict[str, Any], most: int) -> str:
    """Every list is cut to one length, the longest that fits, so short lists such as the findings stay whole."""
    if len(whole := _text(answer)) <= most:
        return whole
    for letters in _LONGEST_TEXTS:
        items = bisect_left(range(1, most), True, key=lambda items: len(_cut(answer, items, letters)) > most)
        if items >= 3 or (items and letters == _LONGEST_TEXTS[-1]):
            return _cut(answer, items, letters)
    return _text({"cut": {"note": _HOW, "whole_characters": len(whole)}})


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _cut(answer: dict[str, Any], items: int, letters: int) -> str:
    lost: Counter[str] = Counter()

    def shorter(value: Any, place: str) -> Any:
        if isinstance(value, dict):
            kept = max(items, _KEYS_OF_A_RECORD)
            lost[place] += max(len(value) - kept, 0)
            return {key: shorter(each, f"{place}.{key}"[:200]) for key, each in islice(value.items(), kept)}
        if isinstance(value, list):
            lost[place] += max(len(value) - items, 0)
            return [shorter(each, f"{place}[]") for each in value[:items]]
        return f"{value[:letters]}… (cut)" if isinstance(value, str) and len(value) > letters else value

    rest = shorter(answer, "")
    left_out = {place.lstrip("."): count for place, count in (+lost).most_common(_PLACES_NAMED)}
    return _text({"cut": {"note": _HOW, "items_left_out": left_out}, **rest})
