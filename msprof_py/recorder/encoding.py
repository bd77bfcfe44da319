"""Scopes as the payload of a block. parsers/recording/blocks.py reads it back."""

import json
import operator
from collections.abc import Sequence
from typing import Any

from msprof_py.recorder.layout import ABSENT, COUNTS, LINK, LONGEST_TEXT, SPAN
from msprof_py.recorder.scope import Scope

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def payload(scopes: Sequence[Scope], are_open: bool, facts: dict[str, Any], sample_rate: float, shapes: bool) -> bytes:
    """With `are_open` the scopes are written as open, even if another thread has just ended them."""
    try:
        return _payload(scopes, are_open, facts, sample_rate, shapes)
    except TypeError:  # a name that cannot be a key, such as a list
        for scope in scopes:
            scope.name, scope.kind = str(scope.name), str(scope.kind)
            scope.node_id = None if scope.node_id is None else _whole(scope.node_id)
        return _payload(scopes, are_open, facts, sample_rate, shapes)


def _payload(scopes: Sequence[Scope], are_open: bool, facts: dict[str, Any], sample_rate: float, shapes: bool) -> bytes:
    kinds, lanes = _Numbering(), _Numbering()
    pack = SPAN.pack
    spans = [
        pack(
            kinds[s.name, s.kind, s.shape, s.node_id, s.attributes],
            lanes[s.lane],
            s.start_ns,
            ABSENT if are_open else s.end_ns,
        )
        for s in scopes
    ]
    links = [
        LINK.pack(row, *_cause(s, lanes), _whole(s.sequence_number), _whole(s.position))
        for row, s in enumerate(scopes)
        if s.cause or s.sequence_number is not None or s.attributes is not None
    ]
    tables = {
        "kinds": [_kind(key, sample_rate, shapes) for key in kinds],
        "lanes": [[lane.thread_id, lane.native_id, _cut(lane.thread_name), lane.branch] for lane in lanes],
    }
    text = _to_json(facts | tables).encode(errors="replace")
    return b"".join((COUNTS.pack(len(text), len(spans), len(links)), text, *spans, *links))


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self)
        return number


def _cause(scope: Scope, lanes: _Numbering) -> tuple[int, int]:
    return (lanes[scope.cause[0]], scope.cause[1]) if scope.cause else (ABSENT, ABSENT)


def _kind(key: tuple[Any, ...], sample_rate: float, shapes: bool) -> list[Any]:
    """`said` is None unless a backend reported the scope, and what a backend reports is never sampled."""
    name, kind, shape, node_id, said = key
    attributes: dict[str, str | int] = {label: _cut(value) for label, value in said or ()}
    if node_id is not None:
        attributes["node_id"] = _whole(node_id)
    return [
        _cut(name),
        _cut(kind),
        _cut(shape) if shapes and shape else None,
        sample_rate if said is None else 1,
        attributes,
    ]


def _cut(value: object) -> str:
    text = str(value)
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"


def _whole(value: Any) -> int:
    """The program's numbers are not checked as scopes open, and a wrong one must not cost a block."""
    try:
        number = operator.index(value)
    except TypeError:
        return ABSENT
    return number if 0 <= number < 2**63 else ABSENT
