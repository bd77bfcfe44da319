#!/usr/bin/env python3
"""Write a small dump for each kind of record, run the official parser and ours on it, and report every difference.

The exit status is 1 if there is a difference that ACCEPTED does not explain.
"""

import argparse
import csv
import json
import math
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import msprof_py
from msprof_py.calculators.ascend.pmu_events import GROUPS, WIDE_GROUPS, Metric
from msprof_py.synthetic.dump import COMPUTE_STREAM, Dump
from msprof_py.synthetic.records import TASK_IDS
from tests.made_up import scenes

Case = tuple[Callable[[Dump], None], dict[str, Any]]
Facts = dict[str, Any]
"""Values by a path such as `overlap/0/3`."""

ACCEPTED = {
    r"counters/AI Core freq MHz": "it adds samples at both ends of the capture to the logged changes of frequency",
    r"counters/AI Core r\w+ AI": "its database has no event counts for each sample",
    r"counters/(HBM|DDR|LLC throughput|AI Core usage).*/2$": "it gives the first sample a rate, with no period",
    r"counters/HCCS": "it loses the last period",
    r"^system_counters(-950|-version2)?: counters/DDR": "it reads ddr.data only on other chips",
    r"-950: counters/(NIC|RoCE)": "it does not read these files on the 950",
    r"-950: l2_cache": "the scene lists the L2 events of the 910B",
    r"^memory-950: copies": "it gives copies no size on the 950",
    r"-level0: communication(_matrix)?/": "it refuses to analyse communication at level 0",
    r"op_summary (hcom_allGather|allGatherAiv).*Wait Time": "the op and its kernel start together, in either order",
    r"^fused_communication-950: (communication|copies)": (
        "nothing marks MC2's main stream on the 950, so neither tool has an op; it still lists the tasks' traffic"
    ),
    r"-310[bp]: api_statistic.*Device_id": "on these chips it prints the device for host calls",
    r"-310b: counters/(PCIe|RoCE)": "it does not read these files on the 310B",
    r"^pmu-.*-310b: op_summary.*/(vec_(?!exe)|ub_(read|write)_bw\(|l0c_write_bw\()": (
        "it prints N/A for the metrics that it holds unsupported on the 310B"
    ),
    r"-950: step_trace/./(FP|BP|Data Aug|Iteration Refresh)": "on the 950 it prints 0 for N/A",
}
"""Patterns for `case: path`, each with the reason for the difference."""

_SHARES = (0.11, 0.23, 0.31, 0.05, 0.43, 0.17, 0.59, 0.07, 0.29, 0.37)
_CHIPS_WITH_GROUP = {
    "PipeUtilizationExct": (),  # the other cases of the 910B have it
    "PipelineExecuteUtilization": ("310b",),
    "MemoryAccess": ("910b",),
    "L2Cache": ("910b", "950", "310b"),
}
_CSV_FILES = ("op_summary", "op_statistic", "communication_statistic", "task_time", "api_statistic", "step_trace")
_ROW_KEYS = ("Op Name", "OP Type", "Level", "API Name", "stream_id", "task_id")
_READ_BACK = {  # from our result, and from the official database as we read it
    "memory": "SELECT kind, time_ns, bytes FROM memory",
    "allocations": "SELECT owner, start_ns, end_ns, bytes FROM allocations",
    "counters": "SELECT component || ' ' || name || ' ' || unit, time_ns, value FROM counters",
    "marks": "SELECT name, start_ns, end_ns, thread_id, item FROM spans WHERE kind = 'mstx'",
    "copies": "SELECT name, start_ns, attributes FROM tasks WHERE category = 'memory'",
}
_SIDE_BY_SIDE = {  # our query; then the official file, and the query on it
    "device_marks": (
        "SELECT 'mark', start_ns, end_ns FROM spans WHERE kind = 'mstx_device'",
        "msprof_*.db",
        "SELECT 'mark', startNs, endNs FROM TASK JOIN STRING_IDS s ON s.id = taskType WHERE s.value = 'MsTx'",
    ),
    "ai_cpu_kernels": (
        "SELECT task_id, stream_id, end_ns - start_ns, compute_ns, copy_ns, dispatch_ns, total_ns FROM ai_cpu_kernels",
        "device_*/sqlite/ai_cpu.db",
        "SELECT task_id, stream_id, task_time * 1e6, compute_time * 1e6, memcpy_time * 1e6, dispatch_time * 1e6, "
        "total_time * 1e6 FROM AiCpuData",
    ),
    "ai_cpu_marks": (
        "SELECT tag_id, index_id, model_id FROM step_marks WHERE task_id IS NULL",
        "device_*/sqlite/step_trace.db",
        "SELECT tag_id, index_id, model_id FROM ModelWithQ",
    ),
    "l2_cache": (
        "SELECT task_id, stream_id, 1.0 * hits / requests, 1.0 * victims / requests FROM l2_cache_records",
        "device_*/sqlite/l2cache.db",
        "SELECT task_id, stream_id, hit_rate, victim_rate FROM L2CacheSummary",
    ),
    "fusions": (
        "SELECT op_name, model_id, original_ops, input_bytes, output_bytes, weight_bytes, total_bytes FROM fusions",
        "host/sqlite/ge_model_info.db",
        "SELECT fusion_name, model_id, replace(op_names, ',', ';'), "
        " 0 + memory_input, 0 + memory_output, 0 + memory_weight, "
        "0 + memory_total FROM GeFusionOpInfo",
    ),
}
_OFFICIAL_LAYOUT = {  # on our export in the official layout, and on the official database
    "overlap": "SELECT type, startNs, endNs FROM OVERLAP_ANALYSIS",
    "ops": "SELECT s.value, startNs, endNs, count, dataType, relay, retry FROM COMMUNICATION_OP "
    "JOIN STRING_IDS s ON s.id = opName",
}


def cases() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for scene in scenes.SCENES:
        found |= {scene.__name__: (scene, {}), f"{scene.__name__}-950": (scene, {"platform": 15})}
    for scene in (scenes.kernels, scenes.rdma, scenes.ai_cpu_collectives, scenes.fused_communication):
        found[f"{scene.__name__}-level0"] = scene, {"level": 0}
    for scene in (scenes.memory, scenes.system_counters):
        found[f"{scene.__name__}-version2"] = scene, {"info": {"version": "2.0"}}
    found["user_marks-cann9.1"] = scenes.user_marks, {"info": {"cannVersion": "9.1.0"}}
    found["rdma-wrapped"] = scenes.rdma, {"first_task_ids": {COMPUTE_STREAM: TASK_IDS - 8, 7: TASK_IDS - 40}}
    found["rdma-unexpanded"] = scenes.rdma, {"expanded_streams": False}
    for scene in (scenes.system_counters, scenes.ai_cpu_records, scenes.old_ai_cpu_records):
        found[f"{scene.__name__}-310b"] = scene, {"platform": 7, "sample": {"aiv_metrics": "PipeUtilizationExct"}}
    del found["old_ai_cpu_records-950"]
    for chip, platform in (("910b", 5), ("950", 15), ("310b", 7), ("310p", 4)):
        for group, metrics in (WIDE_GROUPS if chip == "950" else GROUPS).items():
            if chip in _CHIPS_WITH_GROUP.get(group, (chip,)):
                events = ",".join(map(hex, _events(metrics, chip)))
                sample = {f"{core}_metrics": group for core in ("ai_core", "aiv")}
                sample |= {f"{core}_profiling_events": events for core in ("ai_core", "aiv")}
                scene = scenes.one_kind_of_core if chip.startswith("310") else scenes.kernels
                found[f"pmu-{group}-{chip}"] = scene, {"platform": platform, "sample": sample, "shares": _SHARES}
    return dict(sorted(found.items()))


def _events(metrics: list[Metric], chip: str) -> list[int]:
    listed = dict.fromkeys(event for metric in metrics for event in (metric.divisor, *metric.weights) if event)
    absent = (0x3D, 0x3E, 0x43, 0x44) if chip == "310b" else (0x17F, 0x180, 0x191, 0x1A5, 0x1A6)
    return [event for event in listed if event not in absent or 0x191 not in listed]


def run_official(command: list[str], folder: Path) -> None:
    actions = [["export", "summary"], ["export", "db"]]
    if any(folder.glob("host/data/*.hccl_*")) or any(folder.glob("device_*/data/aicpu.data*")):
        actions.append(["analyze", "--rule", "communication,communication_matrix"])
    for action in actions:
        if action != ["export", "db"] or not any(folder.glob("msprof_*.db")):
            subprocess.run([*command, *action, "-dir", str(folder)], capture_output=True, check=False)


def queried(name: str, database: Path | None, sql: str) -> Facts:
    """Rows are told apart by their first column, and by their order among those that share it."""
    if database is None:
        return {}
    with closing(sqlite3.connect(database)) as connection:
        try:
            rows = sorted(connection.execute(sql), key=lambda row: (str(row[0]), -row[1]))
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):
                raise
            return {}
    facts: Facts = {}
    for key, *values in rows:
        facts.setdefault(f"{name}/{key}", []).append(values)
    return {f"{path}/{index}": row for path, series in facts.items() for index, row in enumerate(series)}


def exported(csv_folder: Path, json_folder: Path) -> Facts:
    facts: Facts = {}
    seen: Counter[str] = Counter()
    for name in _CSV_FILES:
        for path in csv_folder.glob(f"{name}*.csv"):
            with path.open(newline="") as file:
                for row in csv.DictReader(file):
                    seen[key := " ".join([name, *(row[column] for column in _ROW_KEYS if column in row)])] += 1
                    facts |= {f"{key}/{seen[key]}/{column}": (cell or "").strip() for column, cell in row.items()}
    for path in json_folder.glob("communication*.json"):
        facts |= _flattened(path.stem, json.loads(path.read_text()))
    return facts


def _flattened(path: str, value: Any) -> Facts:
    if not isinstance(value, dict):
        return {path: value}
    return {inner: leaf for key, part in value.items() for inner, leaf in _flattened(f"{path}/{key}", part).items()}


def our_facts(dump: Path, scratch: Path) -> Facts:
    result = msprof_py.parse(dump, output=scratch / "ours.db", workers=1, force=True).database
    for kind, output in (("csv", "csv"), ("msprof-db", "exported.db"), ("communication", "json")):
        try:
            msprof_py.export(result, kind, scratch / output)
        except msprof_py.ProfileError:
            if kind != "communication":  # which most cases have none of
                raise
    facts = exported(scratch / "csv", scratch / "json")
    for name, sql in (_READ_BACK | {name: sql for name, (sql, *_) in _SIDE_BY_SIDE.items()}).items():
        facts |= queried(name, result, sql)
    for name, sql in _OFFICIAL_LAYOUT.items():
        facts |= queried(name, scratch / "exported.db", sql)
    return facts


def official_facts(dump: Path, scratch: Path) -> Facts:
    database = next(dump.glob("msprof_*.db"), None)
    if database is None:
        return {"database": "not written"}
    facts = exported(dump / "mindstudio_profiler_output", dump / "analyze")
    msprof_py.parse(database, output=scratch / "read_back.db", workers=1, force=True)
    for name, sql in _READ_BACK.items():
        facts |= queried(name, scratch / "read_back.db", sql)
    for name, sql in _OFFICIAL_LAYOUT.items():
        facts |= queried(name, database, sql)
    for name, (_, pattern, sql) in _SIDE_BY_SIDE.items():
        facts |= queried(name, next(dump.glob(pattern), None), sql)
    return facts


def freeze(case: Path, official: Facts, folder: Path) -> None:
    """Keep a dump's bytes with the official values, so that tests need neither the official parser nor our writer."""
    (case / "official.json").write_text(json.dumps(official))
    with tarfile.open(folder / f"{case.name}.tar.xz", "w:xz") as archive:
        for name in ("PROF_ours", "official.json"):
            archive.add(
                case / name, name, filter=lambda member: member.replace(mtime=0, uname="", gname="", deep=False)
            )


def reason_for(case: str, path: str) -> str:
    """Why this value may differ; empty if it may not."""
    return next((why for pattern, why in ACCEPTED.items() if re.search(pattern, f"{case}: {path}")), "")


def agree(path: str, ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(agree(path, *pair) for pair in zip(ours, theirs, strict=True))
    try:
        first, second = Decimal(str(ours)), Decimal(str(theirs))
    except ArithmeticError:
        return bool(ours == theirs)
    if first > 10**18:  # nanoseconds of the wall clock, which the official parser may pass through a float
        return abs(first - second) <= (0 if path.startswith(tuple(_OFFICIAL_LAYOUT)) else 256)
    if first > 10**15 or "Wait Time(us)" in path:  # the same in microseconds
        return abs(first - second) <= Decimal("0.26")
    rounding = 0.006 if path.endswith("_time(us)") else 0.0011
    return math.isclose(
        first,
        second,
        rel_tol=1e-3 if path.startswith("counters") else 1e-6,
        abs_tol=rounding * (not path.startswith("communication/")) + 1e-9,
    )


def differences(ours: Facts, theirs: Facts) -> Iterator[tuple[str, Any, Any]]:
    for path in ours | theirs:
        if not agree(path, *(values := [side.get(path, "(absent)") for side in (ours, theirs)])):
            yield path, *values


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--official", type=Path, required=True, help="a built checkout of Ascend/msprof")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs it")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse the official results found here")
    parser.add_argument("--freeze", type=Path, help="write each dump with its official values here, for the tests")
    options = parser.parse_args()
    program = options.official / "analysis" / "msprof" / "msprof.py"
    if not program.is_file():
        parser.error(f"{program} is missing")
    chosen = {name: case for name, case in cases().items() if re.search(options.only, name)}
    unexplained = 0
    with tempfile.TemporaryDirectory() as scratch:
        root, fresh = options.keep or Path(scratch), []
        for name, (scene, settings) in chosen.items():
            if not (root / name).exists():
                scene(dump := Dump(**settings))
                fresh.append(shutil.copytree(dump.write(root / name / "PROF_ours"), root / name / "PROF_official"))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda folder: run_official([options.python, str(program)], folder), fresh))
        for name in chosen:
            case = root / name
            ours, theirs = our_facts(case / "PROF_ours", case), official_facts(case / "PROF_official", case)
            if options.freeze:
                freeze(case, theirs, options.freeze)
            print(f"{name}: {len(ours | theirs)} values")
            accepted: Counter[str] = Counter()
            for path, mine, official in differences(ours, theirs):
                if reason := reason_for(name, path):
                    accepted[reason] += 1
                else:
                    unexplained += 1
                    print(f"  DIFFERS {path}: ours {mine}, official {official}")
            for reason, count in accepted.items():
                print(f"  {count} accepted: {reason}")
    print(f"{len(chosen)} cases, {unexplained} unexplained differences")
    return int(unexplained > 0)


if __name__ == "__main__":
    sys.exit(main())
