"""The caching allocator's records in FRAMEWORK/: memory in use, and each block with the operator that asked for it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, neighbours, order_by, pair_edges, pick
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.torch_npu import layouts, records
from msprof_py.parsers.torch_npu.clock import wall_times
from msprof_py.parsers.torch_npu.recorded import keep
from msprof_py.parsers.torch_npu.spans import SpanKind, is_size
from msprof_py.store.schema import resources
from msprof_py.store.writer import Writer

_COLUMNS = ("address", "time", "size", "allocated", "reserved", "device_type", "device", "tid")
_NOT_AN_OWNER = re.compile("empty_tensor|malloc_workspace|aclnn.*")
"""torch_npu's own ranges inside an operator."""


def write_memory(
    file: Path, clock: Clock, device_id: int | None, spans: Frame, kinds: Sequence[SpanKind], out: Writer
) -> None:
    """`spans` has a `cause` column. `device_id` replaces the records' own number, which counts visible devices only."""
    rows = _read(file, out)
    rows["time"] = wall_times(clock, rows.time)
    is_sane = is_size(rows.allocated) & is_size(rows.reserved) & is_size(np.abs(rows["size"])) & (rows.device >= 0)
    is_npu = rows.device_type == layouts.NPU_DEVICE_TYPE
    message = "These records are of the host's memory, which torch_npu does not report either."
    out.inform("host_memory_records", records.label(file), np.count_nonzero(~is_npu), message)
    rows = keep(rows.take(is_npu), (is_sane & (rows.time != NULL))[is_npu], file, out)
    rows = rows.take(np.argsort(rows.time, kind="stable"))
    rows["device"] = rows.device if device_id is None else np.full(rows.length, device_id)
    for prefix, own in (("", rows.component != layouts.WORKSPACE), ("workspace ", rows.component == layouts.WORKSPACE)):
        samples = rows.take(own)
        for kind in ("allocated", "reserved"):
            out.write(
                resources.memory,
                device_id=samples.device,
                time_ns=samples.time,
                kind=prefix + kind,
                bytes=samples[kind],
            )
        _write_blocks(samples.take(samples.is_external == 0), prefix + "allocated", spans, kinds, out)


def _read(file: Path, out: Writer) -> Frame:
    found = records.tagged(file, layouts.MEMORY_TAG, layouts.MEMORY[-1].itemsize, out)
    parts = []
    for layout in layouts.MEMORY:
        rows = found.take(found.end - found.start == layout.itemsize).fixed(layout)
        rows.setdefault("action", np.where(rows["size"] > 0, layouts.ALLOCATED, layouts.FREED))
        if "active" in rows and "component" not in rows:
            # Up to 7.0.0 a workspace record has no component. It is the only kind that leaves these two totals at 0.
            is_workspace = (rows.reserved == 0) & (rows.active == 0)
            rows["component"] = is_workspace * layouts.WORKSPACE
            rows["reserved"] = np.where(is_workspace, rows.allocated, rows.reserved)
        flags = {name: rows.get(name, np.zeros(rows.length, np.int64)) for name in ("component", "is_external")}
        parts.append(Frame(rows.only(*_COLUMNS, "action"), **flags))
    rows = Frame.concatenate(parts)
    message = "These records have a length that no known release writes, and were left out."
    out.warn("unknown_layout", records.label(file), len(found.start) - rows.length, message)
    return rows


def _write_blocks(rows: Frame, kind: str, spans: Frame, kinds: Sequence[SpanKind], out: Writer) -> None:
    end = np.full(rows.length, NULL)
    for action in (layouts.BLOCK_FREED, layouts.FREED):  # the second is when the block stops counting as allocated
        edges = np.flatnonzero((rows.action == layouts.ALLOCATED) | (rows.action == action))
        taken, freed = pair_edges(
            [rows.device[edges], rows.address[edges]], rows.time[edges], rows.action[edges] == action
        )
        end[edges[taken]] = rows.time[edges[freed]]
    blocks = Frame(rows, end=end).take(rows.action == layouts.ALLOCATED)
    if blocks.length:
        out.write(
            resources.allocations,
            device_id=blocks.device,
            start_ns=blocks.time,
            end_ns=blocks.end,
            bytes=np.abs(blocks["size"]),
            owner=_owners(blocks.tid, blocks.time, spans, kinds),
            kind=None if kind == "allocated" else kind,
        )


def _owners(thread: Ints, time: Ints, spans: Frame, kinds: Sequence[SpanKind]) -> Array:
    """The innermost operator at each moment; on the task queue's thread, the one that enqueued the work."""
    queued = spans.take(spans.cause != NULL)
    asked = pick(queued.cause, _innermost(queued, thread, time))
    thread = np.where(asked == NULL, thread, pick(spans.thread_id, asked))
    time = np.where(asked == NULL, time, pick(spans.start_ns, asked))
    may_own = [
        kind["kind"] in ("cpu_op", "user_annotation") and not _NOT_AN_OWNER.fullmatch(kind["name"]) for kind in kinds
    ]
    operators = spans.take(np.array(may_own, bool)[spans.kind])
    names = np.array([kind["name"] for kind in kinds], object)
    return pick(names, pick(operators.kind, _innermost(operators, thread, time)), None)


def _innermost(spans: Frame, thread: Ints, time: Ints) -> Ints:
    """Where n spans are open, the innermost is the last that began as the n-th."""
    count = spans.length
    threads, times = (
        np.concatenate([spans.thread_id, thread, spans.thread_id]),
        np.concatenate([spans.start_ns, time, spans.end_ns]),
    )
    order = order_by(threads, then=times)
    position, depth = np.empty_like(order), np.empty_like(order)
    position[order] = np.arange(len(order))
    depth[order] = np.cumsum(np.repeat([1, 0, -1], [count, len(time), count])[order])
    starts, moments = slice(count), slice(count, count + len(time))
    return neighbours([spans.thread_id, depth[starts]], position[starts], [thread, depth[moments]], position[moments])[
        0
    ]
