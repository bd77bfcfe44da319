"""The step table and the typical step, on planted steps, against the plain statistics of what was planted."""

import random
import statistics

import pytest

import msprof_py
from msprof_py.results import steps
from tests.support import plant_ops, plant_steps, plant_tasks, planted_database

MS = 10**6


def planted(folder, parts):
    """Each step computes, idles and then communicates, for so many milliseconds."""
    computing, communicating, now = [], [], MS
    for compute, idle, communication in parts:
        computing.append((now, now + compute * MS))
        now += (compute + idle + communication) * MS
        communicating.append((now - communication * MS, now))

    def plant(out):
        plant_tasks(out, "compute", computing)
        plant_ops(out, communicating)
        plant_steps(out, [(start, end) for (start, _), (_, end) in zip(computing, communicating, strict=True)])

    return planted_database(folder / "steps.db", plant)


@pytest.mark.parametrize("seed", range(6))
def test_any_choice_of_steps_has_its_own_median_and_parts(tmp_path, seed):
    chance = random.Random(seed)
    parts = [[chance.randint(1, 50) for _ in range(3)] for _ in range(chance.randint(4, 30))]
    first = chance.randint(1, len(parts) - 1)
    last = chance.randint(first, len(parts))
    chosen = parts[first - 1 : last]
    periods = [sum(step) * MS for step in chosen]
    with msprof_py.open(planted(tmp_path, parts), steps=f"{first}-{last}") as result:
        table, typical = result.jobs[0].step_table, result.jobs[0].step
    assert table.index_id.tolist() == list(range(first, last + 1))
    assert [
        [row.compute_ns / MS, row.free_ns / MS, row.exposed_communication_ns / MS] for row in table.rows()
    ] == chosen
    assert (typical.period_ns, typical.mean_ns) == (statistics.median(periods), int(statistics.mean(periods)))
    assert (typical.min_ns, typical.max_ns, typical.steps) == (min(periods), max(periods), len(chosen))
    assert typical.compute_ns + typical.exposed_communication_ns + typical.free_ns == typical.period_ns


def test_long_steps_are_unusual_and_do_not_move_the_typical_one(tmp_path):
    idle = [100, 2, 2, 7, 2, 30, 2, 2, 2]
    with msprof_py.open(planted(tmp_path, [(10, each, 3) for each in idle])) as result:
        unusual = steps.unusual_steps(result.jobs[0])
        assert result.jobs[0].step_ns == 15 * MS
    assert [(row.index_id, row.is_first, row.usual_ns) for row in unusual.rows()] == [
        (1, True, 15 * MS),
        (6, False, 15 * MS),
    ]
