"""Batch runs on a real Dask scheduler and workers, all on loopback."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from msprof_py import ProfileError, batch
from msprof_py.scheduling import remote
from tests.cluster.traces import scratch_folders, sorted_contents, write_job
from tests.support import contents

pytestmark = pytest.mark.heavy

pytest.importorskip("distributed")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# Loaded by one worker, which then stops for good in the middle of its first project.
STALL = """
import pathlib, time
from msprof_py.pipeline import project

def stall(*_):
    pathlib.Path({flag!r}).touch()
    time.sleep(600)

project.run_stages = stall
"""


def start(stack, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "dask", *map(str, arguments)], stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_dask_gives_the_same_result_though_a_worker_is_killed(tmp_path):
    root, contact, flag = tmp_path / "root", tmp_path / "scheduler.json", tmp_path / "stalled"
    write_job(root / "a", slow_rank=2)
    write_job(root / "b", 2)
    (tmp_path / "stall.py").write_text(STALL.format(flag=str(flag)))
    with ExitStack() as stack:
        scheduler = start(stack, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", contact)
        worker = ("worker", *LOOPBACK, "--scheduler-file", contact, "--no-nanny", "--nthreads", 1)
        worker += ("--local-directory", tmp_path)
        doomed = start(stack, *worker, "--preload", tmp_path / "stall.py")
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]

        def replace_the_worker():
            wait_for(flag.exists)
            doomed.kill()
            start(stack, *worker)

        killer = threading.Thread(target=replace_the_worker)
        killer.start()
        result = batch(root, tmp_path / "dask", scheduler=address)
        killer.join()
        assert (result.parsed, result.failed, doomed.wait()) == (6, 0, -9)
        assert contents(result) == contents(batch(root, tmp_path / "local", workers=1))
        assert scratch_folders(tmp_path / "dask") == []

        (root / "b" / "PROF_1" / "host" / "data").mkdir(parents=True)
        (root / "b" / "PROF_1" / "host" / "data" / "aging.api_event.data.slice_0").write_bytes(bytes(40))
        result = batch(root, tmp_path / "dask", scheduler=str(contact))
        assert (result.unchanged, result.failed) == (6, 1)
        assert sorted_contents(result) == sorted_contents(batch(root, tmp_path / "local", workers=1))

        tasks = [remote.Task(tmp_path / str(number), tmp_path, None, "", False, 0) for number in range(400)]
        answers = remote.run_on_dask(tasks, address)
        assert "Is the file system shared?" in str(next(answers)[1])
        scheduler.kill()
        with pytest.raises(ProfileError, match="went away"):
            list(answers)


def test_a_scheduler_that_does_not_answer_is_an_error(tmp_path, monkeypatch):
    write_job(tmp_path, 1)
    monkeypatch.setattr(remote, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ProfileError, match="cannot reach a Dask scheduler"):
            batch(tmp_path, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
