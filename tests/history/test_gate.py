"""No gate passes a run that it did not judge."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import msprof_py
from msprof_py.history import recording
from tests.history.nights import KERNELS, write_night
from tests.support import COMMAND, rows, run, without_root

pytestmark = pytest.mark.heavy

FAR_AHEAD = 4000


@pytest.fixture(autouse=True)
def no_replay(monkeypatch):
    monkeypatch.setattr(recording, "_JOBS_ADVISED", 0)


@pytest.fixture(scope="module")
def six_nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for night in range(1, 7):
        write_night(folder / "a" / f"night-{night}", night)
    msprof_py.batch(folder, workers=1)
    return folder


@pytest.fixture
def root(six_nights, tmp_path):
    return shutil.copytree(six_nights, tmp_path / "root")


def verdict(root, batch=True):
    if batch:
        msprof_py.batch(root, workers=1)
    return msprof_py.trend(root, fail_over=5).failure() or "passed"


@pytest.mark.parametrize(
    "tonight",
    [
        {"night": 7, "kernels": KERNELS | {"new": 10_000}},
        {"night": 7, "kernels": {"other": 20_000}, "world": 2},
        {"night": FAR_AHEAD, "scale": 2},
        {"night": -500, "scale": 2},
        {"night": 3.5, "scale": 2},
    ],
    ids=["a new operator", "another job in its place", "a clock ahead", "a clock far behind", "a clock behind"],
)
def test_a_regression_fails_however_it_comes(root, tonight):
    assert verdict(root) == "passed"
    write_night(root / "a/night-7", **tonight)
    assert verdict(root).startswith("Regression: a/night-7")


@pytest.mark.parametrize("folder", ["a/night-7", "b/night-1"])
def test_a_clock_in_the_future_hides_no_later_regression(root, folder):
    write_night(root / folder, FAR_AHEAD, kernels=KERNELS if folder < "b" else {"conv": 100})
    assert verdict(root) == "passed"
    write_night(root / "a/night-8", 8, scale=2)
    assert verdict(root).startswith("Regression: a/night-8")


def test_a_reused_folder_is_the_series_place_after_its_nights_have_moved(tmp_path):
    for night in range(6):
        write_night(tmp_path / "latest", night)
        msprof_py.batch(tmp_path, workers=1)
        (tmp_path / "latest").rename(tmp_path / f"kept-{night}")
    write_night(tmp_path / "latest", 6, kernels={"other": 20_000})
    assert verdict(tmp_path).startswith("Regression: latest")


def test_a_workload_that_runs_beside_a_series_does_not_take_its_place(root):
    write_night(root / "a/night-7", 7)
    write_night(root / "a/night-70", 7.01, kernels={"other": 20_000})
    assert verdict(root) == "passed"


@pytest.mark.parametrize("folder", ["night-{night}", "bs{size}/night-{night}"])
def test_two_batch_sizes_that_alternate_are_two_series(tmp_path, folder):
    for night in range(13):
        size = 1 + night % 2
        write_night(tmp_path / folder.format(night=night, size=size), night, scale=size)
    assert verdict(tmp_path) == "passed"
    assert [len(series.jobs) for series in msprof_py.trend(tmp_path).series] == [7, 6]
    write_night(tmp_path / folder.format(night=13, size=2), 13, scale=2.2)
    assert "night-13 is 10" in verdict(tmp_path).replace(" 9.", " 10.")


def test_what_batch_never_reached_is_parsed_and_judged(root):
    write_night(root / "a/night-7", 7, scale=2)
    assert verdict(root, batch=False).startswith("Regression")


@pytest.mark.parametrize("file", ["a/night-7/rank0.json", "a/night-7/p.json", "a/night-6/later-rank0.json"])
def test_an_empty_night_fails_until_a_later_one_is_judged(root, file):
    (root / file).parent.mkdir(exist_ok=True)
    (root / file).touch()
    assert msprof_py.batch(root, workers=1).failed == 1
    assert "could not be judged" in run("trend", root, "--fail-over", 5, status=4).stderr
    write_night(root / "b/night-7", 7, kernels={"conv": 100})
    assert "could not be judged" in verdict(root)
    write_night(root / "a/night-8", 8)
    assert verdict(root) == "passed"


def as_a_user(*words):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, preexec_fn=without_root)


def test_a_history_that_cannot_be_written_fails_the_batch_and_the_gate(root):
    write_night(root / "a/night-7", 7)
    (root / "history.db").chmod(0o444)
    assert as_a_user("batch", "--root", root).returncode == 3
    done = as_a_user("trend", root, "--fail-over", 5, "--json")
    assert done.returncode == 4 and "history.db" in json.loads(done.stdout)["not_judged"][0]


def test_a_column_of_the_users_stays_and_stops_nothing(root):
    with closing(sqlite3.connect(root / "history.db")) as connection:
        connection.executescript(
            "ALTER TABLE jobs ADD note TEXT; ALTER TABLE work ADD note TEXT; UPDATE jobs SET note = 'mine'"
        )
    write_night(root / "a/night-7", 7, scale=2)
    msprof_py.batch(root, workers=1, force=True)
    assert verdict(root).startswith("Regression")
    assert rows(root / "history.db", "SELECT count(note), count(*) FROM jobs") == [(6, 7)]


def test_changed_input_is_judged_as_it_is_now_or_not_at_all(tmp_path):
    a, b = (write_night(tmp_path / name, 1) / "rank0.json" for name in "ab")
    run("diff", a, b, "--fail-over", 5)
    write_night(b.parent, 1, scale=2)
    run("diff", a, b, "--fail-over", 5, status=4)
    b.write_text("")
    for gate in (("diff", b, a, "--fail-over", 5), ("advise", b, "--fail-over", 99)):
        assert "empty" in json.loads(run(*gate, "--json", status=4).stdout)["out_of_date"]
    assert "Out of date" in run("summary", b).stdout
