"""Periods, the steps of inference engines, and steps that are found."""

import csv
import gzip
import io
import statistics
import tarfile

import numpy as np
import pytest

import msprof_py
from msprof_py import results
from msprof_py.calculators.common.engine_marks import batch_in
from msprof_py.results.serving import phases
from msprof_py.store.schema import common
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed, served
from tests.support import CORPUS, MEASURED, diagnostics, needs_corpus, plant_tasks, planted_database, rows

CAPTURES = [
    (case, name, facts["step_ns"])
    for case, runs in MEASURED.items()
    for name, facts in runs.items()
    if isinstance(facts, dict) and "step_ns" in facts
]


def periods(database):
    return [period for (period,) in rows(database, "SELECT period_ns FROM steps ORDER BY period_start_ns")]


@pytest.mark.parametrize(("case", "name", "step_ns"), CAPTURES)
def test_the_median_period_is_the_measured_step(mended, case, name, step_ns):
    assert statistics.median(periods(mended(case, name))) == pytest.approx(step_ns, rel=0.05)


@needs_corpus
@pytest.mark.parametrize(("case", "name", "step_ns"), CAPTURES)
def test_six_steps_are_found_without_their_marks(tmp_path, case, name, step_ns):
    text = gzip.decompress((CORPUS / "mended" / case / f"{name}.json.gz").read_bytes())
    found = periods(parsed(tmp_path, text.replace(b"ProfilerStep#", b"unmarked"), find_steps=True))
    assert len(found) == 6 and statistics.median(found) == pytest.approx(step_ns, rel=0.05)


def test_periods_tile_whatever_the_host_and_the_devices_do(tmp_path):
    random = np.random.default_rng(3)

    def plant(out):
        kind_id = out.intern(common.span_kinds, name="call", layer="library", kind="runtime")
        edges = np.cumsum(random.integers(1, 300, 24))
        out.write(common.host_steps, index_id=np.arange(12), start_ns=edges[::2], end_ns=edges[1::2])
        for device_id in range(40):
            launches = random.integers(0, edges[-1], random.integers(20, 60))
            calls = out.write(common.span_records, thread_id=1, kind_id=kind_id, start_ns=launches, end_ns=launches)
            starts = launches + random.integers(0, 10 ** (device_id % 4 + 1), len(launches))
            runs = [(start, start + random.integers(0, 400)) for start in starts.tolist()]
            plant_tasks(out, "compute", runs, device_id=device_id, span_id=calls)

    database = planted_database(tmp_path / "db", plant)
    for device_id in range(40):
        sql = "SELECT period_start_ns, period_ns, end_ns, host_start_ns, host_end_ns FROM steps WHERE device_id = ?"
        start, length, end, host_start, host_end = np.array(rows(database, f"{sql} ORDER BY index_id", device_id)).T
        assert (length >= 0).all() and (start[1:] == (start + length)[:-1]).all()
        done = np.maximum(end, host_end)
        has_wild_task = (-np.diff(done) > 3 * (done - host_start)[1:]).any()
        assert has_wild_task or (start + length == np.maximum.accumulate(done)).all()


def test_the_first_period_leaves_out_work_that_was_queued_before_the_capture(tmp_path):
    steps = [host(f"ProfilerStep#{step}", 100 * step, 100, "user_annotation") for step in range(3)]
    work = [event for at in range(3) for event in (launch(100 * at + 5, at), kernel("k", 2000 * (at + 1), 2000, at))]
    ahead = [launch(1, 9), kernel("Memcpy HtoD", 10, 5, 9, stream=8, cat="gpu_memcpy"), kernel("old", 20, 1980, 77)]
    for earlier in ([], ahead):
        assert periods(parsed(tmp_path, kineto(steps + work + earlier))) == [2_000_000] * 3


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("execute_context_2(6144)_generation_3(3)", ("vLLM", "mixed", 5, 6144, 3)),
        ("execute_context_1(888_788544)_generation_0(0)", ("vLLM", "prefill", 1, 888, 0)),
        ("execute_64_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq64sk9sqsq8sqsk7)", ("vLLM", "decode", 32, 0, 64)),
        ("execute_context_0(0)_generation_0(0)", None),
        ("step[EXTEND bs=15 toks=15360]", ("SGLang", "prefill", 15, 15360, 0)),
        ("step[DECODE bs=32]", ("SGLang", "decode", 32, 0, 32)),
        ("step[DECODE bs=64 g_sq=128 g_sqsq=256]", ("SGLang", "decode", 64, 0, 128)),
        ("step[MIXED bs=2]", ("SGLang", "mixed", 2, -1, -1)),
        ("prefill[bs=2 tok=14721 ctx=[7803, 6918]]", ("ATOM", "prefill", 2, 14721, 0)),
        ("decode[bs=117/128 tok=117 d=117]", ("ATOM", "decode", 117, 0, 117)),
        ("capture_128_decode", None),
    ],
)
def test_what_an_annotation_says(name, said):
    assert batch_in(name) == said


@pytest.mark.parametrize("around", [[], [host("ProfilerStep#0", 0, 2 * 10**6, "user_annotation")]])
def test_prefill_and_decode_are_summed_apart(tmp_path, around):
    with results.open(parsed(tmp_path, kineto(served() + around))) as result:
        found = [
            (phase.phase, phase.steps, phase.step_ns, phase.waiting_ns, phase.tokens_per_second, phase.mode)
            for phase in phases(result.jobs[0])
        ]
    assert found == [("prefill", 2, 20_000_000, 10**9, 200_000, "eager"), ("decode", 3, 5_000_000, 0, 800, "graph")]


@needs_corpus
@pytest.mark.parametrize(
    ("name", "expected", "graphs"),
    [
        ("kineto/tl-vllm-graph/graph_execution", ("vLLM", "decode", 32, "graph"), (425, 421, 1)),
        ("serving/vllm_prefilldecode_piecewise/graph_execution", ("vLLM", "mixed", 8192, "piecewise"), (413, 361, 25)),
        ("serving/sglang_decode/sglang_Qwen3-8B_decode", ("SGLang", "decode", 32, "graph"), (555, 544, 1)),
        (
            "serving/sglang_prefilldecode/sglang_Qwen3-8B_prefilldecode",
            ("SGLang", "prefill", 15360, "eager"),
            (527, 0, 0),
        ),
    ],
)
def test_real_serving_steps(tmp_path, name, expected, graphs):
    database = msprof_py.parse(CORPUS / f"{name}.json.gz", tmp_path / "db").database
    assert rows(database, "SELECT kernels, graph_kernels, graph_launches FROM serving_steps") == [graphs]
    with results.open(database) as result:
        assert [(phase.engine, phase.phase, phase.tokens, phase.mode) for phase in phases(result.jobs[0])] == [expected]


def unmarked(steps=4):
    events = []
    for at, name in enumerate(["embed", "gemm", "gemm", "argmax"] * steps):
        ts = 1000 * (at // 4) + 100 * (at % 4)
        events += [launch(ts + 1, at), kernel(name, ts + 10, 50, at)]
        events += [host("forward", ts, 150, "user_annotation")] * (name == "embed")
    return kineto(events)


@pytest.mark.parametrize("find_steps", [True, "forward"])
def test_found_steps_hold_all_the_work_and_survive_recalculating(tmp_path, find_steps):
    database = parsed(tmp_path, unmarked(), find_steps=find_steps)
    for _ in range(2):
        assert rows(database, "SELECT index_id, count(*) FROM tasks GROUP BY 1") == [(1, 4), (2, 4), (3, 4), (4, 4)]
        assert periods(database)[1:] == [1_000_000] * 3
        msprof_py.recalculate(database)


def test_steps_are_found_with_no_host_side(tmp_path):
    trace = unmarked()
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event["cat"] == "kernel"]
    assert periods(parsed(tmp_path, trace, find_steps=True)) == [350_000, *[1_000_000] * 3]


def test_a_search_that_fails_says_so_and_leaves_one_step(tmp_path):
    for trace, find_steps, words in ((unmarked(1), True, "--step-span"), (unmarked(), "froward", "'forward'")):
        database = parsed(tmp_path, trace, find_steps=find_steps)
        [(message,)] = rows(database, "SELECT message FROM diagnostics WHERE code = 'steps_not_found'")
        assert words in message and rows(database, "SELECT index_id FROM steps") == [(0,)]


def test_marks_are_not_replaced_by_a_search(tmp_path):
    assert "steps_already_marked" in diagnostics(parsed(tmp_path, kineto(served()), find_steps=True))


@pytest.mark.parametrize(
    ("repeats", "find_steps", "steps"), [(4, None, 4), (4, False, 1), (2, None, 1), (2, True, 2), (1, None, 1)]
)
@pytest.mark.heavy
def test_plain_repeats_are_steps_unless_the_user_says_otherwise(tmp_path, repeats, find_steps, steps):
    database = parsed(tmp_path, unmarked(repeats), find_steps=find_steps)
    for _ in range(2):
        assert len(periods(database)) == steps
        assert set(diagnostics(database)) & {"steps_found", "steps_not_found"} == (
            {"steps_found"} if steps > 1 else set()
        )
        msprof_py.recalculate(database)


def test_eager_decoding_is_pointed_out(tmp_path):
    eager = [event | {"name": "cudaLaunchKernel"} if event["cat"] == "cuda_runtime" else event for event in served()]
    for events, expected in ((eager, True), (served(), False)):
        findings = msprof_py.advise(parsed(tmp_path, kineto(events))).jobs[0].findings
        assert any(finding.code == "eager_decode" for finding in findings) == expected


def test_an_unlinked_wait_is_not_taken_for_earlier_work(tmp_path):
    events = [host("ProfilerStep#1", 0, 900, "user_annotation"), launch(100, 1), kernel("k", 110, 50, 1)]
    events += [kernel("event_wait", 10, 500, 77, stream=8), launch(600, 2), kernel("k", 610, 50, 2, stream=8)]
    assert periods(parsed(tmp_path, kineto(events))) == [900_000]


@needs_corpus
@pytest.mark.parametrize("archive", ["text-level0", "text-level1", "db-level0", "db-level1", "small-2026"])
def test_real_ascend_periods_hold_all_the_compute_of_their_steps(tmp_path, archive):
    msprof_py.batch(CORPUS / "ascend-exports" / f"{archive}.tar.gz", tmp_path, workers=1)
    databases = list(tmp_path.rglob("*msprof-py.db"))
    assert databases
    for database in databases:
        held, ran = (rows(database, f"SELECT sum(compute_ns) FROM {kind}_breakdown") for kind in ("period", "step"))
        assert held == ran


@needs_corpus
def test_the_median_period_is_the_vendors_stage(tmp_path):
    archive = CORPUS / "ascend-exports" / "small-2026.tar.gz"
    with tarfile.open(archive) as files:
        sheet = files.extractfile(next(name for name in files.getnames() if name.endswith("step_trace_time.csv")))
        stages = [float(row["Stage"]) * 1000 for row in csv.DictReader(io.TextIOWrapper(sheet))]
    found = periods(msprof_py.parse(archive, tmp_path / "db").database)
    assert len(found) == len(stages)
    assert statistics.median(found) == pytest.approx(statistics.median(stages), rel=0.05)
