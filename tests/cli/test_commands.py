"""The commands as users meet them: what they print, where, and with which exit status."""

import csv
import io
import json
import os
import pty
import sqlite3
import subprocess
import sys

import jsonschema
import pytest

import msprof_py
from msprof_py.synthetic.dump import Dump, Op
from tests.official_tables import read_csv
from tests.support import COMMAND, ROOT, copy_of, rows, run

HOSTILE = "=cmd|'/c calc'!A1,\"x\" \x1b[2J'); DROP TABLE tasks;-- 算子"


def assert_follows_schema(command, output):
    jsonschema.validate(json.loads(output), json.loads((ROOT / f"schemas/{command}.schema.json").read_text()))


def test_parse_leads_with_the_breakdown_and_then_has_nothing_to_do(dump):
    first = run("parse", "--project", dump)
    assert first.stdout.index("exposed communication") < first.stdout.index("hcom_allReduce_") and first.stderr == ""
    assert "up to date" in run("parse", "--project", ".", cwd=dump).stdout


def test_warnings_go_to_stderr_and_the_status_stays_0(dump):
    min(dump.glob("device_0/data/stars_soc*slice_1")).unlink()
    done = run("parse", "--project", dump)
    assert "missing_slice" in done.stderr and "missing_slice" not in done.stdout
    assert "missing_slice" in run("summary", dump).stdout


def test_progress_is_shown_on_a_terminal(dump):
    reader, writer = pty.openpty()
    size = {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    subprocess.run(
        [*COMMAND, "parse", "--project", dump], stdout=subprocess.DEVNULL, stderr=writer, env=os.environ | size
    )
    assert b"stage" in os.read(reader, 4096)
    os.close(reader), os.close(writer)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no such file"), ("empty", "empty"), ("text", "Looked for"), (".", "Looked for")]
)
def test_what_is_not_a_profile_exits_with_2(tmp_path, name, cause):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("hello\n")
    assert cause in run("parse", "--project", tmp_path / name, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "text"]


def test_a_project_is_parsed_on_first_use_with_its_warnings(dump):
    min(dump.glob("device_0/data/stars_soc*slice_1")).unlink()
    done = run("query", dump, "SELECT count(*) AS n FROM steps", "--json")
    assert json.loads(done.stdout) == [{"n": 3}] and "warning: " in done.stderr and "missing_slice" in done.stderr
    assert not msprof_py.parse(dump).parsed


def test_a_folder_of_projects_is_parsed_on_first_use(dump):
    assert msprof_py.summary(dump.parent).jobs[0].step.steps == 3
    assert not msprof_py.batch(dump.parent).parsed


def test_a_project_that_lost_a_file_is_not_shown_in_silence(dump, caplog):
    database = msprof_py.parse(dump).database
    min(dump.glob("device_0/data/stars_soc*slice_1")).unlink()
    before = rows(database, "SELECT count(*) FROM tasks")
    msprof_py.open(database)
    assert "it is parsed again" in caplog.text and rows(database, "SELECT count(*) FROM tasks") < before


def test_a_result_older_than_its_trace_is_not_shown_in_silence(tmp_path, caplog):
    trace = tmp_path / "trace.json"
    trace.write_text('[{"name": "a", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU functions", "tid": 1}]')
    database = msprof_py.parse(trace, start_time=10**18).database
    msprof_py.summary(trace)
    assert not caplog.records
    trace.write_text(trace.read_text().replace("2", "30"))
    os.utime(database, (1, 1))
    msprof_py.summary(trace)
    assert rows(database, "SELECT start_ns >= 1e18, end_ns - start_ns FROM spans") == [(1, 30_000)]


def test_query_json_is_json_and_mistakes_are_wrong_usage(training_database):
    assert json.loads(run("query", training_database, "SELECT 1e999 AS x", "--json").stdout) == [{"x": None}]
    late_overflow = "SELECT abs(-9223372036854775807 - (index_id > 2)) FROM steps"
    for sql, cause in {" ": "empty", "SELECT nope FROM tasks": "table_info", late_overflow: "overflow"}.items():
        with pytest.raises(msprof_py.UsageError, match=cause):
            msprof_py.query(training_database, sql)


def test_summary_json_has_the_planted_figures_for_a_range_of_steps(training, training_database):
    output = run("summary", training_database, "--json", "--steps", "2-").stdout
    assert_follows_schema("summary", output)
    summary, later = json.loads(output), training.compute[training.compute[:, 0] >= training.steps[1, 0]]
    [device] = summary["jobs"][0]["detail"]["devices"]
    assert (device["steps"], device["compute_ns"]) == (2, (later[:, 1] - later[:, 0]).sum())
    everything = msprof_py.summary(training_database, steps=(2, 3), top=-1)
    assert sum(operator.total_ns for operator in everything.jobs[0].detail.operators) == device["compute_ns"]


@pytest.mark.parametrize("steps", ["7-9", "3-2", "x", "1,2", ""])
def test_a_range_with_no_steps_is_wrong_usage(training_database, steps):
    with pytest.raises(msprof_py.UsageError, match="step"):
        msprof_py.summary(training_database, steps=steps)


def test_query_prints_a_table_csv_or_json(training_database):
    sql = "SELECT index_id, 'a,b' AS text, NULL AS nothing_, x'ff' AS raw, index_id FROM steps LIMIT 1"
    assert run("query", training_database, sql).stdout.split()[5:] == ["1", "a,b", "NULL", "ff", "1"]
    assert run("query", training_database, sql, "--format", "csv").stdout.splitlines()[1] == '1,"a,b",,ff,1'
    assert json.loads(run("query", training_database, sql, "--json").stdout) == [
        {"index_id": 1, "text": "a,b", "nothing_": None, "raw": "ff", "index_id:1": 1}
    ]


def test_a_closed_pipe_is_no_error(training_database):
    process = subprocess.Popen(
        [*COMMAND, "query", training_database, "SELECT * FROM spans, steps", "--csv"], stdout=-1, stderr=-1
    )
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == b""
    process.stderr.close(), process.wait()


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM steps",
        "CREATE TEMP TABLE t (a)",
        "PRAGMA user_version = 5",
        "PRAGMA writable_schema = ON",
        "UPDATE sqlite_master SET name = 'x'",
        "ATTACH '{folder}/new.db' AS other",
        "VACUUM INTO '{folder}/new.db'",
        "SELECT 1; DROP TABLE steps",
        "SELECT load_extension('{folder}/x')",
        "SELEKT",
    ],
)
def test_a_query_can_only_read(training_database, tmp_path, sql):
    database = copy_of(training_database, tmp_path)
    with pytest.raises(msprof_py.UsageError):
        msprof_py.query(database, sql.format(folder=tmp_path))
    assert list(tmp_path.iterdir()) == [database] and database.read_bytes() == training_database.read_bytes()


def test_an_untrusted_database_is_only_read(training_database, tmp_path):
    database = copy_of(training_database, tmp_path)
    with sqlite3.connect(database) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; DROP TABLE diagnostics; CREATE VIEW diagnostics AS SELECT load_extension('x')"
        )
    connection.close()
    before = database.read_bytes()
    for action in (msprof_py.summary, lambda path: msprof_py.report(path, tmp_path / "report.html")):
        with pytest.raises(msprof_py.ProfileError, match="cannot read the database"):
            action(database)
    assert list(tmp_path.iterdir()) == [database] and database.read_bytes() == before


def test_names_from_a_profile_stay_text(tmp_path):
    planted = Dump(hostname="\x1b]0;title\x07")
    planted.kernel(Op(HOSTILE), 100_000, 200_000)
    dump = planted.write(tmp_path / "PROF")
    shown = run("parse", "--project", dump).stdout + run("query", dump, "SELECT * FROM tasks").stdout
    assert "\x1b" not in shown and "\\x1b[2J" in shown
    assert rows(dump / "msprof-py.db", "SELECT op_type FROM tasks") == [(HOSTILE,)]
    inert = "'" + HOSTILE.replace("\x1b", "\\x1b")
    assert list(csv.reader(io.StringIO(run("query", dump, "SELECT op_type FROM tasks", "--csv").stdout)))[1] == [inert]
    run("export", dump, "--format", "csv", "--output", tmp_path / "csv")
    assert [read_csv(tmp_path / f"csv/{name}.csv")[1][0]["OP Type"] for name in ("op_summary", "op_statistic")] == [
        inert
    ] * 2
    assert "\\u7b97" in run("summary", dump, env=os.environ | {"PYTHONIOENCODING": "ascii", "COLUMNS": "300"}).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"format": "xml", "output": "x"}, "no format"),
        ({"format": "csv"}, "--output"),
        ({"format": "csv", "output": "x", "steps": 1}, "--steps"),
    ],
)
def test_wrong_export_options_are_named(training_database, arguments, cause):
    with pytest.raises(msprof_py.UsageError, match=cause):
        msprof_py.export(training_database, **arguments)


def test_the_demo_names_its_slow_rank_and_all_json_follows_its_schema(tmp_path):
    assert "Rank 2 on node0" in run("demo", cwd=tmp_path).stdout
    root = tmp_path / "msprof-py-demo"
    assert rows(msprof_py.demo(root), "SELECT rank_id FROM stragglers") == [(2,)]
    assert_follows_schema("summary", run("summary", root, "--json").stdout)
    assert_follows_schema("batch", run("batch", "--root", root, "--json").stdout)
    assert_follows_schema("diff", run("diff", *sorted(root.glob("PROF_*"))[1:3], "--json").stdout)
    with pytest.raises(msprof_py.UsageError, match="not empty"):
        msprof_py.demo(tmp_path)


def test_help_and_the_recorder_import_nothing_heavy():
    program = "import sys, msprof_py.cli, msprof_py.recorder; print({'numpy', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def test_ctrl_c_while_the_command_loads_is_no_traceback(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")  # stands in for a signal during that import
    assert run("--help", status=130, cwd=tmp_path).stderr == ""


def test_batch_names_the_files_that_it_skips(dump):
    (dump.parent / "logs").mkdir()
    (dump.parent / "logs/train.txt").write_text("loss 0.5\n")
    assert "Skipped 1 file with no profile: logs/train.txt." in run("batch", "--root", dump.parent).stdout
    assert msprof_py.batch(dump.parent).skipped == ["logs/train.txt"]
    with pytest.raises(msprof_py.NotAProfileError, match=r"Skipped 1 file with no profile: train\.txt"):
        msprof_py.batch(dump.parent / "logs")


def test_a_near_miss_is_told_what_is_wrong(dump, training_database):
    log = dump.parent / "saved-by-powershell.log"
    log.write_text("onednn_verbose,exec,cpu,reorder,jit:uni,undef,src,,,2x3,0.5\n", "utf-16")
    for path, cause in {log: "UTF-16", training_database: "a result", dump / "device_0": f"Name {dump}"}.items():
        with pytest.raises(msprof_py.NotAProfileError, match=cause):
            msprof_py.parse(path)
