"""Missing and absurd data must show, and healthy data must raise nothing."""

import pytest

import msprof_py
from msprof_py.store.schema import analysed, common, reported
from tests.made_up_output import KERNELS, timeline_events, write_json
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.support import plant_steps, plant_tasks, planted_database, rows


def warnings(database):
    return dict(rows(database, "SELECT code, count FROM diagnostics WHERE severity = 'warning'"))


def damaged(database):
    return rows(database, "SELECT index_id, code FROM damaged_steps")


def steps_of_ten_kernels(lost=(), durations=None):
    events = [host(f"ProfilerStep#{step}", 1000 * step, 1000, "user_annotation") for step in range(4)]
    for at in range(40):
        events.append(launch(100 * at + 1, at))
        events += [kernel("k", 100 * at + 10, (durations or {}).get(at, 50), at)] * (at not in lost)
    return events


def test_lost_kernels_spoil_their_steps_alone(tmp_path):
    database = parsed(tmp_path, kineto(steps_of_ten_kernels(lost={12, 13})))
    assert warnings(database) == {"launch_without_kernel": 2}
    assert damaged(database) == [(1, "launch_without_kernel")]


def test_a_step_that_lost_every_kernel_spoils_the_period_that_takes_its_time(tmp_path):
    database = parsed(tmp_path, kineto(steps_of_ten_kernels(lost=range(10, 20))))
    assert damaged(database) == [(2, "launch_without_kernel")]


def test_launches_are_counted_when_there_is_no_kernel_at_all(tmp_path):
    assert warnings(parsed(tmp_path, kineto(steps_of_ten_kernels(lost=range(40))))) == {"launch_without_kernel": 40}


def test_launches_that_should_run_nothing_are_no_loss(tmp_path):
    capture = [host(f"cudaStream{edge}Capture", ts, 1, "cuda_runtime") for edge, ts in (("Begin", 70), ("End", 90))]
    inner = host("cuLaunchKernel", 101.5, 1, "cuda_driver", args={"correlation": 101})
    database = parsed(tmp_path, kineto([*steps_of_ten_kernels(), *capture, launch(80, 100), inner]))
    assert warnings(database) == {} and damaged(database) == []


def test_a_duration_that_overruns_its_stream_is_warned_of(tmp_path):
    database = parsed(tmp_path, kineto(steps_of_ten_kernels(durations={21: 700})))
    assert warnings(database) == {"overrunning_task": 1}
    assert damaged(database) == [(2, "overrunning_task")]


def test_a_wild_duration_leaves_the_periods_as_they_were(tmp_path):
    database = parsed(tmp_path, kineto(steps_of_ten_kernels(durations={11: 3_000_000})))
    assert [ns for (ns,) in rows(database, "SELECT period_ns FROM steps")] == pytest.approx([10**6] * 4, rel=0.011)


def test_the_vendors_totals_expose_missing_kernels_and_give_the_first_period(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(1000, 1100), (2000, 2060)])
        plant_steps(out, [(1000, 1100), (2000, 2060)])
        totals = dict.fromkeys(("communication_ns", "overlap_ns", "exposed_communication_ns"), 0)
        totals |= {"span_ns": [100, 100], "compute_ns": 100, "free_ns": 0, "preparing_ns": 880}
        out.write(reported.reported_steps, device_id=0, index_id=[1, 2], **totals)

    database = planted_database(tmp_path / "db", plant)
    assert damaged(database) == [(2, "less_than_reported")] and warnings(database) == {"less_than_reported": 1}
    assert rows(database, "SELECT period_ns FROM steps") == [(980,), (960,)]


@pytest.mark.parametrize(("numbers", "spoilt"), [((1, 3), [3]), ((4, 5, 8, 9), [8]), ((10, 20, 30), [])])
def test_a_step_after_missing_ones_is_spoilt(tmp_path, numbers, spoilt):
    def plant(out):
        windows = {"start_ns": [100 * n for n in numbers], "end_ns": [100 * n + 90 for n in numbers]}
        plant_tasks(out, "compute", list(zip(*windows.values(), strict=True)))
        out.write(analysed.iterations, device_id=0, kind="model", model_id=1, index_id=list(numbers), **windows)

    assert damaged(planted_database(tmp_path / "db", plant)) == [(step, "missing_steps") for step in spoilt]


def test_early_starts_and_the_branches_of_a_graph_are_no_overrun(tmp_path):
    branches = [kernel("long", 5000, 900, 99), *(kernel("short", 5010 + 100 * at, 50, 99) for at in range(5))]
    events = [*steps_of_ten_kernels(durations={5: 120}), launch(3990, 99), *branches]
    assert warnings(parsed(tmp_path, kineto(events))) == {}


def test_a_task_log_that_ends_early_spoils_the_steps_from_there(tmp_path):
    def plant(out):
        kind_id = out.intern(common.span_kinds, name="launch", layer="library", kind="node")
        starts = list(range(0, 800, 100))
        calls = out.write(common.span_records, thread_id=1, kind_id=kind_id, start_ns=starts, end_ns=starts)
        plant_tasks(out, "compute", [(start + 10, start + 90) for start in starts[:5]], span_id=calls[:5])
        plant_steps(out, [(start, start + 195) for start in starts[::2]])

    assert {step for step, _ in damaged(planted_database(tmp_path / "db", plant))} == {3, 4}


def test_unknown_tasks_are_warned_of_and_waits_are_not(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(0, 100)])
        plant_tasks(out, "other", [(100, 500)], name="EVENT_WAIT")
        plant_tasks(out, "compute", [(0, 100)], device_id=1)
        plant_tasks(out, "other", [(100, 300), (300, 500)], name="KERNEL_NEW", device_id=1)

    assert warnings(planted_database(tmp_path / "db", plant)) == {"unclassified_time": 2}


def test_fused_kernels_are_listed(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(0, 100)], name="MatMul")
        plant_tasks(out, "compute", [(100, 300), (300, 350)], name="MatmulReduceScatter")

    database = planted_database(tmp_path / "db", plant)
    assert rows(database, "SELECT count, total_ns FROM fused_communication") == [(2, 250)]
    assert warnings(database) == {"fused_communication": 2}


def test_an_arrow_that_reaches_no_task_is_a_lost_kernel(tmp_path):
    events = timeline_events()
    events.remove(next(event for event in events if event.get("name") == KERNELS[0][2]))
    database = msprof_py.parse(write_json(tmp_path / "trace_view.json", events)).database
    assert warnings(database) == {"launch_without_kernel": 1}
