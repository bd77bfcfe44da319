"""Sends with their receives, pipeline stages, and the ranks of groups that were not wholly captured."""

import numpy as np
import pytest

from msprof_py.cluster import matches
from msprof_py.cluster.columns import components
from msprof_py.store.database import reading
from msprof_py.store.schema import common, traces
from msprof_py.store.view_model import DatabaseView
from tests.cluster.planted import plant_group, planted_cluster
from tests.support import diagnostics, plant_steps, plant_tasks, rows


@pytest.mark.parametrize("seed", range(10))
def test_components_equal_a_search(seed):
    first, second = np.random.RandomState(seed).randint(0, 40, (2, 30))
    sets = [{node} for node in range(40)]
    for one, other in zip(first, second, strict=True):
        for node in (joined := sets[one] | sets[other]):
            sets[node] = joined
    assert components(40, first, second).tolist() == [min(found) for found in sets]


def pipeline(order, steps=((1, 2, 3),) * 3):
    """Ranks in this order pass two messages forward in each of their steps. A message's size says which it is."""

    def plant(out, rank):
        stage = order.index(rank)
        plant_steps(out, [(step * 1000, step * 1000 + 900) for step in (1, 2, 3)])
        plant_tasks(out, "compute", [(1000, 1010)])
        for step in steps[stage]:
            for message, (kind, side) in enumerate([("recv", -1), ("send", 1)] * 2):
                if 0 <= stage + side < len(order):
                    start, size = step * 1000 + 100 * message, step * 100 + message // 2 * 10 + min(stage, stage + side)
                    [op] = plant_group(out, [start], [start + 50], kind, bytes=size)
                    out.write(traces.op_peers, op_id=op, direction=kind, rank_id=order[stage + side])

    return plant


def sizes_by_match(folder, count):
    found = {}
    for rank in range(count):
        sizes = dict(rows(folder / f"rank{rank}.db", "SELECT id, bytes FROM communication_ops"))
        for op, match in rows(folder / "cluster.db", "SELECT op_id, match_id FROM matches WHERE rank_id = ?", rank):
            found.setdefault(match, []).append(sizes[op])
    return sorted(found.values())


def test_each_send_meets_its_receive_and_the_stages_follow(tmp_path, monkeypatch):
    monkeypatch.setattr(matches, "_OPS_PER_BLOCK", 4)
    database = planted_cluster(tmp_path, 3, pipeline([2, 0, 1]))
    assert sizes_by_match(tmp_path, 3) == [[step + part] * 2 for step in (100, 200, 300) for part in (0, 1, 10, 11)]
    assert rows(database, "SELECT stage FROM ranks") == [(1,), (2,), (0,)]
    with reading(database) as connection:
        some = matches.read_matches(DatabaseView(connection), 1, 0, 3, 9)
    expected = rows(database, "SELECT op_id, match_id FROM matches WHERE rank_id = 0 AND op_id BETWEEN 3 AND 9")
    assert list(zip(some.op_id, some.match_id, strict=True)) == expected and len(expected) == 7


def test_captures_of_different_steps_pair_only_in_the_steps_that_they_share(tmp_path):
    database = planted_cluster(tmp_path, 2, pipeline([0, 1], steps=[(1, 2), (2, 3)]))
    assert sizes_by_match(tmp_path, 2) == [[200, 200], [210, 210]]
    assert diagnostics(database)["unpaired_transfer"] == 4


def test_a_ring_is_no_pipeline_of_stages(tmp_path):
    def plant(out, rank):
        plant_tasks(out, "compute", [(0, 10)])
        for op in plant_group(out, [10, 30], [20, 40], "sendrecv"):
            out.write(traces.op_peers, op_id=op, direction=["send", "recv"], rank_id=[(rank + 1) % 3, (rank - 1) % 3])

    database = planted_cluster(tmp_path, 3, plant)
    assert rows(database, "SELECT count(*) FROM matches GROUP BY match_id") == [(3,), (3,)]
    assert rows(database, "SELECT DISTINCT stage FROM ranks") == [(None,)]


@pytest.mark.parametrize(
    ("world", "groups", "known"),
    [
        (None, {"a": 4}, [("a", 0, 0), ("a", 1, 1), ("a", 2, 2), ("a", 3, 3)]),
        (None, {"a": 2, "b": 4}, [("a", 0, 0), ("b", 0, 0)]),
        (4, {"a": 2, "b": 4}, [("a", 0, 0), ("b", 0, 0), ("b", 1, 1), ("b", 2, 2), ("b", 3, 3)]),
    ],
)
def test_absent_members_are_worked_out_only_where_there_is_no_choice(tmp_path, world, groups, known):
    def plant(out, _):
        out.write(
            common.parallel_strategy, device_id=0, parallel_mode="data_parallel", stagedevices=world and "[[0,1,2,3]]"
        )
        plant_tasks(out, "compute", [(0, 10)])
        for name, size in groups.items():
            plant_group(out, [10], [20], group_id=name, group_size=size, group_rank=0)

    database = planted_cluster(tmp_path, 1, plant)
    assert rows(database, "SELECT group_id, group_rank, rank_id FROM group_members ORDER BY 1, 2") == known
    assert rows(database, "SELECT world_size, world_size_stated FROM jobs") == [(4, bool(world))]
