"""Which rank a project is, and which job it belongs to."""

import gzip
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import msprof_py
from msprof_py import ProfileError, UsageError, advise, batch, query, summary
from msprof_py.cluster.database import recalculate_cluster
from msprof_py.cluster.entries import Device, Entry, Identity
from msprof_py.cluster.jobs import find_jobs, job_folder
from msprof_py.pipeline.rank_claims import rank_in_name
from msprof_py.vocabulary.ranks import RankList
from tests.cluster.traces import EPOCH_US, sorted_contents, statuses, stragglers, write_job, write_merged, write_trace
from tests.made_up.hybrid import HybridJob
from tests.made_up_output import kernel_rows, timeline_events, write_csv, write_json
from tests.support import contents, diagnostics, rows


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
    assert any("the very same times as x.json and y.json" in line for line in result.complaints())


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


def test_a_job_with_no_usable_rank_cannot_be_read_but_can_be_queried(tmp_path):
    shutil.copy(write_trace(tmp_path / "trace.json", 0, 1), tmp_path / "copy.json")
    for read in (summary, advise):
        with pytest.raises(ProfileError, match=r"copy\.json \(conflict\): trace\.json claims rank 0"):
            read(tmp_path)
    assert len(query(tmp_path, "SELECT * FROM ranks")) == 2


def entry(path, rank=None, world=0, *, source="chrome-trace", start_s=0, device=0, compute_ns=10**6, host_ns=0):
    """A parsed project that runs for a second. With no `start_s` it has only totals."""
    start_ns = 0 if start_s is None else (EPOCH_US + start_s * 10**6) * 1000
    times = (start_ns - host_ns, start_ns and start_ns + 10**9, compute_ns + 500, bool(start_ns))
    identity = Identity(
        source, None, None, False, [Device(device, rank, *times, None, None, compute_ns, 500, world)], []
    )
    return Entry(Path(path), Path(), job_folder(Path(path)), identity=identity)


def jobs_of(*entries):
    found = find_jobs(entries, across_folders=True)
    return {
        job.name: {rank.rank_id: rank.entry.project.name for rank in job.ranks if rank.status == "ok"} for job in found
    }


def test_a_second_form_of_a_capture_is_no_further_rank():
    timeline, sheet = {"device": 1, "host_ns": 10**7}, {"source": "ascend-csv", "compute_ns": 10**6 - 20}
    assert jobs_of(entry("k.csv", **sheet), entry("t_rank3.json", **timeline)) == {".": {3: "t_rank3.json"}}
    assert jobs_of(entry("k_rank3.csv", **sheet), entry("t.json", **timeline)) == {".": {3: "t.json"}}
    assert jobs_of(entry("k.csv", **sheet), entry("a_ascend_pt", 3, **sheet)) == {".": {3: "a_ascend_pt"}}
    assert jobs_of(entry("s.csv", start_s=None, **sheet), entry("t.json", 3)) == {".": {3: "t.json"}}
    assert jobs_of(entry("k - Copy (2).csv", **sheet), entry("k.csv", **sheet)) == {".": {0: "k.csv"}}


def test_what_differs_in_rank_work_or_time_is_no_copy():
    assert jobs_of(entry("k.csv", 1, source="ascend-csv"), entry("t.json", 0)) == {".": {0: "t.json", 1: "k.csv"}}
    other = entry("k.csv", source="ascend-csv", compute_ns=10**6 + 5000)
    assert jobs_of(other, entry("t.json", 0)) == {".": {0: "t.json", 1: "k.csv"}}
    assert len(jobs_of(entry("k.csv", source="ascend-csv", start_s=5), entry("t.json", 0))) == 2


def test_renamed_and_gzipped_files_are_read_once(tmp_path):
    timeline = write_json(tmp_path / "trace_view_rank0.json", timeline_events())
    timeline.with_suffix(".json.gz").write_bytes(gzip.compress(timeline.read_bytes()))
    write_csv(tmp_path / "kernel_details_rank0.csv", kernel_rows())
    assert [name for name, status in statuses(batch(tmp_path, workers=1)).items() if status != "ignored"] == [
        timeline.name
    ]


@pytest.mark.parametrize(
    ("name", "kept", "shift_us", "from_merged"),
    [("all.json", 3, -EPOCH_US, []), ("merged.json", 2, 0, [2]), ("merged.json", 2, -EPOCH_US, [0, 1, 2])],
)
def test_a_merged_trace_adds_only_the_ranks_that_have_no_file(tmp_path, name, kept, shift_us, from_merged):
    parts = write_job(tmp_path, 3, slow_rank=2)
    write_merged(tmp_path / name, parts, shift_us)
    for part in parts[kept:]:
        part.unlink()
    result = batch(tmp_path, workers=1)
    assert [(job.rank_count, job.missing_ranks, job.stragglers) for job in result.jobs] == [(3, None, [2])]
    read = rows(result, f"SELECT rank_id FROM ranks WHERE status = 'ok' AND project = '{name}'")
    assert [rank for (rank,) in read] == from_merged


def test_a_merged_trace_that_mixes_its_ranks_is_no_further_rank():
    found = jobs_of(entry("merged.json", compute_ns=2 * 10**6), entry("rank0.json"), entry("rank1.json"))
    assert found == {".": {0: "rank0.json", 1: "rank1.json"}}


def test_a_folder_for_each_node(tmp_path):
    for job in ("first", "second"):
        for rank in range(4):
            write_trace(tmp_path / job / f"node{rank // 2}" / f"{rank}.json", rank, slow_rank=2)
    assert [job.missing_ranks for job in batch(tmp_path, workers=1, job_depth=2).jobs] == ["2-3", "0-1"] * 2
    jobs = batch(tmp_path, workers=1).jobs
    assert [(job.name, job.missing_ranks, job.stragglers) for job in jobs] == [
        ("first", None, [2]),
        ("second", None, [2]),
    ]


def test_a_folder_for_each_rank(tmp_path):
    for job in ("first", "second"):
        for rank in range(2):
            write_trace(tmp_path / job / f"rank{rank}" / f"{rank}.json", rank, 2, slow_rank=1)
    assert [job.missing_ranks for job in batch(tmp_path, workers=1, job_depth=2).jobs] == ["1", "0"] * 2
    for depth in (1, None):
        result = batch(tmp_path, workers=1, job_depth=depth)
        found = [(job.name, job.missing_ranks, job.stragglers) for job in result.jobs]
        assert found == [("first", None, [1]), ("second", None, [1])]
        assert ("folders_joined" in diagnostics(result)) == (depth is None)
    before = sorted_contents(result)
    recalculate_cluster(Path(result))
    assert sorted_contents(result) == before


@pytest.mark.parametrize(
    "other",
    [entry("b/t", 0, 4), entry("b/t", 1, 8), entry("b/t", 1, 4, start_s=5), entry("b/t", None, 4, device=1)],
    ids=["the same rank", "another size", "another time", "no stated rank"],
)
def test_folders_of_other_jobs_stay_apart(other):
    assert list(jobs_of(entry("a/t", 0, 4), other)) == ["a", "b"]


def test_folders_are_joined_capture_by_capture_and_only_where_it_is_clear():
    nights = [entry(f"x/node{r}/{s}/{r}-{s}", r, 2, start_s=s) for r in (0, 1) for s in (5, 0)]
    assert jobs_of(*nights) == {"x#1": {0: "0-0", 1: "1-0"}, "x#2": {0: "0-5", 1: "1-5"}}
    assert list(jobs_of(entry("a/t", 0, 2), entry("b/t", 0, 2), entry("c/t", 1, 2))) == ["a", "b", "c"]
    lost = Entry(Path("rank3/t"), Path(), "rank3", "failed")
    found = jobs_of(entry("rank0/t"), entry("rank1/t"), entry("rank2/t", start_s=None), lost)
    assert found == {".": {0: "t", 1: "t", 2: "t"}}


def test_totals_that_show_communication_are_not_called_stand_alone(tmp_path):
    header = ["Step", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free", "Stage"]
    for rank in (0, 1):
        write_csv(tmp_path / f"rank{rank}" / "step_trace_time.csv", [header, [1, 50, 40, 0, 40, 10, 100]])
    found = summary(tmp_path)
    assert (found.jobs[0].rank_count, found.jobs[0].parallel_mode) == (2, "unknown")
    assert "job_without_communication" not in diagnostics(found.database)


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


@pytest.mark.parametrize(("skew_s", "jobs"), [(300, 1), (8 * 3600 + 90, 1), (5.5 * 3600, 1), (86_400, 2)])
def test_the_clocks_of_two_nodes_may_differ_by_minutes_or_a_time_zone(tmp_path, skew_s, jobs):
    for rank in range(4):
        node = rank // 2
        write_trace(tmp_path / f"node{node}" / f"{rank}.json", rank, start_s=int(node * skew_s), host=f"node{node}")
    assert len(batch(tmp_path, workers=1).jobs) == jobs


def test_parts_with_other_collectives_are_other_jobs(tmp_path):
    write_trace(tmp_path / "a" / "0.json", 0, 2)
    other = write_trace(tmp_path / "b" / "1.json", 1, 2)
    other.write_text(other.read_text().replace('nelems": 64', 'nelems": 4096'))
    assert len(batch(tmp_path, workers=1).jobs) == 2


def test_nights_on_other_devices_are_no_ranks():
    nights = [entry(f"night-{n}", source="ascend-csv", start_s=86_400 * n, device=n) for n in range(6)]
    assert [len(ranks) for ranks in jobs_of(*nights).values()] == [1] * 6


@pytest.mark.heavy
def test_ranks_that_workers_read_give_the_same_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("msprof_py.cluster.reading._MANY_RANKS", 2)
    HybridJob(tensor=2, pipeline=2, data=2, steps=2, layers=1, slow_ranks=[5]).write(tmp_path / "job")
    one, three = (contents(msprof_py.batch(tmp_path / "job", tmp_path / f"{n}", workers=n).database) for n in (1, 3))
    assert one == three and len(one["group_members"]) > 8
