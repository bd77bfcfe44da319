"""Telling that results are out of date, and writing them anew without the dumps."""

import shutil
from pathlib import Path

import pytest

import msprof_py
from msprof_py import batch
from msprof_py.cluster.database import recalculate_cluster
from msprof_py.cluster.paths import rank_database
from msprof_py.pipeline import known_folders
from msprof_py.results.sql import query
from msprof_py.scheduling.staleness import Changes, changes_since
from tests.cluster.traces import sorted_contents, write_job, write_trace


@pytest.mark.parametrize("output", ["root", "root/results", "elsewhere"])
def test_changed_added_and_deleted_projects(tmp_path, output):
    traces = write_job(tmp_path / "root", 3)
    batch(tmp_path / "root", tmp_path / output, workers=1, communication_patterns=["mine"])
    database = tmp_path / output / "cluster.db"
    assert not changes_since(database)
    write_trace(traces[0], 0, steps=9)
    traces[1].rename(traces[1].with_name("new.json"))
    assert changes_since(database) == Changes(["trace0.json"], ["new.json"], ["trace1.json"])


def test_results_that_moved_with_their_root_or_outlived_it_are_not_stale(tmp_path):
    write_job(tmp_path / "root", 2)
    batch(tmp_path / "root", workers=1, ranks=0)
    batch(tmp_path / "root", tmp_path / "results", workers=1)
    moved = (tmp_path / "root").rename(tmp_path / "moved")
    assert not changes_since(moved / "cluster.db") and not changes_since(tmp_path / "results" / "cluster.db")
    write_trace(moved / "trace0.json", 0, steps=9)
    assert changes_since(moved / "cluster.db").in_words() == "Since `batch` ran, projects were changed: trace0.json."


def test_a_cluster_is_recalculated_from_its_databases_alone(tmp_path):
    root, output = tmp_path / "root", tmp_path / "out"
    write_job(root / "job" / "node", 2, slow_rank=1)
    (root / "job" / "cut.pt.trace.json").touch()
    before = sorted_contents(batch(root, output, workers=1, job_depth=1))
    shutil.rmtree(root)
    recalculate_cluster(output / "cluster.db")
    assert sorted_contents(output / "cluster.db") == before and len(before["stragglers"]) == 1


def test_names_that_are_not_utf_8_come_back(tmp_path):
    root = tmp_path / "root\udcb2\udce2"
    for folder in ("\udcca\udcd4", "\udcca\udcd5"):
        write_job(root / folder, 1)
    result = batch(root, workers=1)
    assert len(result.jobs) == 2 and Path(result).is_file() and not changes_since(root / "cluster.db")
    databases = {rank_database(root / "cluster.db", rank) for rank in query(result, "SELECT * FROM ranks")}
    assert databases == set(root.glob("*/*.db"))


def test_a_folder_that_is_remembered_is_looked_at_again_after_any_change(dump, monkeypatch):
    root, looked = dump.parent, []
    assert msprof_py.batch(root, workers=1).parsed == 1
    identify = known_folders.identify
    monkeypatch.setattr(known_folders, "identify", lambda path: looked.append(path) or identify(path))
    assert msprof_py.batch(root, workers=1).unchanged == 1 and dump not in looked
    (dump / "notes.txt").write_text("no input")
    assert msprof_py.batch(root, workers=1).unchanged == 1 and looked.count(dump) == 1
    assert msprof_py.batch(root, workers=1).unchanged == 1 and looked.count(dump) == 1
    last = max(dump.glob("device_0/data/stars_soc*slice_?"))
    for change in (lambda: last.write_bytes(last.read_bytes()[:-64]), last.unlink):
        change()
        assert msprof_py.batch(root, workers=1).parsed == 1
