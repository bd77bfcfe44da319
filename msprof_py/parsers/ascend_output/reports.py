"""The vendor's own totals: `step_trace_time.csv`, `communication.json` and `communication_matrix.json`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame
from msprof_py.parsers.ascend_output.sheets import read_blocks
from msprof_py.parsers.hccl_names import split_op_name
from msprof_py.parsers.text_files import whole_number
from msprof_py.parsers.text_stream import open_text
from msprof_py.parsers.torch_npu_folder import section
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_STEP_COLUMNS = {
    "compute_ns": "Computing",
    "communication_ns": "Communication",
    "overlap_ns": "Overlapped",
    "free_ns": "Free",
    "bubble_ns": "Bubble",
    "preparing_ns": "Preparing",
}
_OP_TIMES = {"transit_ns": "Transit", "wait_ns": "Wait", "synchronization_ns": "Synchronization"}
_LARGEST_REPORT_BYTES = 2**30
_LINK = re.compile(r"(\d{1,9})-(\d{1,9})")
_SAMPLED_OP = re.compile(r".*-(top|bottom|middle)\d*")
Row = dict[str, Any]


def read_steps(file: Path, out: Writer, kind: str = "steps") -> Frame:
    """Columns of `reported_steps`. The device is -1 where the file names none. In a cluster's file it is the rank."""
    parts = []
    for block in read_blocks(file, kind, out):
        steps = Frame({name: block.nanoseconds(column) for name, column in _STEP_COLUMNS.items()})
        steps.update(device_id=block.integers("Device_id"), index_id=np.maximum(block.integers("Step"), 0))
        steps["exposed_communication_ns"] = np.maximum(steps.communication_ns - np.maximum(steps.overlap_ns, 0), 0)
        stage = block.nanoseconds("Stage")
        parts_ns = steps.compute_ns + steps.exposed_communication_ns + steps.free_ns
        steps["span_ns"] = np.where(stage == NULL, parts_ns, stage + np.maximum(steps.bubble_ns, 0))
        steps["overlap_ns"] = np.maximum(steps.overlap_ns, 0)  # a difference of floats, which may fall just below 0
        is_whole = np.minimum.reduce([steps.compute_ns, steps.communication_ns, steps.free_ns]) != NULL
        out.warn("bad_rows", file.name, np.count_nonzero(~is_whole), "These rows lack a total, and were left out.")
        if kind != "steps":  # its other rows are the maxima of stages
            is_whole &= block.texts("Type") == "rank"
            steps["device_id"] = np.array(
                [int(text) if str(text).isdecimal() and len(text) < 10 else NULL for text in block.texts("Index")],
                np.int64,
            )
        parts.append(steps.take(is_whole))
    return Frame.concatenate(parts)


def read_ops(files: Sequence[Path]) -> list[Row]:
    """Rows of `reported_ops`, without the device."""
    rows = []
    for step, name, group_id, details in _entries(files):
        times, traffic = (section(details, f"Communication {part} Info") for part in ("Time", "Bandwidth"))
        start_ns, named = _scaled(times, "Start Timestamp(us)", 10**3), split_op_name(name)
        rows.append(
            {"index_id": step, "name": name, "group_id": group_id, "op_type": named.op_type, "sequence": named.sequence}
            | {"start_ns": start_ns, "end_ns": start_ns + _scaled(times, "Elapse Time(ms)")}
            | {column: _scaled(times, f"{key} Time(ms)") for column, key in _OP_TIMES.items()}
            # SDMA is the sum of the HCCS, PCIe and SIO entries.
            | {"sent_bytes": sum(_scaled(section(traffic, way), "Transit Size(MB)") for way in ("SDMA", "RDMA"))}
        )
    return rows


def read_links(files: Sequence[Path]) -> list[Row]:
    """Rows of `reported_links`, without the device. torch_npu lists totals and a few ops; msprof lists every op."""
    totals: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0, 0])
    for step, name, group_id, links in _entries(files):
        if _SAMPLED_OP.fullmatch(name):
            continue
        op_type = (split_op_name(name).op_type or name).removesuffix("-total").removeprefix("hcom_").strip("_").lower()
        for link in filter(None, map(_LINK.fullmatch, links)):
            figures = section(links, link[0])
            transport = str(figures.get("Transport Type") or "") or None
            total = totals[step, group_id, op_type, int(link[1]), int(link[2]), transport]
            total[0] = min(total[0] + _scaled(figures, "Transit Size(MB)"), 2**62)
            total[1] = min(total[1] + _scaled(figures, "Transit Time(ms)"), 2**62)
    names = ("index_id", "group_id", "op_type", "src_rank", "dst_rank", "transport", "bytes", "duration_ns")
    return [dict(zip(names, (*key, *total), strict=True)) for key, total in totals.items()]


def _entries(files: Sequence[Path]) -> Iterator[tuple[int | None, str, str | None, dict[str, Any]]]:
    """The step, name, group and content of each entry. torch_npu nests them by step and kind, and msprof does not."""
    for file in files:
        content = _load(file)
        steps = [key for key in content if re.fullmatch(r"step\d*", key)]
        nested = [(key, section(section(content, key), kind)) for key in steps for kind in ("p2p", "collective")]
        for step, entries in nested or [("", content)]:
            for key in entries:
                name, _, group_id = key.partition("@")
                if not name.startswith("Total"):
                    yield whole_number(step.removeprefix("step")), name, group_id or None, section(entries, key)


def _load(file: Path) -> dict[str, Any]:
    with open_text(file) as stream:
        text = b"".join(iter(lambda: stream.read(2**24 if stream.position <= _LARGEST_REPORT_BYTES else 0), b""))
    if len(text) > _LARGEST_REPORT_BYTES:
        raise ProfileError(f"{file}: is larger than {_LARGEST_REPORT_BYTES >> 30} GiB, the limit for this file.")
    try:
        return msgspec.json.decode(text.decode("utf-8-sig", errors="replace"), type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ProfileError(f"{file}: is not a JSON object in UTF-8 ({error}).") from error


def _scaled(figures: dict[str, Any], key: str, factor: int = 10**6) -> int:
    """0 for what is absent or impossible."""
    value = figures.get(key)
    is_usable = isinstance(value, int | float) and 0 <= value < 2**61 / factor
    return int(value) * factor + round(value % 1 * factor) if is_usable and value else 0
