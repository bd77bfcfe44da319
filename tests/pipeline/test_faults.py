"""`parse` under signals, full disks, missing rights and company."""

import errno
import fcntl
import gzip
import os
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

import msprof_py
from msprof_py.store.files import locked, scratch_beside
from msprof_py.synthetic.training import TrainingJob
from tests.support import COMMAND, ROOT, contents, copy_of, rows, run, without_root

pytestmark = pytest.mark.heavy

DEADLINE_SECONDS = 120


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    [rank] = TrainingJob(ranks=1, steps=60, kernels_per_step=100).write(tmp_path_factory.mktemp("faults"))
    msprof_py.parse(rank.folder)
    return rank.folder


def start_parse(dump):
    command = [*COMMAND, "parse", "--project", dump, "--force", "--workers", "2"]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_for_stage(process, dump, stages):
    """Return once that many stages have begun, so that the moment does not depend on the machine's speed."""
    seen, deadline = set(), time.monotonic() + DEADLINE_SECONDS
    while len(seen) < stages and process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            seen |= {path.stem for path in dump.glob(".msprof-py-*/[0-9]*")}
        time.sleep(0.002)


def kill_a_worker(process):
    while process.poll() is None:
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    return child.kill()
    return None


BLOWS = {
    "SIGKILL": (lambda process: process.kill(), -signal.SIGKILL),
    "SIGTERM": (lambda process: process.terminate(), 128 + signal.SIGTERM),
    "Ctrl-C": (lambda process: os.killpg(process.pid, signal.SIGINT), 128 + signal.SIGINT),
    "worker killed": (kill_a_worker, 1),
}


@pytest.mark.parametrize("stages", [1, 7, 14])
@pytest.mark.parametrize("blow", BLOWS)
def test_the_earlier_result_survives_and_the_next_run_tidies_up(parsed, tmp_path, blow, stages):
    dump = copy_of(parsed, tmp_path)
    earlier = rows(dump / "msprof-py.db", "SELECT * FROM step_breakdown")
    process = start_parse(dump)
    wait_for_stage(process, dump, stages)
    strike, status = BLOWS[blow]
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        strike(process)
    _, complaints = process.communicate(timeout=DEADLINE_SECONDS)  # the pipes close only when every child is gone
    assert process.returncode in (status, 0) and "Traceback" not in complaints
    assert process.returncode != 1 or "killed" in complaints
    assert blow == "SIGKILL" or not list(dump.glob(".*"))
    assert rows(dump / "msprof-py.db", "PRAGMA integrity_check") == [("ok",)]
    assert rows(dump / "msprof-py.db", "SELECT * FROM step_breakdown") == earlier
    msprof_py.parse(dump)
    assert not list(dump.glob(".*"))


def test_two_runs_on_one_project_both_succeed_while_a_reader_holds_the_old_result(parsed, tmp_path):
    dump = copy_of(parsed, tmp_path)
    [(count,)] = rows(dump / "msprof-py.db", "SELECT count(*) FROM tasks")
    with closing(sqlite3.connect(dump / "msprof-py.db")) as reader:
        cursor = reader.execute("SELECT id FROM tasks")
        cursor.fetchone()
        runs = [start_parse(dump) for _ in range(2)]
        assert [(process.communicate(timeout=DEADLINE_SECONDS)[1], process.returncode) for process in runs] == [
            ("", 0)
        ] * 2
        assert len(cursor.fetchall()) == count - 1
    assert rows(dump / "msprof-py.db", "SELECT count(*) FROM tasks") == [(count,)] and not list(dump.glob(".*"))


def test_the_database_is_synced_before_it_takes_its_name(dump, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, (dump / "msprof-py.db").exists()))
    )
    database = msprof_py.parse(dump).database
    assert (database.stat().st_ino, False) in synced


@pytest.mark.parametrize("room", [1000, 250_000, 1_500_000])
def test_a_full_disk_gives_a_message_and_keeps_the_earlier_result(parsed, tmp_path, room):
    dump = copy_of(parsed, tmp_path)
    earlier = (dump / "msprof-py.db").read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = run("parse", "--project", dump, "--force", "--workers", 2, status=1, preexec_fn=limit_files)
    assert f"{dump}: cannot write here" in done.stderr
    assert (dump / "msprof-py.db").read_bytes() == earlier and not list(dump.glob(".*"))


def test_a_read_only_project_suggests_an_output(dump, tmp_path, training_database):
    dump.chmod(0o555)
    assert "--output" in run("parse", "--project", dump, status=1, preexec_fn=without_root).stderr
    run("parse", "--project", dump, "--output", tmp_path / "new/a.db", preexec_fn=without_root)
    assert rows(tmp_path / "new/a.db", "SELECT * FROM tasks") == rows(training_database, "SELECT * FROM tasks")


def test_an_unreadable_file_is_named(dump):
    path = min(dump.glob("device_0/data/stars_soc*slice_1"))
    path.chmod(0)
    assert f"{path}: Permission denied" in run("parse", "--project", dump, status=1, preexec_fn=without_root).stderr


def test_links_that_lead_in_a_circle_are_no_harm(dump, tmp_path):
    (dump / "loop").symlink_to(dump)
    (dump / "host/data/circle.slice_0").symlink_to(dump / "host/data/circle.slice_0")
    assert msprof_py.parse(dump).parsed
    (tmp_path / "self").symlink_to(tmp_path / "self")
    with pytest.raises(msprof_py.NotAProfileError):
        msprof_py.parse(tmp_path / "self")


@pytest.mark.parametrize("refusal", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_works_and_keeps_the_scratch_of_a_live_run(dump, monkeypatch, refusal):
    def refuse(*_):
        raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with scratch_beside(dump / "msprof-py.db") as scratch:
        assert msprof_py.parse(dump).parsed and scratch.is_dir()
        os.utime(scratch, (0, 0))
        assert not msprof_py.parse(dump).parsed and not scratch.exists()
    assert rows(msprof_py.batch(dump.parent, workers=1).database, "SELECT count(*) FROM ranks") == [(1,)]


def test_a_lock_makes_the_second_holder_wait(tmp_path):
    with ExitStack() as first:
        assert first.enter_context(locked(tmp_path / "lock"))
        waits = []
        with locked(tmp_path / "lock", lambda: waits.append(first.close())) as is_held:
            assert is_held and len(waits) == 1


@pytest.mark.parametrize("guard", ["True", "__name__ == '__main__'"])
def test_spawned_workers_work_and_a_missing_main_guard_is_explained(dump, tmp_path, training_database, guard):
    calls = f"batch({str(tmp_path)!r}, workers=2)" if guard == "True" else f"parse({str(dump)!r}, workers=2)"
    (tmp_path / "script.py").write_text(
        "import sys, types, msprof_py\nfrom msprof_py.stages import workers\n"
        f"workers.sys = types.SimpleNamespace(platform='darwin', modules=sys.modules)\n"
        f"if {guard}:\n    msprof_py.{calls}"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [COMMAND[0], tmp_path / "script.py"], capture_output=True, text=True, timeout=DEADLINE_SECONDS, env=environment
    )
    if guard == "True":
        assert done.returncode == 1 and '`if __name__ == "__main__":`' in done.stderr.splitlines()[-1]
    else:
        assert done.stderr == "" and contents(dump / "msprof-py.db") == contents(training_database)


@pytest.mark.parametrize("room", [1000, 500_000])
def test_a_full_temporary_folder_is_blamed_and_not_the_database(tmp_path, room):
    packed, database = min((ROOT / "tests/store/version1").glob("*/*.gz")), tmp_path / "old.db"
    database.write_bytes(gzip.decompress(packed.read_bytes()))
    (tmp_path / "tmp").mkdir()
    done = run(
        *("summary", database),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    assert f"{tmp_path / 'tmp'}: cannot write to this temporary folder" in done.stderr and "TMPDIR" in done.stderr
    assert not list((tmp_path / "tmp").iterdir())
