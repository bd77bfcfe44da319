"""Which rank a project is, and which job it belongs to."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_py import UsageError, batch
from msprof_py.pipeline.rank_claims import rank_in_name
from msprof_py.ranks import RankList
from tests.cluster.traces import statuses, stragglers, write_job, write_trace
from tests.support import diagnostics, rows


@given(st.sets(st.integers(0, 40), min_size=1), st.sets(st.integers(0, 40), min_size=1), st.integers(0, 40))
def test_rank_lists_behave_as_sets(ranks, among, world_size):
    listed = RankList.parse(str(RankList.of(ranks)))
    assert {rank for rank in range(-1, 50) if rank in listed} == ranks and len(listed) == len(ranks)
    assert listed.absent(world_size) == RankList.of(set(range(world_size)) - ranks)
    assert listed.absent(world_size, RankList.of(among)) == RankList.of((set(range(world_size)) & among) - ranks)


def test_rank_lists_as_typed():
    assert str(RankList.parse(" 7, 0 ,4 - 6,5")) == "0,4-7"
    assert 10**15 in RankList.parse("0-999999999999999999")
    for wrong in ("", "a", "1,,2", "3-1", "-1", "1-", "1.5"):
        with pytest.raises(UsageError):
            RankList.parse(wrong)


@pytest.mark.parametrize(
    ("path", "rank"),
    [
        ("rank-34.Jul_15.1074.pt.trace.json.gz", 34),
        ("worker3_step_12.1694128201557.pt.trace.json", 3),
        ("worker0_rank_7.json", 7),
        ("rank_5/profiler.json", 5),
        ("train-4rank/trace.json", None),
        ("frank2.json", None),
        ("worker1/host_123.1700000000.pt.trace.json", None),
    ],
)
def test_rank_in_name(path, rank):
    assert rank_in_name(Path(path)) == rank


def test_ranks_come_from_metadata_then_the_name_then_a_default(tmp_path):
    write_trace(tmp_path / "rank9.json", 0)
    for name in ("rank2.json", "x.json", "y.json"):
        write_trace(tmp_path / name, 0, stated=False)
    result = batch(tmp_path, workers=1)
    assert rows(result, "SELECT rank_id, project, rank_source FROM ranks") == [
        (0, "rank9.json", "metadata"),
        (1, "x.json", "default"),
        (2, "rank2.json", "name"),
        (3, "y.json", "default"),
    ]
    assert diagnostics(result)["default_rank"] == 2


def test_repeated_ranks_are_captures_grouped_by_time(tmp_path):
    write_job(tmp_path, 3, "early{}.json", slow_rank=1)[0].unlink()
    write_job(tmp_path, 3, "another{}.json", start_s=600, slow_rank=2)
    result = batch(tmp_path, workers=1)
    assert [(job.name, job.rank_count, job.missing_ranks, job.stragglers) for job in result.jobs] == [
        (".#1", 2, "0", [1]),
        (".#2", 3, None, [2]),
    ]


def test_clocks_that_disagree_do_not_split_a_job(tmp_path):
    for rank in range(3):
        write_trace(tmp_path / f"{rank}.json", rank, 3, slow_rank=0, start_s=3600 * rank)
    assert [(job.rank_count, job.stragglers) for job in batch(tmp_path, workers=1).jobs] == [(3, [0])]


def test_two_claims_to_one_rank_are_both_reported(tmp_path):
    traces = write_job(tmp_path, slow_rank=3)
    shutil.copy(traces[1], tmp_path / "copy.json")
    result = batch(tmp_path, workers=1)
    assert [name for name, status in statuses(result).items() if status == "conflict"] == ["copy.json", "trace1.json"]
    assert diagnostics(result)["rank_conflict"] == 2
    assert rows(result, "SELECT rank_id FROM rank_breakdown") == [(0,), (2,), (3,)]
    assert (stragglers(result), result.failed, result.jobs[0].missing_ranks) == ([3], 0, None)


def test_a_folder_for_each_node(tmp_path):
    for job in ("first", "second"):
        for rank in range(4):
            write_trace(tmp_path / job / f"node{rank // 2}" / f"{rank}.json", rank, slow_rank=2)
    assert [job.missing_ranks for job in batch(tmp_path, workers=1).jobs] == ["2-3", "0-1"] * 2
    jobs = batch(tmp_path, workers=1, job_depth=1).jobs
    assert [(job.name, job.missing_ranks, job.stragglers) for job in jobs] == [
        ("first", None, [2]),
        ("second", None, [2]),
    ]


def test_a_huge_world_size_costs_nothing(tmp_path):
    write_trace(tmp_path / "trace.json", 1, 10**12)
    assert batch(tmp_path, workers=1).jobs[0].missing_ranks == "0,2-999999999999"


def test_replicas_that_count_from_0_are_numbered_in_turn_and_kept_apart(tmp_path):
    for replica in range(2):
        write_job(tmp_path, 2, f"1770.5-TP-{{}}-DP-{replica}.trace.json", slow_rank=replica or None)
    result = batch(tmp_path, workers=1)
    assert rows(result, "SELECT rank_id, peer_set FROM ranks") == [(0, 0), (1, 0), (2, 2), (3, 2)]
    assert stragglers(result) == [3]


def test_phases_of_a_server_are_jobs_even_if_they_overlap(tmp_path):
    for phase in ("EXTEND", "DECODE"):
        write_job(tmp_path, 2, f"1770.5-TP-{{}}-{phase}.trace.json", stated=False)
    assert [(job.rank_count, job.missing_ranks) for job in batch(tmp_path, workers=1).jobs] == [(2, None)] * 2
