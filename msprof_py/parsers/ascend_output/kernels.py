"""The rows of `kernel_details.csv`, `op_summary_*.csv` and `task_time_*.csv`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, group_by
from msprof_py.parsers.ascend_output.finding import device_of
from msprof_py.parsers.ascend_output.sheets import Block, read_blocks, were_rounded
from msprof_py.parsers.ascend_tasks import COMMUNICATION_KERNELS, COMMUNICATION_TYPES, describe_task
from msprof_py.parsers.reported_metrics import LARGEST_METRIC
from msprof_py.parsers.torch_npu.spans import plausible
from msprof_py.store.schema.common import NO_MODEL
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_TEXTS = {
    "name": "Name|Op Name|kernel_name",
    "op_type": "Type|OP Type",
    "core_type": "Accelerator Core|Task Type|kernel_type",
    "op_state": "OP State",
    "hf32": "HF32 Eligible",
    "input_shapes": "Input Shapes",
    "input_data_types": "Input Data Types",
    "input_formats": "Input Formats",
    "output_shapes": "Output Shapes",
    "output_data_types": "Output Data Types",
    "output_formats": "Output Formats",
}
_BLOCKS = {"block_num": "Block Num|Block Dim", "mix_block_num": "Mix Block Num|Mix Block Dim"}
_IDS = {
    "device_id": "Device_id",
    "stream_id": "Stream ID",
    "task_id": "Task ID",
    "context_id": "Context ID",
    "model_id": "Model ID",
    "step": "Step Id",
}
_START, _DURATION = "Start Time|Task Start Time|task_start", "Duration|Task Duration|task_time"
_METRIC = re.compile(
    r"(aic|aiv|aicore|mac|vec|scalar|mte\d|fixpipe|icache|ub|l\d[abc]?|main_mem|cube|vector|r\d|write_cache)_.*"
    r"|total_cycles|memory_bound"
)


@dataclass
class Kernels:
    rows: Frame
    """By start: start_ns, end_ns, the columns of _IDS, `operator` (a position in `operators`) and `line`."""
    operators: list[dict[str, Any]]
    """Columns of the table `operators`."""
    metrics_by_line: Frame
    """They are most of a file, so they stay where they are while rows are chosen and sorted."""

    @property
    def metrics(self) -> Frame:
        return self.metrics_by_line.take(self.rows.line)

    def where(self, column: str, values: Sequence[object]) -> Mask:
        mask: Mask = np.array([op.get(column) in values for op in self.operators], bool)[self.rows.operator]
        return mask

    def take(self, chosen: Array) -> "Kernels":
        return Kernels(self.rows.take(chosen), self.operators, self.metrics_by_line)

    def is_op(self) -> Mask:
        """Which rows are whole communication ops. The kernels that carry an op out have rows of their own."""
        is_kernel = np.array([op["name"].endswith(COMMUNICATION_KERNELS) for op in self.operators], bool)
        is_named = np.array([op["name"].startswith("hcom_") for op in self.operators], bool)
        is_whole: Mask = ~is_kernel[self.rows.operator] & ((self.rows.task_id == NULL) | is_named[self.rows.operator])
        return self.where("task_type", COMMUNICATION_TYPES) & is_whole


def read_kernels(files: Sequence[Path], kind: str, out: Writer) -> Kernels:
    """`kind` is `kernels`, whose rows are all operators, or `tasks`."""
    codes: dict[tuple[Any, ...], int] = {}
    parts: list[Frame] = []
    for file in files:
        own = _joined([_read_block(block, codes) for block in read_blocks(file, kind, out)])
        is_timed = plausible(own.start_ns + 1, own.end_ns + 1)
        message = "These rows have no start or no duration, or an impossible one, and were left out."
        out.warn("unreadable_kernel_row", file.name, np.count_nonzero(~is_timed), message)
        own = own if is_timed.all() else own.take(is_timed)
        _refuse_rounded_starts(file, own)
        own.device_id[own.device_id == NULL] = NULL if (device := device_of(file)) is None else device
        parts.append(own)
    rows = _joined(parts)
    metrics = Frame({name: rows.pop(name) for name in list(rows) if _METRIC.fullmatch(name)})
    rows = _without_repeats(Frame(rows, line=np.arange(rows.length)), files, out)
    if kind == "kernels":
        is_unnamed = np.array([cells[0] is None for cells in codes], bool)[rows.operator]
        message = "These rows have no name. They count as compute, under the name of their core."
        out.inform("undescribed_kernel", files[0].name, np.count_nonzero(is_unnamed), message)
    return Kernels(rows, [_describe(cells, kind) for cells in codes], metrics)


def _read_block(block: Block, codes: dict[tuple[Any, ...], int]) -> Frame:
    # Until 2023, op_summary gave its starts in nanoseconds under a heading with no unit.
    start = block.nanoseconds(_START, "ns" if "Task Start Time" in block.headings else "us")
    duration = block.nanoseconds(_DURATION)
    rows = Frame({name: block.integers(column) for name, column in _IDS.items()})
    rows.update(start_ns=start, end_ns=np.where(duration == NULL, NULL - 1, start + duration))
    for name in _IDS:  # they have 32 bits, and all ones for none
        rows[name][rows[name] >= NO_MODEL] = NULL
    rows["operator"] = _operators(block, codes)
    for heading in block.headings:
        if metric := _metric_name(heading):
            values = block.numbers(heading)
            values[np.abs(values) >= LARGEST_METRIC] = np.nan
            rows[metric] = values
    return rows


def _operators(block: Block, codes: dict[tuple[Any, ...], int]) -> Ints:
    """Each row's code in `codes`, which gains the descriptions that are new, in the order of their first rows."""
    coded, counts = list(map(block.coded, _TEXTS.values())), list(map(block.integers, _BLOCKS.values()))
    groups = group_by(*(of_row for of_row, _ in coded), *counts)
    order = np.argsort(groups.first)
    first = groups.first[order]
    columns = [*(np.array(texts, object)[of_row[first]] for of_row, texts in coded), *(own[first] for own in counts)]
    of_group = np.empty(len(first), np.int64)
    of_group[order] = [
        codes.setdefault(cells, len(codes)) for cells in zip(*(c.tolist() for c in columns), strict=True)
    ]
    return of_group[groups.of_row]


@lru_cache(maxsize=1024)
def _metric_name(heading: str) -> str | None:
    """The official spelling, if the column is a PMU metric."""
    name = "_".join(normalize("NFKC", heading[:200]).lower().split()).replace("_(", "(").replace("(gb/s)", "(GB/s)")
    return name if _METRIC.fullmatch(name) else None


def _joined(parts: list[Frame]) -> Frame:
    """Files of different devices may have different metrics."""
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    for part in parts:
        part.update({name: np.full(part.length, np.nan) for name in names if name not in part})
    return Frame.concatenate(parts)


def _refuse_rounded_starts(file: Path, rows: Frame) -> None:
    """Round starts are no fault if the durations are as round, unless all the starts have become one."""
    is_fine = ((rows.end_ns - rows.start_ns) % 1000).any()
    if were_rounded(rows.start_ns) and (is_fine or (rows.length > 2 and np.ptp(rows.start_ns) == 0)):
        raise ProfileError(
            f"{file}: its start times were rounded, as a spreadsheet does to numbers of more than 15 digits, so "
            "overlaps and gaps would be wrong. Use the file that the profiler wrote."
        )


def _without_repeats(rows: Frame, files: Sequence[Path], out: Writer) -> Frame:
    """In the order of their starts."""
    once: Ints = group_by(rows.start_ns, *rows.only("end_ns", "operator", *_IDS).values()).first
    message = "These rows repeat others, with the same times and ids, and were counted once."
    out.warn("repeated_rows", files[0].name, rows.length - len(once), message)
    return rows.take(once)


def _describe(cells: tuple[Any, ...], kind: str) -> dict[str, Any]:
    texts: dict[str, Any] = dict(zip(_TEXTS, cells, strict=False))
    task_type = texts["core_type"] or "N/A"
    plain = describe_task(texts.pop("name") or task_type, task_type)
    if kind == "tasks":
        return plain
    category = "communication" if plain["category"] == "communication" else "compute"
    texts["hf32"] = {"YES": 1, "NO": 0}.get((texts["hf32"] or "").upper())
    blocks = dict(zip(_BLOCKS, cells[len(_TEXTS) :], strict=True))
    return plain | texts | blocks | {"category": category, "is_operator": 1, "bounds_run": 1}
