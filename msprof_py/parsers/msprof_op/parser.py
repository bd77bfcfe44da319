"""Each kernel becomes one task. The files do not say when it ran, so the tasks are laid end to end."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Array, Frame
from msprof_py.parsers.ascend_output.sheets import read_blocks
from msprof_py.parsers.ascend_tasks import describe_task
from msprof_py.parsers.reported_metrics import LARGEST_METRIC, METRIC_TABLES, write_metrics
from msprof_py.stages import Parser
from msprof_py.store.schema import common, cores
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError

_TASK_TYPES = {"vector": "AI_VECTOR_CORE", "cube": "AI_CORE", "mix": "MIX_AIC"}
_PIPE_RATIO = re.compile(r"ai[cv]_(?:cube|vec|scalar|mte\d|fixpipe)_ratio")
_LONGEST_NS = 10**13


class OperatorParser(Parser):
    writes = (common.capture, common.devices, common.operators, common.task_records, cores.core_metrics, *METRIC_TABLES)

    def __init__(self, files: list[Path]) -> None:
        self._files = files

    @property
    def subject(self) -> str:
        return str(self._files[0])

    def parse(self, out: Writer) -> None:
        clocks: dict[int, int] = {}
        tasks: list[dict[str, int]] = []
        means, mhz = [], {}
        for _, group in groupby(sorted(self._files, key=_in_launch_order), lambda file: file.parent):
            files = list(group)
            basics = [file for file in files if file.name.lower().startswith("opbasicinfo")]
            figures = _figures([file for file in files if file not in basics], out)
            facts = _facts(basics[0], out) if basics else _guessed_facts(files[0], figures, out)
            device_id, start_ns = facts["device_id"], clocks.get(facts["device_id"], 0)
            clocks[device_id], mhz[device_id] = start_ns + facts["duration_ns"], facts["mhz"]
            operator = describe_task(facts["name"], facts["task_type"]) | {
                "op_type": facts["name"],
                "block_num": facts["blocks"],
            }
            task = {"device_id": device_id, "operator_id": out.intern(common.operators, **operator)}
            [task["id"]] = out.write(
                common.task_records,
                **task,
                stream_id=0,
                task_id=len(tasks),
                start_ns=start_ns,
                end_ns=clocks[device_id],
            ).tolist()
            out.write(cores.core_metrics, task=task["id"], **figures)
            tasks.append(task)
            means.append(_over_the_cores(figures))
        metrics = {
            name: np.array([own.get(name, np.nan) for own in means])
            for name in sorted({key for own in means for key in own})
        }
        write_metrics(
            Frame({name: np.array([task[name] for task in tasks]) for name in tasks[0]}),
            metrics,
            self._files[0].name,
            out,
        )
        out.write(common.devices, device_id=list(mhz), core_mhz=list(mhz.values()))
        out.write(
            common.capture,
            producer="Ascend msprof op",
            start_ns=0,
            end_ns=max(clocks.values()),
            wall_clock=0,
            partial=0,
            detail_level=1,
        )


def _in_launch_order(file: Path) -> tuple[Path, int, str]:
    return file.parent.parent, len(file.parent.name), str(file)


def _facts(file: Path, out: Writer) -> dict[str, Any]:
    block = next(iter(list(read_blocks(file, "operator", out))))
    durations = block.nanoseconds("Task Duration")
    if not block.length or not 0 < durations[0] < _LONGEST_NS:
        raise NotAProfileError(f"{file}: has a header, but no kernel with a duration.")
    message = "This file lists several kernels, and the others beside it are of one. Only the first was read."
    out.warn("bad_rows", file.name, block.length - 1, message)
    return {
        "name": block.texts("Op Name")[0] or file.parent.name,
        "task_type": _TASK_TYPES.get((block.texts("Op Type")[0] or "").lower(), "AI_CORE"),
        "duration_ns": int(durations[0]),
        "blocks": int(block.integers("Block Dim|Block Num")[0]),
        "device_id": max(int(block.integers("Device Id")[0]), 0) % 2**31,
        "mhz": float(block.numbers("Rated Freq")[0]),
    }


def _guessed_facts(file: Path, figures: Frame, out: Writer) -> dict[str, Any]:
    times = figures.take(np.isin(figures.metric, ("aic_time(us)", "aiv_time(us)")))
    if not 0 < 1000 * times.value.max(initial=0) < _LONGEST_NS:
        raise NotAProfileError(f"{file}: has a header, but no core with a time.")
    out.warn(
        "side_file_unread", "OpBasicInfo.csv", 1, "It is missing, so the slowest core's time stands for the kernel's."
    )
    kinds = {name.rstrip("0123456789") for name in times.sub_block}
    task_type = _TASK_TYPES.get(kinds.pop() if len(kinds) == 1 else "mix", "AI_CORE")
    return {"name": file.parent.name, "task_type": task_type, "duration_ns": round(1000 * times.value.max())} | {
        "blocks": len(np.unique(times.block_id)),
        "device_id": 0,
        "mhz": np.nan,
    }


def _figures(files: list[Path], out: Writer) -> Frame:
    """block_id, sub_block, metric and value. Every file repeats the times and the cycles, which are kept once."""
    names = ("block_id", "sub_block", "metric", "value")
    parts = [Frame(zip(names, (np.empty(0, kind) for kind in (np.int64, object, object, float)), strict=True))]
    seen: set[str] = set()
    for file in sorted(files, key=lambda file: not file.name.lower().startswith("pipe")):
        known = frozenset(seen)
        for block in read_blocks(file, "cores", out):
            ids, parts_of = block.integers("block_id"), block.texts("sub_block_id")
            is_named = (ids != NULL) & parts_of.astype(bool)
            out.warn("bad_rows", file.name, np.count_nonzero(~is_named), "These rows name no core, and were left out.")
            for heading in block.headings:
                metric = heading.strip().lower().replace(" (", "(").replace("gb/s", "GB/s").replace("(kb)", "(KB)")
                if heading and metric not in (*known, "block_id", "sub_block_id"):
                    values = block.numbers(heading)
                    rows = Frame(
                        zip(names, (ids, parts_of, np.full(block.length, metric, object), values), strict=True)
                    )
                    parts.append(rows.take(is_named & (np.abs(values) < LARGEST_METRIC)))
                    seen.add(metric)
    return Frame.concatenate(parts)


def _over_the_cores(figures: Frame) -> dict[str, float]:
    """The kernel's figures as `op_summary.csv` would have them: sums of the cycles, and ratios by cycle."""

    def of(metric: str) -> Array:
        values: Array = figures.value[figures.metric == metric]
        return values

    means: dict[str, float] = {}
    for side, time in (("aic", "aicore_time(us)"), ("aiv", "aiv_time(us)")):
        if (cycles := of(f"{side}_total_cycles")).sum() > 0:
            means |= {
                f"{side}_total_cycles": float(cycles.sum()),
                time: float(of(f"{side}_time(us)").sum() / len(cycles)),
            }
            for metric in set(figures.metric):
                if metric.startswith(side) and _PIPE_RATIO.fullmatch(metric) and len(of(metric)) == len(cycles):
                    means[metric.replace("_cube_", "_mac_")] = float(of(metric) @ cycles / cycles.sum())
    return means
