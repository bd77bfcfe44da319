"""What tests share: the corpus, the installed command, and projects made of planted rows."""

import ctypes
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from msprof_py.pipeline.project import build_database
from msprof_py.pipeline.sources import calculators_for
from msprof_py.stages import Parser
from msprof_py.store.schema import PROJECT, analysed, common
from tests.forked_command import run_forked

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
COMMAND = [sys.executable, "-m", "msprof_py"]

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of real inputs (../shared) is absent")


def copy_of(source, folder):
    """A writable copy of a corpus file or folder, inside `folder`."""
    target = folder / source.name
    if source.is_file():
        return Path(shutil.copyfile(source, target))
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for path in (target, *target.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return target


def run(*arguments, status=0, **options):
    """Run the command as a user would. It must end with `status`, and without a traceback.

    With `options` for `subprocess.run`, it gets an interpreter of its own.
    """
    words = list(map(str, arguments))
    if options or sys.platform != "linux":
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=300, **options)
    else:
        done = run_forked(words)
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def rows(database, sql, *parameters):
    """Ask through the standard library alone, as an outside script would."""
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql, parameters).fetchall()


def diagnostics(database):
    return dict(rows(database, "SELECT code, sum(count) FROM diagnostics GROUP BY code"))


def contents(database):
    """Every table but `provenance`, which depends on the files' times."""
    with closing(sqlite3.connect(database)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'provenance'")
        return {name: connection.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in tables.fetchall()}


class Planted(Parser):
    writes = tuple(
        table for table in PROJECT.metadata.tables.values() if all(table not in c.writes for c in calculators_for(""))
    )

    def __init__(self, plant):
        self.plant = plant

    def parse(self, out):
        out.write(common.capture, producer="planted", wall_clock=0, partial=0)
        self.plant(out)


def planted_database(path, plant):
    """Run the shared calculators on the rows that `plant(writer)` writes."""
    provenance = {"project": path.name, "source": "planted", "fingerprint": ""}
    build_database(path, [Planted(plant), *calculators_for("")], provenance, size=0, workers=1, progress=False)
    return path


def plant_tasks(out, category, intervals, name="op", device_id=0, span_id=None):
    operator_id = out.intern(
        common.operators, name=name, task_type="kernel", category=category, is_operator=1, bounds_run=1
    )
    start, end = ([interval[side] for interval in intervals] for side in (0, 1))
    ids = {"device_id": device_id, "stream_id": 0, "task_id": 0, "span_id": span_id}
    return out.write(common.task_records, **ids, start_ns=start, end_ns=end, operator_id=operator_id)


def plant_ops(out, intervals, op_type="allReduce", device_id=0):
    start, end = ([interval[side] for interval in intervals] for side in (0, 1))
    return out.write(
        common.communication_ops, device_id=device_id, name=op_type, op_type=op_type, start_ns=start, end_ns=end
    )


def plant_steps(out, intervals, device_id=0):
    steps = [
        {"device_id": device_id, "kind": "framework", "model_id": common.NO_MODEL, "index_id": index}
        | {"start_ns": start, "end_ns": end}
        for index, (start, end) in enumerate(intervals, 1)
    ]
    out.write_rows(analysed.iterations, steps)


def without_root():
    """For `preexec_fn`: root ignores file modes, so take that power from the child."""
    drop_from_bounding_set, override_modes, read_any_file = 24, 1, 2
    for capability in (override_modes, read_any_file) if os.geteuid() == 0 else ():
        ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0)


CAPTURES = ROOT / "tests" / "captures"
MEASURED = json.loads((CAPTURES / "measured.json").read_text())
