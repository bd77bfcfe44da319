import random

import pytest

from msprof_py.store.schema import common
from tests.support import diagnostics, plant_ops, plant_steps, plant_tasks, planted_database, rows

FIGURES = "span_ns, compute_ns, communication_ns, overlap_ns, exposed_communication_ns, free_ns, margin_ns, memory_ns"


def points(pairs):
    return {point for start, end in pairs for point in range(start, end)}


def counted_figures(start, end, compute, communication, copies):
    window = points([(start, end)])
    compute, communication, copies = (points(pairs) & window for pairs in (compute, communication, copies))
    busy = compute | communication
    margin = len(window) - (max(busy) + 1 - min(busy) if busy else 0)
    sets = (window, compute, communication, compute & communication, communication - compute, window - busy)
    return (*map(len, sets), margin, len(copies - busy))


@pytest.mark.parametrize("seed", range(6))
def test_figures_match_counting_every_nanosecond(tmp_path, seed):
    draw = random.Random(seed)
    compute, communication, copies = (
        [(start, start + draw.randrange(60)) for start in draw.sample(range(1, 600), count)] for count in (12, 6, 5)
    )
    steps = [(50, 200), (200, 330), (400, 590)]

    def plant(out):
        plant_tasks(out, "compute", compute)
        plant_tasks(out, "memory", copies)
        plant_ops(out, communication)
        plant_steps(out, steps)

    database = planted_database(tmp_path / "a.db", plant)
    edges = [edge for pair in compute + communication + copies for edge in pair]
    work = (compute, communication, copies)
    assert rows(database, f"SELECT {FIGURES} FROM run_breakdown") == [counted_figures(min(edges), max(edges), *work)]
    by_step = [counted_figures(*step, *work) for step in steps]
    assert rows(database, f"SELECT {FIGURES} FROM step_breakdown") == by_step
    assert rows(database, "SELECT step_time, computation_time FROM ComputationTime") == [row[:2] for row in by_step]
    assert sorted(rows(database, "SELECT start_time, end_time, overlap_time FROM HcclOperatorOverlap")) == sorted(
        (*op, len(points([op]) & points(compute))) for op in communication
    )


def test_a_capture_without_marks_or_communication_is_one_step_and_says_so(tmp_path):
    database = planted_database(tmp_path / "a.db", lambda out: plant_tasks(out, "compute", [(5, 10), (20, 30)]))
    assert rows(database, "SELECT index_id, start_ns, end_ns FROM steps") == [(0, 5, 30)]
    assert rows(database, "SELECT * FROM HcclOperatorOverlap") == []
    assert diagnostics(database) == {"no_communication": 1}


def test_a_host_step_covers_what_it_launched_and_late_launches_are_measured(tmp_path):
    def plant(out):
        kind = out.intern(common.span_kinds, name="launch", layer="library", kind="runtime")
        launches = out.write(common.span_records, thread_id=1, kind_id=kind, start_ns=[1, 5, 180], end_ns=[2, 6, 181])
        plant_tasks(out, "compute", [(50, 90), (110, 150), (200, 220)], span_id=launches)
        out.write(common.host_steps, index_id=[7, 8, 9], start_ns=[0, 100, 300], end_ns=[100, 200, 400])

    database = planted_database(tmp_path / "a.db", plant)
    assert rows(database, "SELECT index_id, start_ns, end_ns FROM steps") == [(7, 50, 150), (8, 200, 220)]
    assert rows(database, "SELECT step_id, count FROM operator_times") == [(1, 2), (2, 1)]
    assert diagnostics(database)["empty_step"] == 1
    # The host keeps the device waiting from 150 to 180, between the steps, as a slow data loader does.
    assert rows(database, "SELECT sum(launch_wait_ns) FROM step_breakdown") == [(0,)]
    assert rows(database, "SELECT launch_wait_ns FROM run_breakdown") == [(30,)]


def test_idle_time_before_a_launch_is_the_hosts(tmp_path):
    def plant(out):
        kind = out.intern(common.span_kinds, name="launch", layer="library", kind="runtime")
        launches = out.write(common.span_records, thread_id=1, kind_id=kind, start_ns=[1, 5, 180], end_ns=[2, 6, 181])
        plant_tasks(out, "compute", [(50, 90), (110, 150), (200, 220)], span_id=launches)

    database = planted_database(tmp_path / "a.db", plant)
    assert rows(database, "SELECT free_ns, launch_wait_ns FROM step_breakdown") == [(70, 30)]


def test_work_on_the_host_alone_is_broken_down_as_device_minus_one(tmp_path):
    def plant(out):
        kind = out.intern(common.span_kinds, name="mm", layer="framework", kind="cpu_op", category="compute")
        out.write(common.span_records, thread_id=1, kind_id=kind, start_ns=[0, 2, 20], end_ns=[10, 4, 30])
        plant_ops(out, [(5, 15)], device_id=common.HOST_DEVICE)

    database = planted_database(tmp_path / "a.db", plant)
    assert rows(database, f"SELECT device_id, {FIGURES} FROM run_breakdown") == [(-1, 30, 20, 10, 5, 5, 5, 0, 0)]


def test_a_run_on_the_host_takes_in_its_steps(tmp_path):
    def plant(out):
        kind = out.intern(common.span_kinds, name="mm", layer="framework", kind="cpu_op", category="compute")
        out.write(common.span_records, thread_id=1, kind_id=kind, start_ns=40, end_ns=50)
        out.write(common.host_steps, index_id=1, start_ns=0, end_ns=100)

    assert rows(planted_database(tmp_path / "a.db", plant), "SELECT span_ns, margin_ns FROM run_breakdown") == [
        (100, 90)
    ]
