import os
import shutil
import sqlite3
from dataclasses import replace
from datetime import datetime, timezone

import multiprocess
import pytest

import msprof_py
from msprof_py.calculators.efficiency.operator_costs import operator_costs
from msprof_py.parsers.ascend.inventory import Inventory
from msprof_py.pipeline.discovery import identify
from msprof_py.pipeline.options import StoredOptions, parse_options
from msprof_py.pipeline.plan import make_plan
from msprof_py.pipeline.project import build_database, is_stale, stored_options
from msprof_py.pipeline.sources import calculators_for
from msprof_py.stages import Calculator, ParseOptions
from msprof_py.store.database import reading_result
from msprof_py.store.schema import PROJECT, common
from msprof_py.vocabulary.errors import ProjectChangedError
from tests.support import contents, diagnostics, rows


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_workers_give_the_same_database_and_leave_the_inputs_alone(dump, training_database):
    before = snapshot(dump)
    database = msprof_py.parse(dump, workers=3).database
    assert contents(database) == contents(training_database)
    assert {path: state for path, state in snapshot(dump).items() if path != database} == before
    assert not list(dump.glob(".*"))


def test_only_a_changed_project_is_parsed_again(dump):
    assert msprof_py.parse(dump).parsed
    written = (dump / "msprof-py.db").stat()
    assert not msprof_py.parse(dump).parsed and (dump / "msprof-py.db").stat().st_mtime_ns == written.st_mtime_ns
    moved = dump.rename(dump.with_name("renamed"))
    assert not msprof_py.parse(moved).parsed
    assert msprof_py.parse(moved, force=True).parsed
    os.utime(min(moved.glob("host/data/*slice_0")), ns=(0, 0))
    assert msprof_py.parse(moved).parsed
    (moved / "msprof-py.db").write_bytes((moved / "msprof-py.db").read_bytes()[:5000])
    assert msprof_py.parse(moved).parsed


@pytest.mark.parametrize("workers", [1, 2])
def test_the_calculators_need_the_database_alone(dump, tmp_path, workers):
    min(dump.glob("device_0/data/stars_soc*slice_1")).unlink()  # so that there are diagnostics of both kinds
    database = msprof_py.parse(dump, tmp_path / "a.db").database
    first = contents(database)
    shutil.rmtree(dump)
    derived = {table for stage in calculators_for("ascend") for table in stage.writes} - {operator_costs}
    with sqlite3.connect(database) as connection:
        for table in derived:
            connection.execute(f"DELETE FROM {table.name}") if table.info["ids"] != "content" else None
    connection.close()
    assert rows(database, "SELECT * FROM tasks") == []
    msprof_py.recalculate(database, workers=workers)
    assert contents(database) == first


def test_the_order_follows_from_the_declared_tables():
    stages = calculators_for("ascend")[::-1]
    order = [stages[index].name for index in make_plan(stages).order]
    chain = ["Launches", "TaskJoin", "Collectives", "StepWindows", "ParallelOverlap"]
    assert [name for name in order if name in chain] == chain


class NameCounter(Calculator):
    """Reads nothing but a table of descriptions, which calculators fill."""

    reads = (common.operators,)

    def calculate(self, view, out):
        out.inform("counted", "operators", view.columns(common.operators, "id").length, "Rows seen.")


@pytest.mark.parametrize("workers", range(1, 9))
@pytest.mark.heavy
def test_a_stage_sees_all_rows_with_any_number_of_workers(training, training_database, tmp_path, workers):
    stages = [NameCounter(), *identify(training.folder).parsers(ParseOptions()), *calculators_for("ascend")]
    stages.append(StoredOptions(ParseOptions()))
    build_database(tmp_path / "a.db", stages, {"project": "", "source": "", "fingerprint": ""}, 0, workers, False)
    expected = contents(training_database)
    assert diagnostics(tmp_path / "a.db")["counted"] == len(expected["operator_records"]) > 0
    assert contents(tmp_path / "a.db") | {"diagnostics": None} == expected | {"diagnostics": None}


def test_stages_that_need_each_others_tables_are_refused():
    first, second = NameCounter(), NameCounter()
    first.reads = second.writes = (common.capture,)
    first.writes = second.reads = (common.devices,)
    with pytest.raises(ValueError, match="each need a table of the other"):
        make_plan([first, second])


@pytest.mark.parametrize("change", ["touch", "add", "delete"])
def test_a_database_is_stale_when_a_file_changes_whatever_its_options(dump, change):
    database = msprof_py.parse(dump, communication_patterns=["ring"]).database
    assert stored_options(database).communication_patterns == ("ring",)
    assert not is_stale(identify(dump), database)
    assert not is_stale(identify(dump), msprof_py.recalculate(dump))
    file = min(dump.glob("host/data/*slice_1"))
    {"touch": lambda: os.utime(file, ns=(0, 0)), "add": file.with_name("new.slice_0").touch, "delete": file.unlink}[
        change
    ]()
    assert is_stale(identify(dump), database)


def test_a_failing_stage_fails_the_run_and_keeps_the_earlier_result(dump, monkeypatch):
    earlier = msprof_py.parse(dump).database.read_bytes()
    monkeypatch.delenv("MSPROF_PY_DEBUG", raising=False)
    monkeypatch.setattr(Inventory, "parse", lambda self, out: 1 / 0)
    with pytest.raises(msprof_py.ProfileError, match="ZeroDivisionError"):
        msprof_py.parse(dump, force=True, workers=2)
    assert (dump / "msprof-py.db").read_bytes() == earlier and not list(dump.glob(".*"))


def test_files_that_change_under_the_parser_give_no_result(dump, monkeypatch):
    monkeypatch.setattr(Inventory, "_check", lambda *_: (dump / "host/data/late.slice_0").write_bytes(b"x"))
    with pytest.raises(ProjectChangedError):
        msprof_py.parse(dump)
    assert not (dump / "msprof-py.db").exists()


def test_it_works_inside_a_daemon_process(dump):
    with multiprocess.Pool(1) as pool:
        assert pool.apply(lambda: msprof_py.parse(dump, workers=2).parsed)


def test_an_output_never_replaces_an_input_or_a_strangers_file(dump, tmp_path):
    with pytest.raises(msprof_py.UsageError, match="own files"):
        msprof_py.parse(dump, dump / "host/info.json", force=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(msprof_py.UsageError, match="--force"):
        msprof_py.parse(dump, tmp_path / "notes.txt")


def test_a_newer_database_is_refused(dump):
    database = msprof_py.parse(dump).database
    rows(database, "PRAGMA user_version = 99")
    for action in (msprof_py.parse, msprof_py.summary, lambda path: msprof_py.query(path, "SELECT 1")):
        with pytest.raises(msprof_py.ProfileError, match="schema version 99"):
            action(dump)


def test_an_older_database_is_migrated_in_a_copy(training_database):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE capture ADD COLUMN novelty INTEGER DEFAULT 7")

    before = training_database.read_bytes()
    with reading_result(
        training_database, replace(PROJECT, migrations=[*PROJECT.migrations, add_column])
    ) as connection:
        assert connection.exec_driver_sql("SELECT novelty FROM capture").scalar() == 7
        assert connection.exec_driver_sql("PRAGMA user_version").scalar() == PROJECT.version + 1
    assert training_database.read_bytes() == before


@pytest.mark.parametrize(
    "typed",
    [
        1_767_225_600_500_000_000,
        "1767225600500000000",
        "1767225600.5s",
        "1767225600500 ms",
        "2026-01-01T00:00:00.5Z",
        "2026-01-01 08:00:00.5+08:00",
        datetime(2026, 1, 1, 0, 0, 0, 500_000, timezone.utc),
    ],
)
def test_start_times_as_people_type_them(typed):
    assert parse_options(typed, ()).start_ns == 1_767_225_600_500_000_000


@pytest.mark.parametrize("typed", ["yesterday", "1767225600.5", "-5", "9" * 30, "01/02/2026"])
def test_an_unclear_start_time_is_refused(typed):
    with pytest.raises(msprof_py.UsageError, match="--start-time"):
        parse_options(typed, ())


def test_a_date_keeps_its_nanoseconds_and_needs_no_seconds():
    assert parse_options("2026-01-01T00:00:00.123456789Z", ()).start_ns == 1_767_225_600_123_456_789
    assert parse_options("2026-01-01T08:00+08:00", ()).start_ns == 1_767_225_600 * 10**9
    assert parse_options("2026-01-01", ()).start_ns == datetime(2026, 1, 1).timestamp() * 10**9


def test_one_pattern_is_not_taken_letter_by_letter():
    assert parse_options(None, "reduce").communication_patterns == ("reduce",)
