"""The 910A chain against the repaired official parser's tables, and against what the generator planted."""

import csv
import gzip
import json
import re
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest

import msprof_py
from msprof_py.synthetic.dump import Dump
from msprof_py.synthetic.records import EPOCH_NS
from tests.official_tables import read_csv
from tests.support import CORPUS, SHARED, diagnostics, needs_corpus, rows

pytestmark = needs_corpus
QUIRKS = ["aicpu-leading", "overlap-comm", "untyped-comm", "late-start", "getnext-tags"]
OVERLAP = "SELECT model_id, index_id, op_name, op_type, start_time, end_time, overlap_time FROM HcclOperatorOverlap"
COMPUTATION = "SELECT model_id, index_id, step_time, computation_time FROM ComputationTime"


def wall_clock(dump):
    """From ticks to nanoseconds. The generator anchors every clock at one moment."""
    [device] = dump.glob("device_*")
    anchor = int(re.search(r"cntvct: (\d+)", min(device.glob("dev_start.log.*")).read_text())[1])
    start_us = int(json.loads(min(device.glob("start_info.*")).read_text())["collectionTimeBegin"])
    return lambda ticks: start_us * 1000 + (int(ticks) - anchor) * 10


@pytest.mark.parametrize("mode", ["data", "model", "pipeline"])
def test_overlap_tables_and_step_trace_equal_the_official_ones(mode, tmp_path):
    def expected(name, rank):
        with (CORPUS / f"cluster-910a/{mode}-parallel.expected/{name}.csv").open() as file:
            found = [row[1:] for row in csv.reader(file) if row[0] == str(rank)]
        return [[int(float(cell)) if re.fullmatch(r"[\d.]+", cell) else cell for cell in row] for row in found]

    for rank, dump in enumerate(sorted((CORPUS / f"cluster-910a/{mode}-parallel").iterdir())):
        database, ns = msprof_py.parse(dump, tmp_path / f"{rank}.db").database, wall_clock(dump)
        ops = [(*row[:4], ns(row[4]), ns(row[5]), row[6] * 10) for row in expected("HcclOperatorOverlap", rank)]
        assert rows(database, OVERLAP) == ops
        assert rows(database, COMPUTATION) == [
            (*row[:2], row[2] * 10, row[3] * 10) for row in expected("ComputationTime", rank)
        ]
        assert [list(row[1:]) for row in rows(database, "SELECT * FROM ParallelStrategy")] == expected(
            "ParallelStrategy", rank
        )
        assert rows(database, "SELECT * FROM diagnostics WHERE severity = 'warning'") == []

        msprof_py.export(database, "csv", tmp_path / "csv")
        header, printed = read_csv(tmp_path / "csv/step_trace.csv")
        ours = [[0 if row[name] == "N/A" else Decimal(row[name]) * 1000 for name in header[2:9]] for row in printed]
        assert ours == [
            [*map(ns, row[3:6]), *(ticks * 10 for ticks in row[6:])] for row in expected("training_trace", rank)
        ]
        last_reduce = {row[2]: ns(row[4]) for row in expected("all_reduce", rank)}
        assert [Decimal(row["Reduce Start(us)"]) * 1000 for row in printed] == list(last_reduce.values())


@pytest.mark.parametrize("quirks", [*([quirk] for quirk in QUIRKS), QUIRKS], ids="+".join)
@pytest.mark.parametrize("mode", ["model", "pipeline"])
def test_none_of_the_official_defects_is_ours(mode, quirks, tmp_path):
    options = ["--mode", mode, "--ranks", "1", "--seed", "7", "--truth", tmp_path / "truth.json"]
    options += [word for quirk in quirks for word in ("--quirk", quirk)]
    subprocess.run([sys.executable, SHARED / "tools/make_910a.py", tmp_path / "out", *options], check=True)
    [dump], [truth] = (tmp_path / "out").iterdir(), json.loads((tmp_path / "truth.json").read_text())
    database, ns = msprof_py.parse(dump).database, wall_clock(dump)

    origin = truth["steps"][0][0]
    computing = np.zeros(truth["steps"][-1][1] - origin, bool)
    for start, end in truth["ai_core"] + truth["ai_cpu"]:
        computing[start - origin : end - origin] = True

    def computed(start, end):
        return int(computing[start - origin : end - origin].sum()) * 10

    first = truth["comm"][0][0]
    ops = [
        (1, index - first + 1, name, kind, ns(s), ns(e), computed(s, e)) for index, name, kind, s, e in truth["comm"]
    ]
    assert sorted(rows(database, OVERLAP)) == sorted(ops)
    assert rows(database, COMPUTATION) == [
        (1, n, (e - s) * 10, computed(s, e)) for n, (s, e) in enumerate(truth["steps"], 1)
    ]


def test_a_real_hwts_log_gives_mindspores_times(tmp_path):
    fragments = CORPUS / "ascend-fragments/910a-hwts-2020"
    [log] = fragments.glob("hwts.*.gz")
    folder = Dump(platform=1, info={"DeviceInfo": [{"hwts_frequency": "100"}]}).write(tmp_path / "PROF")
    (folder / "device_0/dev_start.log.0").write_text("cntvct: 0\n")
    (folder / "device_0/data").mkdir()
    (folder / "device_0/data" / log.stem).write_bytes(gzip.decompress(log.read_bytes()))
    database = msprof_py.parse(folder).database
    ours = Counter(rows(database, "SELECT stream_id, start_ns - ?, duration_ns FROM tasks", EPOCH_NS))
    lines = gzip.decompress((fragments / "output_timeline_data_1.txt.gz").read_bytes()).decode().splitlines()[1:]
    timeline = [line.rsplit(",", 3)[1:] for line in lines]
    expected = [(int(stream), *(round(Decimal(ms) * 10**6) for ms in times)) for stream, *times in timeline]
    assert len(expected) > 1000 and [task for task in expected if task not in ours] == []
    assert "bad_record" not in diagnostics(database)
