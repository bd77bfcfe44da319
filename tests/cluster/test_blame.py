"""Blame in jobs with several kinds of group, slow links, hangs and advice, against what was planted."""

import sqlite3
from contextlib import closing

import pytest

from msprof_py import batch, summary
from msprof_py.store.schema import common
from tests.cluster.planted import plant_group, planted_cluster
from tests.made_up.hybrid import HybridJob
from tests.support import diagnostics, plant_tasks, rows

pytestmark = pytest.mark.heavy


def analyse(folder, *shape, **faults):
    HybridJob(*shape, steps=2, layers=1, **faults).write(folder)
    result = batch(folder, workers=1)
    assert result.diagnostics == []
    return summary(result)


def blamed(found):
    return sorted((rank.rank_id, rank.cause) for rank in found.jobs[0].stragglers)


def test_a_hybrid_job_blames_the_slow_rank_and_not_those_it_held_up(tmp_path):
    found = analyse(tmp_path, 2, 2, 2, slow_ranks=[1])
    [job] = found.jobs
    assert blamed(found) == [(1, "kernels")]
    # Its tensor peer, and the next stage of both, are late for their replicas.
    assert job.stragglers[0].held_up == "0,4-5" and "MatMulV3" in job.stragglers[0].reason
    assert rows(found.database, "SELECT peer_set FROM ranks") == [(0,)] * 4 + [(4,)] * 4
    assert job.parallel_mode == "pipeline_parallel"
    assert all(rank.bubble_ns > 0.05 * rank.span_ns for rank in job.ranks)
    assert "Late only from waiting for it: ranks 0,4-5." in job.findings[0].text

    for database in tmp_path.glob("*/msprof-py.db"):  # as in a trace that does not say with whom it sends and receives
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE communication_ops SET group_id = NULL, peer_rank = NULL WHERE peer_rank >= 0")
    assert batch(tmp_path, workers=1).jobs[0].stragglers == [1]


def test_bubbles_of_a_healthy_pipeline_are_nobodys_fault(tmp_path):
    [job] = analyse(tmp_path, 2, 3, 1).jobs
    assert job.stragglers == [] and max(rank.delay_ns / rank.span_ns for rank in job.ranks) < 0.02


def test_a_rank_that_pauses(tmp_path):
    assert blamed(analyse(tmp_path, 2, 1, 2, idle_ranks=[3])) == [(3, "idle")]


def test_a_slow_link_is_its_senders_fault_alone(tmp_path):
    found = analyse(tmp_path, 2, 1, 2, slow_link_ranks=[3])
    assert blamed(found) == [(3, "link")] and found.jobs[0].parallel_mode == "model_parallel"
    [link] = found.jobs[0].slow_links
    assert (link.src_rank, link.dst_rank, link.transport) == (3, 2, "HCCS")  # in its group, from 1 to 0
    assert link.bandwidth_gbps == pytest.approx(link.typical_gbps / 5, rel=0.05)
    assert "Slow links, over the whole run" in str(found)


def test_a_slow_link_costs_its_group_though_nobody_comes_late(tmp_path):
    found = analyse(tmp_path, 2, 1, 1, slow_link_ranks=[1])
    assert blamed(found) == [(1, "link")]
    # 2 steps of 8 all-reduces, each of 2 MiB at 4 bytes a nanosecond rather than 20
    assert found.jobs[0].stragglers[0].delay_ns == pytest.approx(16 * 2**21 * (1 / 4 - 1 / 20), rel=0.05)


def test_a_slow_machine(tmp_path):
    found = analyse(tmp_path, 2, 1, 2, slow_ranks=[2, 3], ranks_per_host=2)
    assert blamed(found) == [(2, "kernels"), (3, "kernels")]
    assert rows(found.database, "SELECT hostname, stragglers, ranks FROM straggler_hosts") == [("node1", 2, 2)]
    assert "Host node1 has 2 of its 2 ranks among the stragglers: ranks 2-3." in found.jobs[0].findings[0].text


def test_a_hung_job_shows_who_never_came(tmp_path):
    def plant(out, rank):
        plant_tasks(out, "compute", [(0, 10)])
        plant_group(out, [10, 30], [20, 40], sequence=[0, 1])
        if rank != 1:
            pending = {"name": ["gather_3", "gather_2"], "sequence": [3, 2], "launch_ns": [60, 50]}
            out.write(common.unfinished_ops, device_id=0, group_id="g", **pending)

    database = planted_cluster(tmp_path, 3, plant)
    found = rows(database, "SELECT rank_id, last_sequence, first_unfinished, unfinished_sequence FROM hangs")
    assert found == [(0, 1, "gather_2", 2), (1, 1, None, None), (2, 1, "gather_2", 2)]
    lines = [line.split() for line in str(summary(database)).splitlines()]
    first = lines.index(["rank", "1", "allReduce", "none", "launched"])
    assert lines[first + 1] == ["ranks", "0,2", "allReduce", "gather_2"]


def test_each_device_with_a_rank_of_its_own_is_a_rank(tmp_path):
    def plant(out, _):
        out.write(common.devices, device_id=[0, 1, 2], rank_id=[4, 5, 5])
        for device, length in enumerate((100, 150, 10)):
            plant_tasks(out, "compute", [(0, length)], device_id=device)

    database = planted_cluster(tmp_path, 1, plant)
    assert rows(database, "SELECT rank_id, device_id, compute_ns FROM rank_breakdown") == [(4, 0, 100), (5, 1, 150)]
    assert diagnostics(database) == {"devices_without_rank": 1, "missing_ranks": 4, "job_without_communication": 2}
