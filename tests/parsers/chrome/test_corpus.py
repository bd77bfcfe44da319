"""Real traces against answers that came from elsewhere."""

import csv
import gzip
import json
import shutil
from collections import Counter
from decimal import Decimal

import pytest

import msprof_py
from msprof_py.parsers.chrome import SOURCE
from tests.support import CORPUS, copy_of, diagnostics, needs_corpus, rows

pytestmark = needs_corpus


def load(path):
    content = json.loads(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes(), parse_float=Decimal
    )
    return content["traceEvents"] if isinstance(content, dict) else content


def found(*patterns):
    paths = sorted(path for pattern in patterns for path in CORPUS.glob(pattern) if path.stat().st_size)
    return pytest.mark.parametrize("path", paths, ids=lambda path: "/".join(path.parts[-3:]))


def parse(path, folder):
    return msprof_py.parse(path, folder / "result.db", workers=1).database


@found("kineto/*/*")
def test_kineto_compute_and_overlap(path, tmp_path):
    database = parse(path, tmp_path)
    warnings = rows(database, "SELECT code FROM diagnostics WHERE severity = 'warning'")
    assert warnings == ([("repaired_event",)] if "odd-names" in str(path) else [])
    assert rows(database, "SELECT wall_clock, partial FROM capture") == [(1, 0)]
    [(compute, overlap)] = rows(database, "SELECT compute_ns, 100.0 * overlap_ns / communication_ns FROM run_breakdown")
    for expected in csv.DictReader((CORPUS / "kineto/expected.csv").read_text().splitlines()):
        if (expected["set"], expected["file"]) == path.parts[-2:]:
            assert compute == Decimal(expected["compute_us"]) * 1000
            assert ("" if overlap is None else str(round(overlap, 2))) == expected["overlap_percent"]
            assert rows(database, "SELECT ifnull(rank_id, 0) FROM capture") == [(int(expected["rank"]),)]


@found("pytorch-legacy/*/*", "onnxruntime/*/*")
def test_every_event_of_an_array_is_a_span(path, tmp_path):
    expected = [(e["name"], round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in load(path) if e["ph"] == "X"]
    assert rows(parse(path, tmp_path), "SELECT name, start_ns, duration_ns FROM spans ORDER BY id") == expected


@found("kineto/tl-h100-bert/*", "kineto/torch2.13-gloo-2rank/rank0*")
def test_memory_events(path, tmp_path):
    events = [event["args"] for event in load(path) if event["name"] == "[memory]"]
    database = parse(path, tmp_path)
    for kind in ("Allocated", "Reserved"):
        expected = Counter((args["Device Id"], args[f"Total {kind}"]) for args in events)
        assert Counter(rows(database, "SELECT device_id, bytes FROM memory WHERE kind = ?", kind.lower())) == expected
    sizes = sorted((args["Bytes"],) for args in events if args["Bytes"] > 0)
    assert rows(database, "SELECT bytes FROM allocations ORDER BY 1") == sizes


def test_torch_npu_timeline_matches_its_own_breakdown(tmp_path):
    database = parse(CORPUS / "torch-npu/timeline/trace_view.json.gz", tmp_path)
    [expected] = csv.DictReader((CORPUS / "torch-npu/timeline.expected.csv").read_text().splitlines())
    columns = {
        "Computing": "compute_ns",
        "Communication": "communication_ns",
        "Overlapped": "overlap_ns",
        "Communication(Not Overlapped)": "exposed_communication_ns",
        "Free": "free_ns - margin_ns",
    }
    for table in ("run_breakdown", "step_breakdown"):
        [ours] = rows(database, f"SELECT {', '.join(columns.values())} FROM {table}")
        # torch_npu adds up float microseconds, and we round each of some 190 durations to a nanosecond.
        assert ours == pytest.approx([float(expected[name]) * 1000 for name in columns], abs=50)
    assert rows(database, "SELECT index_id FROM steps") == [(int(expected["Step"]),)]
    assert rows(database, "SELECT count(*) FROM tasks WHERE category = 'compute' AND span_id IS NULL") == [(0,)]
    assert rows(database, "SELECT count(*) FROM span_causes") == [(159,)]
    assert rows(database, "SELECT count(*) FROM communication_tasks") == [(296,)]
    assert rows(database, "SELECT min(start_ns) FROM communication_ops") == [(1736412474757059740,)]


@found("ascend/*/expected/msprof.json.gz", "cluster-910b/train-4rank.expected/*/msprof.json.gz")
def test_msprof_timeline_matches_its_overlap_lanes(path, tmp_path):
    events = load(path)
    pids = [event["pid"] for event in events if event.get("args", {}).get("name") == "Overlap Analysis"]
    lanes = [event for event in events if event["pid"] in pids and event["ph"] == "X"]
    names = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")
    expected = [float(sum(event["dur"] for event in lanes if event["name"] == name)) * 1000 for name in names]
    sql = "SELECT compute_ns, communication_ns, exposed_communication_ns, free_ns FROM run_breakdown"
    ours = rows(parse(path, tmp_path), f"{sql} WHERE compute_ns")
    assert ours == ([pytest.approx(expected, abs=len(lanes))] if expected[0] else [])  # a rounding for each interval


def test_an_unescaped_name_is_read_as_it_was_meant(tmp_path):
    database = parse(CORPUS / "kineto/torch2.13-odd-names/odd.pt.trace.json", tmp_path)
    assert rows(database, "SELECT duration_ns FROM spans WHERE name = 'say \"hi\"'") == [(2510559,)]
    assert diagnostics(database)["repaired_event"] == 1


def test_a_batch_matches_collectives_and_skips_what_is_no_trace(tmp_path):
    root = copy_of(CORPUS / "kineto/param-dlrm-8rank", tmp_path)
    for path in CORPUS.glob("not-a-trace/*/*"):
        assert SOURCE.inputs(shutil.copyfile(path, root / path.name)) == []
    result = msprof_py.batch(root, workers=1)
    assert (result.parsed, result.skipped) == (8, ["benchmark_simple_add_et.json.gz", "memory_timeline.raw.gz"])
    assert rows(root / "cluster.db", "SELECT collectives FROM jobs") == [(8,)]
    assert rows(root / "cluster.db", "SELECT rank_id FROM rank_breakdown ORDER BY 1") == [(rank,) for rank in range(8)]
