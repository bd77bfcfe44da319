import json

import msprof_py
from msprof_py.analysis.findings import project_findings
from msprof_py.analysis.results import open_result
from msprof_py.selection import StepRange
from msprof_py.store.schema import common
from tests.planted_run import at, planted_run
from tests.support import plant_ops, plant_tasks, planted_database


def findings(database, steps=None):
    summary = msprof_py.summary(database, steps=steps)
    with open_result(database) as view:
        return {finding.code: finding for finding in project_findings(view, summary, StepRange.parse(steps))}


def test_each_finding_has_its_figure(tmp_path):
    found = findings(planted_run(tmp_path / "run.db"), steps="1-4")
    assert {code: finding.headline for code, finding in found.items()} == {
        "exposed_communication": "Exposed communication takes 21.1% of the time (800.00 us).",
        "idle": "The device is idle for 21.1% of the time (800.00 us).",
        "ai_cpu": "1 operator ran on AI CPU, for 200.00 us (5.3% of the time).",
        "memory_bound": "Memory-bound operators take 18.2% of the operator time (400.00 us).",
        "heaviest": "MatMul takes 72.7% of the operator time (1.60 ms).",
        "memory_peak": "Memory on device 0 peaks at 5.0 MB (allocated), 30.00 us into the capture, in step 1.",
    }
    assert found["idle"].detail.startswith("The host launches too slowly: for 600.00 us (75.0% of the idle time)")
    assert found["memory_bound"].detail.startswith("Add (400.00 us).")
    assert [finding.level for finding in found.values()] == ["problem"] * 3 + ["note"] * 3


def test_a_healthy_run_has_no_problem(tmp_path):
    found = findings(planted_run(tmp_path / "run.db", matmul=40_000))
    assert [found[code].level for code in ("exposed_communication", "idle", "ai_cpu")] == ["fine", "fine", "note"]
    assert "too slowly" not in found["idle"].detail


def test_warm_up_is_pointed_out_until_it_is_left_out(tmp_path):
    database = planted_run(tmp_path / "run.db", first_matmul=2300)
    warm_up = findings(database)["warm_up"]
    assert warm_up.headline.startswith("Step 1 takes 3.0 times") and "--steps 2-" in warm_up.detail
    assert "warm_up" not in findings(database, "2-")


def test_lost_data_and_unfinished_ops(tmp_path):
    def damage(out):
        out.warn("torn", "a.data", 3, "These records are torn.")
        out.inform("harmless", "b.data", 1, "Nothing follows from this.")
        out.write(common.unfinished_ops, device_id=0, name="hcom_send_1", launch_ns=at(9))

    found = findings(planted_run(tmp_path / "run.db", more=damage))
    assert found["lost_data"].detail == "a.data (3): These records are torn."
    assert next(iter(found)) == "unfinished" and "hcom_send_1" in found["unfinished"].detail


def test_the_host_is_not_judged_without_launches(tmp_path):
    found = findings(
        planted_database(tmp_path / "run.db", lambda out: plant_tasks(out, "compute", [(0, 10), (90, 100)]))
    )
    assert set(found) == {"idle", "heaviest"}
    assert "80.0%" in found["idle"].headline and "cannot tell" in found["idle"].detail


def test_collectives_on_the_host_do_not_skew_the_device(tmp_path):
    plain = planted_run(tmp_path / "a.db")
    mixed = planted_run(tmp_path / "b.db", more=lambda out: plant_ops(out, [(at(0), at(3000))], "barrier", -1))
    assert [finding.headline for finding in findings(mixed).values()] == [f.headline for f in findings(plain).values()]
    compared = msprof_py.diff(plain, mixed)
    assert (compared.step.change_ns, compared.collectives[0].name) == (0, "barrier")


def test_a_jobs_report_counts_the_wait_for_the_host_between_steps(tmp_path):
    events = []
    for step, start in ((1, 1000), (2, 2000)):
        span = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "args": {"correlation": step, "device": 0, "stream": 7}}
        events += [
            span | {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "dur": 200, "args": {}},
            span | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 1},
            span | {"cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": start + 10, "dur": 90},
        ]
    for rank in range(2):
        trace = {"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    msprof_py.batch(tmp_path, workers=1)
    # The first kernel ends at 1100, and the second is launched at 2000.
    assert "The host launches too slowly: for 900.00 us" in msprof_py.report(tmp_path).read_text()
