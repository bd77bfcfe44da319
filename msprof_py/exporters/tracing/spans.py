"""A result's spans and tasks as the spans of one OpenTelemetry trace."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags
from sqlalchemy import text

from msprof_py import __version__
from msprof_py.arrays import NULL, Ints, Mask, find, pick
from msprof_py.store.database import reading_result
from msprof_py.store.schema import PROJECT, analysed, common
from msprof_py.store.view_model import DatabaseView
from msprof_py.vocabulary.errors import UsageError

LEVELS = {
    "model": ("model",),
    "framework": ("model", "python", "framework"),
    "library": ("model", "python", "framework", "library"),
    "hardware": ("model", "python", "framework", "library", "hardware"),
}
SCOPE = InstrumentationScope("msprof-py", __version__)
BATCH_SPANS = 512
_HOST_SPANS = """
SELECT s.id, s.name, s.start_ns, s.end_ns, s.attributes, s.layer, s.kind, s.item, s.shape, s.thread_id,
    t.name AS thread_name, ifnull(t.process_id, (SELECT process_id FROM capture)) AS process_id, t.process_name,
    s.layer_sequence_index, s.allocated_memory, s.peak_memory, s.sequence_number, s.sample_rate
FROM spans s LEFT JOIN (SELECT * FROM threads GROUP BY thread_id) t ON t.thread_id = s.thread_id
WHERE s.layer IN (SELECT value FROM json_each(:layers))
"""
# Ids are moved to ranges of their own. An op that is a single kernel is there already, as that task.
_DEVICE_SPANS = (
    """
    SELECT id + (1 << 61) AS id, span_id, name, start_ns, end_ns, attributes, 'hardware' AS layer, task_type AS kind,
        category, op_type, input_shapes AS shape, device_id, stream_id, task_id
    FROM tasks
    """,
    """
    SELECT id + (1 << 62) AS id, span_id, name, start_ns, end_ns, NULL AS attributes, 'hardware' AS layer,
        'collective' AS kind, op_type, device_id, group_id, group_size, bytes
    FROM communication_ops WHERE id IN (SELECT op_id FROM communication_tasks)
    """,
)


class Trace:
    def __init__(self, database: Path, level: str | None) -> None:
        self.database, self.level = database, level or "hardware"
        if self.level not in LEVELS:
            raise UsageError(f"there is no level {level!r}. Choose from: {', '.join(LEVELS)}.")
        with reading_result(database, PROJECT) as connection:
            view = DatabaseView(connection)
            about = view.query("SELECT * FROM provenance LEFT JOIN capture")[0]
            self._ids, kind_ids = view.columns(common.span_records, "id", "kind_id").values()
            kinds = view.columns(common.span_kinds, "id", "layer")
            is_kept = np.isin(kinds.layer, LEVELS[self.level])[find(kinds.id, kind_ids)]
            parents = find(self._ids, view.lookup(analysed.span_tree, self._ids, "parent_id").parent_id)
            self._parent_ids = pick(self._ids, _nearest_kept(parents, is_kept))
            self._device_queries = _DEVICE_SPANS if self.level == "hardware" else ()
            counts = (connection.scalar(text(f"SELECT count(*) FROM ({sql})")) for sql in self._device_queries)
            self.size: int = int(is_kept.sum()) + sum(counts)
        # The same export has the same id, so sending it again after a failure does not make a second trace.
        self.id = int.from_bytes(hashlib.sha256(repr((*about.values(), self.level)).encode()).digest()[:16], "big")
        facts = {"host.name": about["hostname"], "rank": about["rank_id"], "project": about["project"]}
        known = {name: value for name, value in facts.items() if value is not None}
        self.resource = Resource({"service.name": "msprof-py", **known}).merge(OTELResourceDetector().detect())

    def batches(self) -> Iterator[list[ReadableSpan]]:
        with reading_result(self.database, PROJECT) as connection:
            layers = {"layers": msgspec.json.encode(LEVELS[self.level]).decode()}
            queries = (connection.execute(text(sql), layers) for sql in (_HOST_SPANS, *self._device_queries))
            rows = chain.from_iterable(result.mappings() for result in queries)
            while batch := list(islice(rows, BATCH_SPANS)):
                yield [self._span(dict(row)) for row in batch]

    def _span(self, row: dict[str, Any]) -> ReadableSpan:
        span_id, name, start_ns, end_ns, more = map(row.pop, ("id", "name", "start_ns", "end_ns", "attributes"))
        is_task = "span_id" in row
        parent_id = row.pop("span_id") if is_task else int(self._parent_ids[self._ids.searchsorted(span_id)])
        columns = {key: value for key, value in row.items() if value is not None}
        return ReadableSpan(
            name,
            self._context(span_id),
            None if parent_id in (None, NULL) else self._context(parent_id),
            self.resource,
            {"phase": "X", **_flattened(more), **columns},
            start_time=max(start_ns, 0),  # both protocols count unsigned
            end_time=max(end_ns, 0),
            instrumentation_scope=SCOPE,
        )

    def _context(self, span_id: int) -> SpanContext:
        return SpanContext(self.id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _nearest_kept(parents: Ints, is_kept: Mask) -> Ints:
    """Each span's nearest ancestor among those that are kept."""
    for _ in range(len(parents).bit_length()):  # each round doubles the distance covered
        parents = np.where(pick(is_kept, parents, True), parents, pick(parents, parents))
    return parents


@lru_cache(maxsize=4096)
def _flattened(attributes: str | None) -> Mapping[str, Any]:
    with suppress(msgspec.DecodeError):
        members = msgspec.json.decode(attributes or "{}", type=dict[str, Any])
        return {key: _plain(value) for key, value in members.items() if value is not None}
    return {"attributes": attributes}


def _plain(value: Any) -> Any:
    fits = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
    return value if fits else msgspec.json.encode(value).decode()
