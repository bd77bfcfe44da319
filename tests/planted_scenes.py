"""Parses the scenes of tests.made_up.scenes. scripts/compare_official.py runs the official parser on the same."""

import msprof_py
from msprof_py.synthetic.dump import Dump
from msprof_py.synthetic.records import EPOCH_NS
from tests.made_up.scenes import MS
from tests.support import rows

US = 1000
FIRST_STEP = EPOCH_NS + 10 * MS


def parsed(folder, *scenes, **settings):
    dump = Dump(**settings)
    for scene in scenes:
        scene(dump)
    return msprof_py.parse(dump.write(folder / "PROF"), workers=1).database


def in_first_step(database, source, *columns):
    """The columns, then the start and end in microseconds from the first step's start."""
    edges = [f"({edge} - {FIRST_STEP}) / 1000.0" for edge in ("start_ns", "end_ns")]
    sql = f"SELECT {', '.join([*columns, *edges])} FROM (SELECT * FROM {source}) WHERE start_ns < {FIRST_STEP + 9 * MS}"
    return rows(database, f"{sql} ORDER BY start_ns, 1")


def warnings(database):
    return dict(rows(database, "SELECT code, sum(count) FROM diagnostics WHERE severity = 'warning' GROUP BY code"))
