import gzip
import json
import subprocess
import sys
from decimal import Decimal

import pytest

import msprof_py
from tests.official_tables import differences
from tests.support import CORPUS, SHARED, diagnostics, needs_corpus, rows

pytestmark = needs_corpus
REAL_DUMPS = sorted(path.name for path in (CORPUS / "ascend").glob("*"))
CLUSTER = CORPUS / "cluster-910b"


def export(dump, folder):
    database = msprof_py.parse(dump, folder / "ours.db").database
    return database, {path.stem: path for path in msprof_py.export(database, "csv", folder / "csv")}


def assert_matches(ours, expected, python_mode=False):
    official = {path.name.partition(".")[0]: path for path in expected.glob("*.csv*")}
    for name, path in official.items():
        assert differences(ours[name], path, python_mode)[:5] == [], name
    return official


def official_overlap(timeline):
    """The totals of the four Overlap Analysis lanes in ns, and how many intervals they have."""
    events = json.loads(gzip.decompress(timeline.read_bytes()), parse_float=Decimal)
    lanes = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")
    spans = [event for event in events if event.get("ph") == "X" and event["name"] in lanes]
    return [int(sum(Decimal(span["dur"]) for span in spans if span["name"] == lane) * 1000) for lane in lanes], len(
        spans
    )


def assert_overlap_matches(database, timeline):
    totals, intervals = official_overlap(timeline)
    [ours] = rows(database, "SELECT compute_ns, communication_ns, exposed_communication_ns, free_ns FROM run_breakdown")
    assert ours == pytest.approx(totals, abs=intervals)  # the timeline rounds each duration down to a nanosecond


@pytest.mark.parametrize("name", REAL_DUMPS)
def test_real_dumps_give_the_official_tables(name, tmp_path):
    expected = CORPUS / "ascend" / name / "expected"
    database, ours = export(next(expected.parent.glob("PROF_*")), tmp_path)
    assert ours.keys() == assert_matches(ours, expected, python_mode=name.startswith("310b")).keys()
    assert ("implausible_counter" in diagnostics(database)) == (name == "910b-eye-2025")
    if name.startswith("910b"):
        assert_overlap_matches(database, expected / "msprof.json.gz")


@pytest.mark.parametrize("rank", range(4))
def test_hccl_training_gives_the_official_tables_and_overlap(rank, tmp_path):
    dump = sorted((CLUSTER / "train-4rank").iterdir())[rank]
    database, ours = export(dump, tmp_path)
    expected = CLUSTER / "train-4rank.expected" / dump.name
    assert ours.keys() == assert_matches(ours, expected).keys()
    assert_overlap_matches(database, expected / "msprof.json.gz")
    assert diagnostics(database).keys() <= {"rate_above_peak"}  # the generator's times do not follow its shapes


def test_wrapped_task_ids_give_the_official_op_summary(tmp_path):
    maker = [sys.executable, SHARED / "tools/make_910b.py", f"@{CLUSTER / 'wrap-1rank.args'}"]
    subprocess.run([*maker, "--out", tmp_path / "dump"], check=True, capture_output=True)
    [dump] = (tmp_path / "dump").iterdir()
    database, ours = export(dump, tmp_path)
    assert assert_matches(ours, CLUSTER / "wrap-1rank.expected" / dump.name)
    assert diagnostics(database).keys() <= {"rate_above_peak"}  # the generator's times do not follow its shapes
