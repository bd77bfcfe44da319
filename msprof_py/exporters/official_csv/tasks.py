"""op_summary.csv and task_time.csv."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find, order_by
from msprof_py.exporters.official_csv.pmu_columns import pmu_columns
from msprof_py.exporters.official_csv.sheet import Cells, Sheet, choices, integers, looked_up, microseconds, moments
from msprof_py.store.database import driver
from msprof_py.store.page_reader import narrowed, scan
from msprof_py.store.schema import common
from msprof_py.store.schema.ascend import LAST_HWTS_PLATFORM
from msprof_py.store.view_model import DatabaseView

_HIDDEN_CORE_TYPES = ("WRITE_BACK", "INVALID", "HCCL_AI_CPU", "COMMUNICATION")
_KIND_COLUMNS = (
    *("name", "task_type", "category", "is_operator", "op_type", "core_type", "runtime_type", "kernel_name"),
    "op_state",
)
_TASK_COLUMNS = ("id", "device_id", "stream_id", "task_id", "context_id", "model_id", "start_ns", "end_ns")
_TENSOR_CELLS = """CASE hf32 WHEN 0 THEN 'NO' WHEN 1 THEN 'YES' END,
    '"' || input_shapes || '"', input_data_types, input_formats,
    '"' || output_shapes || '"', output_data_types, output_formats"""
"""The quotes around shapes are part of the official value."""


class Runs(NamedTuple):
    """Every task, by device and start. With dynamic shapes each has an operator of its own, but kinds are few."""

    tasks: Frame
    """`operator` is a position in `operator_ids`, and `kind` one in `kinds`."""
    operator_ids: Ints
    kinds: list[SimpleNamespace]
    """What operators that differ only in their shapes and blocks have in common."""

    def where(self, test: Callable[[SimpleNamespace], object]) -> Mask:
        mask: Mask = np.array([bool(test(kind)) for kind in self.kinds], bool)[self.tasks.kind]
        return mask


def read_runs(view: DatabaseView) -> Runs:
    codes: dict[tuple[Any, ...], int] = {}
    rows = driver(view.connection).execute(f"SELECT id, {', '.join(_KIND_COLUMNS)} FROM operators ORDER BY id")
    pairs = np.fromiter(((row[0], codes.setdefault(row[1:], len(codes))) for row in rows), np.dtype((np.int64, 2)))
    operator_ids, kind_of_operator = np.ascontiguousarray(pairs.T)
    blocks = []
    for block in scan(view.connection, common.task_records, *_TASK_COLUMNS, "operator_id"):
        block["operator"] = find(operator_ids, block.pop("operator_id"))
        block["kind"] = kind_of_operator[block.operator]
        blocks.append(Frame({name: values if "_ns" in name else narrowed(values) for name, values in block.items()}))
    kinds = [SimpleNamespace(**dict(zip(_KIND_COLUMNS, cells, strict=True))) for cells in codes]
    return Runs(_by_start(Frame.concatenate(blocks)), operator_ids, kinds)


def _by_start(rows: Frame) -> Frame:
    """Sorts in place, a column at a time, so that no second copy of the whole is made."""
    order = order_by(rows.device_id, then=rows.start_ns)
    for name in rows:
        rows[name] = rows[name][order]
    return rows


def listed_ops(view: DatabaseView) -> Frame:
    """The official files leave out MC2 ops, which are named after their AI CPU kernel."""
    ops = view.columns(common.communication_ops, "device_id", "model_id", "start_ns", "end_ns", "name", "op_type")
    return ops.take(np.array(["AicpuKernel" not in name for name in ops.name], bool))


def task_time(runs: Runs) -> Sheet:
    """As in the official file, an FFTS+ collective has no rows, and a mix kernel has its subtask's."""
    in_collective = runs.where(lambda kind: kind.category == "communication" and kind.runtime_type == "FFTS_PLUS")
    is_hidden = runs.where(lambda kind: kind.category == "envelope") | (in_collective & (runs.tasks.context_id != NULL))
    tasks = runs.tasks.only("device_id", "stream_id", "task_id", "start_ns", "end_ns", "kind").take(~is_hidden)
    kernels = (
        (kind.kernel_name or (kind.name if kind.is_operator and not kind.runtime_type else None), kind.task_type)
        for kind in runs.kinds
    )
    columns = {
        "Device_id": integers(tasks.device_id),
        "kernel_name,kernel_type": choices(kernels, tasks.kind),
        "stream_id": integers(tasks.stream_id),
        "task_id": integers(tasks.task_id),
        "task_time(us)": microseconds(tasks.end_ns - tasks.start_ns),
        "task_start(us)": moments(tasks.start_ns),
        "task_stop(us)": moments(tasks.end_ns),
    }
    return Sheet(tasks.length, columns)


def op_summary(view: DatabaseView, runs: Runs, ops: Frame) -> Sheet:
    """`ops` are the listed communication ops, which get rows among the kernels."""
    shown = runs.where(
        lambda kind: kind.is_operator and (kind.core_type not in _HIDDEN_CORE_TYPES or kind.name.endswith("AivKernel"))
    )
    identities = [
        *((k.name, k.op_type, k.op_state, k.core_type if k.runtime_type else k.task_type) for k in runs.kinds),
        *((name, op_type, None, "COMMUNICATION") for name, op_type in zip(ops.name, ops.op_type, strict=True)),
    ]
    op_rows = Frame(dict.fromkeys(runs.tasks, np.full(ops.length, NULL, np.int8)))
    op_rows.update(ops.only("start_ns", "end_ns"), device_id=narrowed(ops.device_id), model_id=narrowed(ops.model_id))
    op_rows["kind"] = narrowed(len(runs.kinds) + np.arange(ops.length))
    rows = _by_start(Frame.concatenate([runs.tasks.take(shown), op_rows]))
    platforms = view.column(common.devices, "platform")
    has_ffts = not ((platforms != NULL) & (platforms <= LAST_HWTS_PLATFORM)).any()
    blocks = {"Block Num": "block_num"} | ({"Mix Block Num": "mix_block_num"} if has_ffts else {})
    tensors = "HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats"
    columns = {
        "Device_id": integers(rows.device_id),
        "Model ID": integers(np.where(rows.model_id == NULL, np.uint32(common.NO_MODEL), rows.model_id)),
        "Task ID": integers(rows.task_id, rows.id == NULL),
        "Stream ID": integers(rows.stream_id, rows.id == NULL),
        "Op Name,OP Type,OP State,Task Type": choices(identities, rows.kind),
        "Task Start Time(us)": moments(rows.start_ns),
        "Task Duration(us)": microseconds(narrowed(rows.end_ns - rows.start_ns)),
        "Task Wait Time(us)": microseconds(narrowed(_waits(rows))),
        ",".join([*blocks, tensors]): _operator_cells(view, runs, rows, [*blocks.values(), _TENSOR_CELLS]),
    }
    if has_ffts:
        columns["Context ID"] = integers(rows.context_id, rows.context_id == NULL)
    return Sheet(rows.length, columns | pmu_columns(view, rows))


def _operator_cells(view: DatabaseView, runs: Runs, rows: Frame, expressions: list[str]) -> Cells:
    sqlite, select = driver(view.connection), f"SELECT {', '.join(expressions)} FROM operators"
    width = len(sqlite.execute(f"{select} LIMIT 0").description)
    of_an_op = (0, *[None] * (width - 1))

    def look_up(used: Ints) -> Sequence[tuple[Any, ...]]:
        ids = ",".join(map(str, runs.operator_ids[used[used != NULL]].tolist()))
        return [of_an_op] * int(used[0] == NULL) + sqlite.execute(
            f"{select} WHERE id IN ({ids}) ORDER BY id"
        ).fetchall()

    return looked_up(look_up, rows.operator)


def _waits(rows: Frame) -> Ints:
    """The gap after the row before, of whichever stream: the official definition, which is not the idle time."""
    follows: Array = rows.device_id[1:] == rows.device_id[:-1]
    return np.append(0, np.maximum(rows.start_ns[1:] - rows.end_ns[:-1], 0) * follows)[: rows.length]
