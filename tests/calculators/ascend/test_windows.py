"""A huge dump is worked through in windows. Here the windows are tiny, and the result must be that of one window."""

import random

import numpy as np
import pytest

import msprof_py
from msprof_py.arrays import Frame
from msprof_py.calculators.ascend.batches import _starts
from msprof_py.synthetic.dump import Dump
from msprof_py.synthetic.training import TrainingJob
from tests.made_up import scenes
from tests.support import contents, rows
from tests.windows import small_windows


def comparable(database):
    """Rows in any order. The task log is numbered, and ranges of steps are cut, by the window."""
    tables = contents(database) | {"task_steps": rows(database, "SELECT id, step_id FROM tasks")}
    tables["device_tasks"] = [row[1:] for row in tables["device_tasks"]]
    return {
        name: sorted(repr([f"{cell:.9g}" if isinstance(cell, float) else cell for cell in row]) for row in table)
        for name, table in tables.items()
    }


def assert_windows_change_nothing(folder, window_rows):
    whole = msprof_py.parse(folder, folder.parent / "whole.db").database
    with small_windows(window_rows):
        windowed = msprof_py.parse(folder, folder.parent / "windowed.db").database
    assert comparable(windowed) == comparable(whole)
    return whole


@pytest.mark.parametrize(
    ("scene", "settings"),
    [
        (scenes.kernels, {"platform": 1, "shares": (0.1,) * 10}),
        (scenes.kernels, {"platform": 15}),
        (scenes.rdma, {"first_task_ids": {7: 64_990}}),
        *((scene, {}) for scene in (scenes.fused_communication, scenes.memory, scenes.captured_graph)),
    ],
)
@pytest.mark.heavy
def test_each_kind_of_work(tmp_path, scene, settings):
    dump = Dump(**settings)
    scene(dump)
    assert_windows_change_nothing(dump.write(tmp_path / "PROF"), 5)


def test_training_with_lost_records(dump):
    generator = random.Random(1)
    for path in sorted(dump.glob("host/data/aging*.slice_0")):
        size = 40 if "api_event" in path.name else 64 if "compact" in path.name else 256
        content = path.read_bytes()
        path.write_bytes(
            b"".join(content[at : at + size] for at in range(0, len(content), size) if generator.random() < 0.9)
        )
    assert_windows_change_nothing(dump, 37)


def test_shapes_that_never_repeat(tmp_path):
    [rank] = TrainingJob(ranks=1, steps=3, kernels_per_step=20, dynamic_shapes=True).write(tmp_path)
    database = assert_windows_change_nothing(rank.folder, 23)
    found = rows(database, "SELECT input_shapes, output_shapes FROM tasks WHERE op_type = 'RmsNorm'")
    extras = [int(inputs.split(",")[0]) - 4096 for inputs, _ in found]
    assert found == [(f"{4096 + n},1024;{1024 + n}", f"{4096 + n},1024;{4096 + n},1") for n in extras]
    assert len(set(extras)) == len(found) >= 3
    by_name = (
        "SELECT name, count(*), sum(duration_ns), max(duration_ns) FROM tasks WHERE category = 'compute' GROUP BY 1"
    )
    totals = "SELECT name, count, total_ns, max_ns FROM operator_statistics WHERE category = 'compute' ORDER BY 1"
    assert rows(database, totals) == rows(database, by_name)


def test_a_batch_begins_with_the_low_ids_that_were_taken_before_its_flip():
    flips = Frame(device_id=[0, 0], stream_id=[2, 2], task_id=[3, 3], flip_num=[1, 2], time_ns=[50, 90])
    tasks = Frame(task_id=[65_000, 1, 2, 4, 1], time_ns=[10, 20, 30, 60, 70], device_id=[0] * 5, stream_id=[2] * 5)
    flips, tasks = (Frame({name: np.array(column) for name, column in frame.items()}) for frame in (flips, tasks))
    assert _starts(flips, [tasks.take(slice(2)), tasks.take(slice(2, 5))]).tolist() == [11, 61]
