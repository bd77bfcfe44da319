"""Step trace tags and task states, whole and with records lost."""

import numpy as np
import pytest

import msprof_py
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.synthetic.dump import Dump, Op, times
from msprof_py.synthetic.records import EPOCH_NS, TASK_IDS
from tests.support import diagnostics, rows

US = 1000


class Graph:
    def __init__(self):
        self.dump = Dump(platform=1, static=True)
        self.marker = self.dump.queue("PROFILER_TRACE_EX", 1)

    def marks(self, *marks, task=None):
        for tag, index, time in marks:
            self.dump.mark(tag, index, time * US, task or self.marker, model=1)

    def kernel(self, op, *runs, stream=2):
        with self.dump.call(enums.MODEL, "ModelLoad", 1):
            task = self.dump.launch(op, stream)
        for start, end in runs:
            self.dump.execute(task, op, start * US, end * US)
        return task

    def parse(self, folder):
        self.kernel(Op("Init"), (90, 91))
        return msprof_py.parse(self.dump.write(folder / "PROF")).database


def windows(database, source):
    found = rows(database, f"SELECT start_ns - {EPOCH_NS}, end_ns - {EPOCH_NS} FROM {source}")
    return [(start // US, end // US) for start, end in found]


@pytest.mark.parametrize(
    ("marks", "steps", "unpaired"),
    [
        ([(0, 5, 100), (1, 5, 200), (0, 6, 300), (1, 6, 400)], [(100, 200), (300, 400)], 0),
        ([(0, 1, 100), (4, 1, 200), (4, 2, 300), (1, 2, 310)], [(100, 200), (200, 300)], 0),
        ([(0, 1, 100), (0, 2, 150), (1, 1, 200), (1, 2, 260)], [(100, 200), (150, 260)], 0),
        ([(0, 0, 100), (0, 0, 150), (1, 9, 200), (1, 9, 260)], [(100, 200), (150, 260)], 0),
        ([(0, 1, 100), (0, 2, 300), (1, 2, 400)], [(300, 400)], 1),
        ([(0, 1, 100), (1, 2, 400), (0, 3, 500), (1, 3, 600)], [(500, 600)], 2),
        ([(0, 1, 100), (4, 1, 200), (4, 3, 400), (4, 4, 500)], [(100, 200), (400, 500)], 1),
    ],
    ids=[
        "launches",
        "loop",
        "overlapping",
        "overlapping unnumbered",
        "lost end",
        "lost end and start",
        "lost loop end",
    ],
)
def test_iterations_are_counted_from_one_and_never_stretched(tmp_path, marks, steps, unpaired):
    graph = Graph()
    graph.marks(*marks)
    database = graph.parse(tmp_path)
    assert windows(database, "steps") == steps
    assert rows(database, "SELECT index_id FROM steps") == [(index + 1,) for index in range(len(steps))]
    assert diagnostics(database).get("unpaired_mark", 0) == unpaired


def test_overlap_counts_ai_cpu_time_clips_at_steps_and_keeps_concurrent_ops(tmp_path):
    graph = Graph()
    graph.marks((0, 1, 100), (1, 1, 200), (0, 2, 220), (1, 2, 300))
    graph.kernel(Op("GetNext", "AI_CPU"), (100, 130), stream=3)
    graph.kernel(Op("Add", "AI_VECTOR_CORE"), (120, 140), (190, 230))
    graph.marks((10000, 1, 110), (10001, 1, 160), task=graph.dump.queue("PROFILER_TRACE_EX", 7))
    graph.marks((10002, 1, 135), (10003, 1, 195), task=graph.dump.queue("PROFILER_TRACE_EX", 8))
    graph.marks((20000, 1, 100), (20001, 1, 130), (10000, 2, 240))
    database = graph.parse(tmp_path)
    assert rows(database, "SELECT index_id, overlap_time FROM HcclOperatorOverlap") == [(1, 30 * US), (1, 10 * US)]
    assert rows(database, "SELECT computation_time FROM ComputationTime") == [(50 * US,), (10 * US,)]
    assert diagnostics(database)["unpaired_mark"] == 1


@pytest.mark.parametrize(
    ("states", "lone"), [([(1, 100), (2, 110), (2, 900)], 1), ([(1, 100), (2, 110), (1, 200), (0, 880), (2, 900)], 2)]
)
def test_a_state_with_no_partner_gives_no_interval(tmp_path, states, lone):
    graph = Graph()
    task = graph.kernel(Op("GetNext", "AI_CPU"), stream=3)
    for state, time in states:
        fields = {"time": times(time * US), "task": task, "task_type": 1, "state": state}
        graph.dump.on_device("ts_track.data", layouts.TASK_STATE, mode=1, tag=12, **fields)
    database = graph.parse(tmp_path)
    assert windows(database, "ai_cpu_tasks") == [(100, 110)]
    assert diagnostics(database)["unpaired_state"] == lone


def test_pmu_records_without_times_go_to_the_runs_in_order(tmp_path):
    graph = Graph()
    task = graph.kernel(Op("MatMul"), (100, 110), (200, 230))
    for cycles in (1000, 3000):
        graph.dump.on_device("aicore.data", layouts.AI_CORE_PMU, task=task, cycles=cycles)
    found = "SELECT duration_ns, value FROM task_metrics m JOIN tasks t ON t.id = m.task WHERE metric = 'total_cycles'"
    assert rows(graph.parse(tmp_path), found) == [(10 * US, 1000), (30 * US, 3000)]


def test_pmu_records_without_times_skip_the_other_tasks_that_had_their_ids(tmp_path):
    dump = Dump(platform=4)

    def wrap(time):
        dump.new_task(2, np.full(TASK_IDS - 1, time * US))
        dump.host_ns = times(time * US)

    dump.control("EVENT_RECORD", 2, 100 * US, 101 * US)
    for time, op, file in ((200, Op("Add", "AI_VECTOR_CORE"), "aiVectorCore"), (300, Op("MatMul"), "aicore")):
        wrap(time)
        task = dump.launch(op)
        dump.execute(task, op, (time + 50) * US, (time + 60) * US)
        dump.on_device(f"{file}.data", layouts.AI_CORE_PMU, task=task, cycles=time)
    found = "SELECT t.task_id, op_type, cycles FROM task_pmu JOIN pmu_records USING (id) JOIN tasks t ON t.id = task"
    database = msprof_py.parse(dump.write(tmp_path / "PROF")).database
    assert sorted(rows(database, found)) == [(1, "Add", 200), (1, "MatMul", 300)]


@pytest.mark.parametrize(
    ("steps", "runs", "lost"), [(3, 3, []), (3, 1, [("device_tasks", 2)]), (2, 3, [("step_marks", 1)])]
)
def test_a_log_of_a_graph_that_ends_before_the_other_is_reported(tmp_path, steps, runs, lost):
    graph = Graph()
    for step in range(1, steps + 1):
        graph.marks((0, step, 100 * step), (1, step, 100 * step + 90))
    graph.kernel(Op("MatMul"), *((100 * run + 10, 100 * run + 80) for run in range(1, runs + 1)))
    found = "SELECT source, count FROM diagnostics WHERE code = 'missing_records' AND severity = 'warning'"
    assert rows(graph.parse(tmp_path), found) == lost


def test_counters_for_only_some_kernels_give_a_warning(tmp_path):
    graph = Graph()
    graph.dump.on_device("aicore.data", layouts.AI_CORE_PMU, task=graph.kernel(Op("MatMul"), (100, 110)), cycles=9)
    found = "SELECT severity, count FROM diagnostics WHERE source = 'pmu_records'"
    assert rows(graph.parse(tmp_path), found) == [("warning", 1)]
