"""What is stored survives: the history's records, and whatever users add to any of our databases."""

import gzip
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import msprof_py
from msprof_py.store.database import reading
from msprof_py.store.page_reader import scan
from msprof_py.store.schema import common
from tests.cluster.traces import write_job, write_trace
from tests.history.nights import write_night
from tests.support import ROOT, rows

pytestmark = pytest.mark.heavy

MINE = """CREATE TABLE notes (text); INSERT INTO notes VALUES ('kept'); CREATE VIEW my_view AS SELECT * FROM notes;
          CREATE INDEX my_index ON help (meaning);"""


def nights(root):
    msprof_py.batch(root, workers=1)
    return rows(root / "history.db", "SELECT strftime('%j', start_ns / 1e9, 'unixepoch') - 1, rank_count FROM jobs")


def execute(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def has_my_things(database):
    index = rows(database, "SELECT 1 FROM sqlite_master WHERE name = 'my_index'")
    return bool(index) and rows(database, "SELECT * FROM my_view") == [("kept",)]


def test_an_old_rank_and_tonights_are_not_one_job(tmp_path):
    def arrive(night, rank):
        write_night(tmp_path, night, world=2, ranks=[rank])
        (tmp_path / f"rank{rank}.json").rename(tmp_path / f"{night}-rank{rank}.json")

    for night in range(6):
        arrive(night, 0), arrive(night, 1)
    before = nights(tmp_path)
    for file in set(tmp_path.glob("*.json")) - {tmp_path / "0-rank1.json"}:
        file.unlink()
    arrive(6, 0)
    assert len(before) == 6 and nights(tmp_path) == [*before, (6, 1)]
    arrive(6, 1)
    assert nights(tmp_path) == [*before, (6, 2)]


def test_a_folder_that_is_overwritten_rank_by_rank_loses_no_night(tmp_path):
    for night in range(3):
        for rank in (0, 1):
            write_night(tmp_path / "latest", night, world=2, ranks=[rank])
            found = nights(tmp_path)
    assert found == [(0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize("epoch_us", [None, 1000], ids=["wall clock", "no wall clock"])
def test_a_night_that_is_moved_copied_and_packed_has_one_record(tmp_path, epoch_us):
    write_night(tmp_path / "n", 0, world=2, **({"epoch_us": epoch_us} if epoch_us else {}))
    before = nights(tmp_path)
    shutil.copytree(tmp_path / "n", tmp_path / "copy")
    assert nights(tmp_path) == before
    shutil.rmtree(tmp_path / "copy")
    shutil.make_archive(tmp_path / "old/packed", "gztar", tmp_path / "n")
    shutil.rmtree(tmp_path / "n")
    assert nights(tmp_path) == before


def test_a_new_archive_keeps_the_history_and_the_users_files_and_is_as_private(tmp_path):
    archive, unpacked = tmp_path / "n.tar.gz", tmp_path / "n.tar.gz.msprof-py"
    for night in (1, 2):
        shutil.make_archive(tmp_path / "n", "gztar", write_night(tmp_path / f"{night}/{night}", night, world=2).parent)
        archive.chmod(0o600)
        msprof_py.batch(archive, workers=1)
        (unpacked / f"notes{night}.txt").write_text("mine")
    assert len(rows(unpacked / "history.db", "SELECT * FROM jobs")) == 2 and (unpacked / "notes1.txt").exists()
    members = list(unpacked.rglob("*.json"))
    members = [file for file in members if not file.name.startswith(".")]
    assert {file.parent.name for file in members} == {"2"}
    assert not any(path.stat().st_mode & 0o077 for path in (unpacked, *members))


def test_a_linked_history_stays_linked(tmp_path):
    root = write_night(tmp_path / "root/1", 1).parent
    (root / "history.db").symlink_to(tmp_path / "safe.db")
    nights(root)
    write_night(root / "2", 2)
    assert len(nights(root)) == 2 == len(rows(tmp_path / "safe.db", "SELECT * FROM jobs"))
    assert (root / "history.db").is_symlink()


def test_databases_that_are_open_in_wal_mode_stay_whole(tmp_path):
    write_night(tmp_path / "1", 1)
    nights(tmp_path)
    databases = [tmp_path / "history.db", tmp_path / "cluster.db", tmp_path / "1/rank0.json.msprof-py.db"]
    connections = [sqlite3.connect(database) for database in databases]
    for connection in connections:
        connection.executescript(f"PRAGMA journal_mode = WAL; {MINE}")
    connections[-1].executescript("UPDATE task_records SET stream_id = 99")
    assert msprof_py.query(databases[-1], "SELECT * FROM notes") == [{"text": "kept"}]
    with reading(databases[-1]) as connection:
        assert {
            *(cell for block in scan(connection, common.task_records, "stream_id") for cell in block.stream_id)
        } == {99}
    write_night(tmp_path / "1", 1, scale=2), write_night(tmp_path / "2", 2)
    assert len(nights(tmp_path)) == 2
    for connection, database in zip(connections, databases, strict=True):
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        connection.close()
        assert has_my_things(database)


def test_a_reader_keeps_to_the_database_that_it_opened(tmp_path):
    trace = write_trace(tmp_path / "t.json", 0, steps=4)
    with reading(msprof_py.parse(trace).database) as connection:
        msprof_py.parse(write_trace(trace, 0, steps=9))
        assert sum(block.length for block in scan(connection, common.task_records, "id")) == 8


def test_what_users_add_survives_every_rewrite(tmp_path):
    write_job(tmp_path, 2)
    nights(tmp_path)
    databases = list(tmp_path.glob("*.db"))
    for database in databases:
        execute(database, MINE)
    msprof_py.batch(tmp_path, workers=1)
    msprof_py.recalculate(tmp_path)
    msprof_py.batch(tmp_path, workers=1, force=True)
    assert len(databases) == 4 and all(map(has_my_things, databases))


def test_options_that_parse_was_given_stay(tmp_path):
    def kinds():
        return msprof_py.query(tmp_path, "SELECT DISTINCT category FROM tasks WHERE name = 'gemm' ORDER BY rank_id")

    traces = write_job(tmp_path, 2)
    msprof_py.parse(traces[0], communication_patterns=["gemm"])
    assert kinds() == [{"category": "communication"}, {"category": "compute"}]
    write_trace(traces[0], 0, 2, steps=9)
    msprof_py.batch(tmp_path, workers=1)
    assert len(kinds()) == 2
    msprof_py.parse(traces[1], communication_patterns=["gemm"])
    assert msprof_py.summary(tmp_path).jobs[0].step.compute_ns == 0


def test_the_temporary_folders_of_a_killed_run_go_at_the_next(tmp_path):
    trace = write_trace(tmp_path / "t.json", 0)
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    killed = f"import msprof_py, os; result = msprof_py.open({str(trace)!r}); result.jobs; os._exit(9)"
    subprocess.run([sys.executable, "-c", killed], env=environment)
    assert list((tmp_path / "tmp").iterdir())
    subprocess.run([sys.executable, "-m", "msprof_py", "parse", "-p", trace], env=environment, check=True)
    assert not list((tmp_path / "tmp").iterdir())


def test_what_the_last_release_stored_opens_and_goes_on(tmp_path):
    stored = ROOT / "tests/store/version2"
    for packed in stored.rglob("*.gz"):
        file = tmp_path / packed.relative_to(stored).with_suffix("")
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.decompress(packed.read_bytes()))
        execute(file, MINE)
    assert msprof_py.summary(tmp_path).jobs[0].step.period_ns == pytest.approx(10e6, rel=0.01)
    assert msprof_py.advise(tmp_path / "night-6/rank0.json.msprof-py.db").jobs[0].step_ns
    assert [len(series.jobs) for series in msprof_py.trend(tmp_path).series] == [6]
    write_night(tmp_path / "night-6", 6, world=2), write_night(tmp_path / "moved-2", 2, world=2)
    write_night(tmp_path / "night-7", 7, world=2, scale=2)
    assert nights(tmp_path) == [(night, 2) for night in range(1, 8)]
    assert msprof_py.trend(tmp_path, fail_over=5).regression
    assert all(map(has_my_things, [*tmp_path.glob("*.db"), *tmp_path.glob("night-6/*.db")]))
