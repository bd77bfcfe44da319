import gzip
import json
import random
import statistics
from collections import defaultdict
from itertools import combinations

import pytest

import msprof_py
from msprof_py.analyses.critical_path import critical_path
from msprof_py.exporters.timeline import cut, device
from msprof_py.store.schema import common
from tests.cluster.traces import write_job
from tests.planted_run import planted_run
from tests.support import CORPUS, diagnostics, needs_corpus, plant_ops, plant_steps, plant_tasks, planted_database, rows

STEPS = "SELECT * FROM step_breakdown ORDER BY device_id, start_ns, index_id"
ROUND_TRIP = (
    STEPS,
    "SELECT * FROM run_breakdown",
    "SELECT device_id, model_id, index_id, start_ns, end_ns FROM steps ORDER BY 1, 4, 3",
    "SELECT name, start_ns, end_ns, self_ns FROM spans ORDER BY 2, 3, 1, 4",
    "SELECT t.device_id, stream_id, task_id, t.name, category, t.start_ns, t.end_ns, s.start_ns"
    " FROM tasks t LEFT JOIN spans s ON s.id = t.span_id ORDER BY 6, 7, 1, 2, 3, 4, 5, 8",
    "SELECT name, op_type, group_id, sequence, bytes, start_ns, end_ns FROM communication_ops ORDER BY 6, 7, 1",
    "SELECT * FROM memory ORDER BY 1, 2, 3, 4",
    "SELECT * FROM counters ORDER BY 1, 2, 3, 4, 5",
)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return planted_run(tmp_path_factory.mktemp("run") / "run.db", name=lambda name: f'{name} "100%d" \\ 矩阵\n')


def exported(source, path, **options):
    """The events, after a check of what Perfetto needs of them."""
    assert msprof_py.export(source, "timeline", path, **options) == [path]
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    events = json.loads(text)["traceEvents"]
    lanes, arrows = defaultdict(list), defaultdict(dict)
    for event in events:
        assert max(event["pid"], event.get("tid", 0), event.get("id", 0)) < 10**6 and event.get("ts", 0) >= 0
        start = round(event.get("ts", 0) * 1000)
        if event["ph"] == "X":
            lanes[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
        elif event["ph"] in "sf":
            arrows[event["id"]][event["ph"]] = (event["pid"], event["tid"]), start
    starts = {(lane, start) for lane, slices in lanes.items() for start, _ in slices}
    for arrow in arrows.values():
        assert arrow["s"] in starts and arrow["f"] in starts and arrow["s"][1] <= arrow["f"][1]
    for slices in lanes.values():
        open_ends = []
        for start, end in sorted(slices, key=lambda edges: (edges[0], -edges[1])):
            open_ends = [other for other in open_ends if other > start]
            assert all(end <= other for other in open_ends)
            open_ends.append(end)
    return events


def of(events, category):
    return [event for event in events if event.get("cat") == category]


def assert_parses_back(source, path):
    again = msprof_py.parse(path, workers=1).database
    for sql in ROUND_TRIP:
        assert rows(again, sql) == rows(source, sql), sql
    assert rows(again, "SELECT code FROM diagnostics WHERE severity = 'warning'") == []


def test_it_has_every_kind_of_lane_and_parses_back(database, tmp_path):
    events = exported(database, tmp_path / "t.json.gz")
    lanes = defaultdict(float)
    for event in of(events, "overlap"):
        lanes[event["name"]] += event["dur"]
    assert lanes == {"Computing": 2200, "Communication": 1200, "Communication(Not Overlapped)": 800, "Free": 950}
    counts = [len(of(events, category)) for category in ("span", "task", "collective", "step", "launch")]
    assert counts == [32, 12, 4, 4, 2 * 16]
    assert [event["args"] for event in of(events, "memory")] == [{"bytes": n * 10**6} for n in (1, 5, 2)]
    assert [(event["ts"], event["args"]) for event in of(events, "HBM")] == [
        (15, {"GB/s": 1.5}),
        (1510, {"GB/s": 7.25}),
    ]
    assert_parses_back(database, tmp_path / "t.json.gz")


@pytest.mark.parametrize("seed", range(6))
def test_random_overlapping_work_gets_lanes_and_parses_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(cut, "_ROWS_PER_BATCH", 7)
    monkeypatch.setattr(device, "_SLICES_PER_WRITE", 3)
    chance = random.Random(seed)

    def intervals(count):
        return [(start := chance.randrange(3000), start + chance.choice([0, 1, 40, 300])) for _ in range(count)]

    def plant(out):
        start, end = map(list, zip(*intervals(60), strict=True))
        kind_id = out.intern(common.span_kinds, name="call", layer="library", kind="acl")
        threads = [chance.randrange(2) for _ in start]
        spans = out.write(common.span_records, thread_id=threads, kind_id=kind_id, start_ns=start, end_ns=end).tolist()
        for device_id in (0, 3):
            for category in ("compute", "memory", "other", "envelope"):
                plant_tasks(out, category, intervals(12), category, device_id, chance.sample([*spans, None], 12))
            plant_ops(out, intervals(6), device_id=device_id)
            plant_steps(out, [(100, 1100), (1000, 2500)], device_id)
        out.intern(common.operators, name="unused", task_type="x", category="other", is_operator=0, bounds_run=0)

    source = planted_database(tmp_path / "run.db", plant)
    tasks = of(exported(source, tmp_path / "t.json"), "task")
    for a, b in combinations((task for task in tasks if task["dur"]), 2):
        assert a["tid"] != b["tid"] or round(a["ts"] + a["dur"], 3) <= b["ts"]
    again = msprof_py.parse(tmp_path / "t.json").database
    for sql in (STEPS, *ROUND_TRIP[2:]):
        assert rows(again, sql) == rows(source, sql), sql


def test_the_critical_path_of_each_step_is_marked(tmp_path):
    write_job(tmp_path, slow_rank=2)
    events = exported(tmp_path, tmp_path / "t.json")
    [job] = critical_path(tmp_path).jobs
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    by_step, by_rank = defaultdict(float), defaultdict(float)
    for part in of(events, "critical_path"):
        by_step[part["args"]["step"]] += 1000 * part["dur"]
        by_rank[names[part["pid"]]] += part["dur"] * (part["args"]["kind"] == "compute")
    assert sorted(by_step) == job.replayed_steps
    assert statistics.median(by_step.values()) == pytest.approx(job.step_ns, rel=0.02)
    assert by_rank["Rank 2: Device 0"] > 0.8 * sum(by_rank.values())


def test_the_lanes_agree_with_the_database_when_the_host_communicates_beside_a_gpu(tmp_path):
    def event(cat, name, tid, ts, dur, **args):
        return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}

    trace = [
        event("cpu_op", "aten::mm", 1, 0, 400),
        event("cuda_runtime", "cudaLaunchKernel", 1, 10, 5, correlation=1),
        event("kernel", "gemm", 7, 20, 100, device=0, stream=7, correlation=1),
        event("user_annotation", "gloo:all_reduce", 2, 200, 500),
    ]
    (tmp_path / "gpu.json").write_text(json.dumps({"traceEvents": trace}))
    source = msprof_py.parse(tmp_path / "gpu.json", workers=1).database
    lanes = defaultdict(float)
    for part in of(exported(source, tmp_path / "t.json"), "overlap"):
        lanes[part["name"]] += 1000 * part["dur"]
    figures = "sum(compute_ns), sum(communication_ns), sum(exposed_communication_ns), sum(free_ns)"
    drawn = tuple(lanes[name] for name in ("Computing", "Communication", "Communication(Not Overlapped)", "Free"))
    assert [drawn] == rows(source, f"SELECT {figures} FROM run_breakdown")
    assert drawn[1] == 500_000


def test_a_chain_of_overlaps_takes_two_lanes(tmp_path):
    chain = [(10 * index, 10 * index + 12) for index in range(50)]
    source = planted_database(tmp_path / "run.db", lambda out: plant_tasks(out, "compute", chain))
    assert len({task["tid"] for task in of(exported(source, tmp_path / "t.json"), "task")}) == 2


def test_a_step_keeps_its_launches_its_figures_and_its_times(database, tmp_path):
    events = exported(database, tmp_path / "t.json", steps=2)
    assert [task["ts"] for task in of(events, "task")] == [1010, 1610, 1910]
    assert len(of(events, "launch")) == 2 * 4
    assert [(event["ts"], event["args"]) for event in of(events, "memory")] == [(1010, {"bytes": 2 * 10**6})]
    assert rows(msprof_py.parse(tmp_path / "t.json").database, STEPS) == rows(database, STEPS)[1:2]


@pytest.mark.parametrize("window", ["1.2ms-1.65ms", "1200-1650us", "1200000ns .. 0.00165s"])
def test_a_window_clips(database, tmp_path, window):
    events = exported(database, tmp_path / "t.json", window=window)
    assert [(task["ts"], task["dur"]) for task in of(events, "task")] == [(1200, 210), (1610, 40)]
    assert of(events, "launch") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "10-20"}, "not a window"),
        ({"window": "5ms-2ms"}, "not a window"),
        ({"window": "2s-"}, "lasts 3.96 ms"),
        ({"steps": 9}, "no step in 9"),
        ({"steps": 1, "window": "3ms-"}, "nothing lies in both"),
        ({"ranks": "1"}, "no rank in 1"),
    ],
)
def test_a_choice_of_nothing_is_refused(database, tmp_path, options, message):
    with pytest.raises(msprof_py.UsageError, match=message):
        msprof_py.export(database, "timeline", tmp_path / "t.json", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_failure_leaves_the_old_file(database, tmp_path, monkeypatch):
    (tmp_path / "t.json").write_text("old")
    monkeypatch.setattr(device.DeviceWriter, "write_tasks", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        msprof_py.export(database, "timeline", tmp_path / "t.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_empty_capture_gives_valid_json(tmp_path):
    events = exported(planted_database(tmp_path / "run.db", lambda out: None), tmp_path / "t.json")
    assert {event["ph"] for event in events} == {"M"}


def test_a_cluster_is_merged_and_batch_leaves_the_export_out(tmp_path):
    write_job(tmp_path, slow_rank=2)
    msprof_py.batch(tmp_path, workers=1)
    events = exported(tmp_path, tmp_path / "merged.json.gz", ranks="0,2-3")
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == [f"Rank {rank}: {side}" for rank in (0, 2, 3) for side in ("Host", "Device 0")]
    assert len(msprof_py.batch(tmp_path, workers=1).projects) == 4
    figures = "span_ns, compute_ns, exposed_communication_ns, free_ns"
    again = msprof_py.parse(tmp_path / "merged.json.gz").database
    expected = rows(tmp_path / "cluster.db", f"SELECT rank_id, {figures} FROM rank_breakdown WHERE rank_id != 1")
    assert rows(again, f"SELECT device_id, {figures} FROM run_breakdown") == expected
    with pytest.raises(msprof_py.UsageError, match="is the input itself"):
        msprof_py.export(tmp_path, "timeline", tmp_path / "trace3.json")


def test_a_damaged_export_gives_what_survives(database, tmp_path):
    exported(database, tmp_path / "t.json")
    text, chance = (tmp_path / "t.json").read_bytes(), random.Random(1)
    (tmp_path / "cut.json").write_bytes(text[: len(text) // 2])
    assert "truncated_trace" in diagnostics(msprof_py.parse(tmp_path / "cut.json").database)
    trace = json.loads(text)
    for event in trace["traceEvents"]:
        for key in chance.sample(list(event.get("args", ())), min(len(event.get("args", ())), 1)):
            event["args"][key] = chance.choice([None, "x", -5, 1e300, [1], {}])
    (tmp_path / "odd.json").write_text(json.dumps(trace, indent=1, sort_keys=True))
    assert rows(msprof_py.parse(tmp_path / "odd.json").database, "SELECT count(*) FROM tasks") == [(12,)]


@needs_corpus
@pytest.mark.parametrize(
    "pattern",
    [
        "ascend/910b-torch-div/PROF_*",
        "cluster-910a/pipeline-parallel/PROF_*",
        "cluster-910b/train-4rank/PROF_*",
        "torch-npu/db-2rank/*_ascend_pt",
        "kineto/tl-vllm-graph/*",
        "kineto/torch2.13-gloo-2rank/*",
        "onednn/v3.13-graph/*",
    ],
)
def test_the_corpus_parses_back(tmp_path, pattern):
    source = msprof_py.parse(min(CORPUS.glob(pattern)), tmp_path / "run.db", workers=1).database
    exported(source, tmp_path / "t.json")
    assert rows(source, STEPS)
    assert_parses_back(source, tmp_path / "t.json")
