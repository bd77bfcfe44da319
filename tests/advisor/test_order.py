"""The order of the rules is that of one list, and a rule leaves nothing behind for the next examination."""

import msprof_py
from msprof_py.advisor import Case, examine, order


def test_every_rule_of_the_package_is_listed_once():
    listed = [*order.PARTICULAR, *order.GENERAL]
    assert len(listed) == len(set(listed))
    assert [check for check in order.unlisted() if check.__module__.startswith("msprof_py.")] == []


def test_a_second_examination_finds_the_same(mended):
    with msprof_py.open(mended("precision", "before")) as result:
        case = Case(result.jobs[0])
        assert examine(case) == examine(case)


def test_a_finding_points_to_an_instance(mended):
    database = mended("loader", "before")
    instance = msprof_py.advise(database).findings[0].instance
    [span] = msprof_py.query(database, "SELECT * FROM spans WHERE id = ?", [instance.span_id])
    assert "DataLoader" in span["name"] and (span["start_ns"], span["end_ns"]) == (instance.start_ns, instance.end_ns)
