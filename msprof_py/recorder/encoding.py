"""Scopes as the payload of a block. parsers/recording/blocks.py reads it back."""

import json
import operator
from collections.abc import Sequence
from typing import Any

from msprof_py.recorder.lanes import Lane
from msprof_py.recorder.layout import ABSENT, COUNTS, LINK, LONGEST_TEXT, SPAN
from msprof_py.recorder.scope import Scope

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def payload(scopes: Sequence[Scope], opened: int, facts: dict[str, Any], sample_rate: float, shapes: bool) -> bytes:
    """The first `opened` scopes are written as open, even if another thread has just ended them."""
    kinds: dict[tuple[Any, ...], int] = {}
    lanes: dict[Lane, int] = {}
    spans: list[bytes] = []
    links, pack = [], SPAN.pack
    for scope in scopes:
        key = (
            str(scope.name),
            str(scope.kind),
            scope.shape if shapes else None,
            None if scope.node_id is None else _whole(scope.node_id),
            None if scope.attributes is None else tuple(scope.attributes.items()),
        )
        if scope.cause or scope.sequence_number is not None or scope.position is not None:
            lane, start = (lanes.setdefault(scope.cause[0], len(lanes)), scope.cause[1]) if scope.cause else (ABSENT, 0)
            links.append(LINK.pack(len(spans), lane, start, _whole(scope.sequence_number), _whole(scope.position)))
        kind, lane = kinds.setdefault(key, len(kinds)), lanes.setdefault(scope.lane, len(lanes))
        spans.append(pack(kind, lane, scope.start_ns, ABSENT if len(spans) < opened else scope.end_ns))
    tables = {
        "kinds": [_kind(sample_rate, *key) for key in kinds],
        "lanes": [[lane.thread_id, lane.native_id, _cut(lane.thread_name), lane.branch] for lane in lanes],
    }
    text = _to_json(facts | tables).encode(errors="replace")
    return b"".join((COUNTS.pack(len(text), len(spans), len(links)), text, *spans, *links))


def _kind(
    sample_rate: float, name: str, kind: str, shape: str | None, node_id: int | None, said: tuple[Any, ...] | None
) -> list[Any]:
    attributes: dict[str, str | int] = {key: _cut(value) for key, value in said or ()}
    if node_id is not None and node_id != ABSENT:
        attributes["node_id"] = node_id
    # What a backend reports is never sampled.
    return [_cut(name), _cut(kind), shape and _cut(shape), sample_rate if said is None else 1, attributes]


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"


def _whole(value: Any) -> int:
    """The program's numbers are not checked as scopes open, and a wrong one must not cost a block."""
    try:
        number = operator.index(value)
    except TypeError:
        return ABSENT
    return number if 0 <= number < 2**63 else ABSENT
