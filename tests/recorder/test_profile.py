import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msprof_py
from msprof_py import recorder
from msprof_py.recorder import record_function
from tests.support import rows

PARENTS = "SELECT s.name, p.name FROM spans s LEFT JOIN spans p ON p.id = s.parent_id ORDER BY s.start_ns"
CAUSES = "SELECT s.name, c.name FROM span_causes k JOIN spans s USING (id) JOIN spans c ON c.id = k.cause_id"
COUNTS = "SELECT name, count(*) FROM spans GROUP BY 1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def scope(name="scope", *args, **options):
    with record_function(name, *args, **options):
        pass


def notes(database):
    return dict(rows(database, "SELECT code, sum(count) FROM diagnostics WHERE stage = 'RecordingParser' GROUP BY 1"))


def program(tmp_path, text, *arguments, status=0):
    """Run a script in a process of its own, and parse what it recorded into `run`."""
    (tmp_path / "main.py").write_text(f"import os, sys, time\nfrom msprof_py import recorder\n{text}")
    command = [sys.executable, "main.py", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done, msprof_py.parse(tmp_path / "run")


def test_a_training_loop_becomes_a_project(tmp_path):
    before = time.time_ns()
    with recorder.profile(tmp_path, shapes=True):
        for number in range(3):
            with record_function("forward", [np.zeros((4, 8)), 2, [np.zeros(3)]]):
                scope("linear", kind="function", sequence_number=number)
            scope("grad", np.zeros((5, 2)), kind="backward", sequence_number=number, node_id=2)
            recorder.step()
    after = time.time_ns()
    scope("too late")
    database = msprof_py.parse(tmp_path)
    assert rows(database, PARENTS) == [("forward", None), ("linear", "forward"), ("grad", None)] * 3
    assert rows(database, "SELECT DISTINCT name, layer, shape, attributes FROM spans ORDER BY 1") == [
        ("forward", "model", "[[4, 8], [], [[3]]]", None),
        ("grad", "framework", "[[5, 2]]", '{"node_id": 2}'),
        ("linear", "framework", None, None),
    ]
    assert rows(database, "SELECT sequence_number FROM spans WHERE name = 'grad'") == [(0,), (1,), (2,)]
    in_steps = "SELECT index_id, count(*) FROM steps t JOIN spans s ON s.start_ns BETWEEN t.start_ns AND t.end_ns"
    assert rows(database, in_steps + " GROUP BY 1") == [(1, 3), (2, 3), (3, 3)]
    ((start, end, pid, partial),) = rows(database, "SELECT start_ns, end_ns, process_id, partial FROM capture")
    assert before < start < end < after and (pid, partial) == (os.getpid(), 0)
    assert rows(database, "SELECT DISTINCT thread_id FROM spans") == [(threading.get_native_id(),)]
    top_level = rows(database, "SELECT sum(duration_ns) FROM spans WHERE parent_id IS NULL")
    assert rows(database, "SELECT compute_ns FROM run_breakdown") == top_level
    assert notes(database) == {}


def test_summaries_scale_sampled_counts(tmp_path):
    with recorder.profile(tmp_path, sample_rate=0.01, seed=1):
        for _ in range(100_000):
            scope()
    database = msprof_py.parse(tmp_path)
    ((count, rate),) = rows(database, "SELECT count(*), sample_rate FROM spans")
    (host,) = msprof_py.summary(database.database).jobs[0].detail.host_calls
    assert 880 < count < 1120 and rate == host.sample_rate == 0.01 and host.count == count * 100
    assert notes(database) == {"sampled_scopes": 1}


def test_threads_lose_nothing_while_blocks_are_written(tmp_path):
    def work(number):
        for _ in range(2500):
            with record_function(f"outer {number}"):
                scope(f"inner {number}")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with recorder.profile(tmp_path), ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    database = msprof_py.parse(tmp_path)
    expected = [pair for n in range(4) for pair in [(f"inner {n}", f"outer {n}"), (f"outer {n}", None)]]
    assert sorted(rows(database, PARENTS), key=str) == sorted(expected * 2500, key=str)
    assert notes(database) == {}


def test_interleaved_tasks_nest_on_lanes_of_their_own(tmp_path):
    async def request(number):
        with record_function(f"request {number}"):
            await asyncio.sleep(0.001 * (3 - number))
            with record_function(f"query {number}"):
                await asyncio.to_thread(scope, f"read {number}")

    async def serve():
        for _ in range(5):
            with record_function("batch"):
                await asyncio.gather(*map(request, range(3)))

    with recorder.profile(tmp_path), record_function("serve"):
        asyncio.run(serve())
    database = msprof_py.parse(tmp_path)
    assert {pair for pair in rows(database, PARENTS) if pair[1]} == {(f"query {n}", f"request {n}") for n in range(3)}
    causes = [pair for n in range(3) for pair in [(f"request {n}", "batch"), (f"read {n}", f"query {n}")]]
    assert sorted(rows(database, CAUSES)) == sorted([*causes, ("batch", "serve")] * 5)
    assert rows(database, "SELECT count(*) FROM threads WHERE name LIKE '% task %'") == [(4,)]


def test_handed_over_work_knows_its_cause(tmp_path):
    def suspended():
        with record_function("generator"):
            yield

    with recorder.profile(tmp_path), ThreadPoolExecutor(1) as pool:
        with record_function("submit"):
            pool.submit(recorder.thread_state().applied()(scope), "job").result()
            generator = suspended()
            next(generator)
        generator.close()
        pool.submit(recorder.thread_state().applied()(scope), "unasked").result()
    assert rows(msprof_py.parse(tmp_path), CAUSES) == [("job", "submit")]


@pytest.mark.heavy
def test_memory_is_bounded_and_inputs_are_not_kept(tmp_path):
    with recorder.profile(tmp_path, shapes=True):
        array = np.zeros(3)
        alive = weakref.ref(array)
        scope("holds", [array])
        del array
        assert alive() is None
        tracemalloc.start()
        for number in range(30_000):
            scope(f"{number:200}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 9e6  # the names alone take 7.5 MB, and their scopes as much again


def test_odd_names_and_numbers_cost_no_scope(tmp_path):
    odd = ["", "a\0'\"\n<b>", "算子🙂", "\udc80", "x" * 5000, 7, ["list"]]
    with recorder.profile(tmp_path):
        for name in odd:
            scope(name, kind="runtime", sequence_number=2**70)
        scope("numpy", sequence_number=np.int32(4), node_id=np.int64(1))
    found = rows(msprof_py.parse(tmp_path), "SELECT name, kind, attributes, sequence_number FROM spans ORDER BY id")
    assert [row[0] for row in found] == [*odd[:3], "?", "x" * 1023 + "…", "7", "['list']", "numpy"]
    assert (found[0][1:], found[-1][3]) == (("user", json.dumps({"kind": "runtime"}), None), 4)


def test_scopes_that_straddle_the_recording(tmp_path):
    recording = recorder.profile(tmp_path)
    with record_function("before"):
        recording.start()
        recorder.clear_callbacks()
    with record_function("flushed while open"):
        recording.flush()
    with record_function("after"):
        recording.stop()
    recording.stop()
    database = msprof_py.parse(tmp_path)
    assert rows(database, COUNTS) == [("after", 1), ("flushed while open", 1)]
    assert notes(database) == {"unfinished_scope": 1}
    assert not recorder.has_callbacks() and "MSPROF_PY_RECORDINGS" not in os.environ


def test_recording_again_adds_to_the_folder(tmp_path):
    for total in (1, 2):
        with recorder.profile(tmp_path):
            scope()
            recorder.step()
            with pytest.raises(RuntimeError, match="already recording"):
                recorder.profile(tmp_path).start()
        database = msprof_py.parse(tmp_path)
        assert rows(database, "SELECT count(*), count(DISTINCT thread_id) FROM spans") == [(total, 1)]
    assert rows(database, "SELECT index_id FROM steps") == [(1,), (2,)]
    assert notes(database) == {"several_runs": 1}


def test_two_recordings_at_once(tmp_path):
    with recorder.profile(tmp_path / "all"):
        scope("early")
        with recorder.profile(tmp_path / "part", shapes=True):
            scope("both", [np.zeros(2)])
    query = "SELECT name, shape FROM spans ORDER BY start_ns"
    assert rows(msprof_py.parse(tmp_path / "all"), query) == [("early", None), ("both", None)]
    assert rows(msprof_py.parse(tmp_path / "part"), query) == [("both", "[[2]]")]


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        recorder.profile(tmp_path / "file").start()
    assert not recorder.has_callbacks()


@posix
def test_children_are_recorded_however_they_start_and_end(tmp_path):
    _, database = program(
        tmp_path,
        """
import multiprocessing, subprocess

def job(name):
    with recorder.record_function(name):
        pass

if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        pool.map(job, ["before the recording"])
    with recorder.profile("run"):
        with recorder.record_function("parent"):
            job("buffered at the fork")
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(2) as pool:  # ends by killing its workers
                    pool.map(job, [method] * 10)
            subprocess.run([sys.executable, "-c", "import main; main.job('subprocess')"], check=True)
            child = os.fork()
        if not child:
            job("os.fork")
            os._exit(0)
        os.waitpid(child, 0)
        lasting = multiprocessing.get_context("fork").Pool(1)
    lasting.map(job, ["after the recording"])
    lasting.terminate()
""",
    )
    once = dict.fromkeys(["parent", "buffered at the fork", "subprocess", "os.fork"], 1)
    assert dict(rows(database, COUNTS)) == {"fork": 10, "spawn": 10, "forkserver": 10, **once}
    assert [pair for pair in rows(database, PARENTS) if pair[1]] == [("buffered at the fork", "parent")]
    assert rows(database, "SELECT count(DISTINCT process_id) = count(*), count(*) >= 6 FROM threads") == [(1, 1)]
    assert notes(database) == {}


@posix
def test_a_childs_first_scope_does_not_count_the_recorders_set_up(tmp_path):
    _, database = program(
        tmp_path,
        """
import platform
name = platform.node()
platform.node = lambda: time.sleep(0.3) or name  # part of the set-up, made slow enough to show
with recorder.profile("run"):
    if not os.fork():
        with recorder.record_function("first"):
            pass
        os._exit(0)
    os.wait()
""",
    )
    assert rows(database, "SELECT name, duration_ns < 3e8 FROM spans") == [("first", 1)]


@posix
def test_a_child_that_records_into_the_same_folder_is_there_once(tmp_path):
    _, database = program(
        tmp_path,
        """
with recorder.profile("run"):
    if not os.fork():
        with recorder.profile("run"), recorder.record_function("own"):
            pass
        sys.exit()
    os.wait()
""",
    )
    assert (rows(database, COUNTS), notes(database)) == ([("own", 1)], {})


@posix
def test_a_killed_program_leaves_what_it_did_and_where_it_hung(tmp_path):
    _, database = program(
        tmp_path,
        """
recorder.stream.FLUSH_SECONDS = 0.01
with recorder.profile("run"):
    for _ in range(5000):
        with recorder.record_function("work"):
            pass
    with recorder.record_function("hung"):
        time.sleep(0.5)
        os.kill(os.getpid(), 9)
""",
        status=-signal.SIGKILL,
    )
    assert rows(database, COUNTS) == [("hung", 1), ("work", 5000)]
    assert notes(database) == {"recording_unfinished": 1, "unfinished_scope": 1}
    assert rows(database, "SELECT partial FROM capture") == [(1,)]


def test_a_recording_that_is_never_stopped_ends_with_the_program(tmp_path):
    _, database = program(tmp_path, "recorder.profile('run').start()\nwith recorder.record_function('a'): pass")
    assert (rows(database, COUNTS), notes(database)) == ([("a", 1)], {})


@posix
def test_a_full_disk_stops_the_recording_and_not_the_program(tmp_path):
    done, database = program(
        tmp_path,
        """
import resource
for folder, room in ("run", 120_000), ("no room at all", 0):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with recorder.profile(folder):
        for _ in range(20_000):
            with recorder.record_function("work"):
                recorder.has_callbacks()
        recorder.step()
        print(recorder.has_callbacks())
""",
    )
    assert done.stdout == "False\nFalse\n"
    assert done.stderr.count("the recording stops here") == 2
    assert rows(database, COUNTS)[0][1] > 0
    assert {"recording_damaged", "recording_unfinished"} <= notes(database).keys()


def test_the_first_step_leaves_out_the_recorders_own_start(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("platform.node", lambda: asked.append(time.time_ns()) or time.sleep(0.02) or "host")
    with recorder.profile(tmp_path):
        scope()
        recorder.step()
    [(start_ns,)] = rows(msprof_py.parse(tmp_path), "SELECT start_ns FROM steps")
    assert start_ns > asked[0] + 10**7
