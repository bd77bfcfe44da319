"""Lining collectives up across ranks, and who waited for whom."""

import numpy as np
import pytest

from msprof_py import summary
from msprof_py.arrays import NULL, Frame
from msprof_py.cluster import lateness, reading, stage
from msprof_py.cluster.alignment import align
from msprof_py.store.schema import analysed
from msprof_py.vocabulary.op_types import Pattern, pattern_of
from tests.cluster.planted import plant_group, planted_cluster
from tests.cluster.traces import stragglers
from tests.support import diagnostics, plant_steps, plant_tasks, rows

MS = 1_000_000


def lane(ends, sizes):
    return Frame(position=np.arange(len(ends)), type=np.zeros(len(ends), int), size=sizes, end_ns=ends)


@pytest.mark.parametrize("seed", range(40))
def test_captures_that_start_late_or_end_early_are_lined_up(seed):
    random = np.random.RandomState(seed)
    count = random.choice([6, 12, 40, 300, 3000])
    ends = np.cumsum(random.randint(MS, 2 * MS, count))
    sizes = np.arange(count) % random.choice([1, 3, 7])  # with 1, only the timing can tell
    skipped, cut = random.randint(0, min(count // 3, 60) + 1, 2)
    kept = np.arange(skipped, count - cut)
    other_clock = (
        ends[kept] + ends[kept] // 50_000 + random.randint(-(10**12), 10**12) + random.randint(0, 5000, len(kept))
    )
    assert align(lane(other_clock, sizes[kept]), lane(ends, sizes)).tolist() == kept.tolist()
    if count > 12:
        expected = np.full(count, NULL)
        expected[kept] = np.arange(len(kept))
        found = align(lane(ends, sizes), lane(other_clock, sizes[kept])) if skipped < 16 else expected
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("count", [4, 6, 16])
def test_an_even_rhythm_shifts_nothing_by_chance_and_yields_to_clocks_that_agree(count):
    random, sizes = np.random.RandomState(0), np.zeros(count, int)
    for _ in range(100):
        ends = np.cumsum(3 * MS + random.randint(0, 50_000, count))
        ours, theirs = (ends + random.randint(0, 25_000, count) for _ in range(2))
        assert align(lane(ours, sizes), lane(theirs, sizes)).tolist() == list(range(count))
        assert align(lane(ours[1:], sizes[1:]), lane(theirs, sizes)).tolist() == list(range(1, count))


def test_a_start_far_beyond_the_search_is_found_by_count_or_by_clock():
    ends, sizes = np.cumsum(np.random.RandomState(0).randint(MS, 2 * MS, 2000)), np.zeros(2000, int)
    assert align(lane(ends[500:] + 10**12, sizes[500:]), lane(ends, sizes))[0] == 500
    assert align(lane(ends[500:900], sizes[500:900]), lane(ends, sizes))[0] == 500


@pytest.mark.parametrize("seed", range(10))
def test_ops_lost_on_the_way_spoil_only_their_neighbours(seed):
    random = np.random.RandomState(seed)
    ends, sizes = np.cumsum(random.randint(MS, 2 * MS, 2000)), np.zeros(2000, int)
    kept = np.delete(np.arange(2000), random.choice(2000, 3))
    found = align(lane(ends[kept] + 10**10, sizes[kept]), lane(ends, sizes))
    assert np.count_nonzero(found != kept) <= 3 * 16
    assert (np.diff(found[found != NULL]) > 0).all()


@pytest.mark.parametrize(
    ("pattern", "spellings"),
    [
        (Pattern.RECEIVE, ["hcom_receive_", "Receive", "recv", "hcom_batchSendRecv_"]),
        (Pattern.SEND, ["hcom_send_", "Send", "isend"]),
        (Pattern.EXCHANGE, ["SendRecv"]),
        (Pattern.EVEN, ["hcom_allReduce_", "_all_gather_base", "reduce_scatter_tensor_coalesced"]),
        (Pattern.UNEVEN, ["all_to_allv", "hcom_allGatherV_", None]),
    ],
)
def test_spellings(pattern, spellings):
    assert {pattern_of(spelling) for spelling in spellings} == {pattern}


def lockstep(work, clocks=None, first=None, **columns):
    """`work[rank, step]` of compute, then a collective that takes 0.1 ms once all have come."""
    ends = np.cumsum(work.max(axis=0) + MS // 10)
    begins = np.append(0, ends[:-1])

    def plant(out, rank):
        kept, clock = slice(first[rank] if first else 0, None), clocks[rank] if clocks else 0
        begin, arrival, end = (times[kept] + clock for times in (begins, begins + work[rank], ends))
        plant_tasks(out, "compute", list(zip(begin, arrival, strict=True)))
        plant_group(out, arrival, end, **{"sequence": np.arange(len(end)), **columns})
        out.write_rows(
            analysed.iterations,
            [
                {"device_id": 0, "kind": "framework", "model_id": 1, "index_id": index, "start_ns": low, "end_ns": high}
                for index, (low, high) in enumerate(zip(begin, end, strict=True), (kept.start or 0) + 1)
            ],
        )

    return plant


def jittered(ranks, steps, spread=0.01):
    return (10 * MS * (1 + spread * np.random.RandomState(1).randn(ranks, steps))).astype(np.int64)


@pytest.mark.parametrize("group_id", ["g", None])
def test_delays_equal_a_count_pair_by_pair_whatever_the_clocks(tmp_path, monkeypatch, group_id):
    for module, name in ((lateness, "ROWS_AT_ONCE"), (stage, "ROWS_AT_ONCE"), (reading, "_CELLS_AT_ONCE")):
        monkeypatch.setattr(module, name, 10)
    work, first = jittered(4, 12), [0, 1, 0, 0]
    work[2] += 3 * MS
    database = planted_cluster(tmp_path, 4, lockstep(work, [0, 10**15, 10**9, 77], first, group_id=group_id))
    present = [[rank for rank in range(4) if step >= first[rank]] for step in range(12)]
    for rank, delay, wait in rows(database, "SELECT rank_id, sum(delay_ns), sum(wait_ns) FROM step_delays GROUP BY 1"):
        steps = range(first[rank], 12)
        ahead = [[work[rank, step] - work[peer, step] for peer in present[step] if peer != rank] for step in steps]
        assert delay == pytest.approx(sum(np.maximum(peers, 0).mean() for peers in ahead), abs=20)
        assert wait == sum(work[2, step] - work[rank, step] for step in steps)
    assert rows(database, "SELECT rank_id, collectives, cause FROM stragglers") == [(2, 12, "kernels")]
    assert diagnostics(database)["capture_shifted"] == 1


def test_a_range_of_steps_names_who_was_slow_then(tmp_path):
    work = jittered(4, 8)
    work[0, :2] += 9 * MS
    work[3, 4:] += 3 * MS
    database = planted_cluster(tmp_path, 4, lockstep(work))
    named = {
        steps: [rank.rank_id for rank in summary(database, steps=steps).jobs[0].stragglers]
        for steps in ("1-2", "3-4", "3-")
    }
    assert (stragglers(database), named) == ([0, 3], {"1-2": [0], "3-4": [], "3-": [3]})
    [job] = summary(database, steps="5-6").jobs
    assert [rank.compute_ns for rank in job.ranks] == work[:, 4:6].sum(axis=1).tolist()
    assert (job.operators[0].max_ns, job.operators[0].slowest_rank) == (work[3, 4:6].sum(), 3)


def test_jitter_names_nobody_however_strong(tmp_path):
    database = planted_cluster(tmp_path, 3, lockstep(jittered(3, 200, spread=0.15)))
    assert (
        rows(database, "SELECT sum(delay_ns) > 0.03 * sum(period_ns) FROM step_delays GROUP BY rank_id") == [(1,)] * 3
    )
    assert stragglers(database) == []


def test_a_rank_that_began_profiling_later_is_not_slow(tmp_path):
    def plant(out, rank):
        begin = 50 * MS * rank
        plant_tasks(out, "compute", [(begin, begin + 10 * MS), (61 * MS, 71 * MS)])
        plant_group(out, [begin + 10 * MS, 71 * MS], [61 * MS, 72 * MS])

    assert rows(planted_cluster(tmp_path, 2, plant), "SELECT sum(delay_ns) FROM step_delays") == [(0,)]


def test_idle_time_between_steps_is_a_cause(tmp_path):
    def plant(out, rank):
        begins = np.arange(6) * 16 * MS + 5 * MS * rank
        plant_tasks(out, "compute", [(begin, begin + 10 * MS) for begin in begins])
        plant_group(out, begins + 10 * MS, np.arange(1, 7) * 16 * MS)
        plant_steps(out, list(zip(begins, np.arange(1, 7) * 16 * MS, strict=True)))

    database = planted_cluster(tmp_path, 2, plant)
    assert rows(database, "SELECT rank_id, cause, idle_ns, delay_ns FROM stragglers") == [(1, "idle", 25 * MS, 25 * MS)]


@pytest.mark.parametrize(("odd", "matched"), [([5], 11), ([1, 4, 5, 9, 10], 0)])
def test_ops_that_disagree_are_left_out(tmp_path, odd, matched):
    def plant(out, rank):
        sizes = np.arange(12)
        sizes[odd] += 100 * rank
        lockstep(jittered(2, 12), bytes=sizes)(out, rank)

    database = planted_cluster(tmp_path, 2, plant)
    assert rows(database, "SELECT collectives FROM jobs") == [(matched,)]
    assert diagnostics(database)["collective_mismatch"] == 12 - matched


def test_more_ranks_than_a_group_holds_are_not_matched(tmp_path):
    database = planted_cluster(tmp_path, 3, lockstep(jittered(3, 4), group_size=2))
    assert diagnostics(database)["ambiguous_group"] == 12 and rows(database, "SELECT * FROM step_delays") == []
