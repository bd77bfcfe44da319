"""Jobs of which some ranks are absent, and rings, which look like pipelines from one rank."""

import numpy as np
import pytest

from msprof_py import advise, whatif
from msprof_py.cluster.database import writing_cluster
from msprof_py.cluster.entries import Entry
from msprof_py.cluster.jobs import find_jobs
from msprof_py.store.schema import common, traces
from tests.cluster.planted import plant_group, planted_cluster
from tests.support import plant_steps, plant_tasks, planted_database, rows

MS = 1_000_000


def plant_pipelines(out, rank, lengths):
    """Ranks 2s and 2s+1 are stage s. Work goes forward only, then each stage reduces, and then the whole job."""
    lengths = np.reshape(lengths, (-1, 2))
    (stage, replica), last = divmod(rank, 2), len(lengths) - 1
    done = np.cumsum(lengths + 1, axis=0) - 1  # a hand-over takes 1
    reduced = (done + (np.arange(last + 1) < last)[:, None]).max(axis=1) + 1
    origin, end = np.arange(3) * (reduced.max() + 1), reduced.max() + 1

    def op(kind, start, stop, group, size):
        return plant_group(out, (origin + start) * MS, (origin + stop) * MS, kind, group_id=group, group_size=size)

    def hand_over(kind, start, stop, peer):
        ops = op(kind, start, stop, f"p{min(rank, peer)}", 2)
        out.write(traces.op_peers, op_id=ops, direction=kind, rank_id=peer)

    own, begun = done[stage, replica], done[stage, replica] - lengths[stage, replica]
    out.write(common.devices, device_id=0, rank_id=rank)
    plant_steps(out, [(start * MS, (start + end) * MS) for start in origin])
    plant_tasks(out, "compute", [((start + begun) * MS, (start + own) * MS) for start in origin])
    if stage:
        hand_over("recv", 0, begun, rank - 2)
    if stage < last:
        hand_over("send", own, own + 1, rank + 2)
    op("reduceScatter", own + (stage < last), reduced[stage], f"d{stage}", 2)
    op("allReduce", reduced[stage], end, "all", lengths.size)


def pipelines(folder, lengths, captured):
    entries = [Entry(folder / f"rank{rank}", folder / f"rank{rank}.db") for rank in captured]
    for rank, entry in zip(captured, entries, strict=True):
        planted_database(entry.database, lambda out, rank=rank: plant_pipelines(out, rank, lengths))
    with writing_cluster(folder / "cluster.db", find_jobs(entries), {}):
        return folder / "cluster.db"


def named(database):
    return {finding.code: finding for finding in advise(database).findings if finding.ranks}


def test_stages_and_the_long_one_are_found_without_the_first_rank(tmp_path):
    database = pipelines(tmp_path, [20, 20, 20, 20, 40, 40], range(1, 6))
    assert rows(database, "SELECT stage, peer_set FROM ranks") == [(0, 1), (1, 2), (1, 2), (2, 4), (2, 4)]
    assert {code: finding.ranks for code, finding in named(database).items()} == {"uneven_stages": [4, 5]}


@pytest.mark.parametrize("captured", [[1, 2, 3, 4, 5], [1, 3, 5], [1, 4, 5]])
def test_nobody_takes_the_blame_for_an_absent_straggler(tmp_path, captured):
    database = pipelines(tmp_path, [60, 20, 20, 20, 20, 20], captured)
    assert not named(database) and rows(database, "SELECT * FROM stragglers") == []
    assert all(rank // 2 == first // 2 for rank, first in rows(database, "SELECT rank_id, peer_set FROM ranks"))


def test_a_wait_that_ends_with_a_peers_goes_when_the_peers_does(tmp_path):
    """Ranks 0 and 2 compute for 100 and 20 ms. Rank 1 waits for rank 0, and rank 2 for a rank that is absent."""

    def plant(out, rank):
        length = 100 if rank == 0 else 20
        plant_tasks(out, "compute", [(0, length * MS)])
        plant_group(out, [length * MS], [101 * MS], group_id=f"g{rank // 2}", group_size=2)
        plant_group(out, [101 * MS], [102 * MS], "broadcast", group_id="all", group_size=4)

    [job] = whatif(planted_cluster(tmp_path, 3, plant), mend_ranks=0).jobs
    assert job.reliable and job.predicted_step_ns == pytest.approx(22 * MS, rel=0.02)


def test_a_gain_that_hangs_on_waits_for_absent_ranks_is_not_claimed(tmp_path):
    def plant(out, rank):
        length, end = (100, 101) if rank == 0 else (20, 80)
        plant_tasks(out, "compute", [(0, length * MS)])
        plant_group(out, [length * MS], [end * MS], group_id=f"g{rank}", group_size=2)
        plant_group(out, [end * MS], [102 * MS], "broadcast", group_id="all", group_size=2)

    [job] = whatif(planted_cluster(tmp_path, 2, plant), mend_ranks=0).jobs
    assert not job.reliable and job.predicted_range_ns == (21 * MS, 81 * MS) and "would take 21.00 ms" in job.caveats[0]


@pytest.mark.parametrize("slow", [[2], []])
def test_a_ring_has_stragglers_and_no_bubble(tmp_path, slow):
    def plant(out, rank):
        starts, length = np.arange(8) * 17 * MS, (16 if rank in slow or not slow else 10) * MS
        plant_tasks(out, "compute", list(zip(starts, starts + length, strict=True)))
        for op in plant_group(out, starts + length, starts + 17 * MS, "sendrecv"):
            out.write(traces.op_peers, op_id=op, direction=["send", "recv"], rank_id=[(rank + 1) % 4, (rank - 1) % 4])

    database = planted_cluster(tmp_path, 4, plant)
    assert [finding.ranks for finding in named(database).values()] == [slow] * len(slow)
    assert rows(database, "SELECT max(bubble_ns) FROM rank_breakdown") == [(0,)]
    assert rows(database, "SELECT parallel_mode FROM jobs") == [("model_parallel",)]


def test_a_pipeline_that_loops_back_is_no_ring(tmp_path):
    def plant(out, rank):
        plant_tasks(out, "compute", [(0, MS)])
        after, before = ("send", (rank + 1) % 3), ("recv", (rank - 1) % 3)
        batches = [[before if rank else after], [after, before], [after if rank else before]]
        starts = np.arange(1, 4) * MS
        for op, batch in zip(plant_group(out, starts, starts + MS, "sendrecv"), batches, strict=True):
            out.write(traces.op_peers, op_id=op, direction=[way for way, _ in batch], rank_id=[to for _, to in batch])

    database = planted_cluster(tmp_path, 3, plant)
    assert rows(database, "SELECT stage, parallel_mode FROM ranks, jobs") == [
        (n, "pipeline_parallel") for n in range(3)
    ]
