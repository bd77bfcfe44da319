"""The tables that torch_npu adds: operators, Python frames, the task queue, steps and the allocator's records."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, group_by, match, pick
from msprof_py.parsers.msprof_db.resources import write_samples
from msprof_py.parsers.msprof_db.tables import DatabaseParser, Tables, thread_of
from msprof_py.parsers.torch_npu import spans as layer
from msprof_py.store.schema import common, resources
from msprof_py.store.writer import Writer

TABLES = ("PYTORCH_API", "PYTORCH_CALLCHAINS", "CONNECTION_IDS", "STEP_TIME", "GC_RECORD", "MEMORY_RECORD", "OP_MEMORY")
_LETTER = re.compile("[A-Za-z]")
_QUEUE, _PYTHON_FRAME = 50002, 50003
_ALLOCATORS = {"PTA": "", "WORKSPACE": "workspace "}
"""The other components of MEMORY_RECORD repeat NPU_OP_MEM, or are sums."""


class DatabaseFramework(DatabaseParser):
    writes = layer.LAYER_TABLES

    def read(self, tables: Tables, out: Writer) -> None:
        _write_spans(tables, out)
        pauses = tables.intervals("GC_RECORD", "globalTid")
        if pauses.length:
            kind_id = out.intern(common.span_kinds, **layer.COLLECTION)
            out.write(common.span_records, thread_id=thread_of(pauses.pop("globalTid")), kind_id=kind_id, **pauses)
        _write_memory(tables, out)


def _write_spans(tables: Tables, out: Writer) -> None:
    described_by = ("name", "type?", "inputShapes", "inputDtypes", "callchainId")
    spans = tables.intervals("PYTORCH_API", "globalTid", "connectionId", "sequenceNumber", *described_by)
    stacks = _call_stacks(tables)

    def describe(row: int) -> dict[str, Any]:
        name = tables.name(spans.name[row])
        if spans.type[row] == _PYTHON_FRAME:
            return layer.python_frame(name)
        if spans.type[row] == _QUEUE or (spans.type[row] == NULL and name.startswith(("Enqueue", "Dequeue@"))):
            return layer.queue_call(name)
        shapes, data_types = tables.text(spans.inputShapes[row]), tables.text(spans.inputDtypes[row])
        if _LETTER.search(shapes or "") and not _LETTER.search(data_types or ""):  # some releases swap the two
            shapes, data_types = data_types, shapes
        return layer.operator(name, shapes, data_types, stacks.get(spans.callchainId[row]))

    variants = group_by(*(spans[column.rstrip("?")] for column in described_by))
    connections = tables.read("CONNECTION_IDS", "id", "connectionId")
    layer.write_spans(
        Frame(
            spans.only("start_ns", "end_ns"),
            thread_id=thread_of(spans.globalTid),
            kind=variants.of_row,
            sequence_number=spans.sequenceNumber,
            correlation=pick(connections.connectionId, match([connections.id], [spans.connectionId])),
        ),
        [describe(row) for row in variants.first.tolist()],
        tables.source("PYTORCH_API"),
        out,
    )
    if not spans.length:
        steps = tables.intervals("STEP_TIME", "id")
        out.write(common.host_steps, index_id=steps.pop("id"), **steps)


def _call_stacks(tables: Tables) -> dict[int, str]:
    frames = tables.read("PYTORCH_CALLCHAINS", "id", "stack", "stackDepth")
    frames = frames.take(np.argsort(frames.stackDepth, kind="stable"))
    stacks = defaultdict(list)
    for chain, frame in zip(frames.id.tolist(), tables.texts(frames["stack"]).tolist(), strict=True):
        stacks[chain].append(frame or "")
    return {chain: ";".join(stack) for chain, stack in stacks.items()}


def _write_memory(tables: Tables, out: Writer) -> None:
    rows = tables.samples("MEMORY_RECORD", "deviceId", "component", "totalAllocated", "totalReserved", time="timestamp")
    component = tables.texts(rows.component)
    for allocator, prefix in _ALLOCATORS.items():
        own = rows.take(component == allocator)
        for kind, amount in (("allocated", own.totalAllocated), ("reserved", own.totalReserved)):
            write_samples(tables, "MEMORY_RECORD", own, prefix + kind, amount, out)
    blocks = tables.read("OP_MEMORY", "deviceId", "name", "size", "allocationTime", "releaseTime", "streamPtr")
    blocks = blocks.take(blocks.streamPtr != NULL)  # the others are GE's, and repeat NPU_OP_MEM
    message = "These blocks were allocated before the capture began, so they have no owner and are left out."
    out.inform("early_allocation", tables.source("OP_MEMORY"), np.count_nonzero(blocks.allocationTime == NULL), message)
    blocks = blocks.take(blocks.allocationTime != NULL)
    end = np.where(blocks.releaseTime == NULL, blocks.allocationTime, blocks.releaseTime)
    blocks = tables.keep(
        "OP_MEMORY", blocks, layer.plausible(blocks.allocationTime, end) & layer.is_size(blocks["size"])
    )
    out.write(
        resources.allocations,
        device_id=tables.devices(blocks.deviceId),
        start_ns=blocks.allocationTime,
        end_ns=blocks.releaseTime,
        bytes=blocks["size"],
        owner=tables.texts(blocks.name),
    )
