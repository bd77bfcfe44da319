"""Small databases with known answers, and what may be wrong with one."""

import gzip
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import msprof_py
from msprof_py.parsers.hccl_names import name_hash
from tests.support import contents, diagnostics, rows

NONE = 0xFFFFFFFF
GROUP = str(name_hash("world"))
STRINGS = ["KERNEL_AICORE", "MatMul", "AI_CORE", "launch", f"hcom_send__{GROUP[-3:]}_7_1", "world", "Memcpy", "SDMA"]
STRINGS += ["MEMCPY_ASYNC", "my range", "MSTX", "read", '"2,3"']
SQL = f"""
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE META_DATA (name TEXT, value TEXT);
INSERT INTO META_DATA VALUES ('SCHEMA_VERSION', '1.1.0');
CREATE TABLE NPU_INFO (id, name);
INSERT INTO NPU_INFO VALUES (3, 'Ascend910B');
CREATE TABLE CANN_API (startNs, endNs, type, globalTid, connectionId, name);
INSERT INTO CANN_API VALUES (10, 20, 10000, 5 << 32 | 6, 1, 3), (30, 40, 10000, 5 << 32 | 6, 2, 3);
CREATE TABLE MSTX_EVENTS (startNs, endNs, globalTid, connectionId, message, domainId);
INSERT INTO MSTX_EVENTS VALUES (5, 25, 5 << 32 | 6, 4000000000, 9, 65535);
CREATE TABLE TASK (startNs, endNs, deviceId, connectionId, globalTaskId, taskType, contextId, streamId, taskId,
    modelId);
INSERT INTO TASK VALUES (100, 200, 3, 1, 1, 0, {NONE}, 2, 1, {NONE}), (150, 300, 3, 2, 2, 7, {NONE}, 4, 1, 9),
    (400, 450, 3, 2, 2, 7, {NONE}, 4, 1, 9), (310, 320, 3, -1, 3, 8, {NONE}, 2, 2, {NONE}),
    (50, 900, 3, 4000000000, 4, 10, {NONE}, 2, 3, {NONE});
CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId, blockDim, mixBlockDim, taskType, opType, inputFormats,
    inputDataTypes, inputShapes, outputFormats, outputDataTypes, outputShapes);
INSERT INTO COMPUTE_TASK_INFO (name, globalTaskId, blockDim, taskType, opType, inputShapes) VALUES (1, 1, 24, 2, 1, 12);
CREATE TABLE MEMCPY_INFO (globalTaskId, size, memcpyOperation);
INSERT INTO MEMCPY_INFO VALUES (3, 4096, 1);
CREATE TABLE ENUM_MEMCPY_OPERATION (id, name);
INSERT INTO ENUM_MEMCPY_OPERATION VALUES (1, 'host to device');
CREATE TABLE COMMUNICATION_OP (opName, startNs, endNs, connectionId, groupName, opId, dataType, algType, count, opType);
INSERT INTO COMMUNICATION_OP VALUES (4, 150, 300, 2, 5, 1, 4, NULL, 10, NULL),
    (4, 400, 450, 2, 5, 2, 4, NULL, 10, NULL);
CREATE TABLE COMMUNICATION_TASK_INFO (globalTaskId, taskType, planeId, groupName, notifyId, rdmaType, srcRank, dstRank,
    transportType, size, dataType, linkType, opId);
INSERT INTO COMMUNICATION_TASK_INFO VALUES (2, 6, 0, 5, -1, 0, 1, 0, 0, 40, 4, 1, 1),
    (2, 6, 0, 5, -1, 0, 1, 0, 0, 40, 4, 1, 2);
CREATE TABLE LLC (deviceId, llcId, timestampNs, hitRate, throughput, mode);
INSERT INTO LLC VALUES (3, 1, 70, 85.5, 1000, 11);
"""
BREAKDOWN = "SELECT device_id, span_ns, compute_ns, communication_ns, overlap_ns, memory_ns FROM run_breakdown"
RIGHT = [(3, 350, 100, 200, 50, 10)]


def plant(path, change=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA page_size = 1024; PRAGMA synchronous = OFF;" + SQL)
        connection.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", enumerate(STRINGS))
        connection.executescript(change)
    return path


def parsed(tmp_path, change=""):
    return msprof_py.parse(plant(tmp_path / "any-name", change)).database


def test_planted_rows(tmp_path):
    ours = parsed(tmp_path)
    assert rows(ours, BREAKDOWN) == RIGHT
    assert rows(ours, "SELECT name, category, block_num, input_shapes, attributes FROM tasks ORDER BY start_ns") == [
        ("my range", "other", None, None, None),
        ("MatMul", "compute", 24, "2,3", None),
        ("Memcpy", "communication", None, None, None),
        ("MEMCPY_ASYNC", "memory", None, None, '{"bytes":4096,"direction":"host to device"}'),
        ("Memcpy", "communication", None, None, None),
    ]
    ops = "SELECT device_id, group_id, group_rank, peer_rank, sequence, bytes, model_id FROM communication_ops"
    assert rows(ours, ops) == [(3, GROUP, 1, 0, 7, 40, 9)] * 2
    replays = (
        "SELECT t.start_ns, o.start_ns FROM communication_tasks c JOIN tasks t USING (id) JOIN communication_ops o"
    )
    assert rows(ours, replays + " ON o.id = c.op_id") == [(150, 150), (400, 400)]
    assert rows(ours, "SELECT name, annotation FROM task_origins WHERE category = 'compute'") == [
        ("MatMul", "my range")
    ]
    assert rows(ours, "SELECT * FROM counters") == [
        (3, 70, "LLC", "hitRate read 1", 85.5, "%"),
        (3, 70, "LLC", "throughput read 1", 1000, "B/s"),
    ]
    assert rows(ours, "SELECT process_id, rank_id FROM capture") == [(5, None)]
    assert diagnostics(ours) == {}


def test_level_0_ties_tasks_to_ops_by_their_launch(tmp_path):
    ours = parsed(tmp_path, "DROP TABLE COMMUNICATION_TASK_INFO")
    assert rows(ours, BREAKDOWN) == RIGHT
    assert rows(ours, "SELECT count(DISTINCT op_id) FROM communication_tasks") == [(2,)]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ('CREATE TABLE "CCU ""x" (a); INSERT INTO "CCU ""x" VALUES (1)', "unread_table"),
        ("INSERT INTO TASK (startNs, endNs) VALUES (NULL, 5), ('soon', x'00'), (9, 8), (1, 1e300)", "bad_rows"),
        ("UPDATE LLC SET hitRate = NULL, throughput = 9e999", "bad_rows"),
        ("ALTER TABLE TASK DROP COLUMN streamId", "missing_column"),
        ("DROP TABLE COMPUTE_TASK_INFO", "undescribed_kernel"),
        ("DELETE FROM STRING_IDS WHERE value = 'launch'", "unknown_string"),
        ("INSERT INTO META_DATA VALUES ('parallel_group_info', '[1')", "bad_group_info"),
        ("UPDATE META_DATA SET value = '1.7.0'", "unknown_schema_version"),
        ("INSERT INTO COMMUNICATION_TASK_INFO (opId) VALUES (99)", "task_without_op"),
        (
            "CREATE VIEW HBM AS WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT * FROM n",
            "not_a_table",
        ),
    ],
)
def test_what_is_lost_is_named(change, code, tmp_path):
    ours = parsed(tmp_path, change)
    assert list(diagnostics(ours)) == [code] and rows(ours, BREAKDOWN) == RIGHT


@pytest.mark.heavy
def test_odd_values_in_any_column_never_crash(tmp_path):
    source = plant(tmp_path / "source.db")
    columns = rows(source, "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE NOT c.pk")
    odd = (
        "NULL",
        "-7",
        "'text'",
        "x'ff00'",
        "1.5",
        "9223372036854775807",
        "-9223372036854775808",
        "CAST(x'ff' AS TEXT)",
    )
    generator = random.Random(1)
    for trial in range(25):
        changes = [f"UPDATE {t} SET {c} = {generator.choice(odd)};" for t, c in generator.sample(columns[3:], 12)]
        ours = msprof_py.parse(plant(tmp_path / f"{trial}.db", "".join(changes))).database
        assert msprof_py.summary(ours).jobs[0].detail.capture.source == "msprof-db", changes


def test_damaged_bytes_give_a_result_or_a_clear_error(tmp_path):
    whole, generator = plant(tmp_path / "whole.db").read_bytes(), random.Random(2)
    variants = [whole[:cut] for cut in (0, 10, 100, 1500, len(whole) // 2, len(whole) - 1)]
    variants += [whole[:at] + bytes(700) + whole[at + 700 :] for at in range(0, len(whole) - 700, 2500)]
    for _ in range(20):
        content = bytearray(whole)
        for _ in range(8):
            content[generator.randrange(len(content))] = generator.randrange(256)
        variants.append(content)
    errors = 0
    for content in variants:
        (path := tmp_path / "msprof_1.db").write_bytes(content)
        try:
            msprof_py.summary(msprof_py.parse(path, force=True).database)
        except msprof_py.ProfileError as error:
            assert str(path) in str(error) and "internal error" not in str(error)
            errors += 1
    assert 6 <= errors < len(variants)


def test_other_databases_and_versions_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "todo.db")) as connection:
        connection.execute("CREATE TABLE TASK (title)")
    with pytest.raises(msprof_py.NotAProfileError):
        msprof_py.parse(tmp_path / "todo.db")
    with pytest.raises(msprof_py.ProfileError, match=r"schema version 2\.0\.0"):
        parsed(tmp_path, "UPDATE META_DATA SET value = '2.0.0'")


def test_a_log_left_beside_the_file_is_applied_to_a_copy(tmp_path):
    live, left = plant(tmp_path / "live.db", "UPDATE TASK SET endNs = 101 WHERE startNs = 100"), tmp_path / "left.db"
    with closing(sqlite3.connect(live)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; UPDATE TASK SET endNs = 200 WHERE startNs = 100")
        for suffix in ("", "-wal"):
            shutil.copyfile(f"{live}{suffix}", f"{left}{suffix}")
    before = {file: file.read_bytes() for file in tmp_path.glob("left.db*")}
    ours = msprof_py.parse(left, tmp_path / "out.db").database
    assert rows(ours, BREAKDOWN) == RIGHT and "database_log" in diagnostics(ours)
    assert {file: file.read_bytes() for file in tmp_path.glob("left.db*")} == before


def test_gzip(tmp_path):
    packed = gzip.compress(plant(tmp_path / "plain.db").read_bytes())
    (tmp_path / "run.db.gz").write_bytes(packed)
    assert rows(msprof_py.parse(tmp_path / "run.db.gz").database, BREAKDOWN) == RIGHT
    (tmp_path / "msprof.db.gz").write_bytes(packed[:-40])
    with pytest.raises(msprof_py.ProfileError, match=r"msprof\.db\.gz: cannot read the database"):
        msprof_py.parse(tmp_path / "msprof.db.gz")


def test_folders(tmp_path):
    dump = tmp_path / "job_ascend_pt" / "PROF_000001"
    plant(dump / "msprof_20250101000000.db", "DELETE FROM TASK")
    plant(dump / "msprof_20260101000000.db")
    (dump / "host").mkdir()
    (dump / "host" / "info.json").write_text("{}")
    (dump.parent / "profiler_info_12.json").write_text('{"rank_id": 12}')
    for folder, rank in ((dump, None), (dump.parent, 12)):
        ours = msprof_py.parse(folder).database
        assert rows(ours, BREAKDOWN) == RIGHT and rows(ours, "SELECT rank_id FROM capture") == [(rank,)]
        assert diagnostics(ours) == {"unread_database": 1, "source_fallback": 1}


def test_rank_and_groups_from_what_torch_npu_notes(tmp_path):
    note = '{"world": {"group_name": "default_group", "global_ranks": [0, 1, 2, 3, 4, 5, 6, 7]}}'
    output = tmp_path / "ASCEND_PROFILER_OUTPUT"
    file = plant(
        output / "ascend_pytorch_profiler_5.db", f"INSERT INTO META_DATA VALUES ('parallel_group_info', '{note}')"
    )
    for project in (file, output, tmp_path):
        ours = msprof_py.parse(project).database
        assert rows(ours, "SELECT DISTINCT rank_id, world_size, group_size FROM capture, communication_ops") == [
            (5, 8, 8)
        ]


def test_the_calculators_run_again_from_the_tables(tmp_path):
    ours = parsed(tmp_path)
    before = contents(ours)
    assert contents(msprof_py.recalculate(ours)) == before
