"""What `batch` keeps in history.db, and how it knows a job again."""

import os
import shutil
import subprocess
import sys

import pytest

import msprof_py
from msprof_py.history import recording
from msprof_py.scheduling import run as without_history
from tests.history.nights import EPOCH_US, write_night
from tests.support import contents, rows


@pytest.fixture
def dumps(tmp_path):
    return tmp_path / "dumps"


@pytest.fixture(autouse=True)
def no_replay(monkeypatch):
    monkeypatch.setattr(recording, "_JOBS_ADVISED", 0)


def batch(dumps, **options):
    msprof_py.batch(dumps, dumps.with_name("results"), workers=1, **options)
    return dumps.with_name("results") / "history.db"


def jobs(history):
    return rows(history, "SELECT id, name, rank_count, round(step_ns / 1e6) FROM jobs ORDER BY start_ns, name")


def test_a_record_holds_the_planted_figures_and_explains_itself(dumps):
    write_night(dumps / "a", 1, world=3, slow_rank=1)
    history = batch(dumps)
    [(started, *times)] = rows(
        history,
        """SELECT started, j.step_ns, undisturbed_step_ns, compute_ns + exposed_communication_ns + free_ns
           FROM step_times JOIN jobs j ON id = job_id""",
    )
    assert started == "2026-01-02 00:00:00" and times == pytest.approx([12.85e6, 10e6, 12.85e6], rel=0.01)
    assert rows(history, "SELECT rank_id, hostname, cause FROM stragglers") == [(1, "node1", "kernels")]
    assert ("straggler",) in rows(history, "SELECT code FROM findings")
    work = dict(rows(history, "SELECT name, time_ns FROM work WHERE kind IN ('operator', 'collective')"))
    assert work == pytest.approx({"gemm": 6.6e6, "softmax": 2.75e6, "add": 1.1e6, "allreduce": 2.38e6}, rel=0.01)
    assert rows(history, "PRAGMA user_version") == [(2,)]
    assert ("jobs",) in rows(history, "SELECT name FROM help WHERE start_here")


def test_waiting_behind_compute_is_no_part_of_a_stragglers_cost(dumps):
    write_night(dumps / "a", 1, world=2, slow_rank=1, buckets=True)
    [times] = rows(batch(dumps), "SELECT delay_ns / 6, cost_ns, undisturbed_step_ns FROM stragglers, jobs")
    assert times == pytest.approx((4.65e6, 2.85e6, 10e6), rel=0.01)


def test_jobs_that_ran_at_once_are_ordered_by_arrival_and_then_by_name(dumps):
    for name, day, late_us in (("n10", 0, 1), ("n9", 0, 3), ("z", -1, 0)):
        write_night(dumps / name, day, epoch_us=EPOCH_US + late_us)
    batch(dumps)
    write_night(dumps / "a", 0)
    assert [job.name for job in msprof_py.trend(batch(dumps)).series[0].jobs] == ["z", "n9", "n10", "a"]


def test_a_run_with_nothing_new_writes_nothing_and_loads_no_advisor(dumps):
    write_night(dumps / "a", 1)
    before = batch(dumps).stat()
    program = f"import sys, msprof_py; r = msprof_py.batch({str(dumps)!r}, {str(dumps.with_name('results'))!r}); "
    subprocess.run([sys.executable, "-c", program + "assert 'msprof_py.advisor' not in sys.modules"], check=True)
    after = (dumps.with_name("results") / "history.db").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_history_beside_the_dumps_is_not_taken_for_input(dumps):
    write_night(dumps / "a", 1)
    results = [msprof_py.batch(dumps, workers=1) for _ in range(2)]
    assert (dumps / "history.db").exists() and (results[1].skipped, results[1].unchanged) == ([], 1)


def test_a_job_that_is_parsed_again_replaces_its_record(dumps):
    write_night(dumps / "a", 1)
    once = contents(batch(dumps))
    assert contents(batch(dumps, force=True)) == once
    write_night(dumps / "a", 1, scale=2)
    assert jobs(history := batch(dumps)) == [(1, "a", 1, 20)]
    assert len(contents(history)["work"]) == len(once["work"])


def test_records_outlive_their_dumps_whatever_the_numbers_and_folders(dumps):
    write_night(dumps / "latest", 1)
    batch(dumps)
    write_night(dumps / "latest", 2, scale=2)  # the folder is used again
    write_night(dumps / "another", 2, scale=3)  # at the same time, and takes the number 1
    batch(dumps)
    (dumps / "latest").rename(dumps / "kept")
    shutil.rmtree(dumps / "another")
    assert [job[1:] for job in jobs(batch(dumps))] == [("latest", 1, 10), ("another", 1, 29), ("kept", 1, 20)]


def test_captures_that_share_a_folder_keep_their_records_as_they_are_renumbered(dumps):
    for night in (1, 2, 3):
        (write_night(dumps / "a", night, scale=night) / "rank0.json").rename(dumps / "a" / f"night{night}.json")
        (dumps / "a" / f"night{night - 2}.json").unlink(missing_ok=True)
        history = batch(dumps)
    assert [(job[0], job[3]) for job in jobs(history)] == [(1, 10), (2, 20), (3, 29)]


def test_ranks_that_arrive_or_leave_one_by_one_make_one_whole_record(dumps):
    write_night(dumps / "a", 1, world=2, ranks=[1])
    assert jobs(batch(dumps)) == [(1, "a", 1, 10)]
    write_night(dumps / "a", 1, world=2, ranks=[0])
    assert jobs(batch(dumps)) == [(1, "a", 2, 10)]
    (dumps / "a" / "rank0.json").unlink()
    assert jobs(batch(dumps)) == [(1, "a", 2, 10)]


def test_a_job_that_was_taken_for_several_ends_as_one(dumps):
    for rank in (0, 1):
        write_night(dumps / "a" / f"node{rank}", 1, world=2, ranks=[rank])
    assert len(jobs(batch(dumps, job_depth=2))) == 2
    assert jobs(batch(dumps, job_depth=1)) == [(1, "a", 2, 10)]


def test_without_a_wall_clock_the_time_of_the_files_tells_jobs_apart(dumps):
    for written in (1_767_300_000, 1_767_400_000):
        os.utime(write_night(dumps / "a", 0, epoch_us=1000) / "rank0.json", (written, written))
        batch(dumps)
    assert rows(batch(dumps, force=True), "SELECT start_ns / 1e9 FROM jobs") == [(1_767_300_000,), (1_767_400_000,)]


def test_a_kill_leaves_the_history_whole_and_the_next_run_makes_up_for_it(dumps, monkeypatch):
    write_night(dumps / "a", 1)
    before = batch(dumps).read_bytes()
    write_night(dumps / "b", 2)
    without_history.batch(dumps, dumps.with_name("results"), workers=1)  # as if killed between the two databases
    if (child := os.fork()) == 0:
        try:
            keep = recording.keep
            monkeypatch.setattr(recording, "keep", lambda *given, **more: (keep(*given, **more), os._exit(9)))
            batch(dumps)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert (dumps.with_name("results") / "history.db").read_bytes() == before
    history = batch(dumps)
    assert [job[1] for job in jobs(history)] == ["a", "b"]
    assert not [path for path in history.parent.glob(".*") if path.is_dir()]


def test_a_job_that_cannot_be_summarised_costs_only_its_own_record(dumps, monkeypatch, caplog):
    measure = recording.measure
    for name in "ab":
        write_night(dumps / name, ord(name))
    with monkeypatch.context() as patch:
        patch.setattr(recording, "measure", lambda job, **how: 1 / 0 if job.name == "a" else measure(job, **how))
        history = batch(dumps)
    assert [job[1] for job in jobs(history)] == ["b"]
    assert "Job a is not in the history" in caplog.text
    assert [finding.code for finding in msprof_py.trend(history).findings] == ["unrecorded"]
    assert len(jobs(batch(dumps, force=True))) == 2 and rows(history, "SELECT * FROM unrecorded") == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: b"my notes", "not a history database"),
        (lambda whole: whole[:5000], "cannot read the database"),
        (lambda whole: whole[:63] + b"\x03" + whole[64:], "has schema version 3"),
    ],
)
def test_a_history_that_cannot_be_read_is_left_alone(dumps, caplog, spoil, cause):
    write_night(dumps / "a", 1)
    history = batch(dumps)
    history.write_bytes(spoiled := spoil(history.read_bytes()))
    assert batch(dumps, force=True).read_bytes() == spoiled and cause in caplog.text
    with pytest.raises(msprof_py.ProfileError, match=cause):
        msprof_py.trend(history.parent)
