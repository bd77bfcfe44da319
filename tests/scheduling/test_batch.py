"""Scheduling: what is parsed, when, and what becomes of the rest."""

import errno
import json
import os
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from filelock import FileLock

from msprof_py import NotAProfileError, ProfileError, UsageError, batch, export, parse, summary
from msprof_py.cluster.rank_rows import RankReader
from msprof_py.pipeline import known_folders, project
from msprof_py.scheduling import schedule
from msprof_py.scheduling.record import BatchResult
from tests.cluster.traces import (
    outcomes,
    snapshot,
    sorted_contents,
    statuses,
    stragglers,
    write_job,
    write_trace,
)
from tests.support import diagnostics, rows, run


def test_only_what_is_new_or_changed_is_parsed(tmp_path):
    write_job(tmp_path, 2)
    assert batch(tmp_path, workers=1).parsed == 2
    before = snapshot(tmp_path)
    assert batch(tmp_path, workers=1).unchanged == 2
    assert snapshot(tmp_path) == before

    write_trace(tmp_path / "trace1.json", 1, 3, steps=5)
    write_trace(tmp_path / "trace2.json", 2, 3)
    assert list(outcomes(batch(tmp_path, workers=1)).values()) == ["unchanged", "parsed", "parsed"]
    (tmp_path / "trace0.json.msprof-py.db").unlink()
    assert list(outcomes(batch(tmp_path, workers=1)).values()) == ["parsed", "unchanged", "unchanged"]
    assert batch(tmp_path, workers=1, force=True).parsed == 3


@pytest.mark.parametrize("damage", [b"", b"{", b'{"current": 3}', b"\xff\x00"])
def test_databases_of_parse_are_used_and_the_ledger_is_not_needed(tmp_path, damage):
    for trace in write_job(tmp_path, 2):
        parse(trace)
    (tmp_path / ".msprof-py-batch.json").write_bytes(damage)
    assert batch(tmp_path, workers=1).unchanged == 2


def test_with_an_output_folder_nothing_is_written_under_the_root(tmp_path):
    root, output = tmp_path / "root", tmp_path / "out"
    write_job(root / "a" / "b", 2)
    before = snapshot(root)
    result = batch(root, output, workers=2)
    assert snapshot(root) == before
    assert rows(result, "SELECT project, database FROM ranks")[0] == ("a/b/trace0.json", "a/b/trace0.json.msprof-py.db")
    assert rows(output / "a/b/trace0.json.msprof-py.db", "SELECT rank_id FROM capture") == [(0,)]


def test_unchanged_jobs_are_copied_and_equal_a_fresh_run(tmp_path, monkeypatch):
    root = tmp_path / "root"
    for name in "bcd":
        write_job(root / name, 2, slow_rank=1)
    batch(root, tmp_path / "old", workers=1)
    write_job(root / "a", 2)
    shutil.rmtree(root / "c")
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: opened.append(path) or connect(path, **options))
    result = batch(root, tmp_path / "old", workers=1)
    monkeypatch.undo()
    assert {Path(uri).parent.name for uri in opened if ".json.msprof-py.db" in uri} == {"a"}
    assert [job.written for job in result.jobs] == [True, False, False]
    assert [(job.name, job.stragglers) for job in result.jobs] == [("a", []), ("b", [1]), ("d", [1])]
    assert sorted_contents(result) == sorted_contents(batch(root, tmp_path / "fresh", workers=1))


def test_a_root_that_is_refused_changes_nothing(tmp_path):
    [trace] = write_job(tmp_path, 1)
    batch(tmp_path, workers=1)
    trace.unlink()
    before = snapshot(tmp_path)
    with pytest.raises(NotAProfileError):
        batch(tmp_path, workers=1)
    assert snapshot(tmp_path) == before and summary(tmp_path).jobs[0].rank_count == 1


def test_a_project_that_changed_recently_waits_for_the_next_run(tmp_path, monkeypatch):
    arrived = write_job(tmp_path, 3)[-1].stat().st_ctime
    time.sleep(0.1)
    os.utime(write_trace(tmp_path / "trace2.json", 2, 3), (1e9, 1e9))  # as `rsync -a` leaves it
    monkeypatch.setattr(time, "time", lambda: arrived + 50.05)
    result = batch(tmp_path, workers=1, settle=50)
    assert (result.parsed, result.deferred, result.failed, result.jobs[0].missing_ranks) == (2, 1, 0, None)
    assert rows(result, "SELECT rank_id, database FROM ranks WHERE status = 'deferred'") == [(2, None)]
    monkeypatch.setattr(time, "time", lambda: arrived + 100)
    assert set(statuses(batch(tmp_path, workers=1, settle=50)).values()) == {"ok"}


@pytest.mark.parametrize("victim", [0, 1], ids=["while parsed", "while queued"])
def test_a_project_that_changes_during_the_run_waits_for_the_next(tmp_path, monkeypatch, victim):
    traces, build = write_job(tmp_path, 2), project.build_database

    def build_while_copying(*arguments):
        monkeypatch.undo()
        write_trace(traces[victim], victim, 2, steps=9)
        return build(*arguments)

    monkeypatch.setattr(project, "build_database", build_while_copying)
    result = batch(tmp_path, workers=1)
    assert (result.projects[victim].outcome, result.parsed, result.failed) == ("deferred", 1, 0)
    assert batch(tmp_path, workers=1).projects[victim].outcome == "parsed"


def test_trouble_while_listing_a_project_costs_only_that_project(tmp_path, monkeypatch):
    write_job(tmp_path, 3)
    troubles = {"trace0.json": FileNotFoundError(2, "renamed by rsync"), "trace1.json": ProfileError("past a limit")}

    def identify(path, original=known_folders.identify):
        if path.name in troubles:
            raise troubles[path.name]
        return original(path)

    monkeypatch.setattr(known_folders, "identify", identify)
    assert list(outcomes(batch(tmp_path, workers=1)).values()) == ["deferred", "failed", "parsed"]


def test_the_largest_project_starts_first(tmp_path, monkeypatch):
    for rank, steps in enumerate((2, 9, 5)):
        write_trace(tmp_path / f"{rank}.json", rank, 3, steps=steps)
    order, perform = [], schedule.perform
    monkeypatch.setattr(schedule, "perform", lambda task: order.append(task.project.stem) or perform(task))
    batch(tmp_path, workers=1)
    assert order == ["1", "2", "0"]


@pytest.mark.parametrize(("cores", "megabytes", "most"), [(4, 10_000, 4), (4, 250, 2), (4, 1, 1), (1, 10_000, 1)])
def test_by_default_as_many_run_as_cores_and_memory_allow(monkeypatch, cores, megabytes, most):
    monkeypatch.setattr(schedule, "usable_cores", lambda: cores)
    monkeypatch.setattr(schedule, "usable_memory", lambda: megabytes * 2**20)
    monkeypatch.setattr(schedule, "perform", lambda task: 0.0)
    busy, wait = [], schedule.Workers.next_answer
    monkeypatch.setattr(schedule.Workers, "next_answer", lambda pool: busy.append(pool.busy) or wait(pool))
    tasks = [schedule.Task(Path(str(number)), Path(), None, "", False, 0) for number in range(5)]
    assert len(list(schedule.run_locally(tasks, None))) == 5
    assert max(busy) == most


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_memory_limit_of_a_control_group_counts(tmp_path, line, file):
    (tmp_path / "membership").write_text(f"7:cpu:/other\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("12345\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert schedule.usable_memory(tmp_path / "membership", tmp_path) == 12345


def test_a_broken_project_costs_only_itself(tmp_path):
    write_job(tmp_path, slow_rank=1)
    (tmp_path / "PROF_broken" / "device_0" / "data").mkdir(parents=True)
    (tmp_path / "PROF_broken" / "device_0" / "data" / "stars_soc.data.0.slice_0").write_bytes(bytes(64))
    (tmp_path / "PROF_empty" / "host").mkdir(parents=True)
    (tmp_path / "cut.pt.trace.json.gz").touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "notes.txt").write_text("not a profile")
    done = run("batch", "--root", tmp_path, "--json", status=3)
    result = msgspec.json.decode(done.stdout, type=BatchResult)
    assert (result.parsed, result.failed, len(result.skipped)) == (4, 3, 2)
    assert "failed: " in done.stderr and "PROF_broken" in done.stderr and "PROF_empty" in done.stderr
    assert statuses(result.database)["PROF_broken"] == "failed"
    assert stragglers(result.database) == [1]
    assert batch(tmp_path, workers=1).failed == 3
    assert batch(tmp_path, workers=1, settle=600).deferred == 3


def test_a_damaged_rank_database_costs_only_its_rank(tmp_path):
    write_job(tmp_path, 3)
    batch(tmp_path, workers=1)
    victim = tmp_path / "trace1.json.msprof-py.db"
    [(page,)] = rows(victim, "SELECT rootpage FROM sqlite_master WHERE name = 'communication_ops'")
    with victim.open("rb+") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    result = batch(tmp_path, workers=1)
    assert statuses(result) == {"trace0.json": "ok", "trace1.json": "failed", "trace2.json": "ok"}
    assert "--force" in result.projects[1].message
    assert batch(tmp_path, workers=1, force=True).failed == 0


def test_runs_take_turns(tmp_path, caplog):
    write_trace(tmp_path / "trace0.json", 0, 2)
    results = []
    second = threading.Thread(target=lambda: results.append(batch(tmp_path, workers=1)))
    with FileLock(tmp_path / ".msprof-py-batch.lock"):
        second.start()
        while "Waiting" not in caplog.text and second.is_alive():
            time.sleep(0.01)
        assert not list(tmp_path.glob("*.db"))
        write_trace(tmp_path / "trace1.json", 1, 2)
    second.join()
    assert results[0].parsed == 2


def test_only_the_chosen_ranks_are_parsed_and_listed(tmp_path):
    write_job(tmp_path, 6)
    (tmp_path / "trace4.json").unlink()
    late = json.loads((tmp_path / "trace2.json").read_text())
    (tmp_path / "trace2.json").write_text(json.dumps(dict(reversed(late.items()))))  # its rank shows only in a parse
    result = batch(tmp_path, workers=1, ranks="0,3-5")
    assert rows(result, "SELECT rank_id FROM ranks") == [(0,), (3,), (5,)]
    assert result.jobs[0].missing_ranks == "4"
    assert not (tmp_path / "trace1.json.msprof-py.db").exists()
    assert batch(tmp_path, workers=1).jobs[0].rank_count == 5
    with pytest.raises(UsageError, match="no project has a rank in 9"):
        batch(tmp_path, workers=1, ranks=[9])
    assert len(statuses(tmp_path / "cluster.db")) == 5


def test_links_are_followed_once(tmp_path):
    root = tmp_path / "root"
    write_job(root / "job", 2)
    write_job(tmp_path / "elsewhere", 2)
    links = {"a_again": "job", "job/up": "..", "above": "..", "self": "self", "dangling": "gone", "far": "../elsewhere"}
    for name, target in {**links, "job/alias.json": "trace0.json"}.items():
        (root / name).symlink_to(target)
    result = batch(root, workers=1)
    assert list(outcomes(result)) == ["far/trace0.json", "far/trace1.json", "job/trace0.json", "job/trace1.json"]
    assert diagnostics(result)["repeated_path"] == 4 and diagnostics(result)["unreadable_path"] == 2


def test_our_own_outputs_and_hidden_files_are_not_projects(tmp_path):
    write_job(tmp_path, 2)
    write_trace(tmp_path / ".trace2.json.Xa81Zq", 2)
    batch(tmp_path, tmp_path / "results", workers=1)
    (tmp_path / "results" / "PROF_whose_database_goes_here").mkdir()
    export(tmp_path / "results" / "trace0.json.msprof-py.db", "timeline", tmp_path / "timeline.json")
    assert list(outcomes(batch(tmp_path, workers=1))) == ["trace0.json", "trace1.json"]


def test_odd_names_stay_names(tmp_path):
    for folder in ("it's #1? 100%", "bytes\udcff", "two\nlines\x1b[2J"):
        write_job(tmp_path / folder, 2, slow_rank=0)
    assert [job.stragglers for job in batch(tmp_path, workers=1).jobs] == [[0]] * 3
    write_job(tmp_path / "new", 1)
    done = run("batch", "--root", tmp_path)
    assert "1 parsed, 6 unchanged" in done.stdout and "\x1b" not in done.stdout


def test_wrong_requests_are_refused(tmp_path):
    assert "not a profile" in run("batch", "--root", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(NotAProfileError, match="no such file"):
        batch(tmp_path / "absent")
    [trace] = write_job(tmp_path, 1)
    with pytest.raises(UsageError, match="not a folder"):
        batch(trace)
    with pytest.raises(ProfileError, match="cannot write here"):
        batch(tmp_path, trace)
    for wrong in ({"settle": -1}, {"settle": float("nan")}, {"workers": 0}, {"job_depth": -1}, {"ranks": "3-1"}):
        with pytest.raises(UsageError):
            batch(tmp_path, **wrong)


def test_a_foreign_or_newer_cluster_database_is_kept(tmp_path):
    write_job(tmp_path, 1)
    (tmp_path / "cluster.db").write_text("someone's own")
    with pytest.raises(UsageError, match="--force"):
        batch(tmp_path, workers=1)
    rows(batch(tmp_path, workers=1, force=True), "PRAGMA user_version = 99")
    with pytest.raises(ProfileError, match="schema version 99"):
        batch(tmp_path, workers=1)


def test_parse_hands_a_folder_of_projects_to_batch(tmp_path):
    write_job(tmp_path, slow_rank=3)
    assert (
        "Rank 3 on node0 is a straggler: it keeps its peers waiting 2.00 ms"
        in run("parse", "--project", tmp_path).stdout
    )


def test_a_new_capture_in_a_folder_costs_only_its_own_job(tmp_path):
    write_job(tmp_path, 2, "first{}.json")
    batch(tmp_path, workers=1)
    write_job(tmp_path, 2, "second{}.json", start_s=600)
    assert [(job.name, job.written) for job in batch(tmp_path, workers=1).jobs] == [(".#1", False), (".#2", True)]


def test_reading_one_job_does_not_scan_the_others(tmp_path):
    write_job(tmp_path, 1)
    result = batch(tmp_path, workers=1)
    for table in ("period_breakdown", "step_delays", "matches", "links", "operator_times"):
        plan = rows(result, f"EXPLAIN QUERY PLAN SELECT * FROM {table} WHERE job_id = 1")
        assert all("SEARCH" in step[3] or "VIRTUAL" in step[3] for step in plan)


def test_a_job_with_no_usable_rank_is_not_a_success(tmp_path):
    shutil.copy(write_trace(tmp_path / "trace.json", 0, 1), tmp_path / "copy.json")
    assert "no_usable_rank" in run("batch", "--root", tmp_path, status=3).stderr


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    write_job(tmp_path, 2)
    assert batch(tmp_path, workers=1).parsed == 2


def test_a_warning_that_every_night_has_is_shown_for_the_new_one_and_counted(tmp_path):
    for night in range(5):
        write_trace(tmp_path / f"night{night}" / "trace.json", 0, 2, start_s=night)
        lines = batch(tmp_path, workers=1).complaints() if night > 2 else []
    assert lines[0].endswith("(job 5)") and lines[3].startswith("warning: and 2 more of the kind missing_ranks")


@pytest.mark.parametrize("change", ["touched", "gone", "edited", "memory damaged", "one row damaged"])
def test_remembered_ranks_give_the_tables_of_a_fresh_run(tmp_path, monkeypatch, change):
    """Only the first member of a group lists its ranks, so the others' rows are not enough once that one is gone."""
    monkeypatch.setattr("msprof_py.cluster.reading._MANY_RANKS", 2)
    traces, memory = write_job(tmp_path, 4, slow_rank=2), tmp_path / ".msprof-py-batch.rows"
    groups = [{"pg_name": "0", "pg_size": 4, "ranks": [0, 1, 2, 3]}]
    for trace in traces:
        content = json.loads(trace.read_text())
        content["distributedInfo"]["pg_config"] = groups
        trace.write_text(json.dumps(content))
    batch(tmp_path, workers=1)
    traces[0].unlink() if change == "gone" else traces[0].touch()
    if change == "edited":
        with closing(sqlite3.connect(f"{traces[1]}.msprof-py.db")) as connection:
            connection.executescript("UPDATE run_breakdown SET compute_ns = 7")
    elif change.endswith("damaged"):
        whole = memory.read_bytes()
        memory.write_bytes(whole[:-1] + (b"" if change == "memory damaged" else bytes([whole[-1] ^ 1])))
    read, read_rank = [], RankReader.__call__
    monkeypatch.setattr(RankReader, "__call__", lambda *arguments: read.append(1) or read_rank(*arguments))
    tables = sorted_contents(batch(tmp_path, workers=1).database)
    assert len(read) == {"touched": 1, "gone": 1, "edited": 2, "memory damaged": 4, "one row damaged": 2}[change]
    for name in (memory.name, "cluster.db"):
        (tmp_path / name).unlink()
    assert tables == sorted_contents(batch(tmp_path, workers=1).database) and len(tables["group_members"]) == 4
