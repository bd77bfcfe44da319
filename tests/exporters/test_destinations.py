"""Where exports go, for one project and for a cluster."""

import sqlite3
from contextlib import closing

import pytest

import msprof_py
from msprof_py.synthetic.training import TrainingJob
from tests.official_tables import read_csv


@pytest.fixture
def job(tmp_path):
    ranks = TrainingJob(ranks=2, steps=1, kernels_per_step=10).write(tmp_path / "job")
    msprof_py.batch(tmp_path / "job", workers=1)
    return tmp_path / "job", [rank.folder for rank in ranks]


def test_a_cluster_is_exported_rank_by_rank(job, tmp_path):
    root, dumps = job
    msprof_py.export(root, "csv", tmp_path / "csv")
    for device, dump in enumerate(dumps):
        assert {row["Device_id"] for row in read_csv(tmp_path / "csv" / dump.name / "op_summary.csv")[1]} == {
            str(device)
        }
    msprof_py.export(root, "msprof-db", root)
    assert [len(list(dump.glob("msprof_*.db"))) for dump in dumps] == [1, 1]
    with pytest.raises(msprof_py.UsageError, match=dumps[0].name):
        msprof_py.export(root, "otlp", tmp_path / "spans")


def test_a_folder_of_one_project_is_exported_as_that_project(dump, tmp_path):
    msprof_py.batch(dump.parent, workers=1)
    assert tmp_path / "csv/op_summary.csv" in msprof_py.export(dump.parent, "csv", tmp_path / "csv")


@pytest.mark.parametrize(
    "change",
    [
        "encoded_database = '../other/' || encoded_database",
        "encoded_database = NULL, database = '../other/' || database",
    ],
)
def test_a_cluster_database_cannot_lead_an_export_out_of_its_folder(job, tmp_path, change):
    root, _ = job
    with closing(sqlite3.connect(root / "cluster.db")) as connection, connection:
        connection.execute(f"UPDATE ranks SET {change}")
    (tmp_path / "other").symlink_to(root)
    with pytest.raises(msprof_py.ProfileError, match="outside"):
        msprof_py.export(root, "csv", tmp_path / "out/csv")
    assert not (tmp_path / "out").exists()


def test_no_output_replaces_an_input(job):
    root, (_, dump) = job
    for kept in (dump / "host/info.json", dump / "msprof-py.db"):
        before = kept.read_bytes()
        for target in (root, dump):
            with pytest.raises(msprof_py.UsageError, match="input itself"):
                msprof_py.report(target, kept)
            with pytest.raises(msprof_py.UsageError, match="input itself"):
                msprof_py.export(target, "timeline", kept)
        assert kept.read_bytes() == before
