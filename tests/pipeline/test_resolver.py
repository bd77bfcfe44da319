"""From a path to its projects: the choice of source, archives, and what is set aside."""

import gzip
import io
import os
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import msprof_py
from msprof_py.pipeline.rank_claims import place_in_name, rank_in_name
from msprof_py.pipeline.resolver import locate, walk
from tests.cluster.traces import write_job, write_merged
from tests.made_up_output import BREAKDOWN, kernel_rows, timeline_events, write_csv, write_json, write_rank
from tests.support import rows

TOTALS = "SELECT compute_ns, communication_ns, overlap_ns FROM run_breakdown"


def choice(folder):
    project = locate(folder).project
    return project.sources[0].name, [flaw.reason for flaw in project.passed_over]


def test_the_best_whole_source_is_taken(tmp_path):
    folder = write_rank(tmp_path / "a_ascend_pt", timeline=True)
    output, dump = folder / "ASCEND_PROFILER_OUTPUT", folder / "PROF_1"
    for name in ("host/info.json", "host/data/api.slice_0", "device_0/info.json.0", "device_0/data/stars.slice_0"):
        write_json(dump / name, {})
    database = output / "ascend_pytorch_profiler_0.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("CREATE TABLE TASK (startNs); INSERT INTO TASK VALUES (1)")
    assert choice(folder) == ("ascend", [])
    shutil.rmtree(dump / "device_0/data")
    reasons = ["the raw dump has no data in device_0/"]
    assert choice(folder) == ("msprof-db", reasons)
    os.truncate(database, 4096)
    reasons.append("ascend_pytorch_profiler_0.db is damaged")
    assert choice(folder) == ("torch-npu", reasons)
    os.truncate(output / "trace_view.json", 1000)
    assert choice(folder) == ("ascend-csv", [*reasons, "trace_view.json is cut short"])
    result = msprof_py.parse(folder)
    assert rows(result.database, TOTALS) == [BREAKDOWN]
    assert rows(result.database, "SELECT source, message FROM diagnostics")[-1] == (
        "kernel_details.csv",
        "This was read, because trace_view.json is cut short.",
    )
    (output / "kernel_details.csv").unlink()
    assert choice(folder) == ("ascend", [])


def test_a_renamed_output_folder_is_one_project_and_our_export_does_not_replace_it(tmp_path):
    write_csv(tmp_path / "kernel_details.csv", kernel_rows())
    [exported] = msprof_py.export(msprof_py.parse(tmp_path), "msprof-db", tmp_path / "msprof_1.db")
    assert choice(tmp_path) == ("ascend-csv", ["msprof_1.db is an export of msprof-py"])
    with closing(sqlite3.connect(exported)) as connection:
        connection.execute("PRAGMA application_id = 0")  # as the official tool leaves it
    assert choice(tmp_path) == ("msprof-db", [])


def test_a_refusal_is_short_and_says_what_was_found(tmp_path):
    (tmp_path / "op_statistic.csv").write_text("OP Type,Count\nAdd,1\n")
    with pytest.raises(msprof_py.NotAProfileError, match="has no column 'Name' or 'Op Name'") as refusal:
        locate(tmp_path / "op_statistic.csv")
    assert len(str(refusal.value).splitlines()) == 1
    with pytest.raises(msprof_py.NotAProfileError, match=r"a\.zip: not a profile: it holds only op_statistic\.csv"):
        locate(packed_zip(tmp_path / "a.zip", {"op_statistic.csv": b"a,b"}))


@pytest.mark.parametrize("command", [msprof_py.parse, msprof_py.batch])
def test_an_empty_path_is_not_the_current_folder(command, tmp_path, monkeypatch):
    monkeypatch.chdir(write_rank(tmp_path))
    with pytest.raises(msprof_py.UsageError, match="empty"):
        command("")


def packed(folder, name, kind):
    archive = Path(shutil.make_archive(folder.parent / name, kind, folder.parent, folder.name))
    shutil.rmtree(folder)
    return archive


def packed_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_unpacked_once_and_again_when_it_changes(kind, tmp_path):
    archive = packed(write_rank(tmp_path / "a_ascend_pt", rank=2), "sent", kind)
    result = msprof_py.parse(archive)
    assert (result.database, rows(result.database, TOTALS)) == (Path(f"{archive}.msprof-py.db"), [BREAKDOWN])
    witness = Path(f"{archive}.msprof-py/.witness")
    witness.touch()
    assert not msprof_py.parse(archive).parsed and witness.exists()
    packed(write_rank(tmp_path / "a_ascend_pt", rank=7), "sent", kind)
    assert msprof_py.query(archive, "SELECT rank_id FROM capture") == [{"rank_id": 7}]
    assert not msprof_py.parse(archive).parsed and witness.exists()


def test_every_reader_takes_an_archive(tmp_path):
    one = packed(write_rank(tmp_path / "a_ascend_pt"), "one", "zip")
    for rank in (0, 1):
        write_rank(tmp_path / "job" / f"{rank}_ascend_pt", rank)
    several = packed(tmp_path / "job", "several", "gztar")
    assert len(msprof_py.query(several, "SELECT * FROM ranks")) == 2
    assert len(msprof_py.query(one, "SELECT * FROM tasks")) == 4
    for archive in (one, several):
        assert msprof_py.summary(archive) and msprof_py.diff(archive, archive)
        assert all(path.is_file() for path in msprof_py.export(archive, "csv", tmp_path / archive.stem))


def test_with_an_output_nothing_is_written_beside_the_archive(tmp_path):
    for rank in (0, 1):
        write_rank(tmp_path / "in/job" / f"{rank}_ascend_pt", rank)
    archive = packed(tmp_path / "in/job", "job", "gztar")
    assert locate(archive, tmp_path / "out").database == tmp_path / "out/cluster.db"
    result = msprof_py.batch(archive, tmp_path / "out", workers=1)
    assert rows(result.database, "SELECT job_id, rank_id FROM ranks") == [(1, 0), (1, 1)]
    assert [list(archive.parent.iterdir()), sorted(tmp_path.iterdir())] == [
        [archive],
        [tmp_path / "in", tmp_path / "out"],
    ]


def test_archives_under_a_root(tmp_path):
    for rank in (0, 1):
        packed(write_rank(tmp_path / "job" / f"{rank}_ascend_pt", rank), f"rank{rank}", "zip")
        write_rank(tmp_path / "other" / f"{rank}_ascend_pt", rank)
    packed(tmp_path / "other", "other", "gztar")
    shutil.make_archive(tmp_path / "kept", "zip", write_rank(tmp_path / "kept"))
    packed_zip(tmp_path / "images.zip", {"cat.jpg": b"cat"})
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "other.tar.gz").read_bytes()[:200])
    for _ in range(2):  # the second time, what was unpacked is there too
        tree = walk(tmp_path)
        assert sorted(str(tree.database_of(project)) for project in tree.projects) == [
            "job/rank0.zip.msprof-py.db",
            "job/rank1.zip.msprof-py.db",
            "kept/msprof-py.db",
            "other.tar.gz.msprof-py/other/0_ascend_pt/msprof-py.db",
            "other.tar.gz.msprof-py/other/1_ascend_pt/msprof-py.db",
        ]
        assert (list(tree.broken), tree.skipped) == ([Path("cut.tar.gz")], ["images.zip"])


def packed_tar(path, name, kind=tarfile.REGTYPE, size=0):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.linkname = kind, size, "elsewhere"
    path.write_bytes(gzip.compress(info.tobuf() + bytes(1024)))
    return path


def zipped_link(path):
    info = zipfile.ZipInfo("link")
    info.external_attr = 0o120777 << 16
    return packed_zip(path, {info: b"elsewhere"})


REFUSED = {
    "a.tar.gz": (lambda path: packed_tar(path, "../escaped"), "leads outside the folder"),
    "b.tar.gz": (lambda path: packed_tar(path, f"{path.parent}/escaped"), "leads outside the folder"),
    "c.tar.gz": (lambda path: packed_tar(path, "link", tarfile.SYMTYPE), "is a link"),
    "d.tar.gz": (lambda path: packed_tar(path, "link", tarfile.LNKTYPE), "is a link"),
    "e.tar.gz": (lambda path: packed_tar(path, "zeros", size=2**32), "expands more than 500 times"),
    "f.tar.gz": (lambda path: packed_tar(path, "header", tarfile.XHDTYPE, 2**32), "impossible size"),
    "g.zip": (lambda path: packed_zip(path, {"..\\escaped": b""}), "leads outside the folder"),
    "h.zip": (zipped_link, "is a link"),
    "i.zip": (lambda path: path.write_bytes(b"PK\3\4 and no more"), "cannot be unpacked"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_archives_that_are_refused_leave_nothing(name, tmp_path):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(msprof_py.ProfileError, match=f"{name}: .*{cause}"):
        locate(tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_tar_that_breaks_off_between_members_is_not_taken_for_whole(tmp_path):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(write_csv(tmp_path / "kernel_details.csv", kernel_rows()), "rank0/kernel_details.csv")
        end = content.tell()
    (tmp_path / "a.tar").write_bytes(content.getvalue()[:end])
    with pytest.raises(msprof_py.ProfileError, match="cut short"):
        locate(tmp_path / "a.tar")


def test_a_gzipped_database_has_the_same_limit(tmp_path):
    (tmp_path / "msprof_1.db.gz").write_bytes(gzip.compress(b"SQLite format 3\0") + 400 * gzip.compress(bytes(2**20)))
    with pytest.raises(msprof_py.ProfileError, match="expands more than 500 times"):
        msprof_py.parse(tmp_path / "msprof_1.db.gz", workers=1)


def test_exports_merged_traces_and_loose_parts_are_not_further_ranks(tmp_path):
    database = msprof_py.parse(write_rank(tmp_path / "job/a_ascend_pt")).database
    msprof_py.export(database, "msprof-db", tmp_path / "job/msprof_1.db")
    write_merged(tmp_path / "serving/merged-7.5.trace.json", write_job(tmp_path / "serving", 2, "7.5-TP-{}.trace.json"))
    write_json(tmp_path / "trace_view.json", timeline_events())
    write_csv(tmp_path / "kernel_details.csv", kernel_rows())
    tree = walk(tmp_path)
    assert sorted(map(str, tree.projects)) == [
        *("job/a_ascend_pt", "serving/7.5-TP-0.trace.json", "serving/7.5-TP-1.trace.json", "trace_view.json")
    ]
    assert [note.code for note in tree.notes] == ["merged_trace", "own_export", "part_of_project"]


def test_exported_csv_files_beside_their_capture_are_no_further_rank(tmp_path):
    msprof_py.export(write_rank(tmp_path / "a_ascend_pt"), "csv", tmp_path / "csv")
    database = msprof_py.batch(tmp_path, workers=1).database
    assert rows(database, "SELECT project FROM ranks WHERE status = 'ok'") == [("a_ascend_pt",)]


@pytest.mark.parametrize(
    ("name", "rank", "place"),
    [
        ("1770000000.5-TP-0-DP-1.trace.json.gz", None, {"tp": 0, "dp": 1}),
        ("dp0_pp0_tp1_dcp0_ep1_rank5.17.pt.trace.json.gz", 5, {"dp": 0, "pp": 0, "tp": 1, "dcp": 0, "ep": 1}),
        ("tp_rank_1-global_rank_9.json", 9, {"tp": 1}),
        ("step3_worker2.json", 2, {}),
    ],
)
def test_ranks_in_names(name, rank, place):
    assert (rank_in_name(Path(name)), place_in_name(Path(name))) == (rank, place)
