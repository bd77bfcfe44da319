"""A small capture as the Ascend tools print it, written here by hand so that the right answers are known."""

import csv
import json

START_US = 1_767_225_600_000_000
HEADER = [
    *("Step Id", "Device_id", "Model ID", "Task ID", "Stream ID", "Name", "Type", "Accelerator Core"),
    *("Start Time(us)", "Duration(us)", "Block Dim", "Input Shapes", "aic_total_cycles", "aic_mac_ratio"),
    *("aiv_total_cycles", "aiv_vec_ratio"),
]
KERNELS = [
    # step, task id, name, type, core, start and duration in ns, shapes, then the four metrics
    (1, 1, "MatMul1", "MatMulV2", "AI_CORE", 1_001, 100_500, "8,16;16,4", 1000, 0.9, 0, 0),
    (1, 2, "Trans1", "TransData", "AI_VECTOR_CORE", 111_003, 20_250, "8,4", 0, 0, 400, 0.25),
    (1, None, "hcom_allReduce__691_0_1", "hcom_allReduce_", "HCCL", 121_003, 50_000, None, *["N/A"] * 4),
    (2, 3, "MatMul1", "MatMulV2", "AI_CORE", 201_007, 110_500, "8,16;16,4", 3000, 0.5, 0, 0),
    (2, 4, "Trans1", "TransData", "AI_VECTOR_CORE", 321_009, 21_250, "8,4", 0, 0, 400, 0.75),
]
BREAKDOWN = (252_500, 50_000, 10_250)
"""Compute, communication and their overlap."""
GROUP_ID = "5862276123280252691"
"""The id of `group_name_7` in a real communication.json."""


def moment(ns):
    return f"{START_US + ns // 1000}.{ns % 1000:03d}"


def kernel_rows(kernels=KERNELS):
    rows = [list(HEADER)]
    for step, task, name, op_type, core, start, duration, shapes, *metrics in kernels:
        ids = [step, 3, 4294967295, task or "N/A", 2 if task else "N/A"]
        times = [moment(start) + "\t", f"{duration / 1000:.3f}"]
        rows.append([*map(str, [*ids, name, op_type, core, *times, 8, f'"{shapes}"' if shapes else "N/A", *metrics])])
    return rows


def write_csv(path, rows, encoding="utf-8", **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def timeline_events(kernels=KERNELS):
    """At level 0: every kernel is an AI_CORE, and only an arrow ties it to the operator that launched it."""
    names = {77: "Python", 1027: "Ascend Hardware", 1059: "HCCL"}
    events = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in names.items()]
    for index, (_, task, name, op_type, _, start, duration, *_) in enumerate(kernels):
        host = {"pid": 77, "tid": 77, "ts": moment(start - 900)}
        place = {"pid": 1027 if task else 1059, "tid": 2, "ts": moment(start)}
        args = {"Task Type": "AI_CORE", "Physic Stream Id": 2, "Task Id": task} if task else {"alg_type": "RING"}
        arrow = {"cat": "async_npu", "name": "torch_to_npu", "id": start}
        events += [
            {"ph": "X", "cat": "cpu_op", "name": f"aten::{op_type}", **host, "dur": 0.5},
            {"ph": "X", "name": name, **place, "dur": duration / 1000, "args": args | {"connection_id": index}},
            {"ph": "s", **arrow, **host},
            {"ph": "f", **arrow, **place},
        ]
    return events


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_rank(folder, rank=0, timeline=False):
    output = folder / "ASCEND_PROFILER_OUTPUT"
    write_csv(output / "kernel_details.csv", kernel_rows())
    write_json(folder / f"profiler_info_{rank}.json", {"rank_id": rank})
    if timeline:
        write_json(output / "trace_view.json", timeline_events())
    return folder
