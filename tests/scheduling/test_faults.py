"""Batch runs that are killed, or that meet what they may not read or write."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from msprof_py import batch
from msprof_py.pipeline import project
from msprof_py.scheduling import schedule
from tests.cluster.traces import scratch_folders, snapshot, sorted_contents, statuses, write_job
from tests.support import COMMAND, ROOT, diagnostics, rows, run, without_root

pytestmark = pytest.mark.heavy

# Imports take most of a run, so one process pays for them and forks a victim for each line that it reads.
# The victim signals its own process group, or itself alone, when the named function is entered for the nth time.
VICTIMS = """
import os, signal, sys
from importlib import import_module
import msprof_py.scheduling.run, msprof_py.cli.brief
from msprof_py.cli import main
from msprof_py.store.schema import PROJECT
PROJECT.statements()
for line in sys.stdin:
    root, number, place, nth = line.split()
    if pid := os.fork():
        print(pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    os.setsid()
    os.dup2(os.open(root + ".log", os.O_WRONLY | os.O_CREAT), 2)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    module, *owners, name = place.split(":")
    owner, parent, calls = import_module(module), os.getpid(), []
    owner = getattr(owner, owners[0]) if owners else owner
    original = getattr(owner, name)
    def strike(*arguments, **options):
        calls.append(1)
        if len(calls) == int(nth) and not os.path.exists(root + ".struck"):
            os.mkdir(root + ".struck")
            (os.killpg if int(number) == signal.SIGINT else os.kill)(parent, int(number))
        return original(*arguments, **options)
    setattr(owner, name, strike)
    sys.argv = ["msprof-py", "batch", "--root", root, "--workers", "2"]
    main()
"""
MOMENTS = [
    ("msprof_py.pipeline.resolver:identify_again", 2),
    ("msprof_py.stages.workers:Workers:start", 2),
    ("msprof_py.pipeline.project:run_stages", 1),
    ("msprof_py.pipeline.project:_check_unchanged", 1),
    ("msprof_py.stages.workers:Workers:next_answer", 2),
    ("msprof_py.cluster.rank_rows:RankRows:add", 2),
    ("msprof_py.scheduling.run:write_notes", 1),
    ("msprof_py.scheduling.ledger:Ledger:save", 1),
]


@pytest.fixture(scope="module")
def victims():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", VICTIMS], **options) as process:
        yield process


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    """A root with an earlier result and a further job, and what `cluster.db` holds before and after that job."""
    root = tmp_path_factory.mktemp("half_done")
    write_job(root / "old", 1)
    before = sorted_contents(batch(root, workers=1))
    write_job(root / "new", 2, slow_rank=1)
    return root, before, sorted_contents(batch(root, tmp_path_factory.mktemp("whole"), workers=1))


def session(leader):
    members = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.parametrize(("place", "nth"), MOMENTS)
def test_a_run_that_is_ended_leaves_a_whole_result_and_resumes(tmp_path, victims, half_done, number, place, nth):
    source, before, after = half_done
    root = shutil.copytree(source, tmp_path / "root")
    print(root, int(number), place, nth, file=victims.stdin, flush=True)
    pid, status = map(int, victims.stdout.readline().split())
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    deadline = time.monotonic() + 20
    while session(pid):
        assert time.monotonic() < deadline, "a worker outlived its parent"
        time.sleep(0.01)
    assert "Traceback" not in (tmp_path / "root.log").read_text()
    assert sorted_contents(root / "cluster.db") in (before, after)
    assert number == signal.SIGKILL or scratch_folders(root) == []

    finished = len(list(root.rglob("*.msprof-py.db")))
    result = batch(root, workers=1)
    assert result.unchanged == finished and sorted_contents(result) == after
    assert scratch_folders(root) == []


def test_a_killed_runs_scratch_folder_goes_even_if_its_project_has(tmp_path, victims):
    root = tmp_path / "root"
    write_job(root / "kept", 1)
    batch(root, workers=1)
    [trace] = write_job(root / "gone", 1)
    print(root, int(signal.SIGKILL), "msprof_py.pipeline.project:run_stages", 1, file=victims.stdin, flush=True)
    pid, _ = map(int, victims.stdout.readline().split())
    psutil.wait_procs(session(pid), timeout=20)
    trace.unlink()
    batch(root, workers=1)
    assert scratch_folders(root) == []


@pytest.mark.parametrize("place", [(schedule, "parse_project"), (project, "run_stages"), (project, "_check_unchanged")])
@pytest.mark.parametrize("workers", [None, 2])
def test_a_worker_that_is_killed_costs_one_project(tmp_path, monkeypatch, place, workers):
    write_job(tmp_path / "root", 2)
    original, parent = getattr(*place), os.getpid()

    def die_once(*arguments, **options):
        with suppress(FileExistsError):
            (tmp_path / "struck").mkdir()
            assert os.getpid() != parent
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    monkeypatch.setattr(schedule, "usable_cores", lambda: 1)
    monkeypatch.setattr(*place, die_once)
    result = batch(tmp_path / "root", workers=workers)
    [(message,)] = rows(result, "SELECT message FROM ranks WHERE status = 'failed'")
    assert "killed" in message and (result.parsed, result.failed) == (1, 1)
    assert scratch_folders(tmp_path) == []
    assert batch(tmp_path / "root", workers=1).parsed == 1


def test_two_runs_at_once_parse_each_project_once(tmp_path):
    write_job(tmp_path)
    command = [*COMMAND, "batch", "--root", tmp_path, "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sum(process.communicate()[0].count('"outcome": "parsed"') for process in runs) == 4
    assert [process.returncode for process in runs] == [0, 0]


def batch_without_privilege(*arguments, status):
    return run("batch", *arguments, status=status, preexec_fn=without_root)


def test_what_cannot_be_read_is_named_and_costs_nothing_else(tmp_path):
    traces = write_job(tmp_path, 3, "rank{}.json")
    write_job(tmp_path / "private", 1)
    (tmp_path / "PROF_private" / "host").mkdir(parents=True)
    (tmp_path / "secret.txt").touch()
    closed = (traces[1], tmp_path / "private", tmp_path / "PROF_private", tmp_path / "secret.txt")
    for path in closed:
        path.chmod(0)
    try:
        done = batch_without_privilege("--root", tmp_path, status=3)
    finally:
        for path in closed:
            path.chmod(0o700)
    assert all(path.name in done.stderr for path in closed) and done.stderr.count("Permission denied") == 4
    expected = {"rank0.json": "ok", "rank1.json": "failed", "rank2.json": "ok", "PROF_private": "failed"}
    assert statuses(tmp_path / "cluster.db") == expected
    assert diagnostics(tmp_path / "cluster.db")["unreadable_path"] == 2


def test_a_read_only_root_needs_an_output_folder(tmp_path):
    root = tmp_path / "root"
    write_job(root, 2)
    root.chmod(0o555)
    before = snapshot(root)
    assert "--output" in batch_without_privilege("--root", root, status=1).stderr
    batch_without_privilege("--root", root, "--output", tmp_path / "out", status=0)
    assert snapshot(root) == before and len(statuses(tmp_path / "out" / "cluster.db")) == 2
    root.chmod(0o755)
