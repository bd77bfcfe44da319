"""The steps of an inference engine are compared with those of their own phase."""

import pytest

import msprof_py
from msprof_py import diff
from msprof_py.history import recording
from tests.history.nights import decode, prefill, write_served
from tests.support import rows


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_served(tmp_path_factory.mktemp("served") / "a.json", [prefill(), decode(), decode(), decode()] * 2)


def against(base, tmp_path, steps):
    return diff(base, write_served(tmp_path / "b.json", steps), fail_over=5)


def test_another_mix_and_waiting_for_requests_are_no_change(base, tmp_path):
    found = against(base, tmp_path, [decode(), *[prefill(wait=10**6)] * 5, decode()])
    assert [(row.name, row.change_ns) for row in found.phases] == [("prefill", 0), ("decode", 0)]
    assert (found.verdict, found.operators) == ("unchanged", [])


def test_a_slower_phase_fails_the_gate_though_it_is_rare_and_the_other_gains(base, tmp_path):
    found = against(base, tmp_path, [prefill(30_000), *[decode(500)] * 3] * 2)
    assert (found.regression, found.phase, found.step.percent) == (True, "prefill", 50)
    assert [(row.name, row.change_ns) for row in found.operators] == [("gemm", 10**7)]
    assert [row.verdict for row in found.phases] == ["slower", "faster"] and "a prefill step takes 30" in str(found)


@pytest.mark.parametrize(("length", "fails"), [(38_000, False), (50_000, True)])
def test_more_tokens_excuse_a_longer_step_only_in_proportion(base, tmp_path, length, fails):
    found = against(base, tmp_path, [prefill(length, tokens=8000)] * 2)
    assert (found.regression, "No verdict" in str(found)) == (fails, not fails)
    assert [caveat.code for caveat in found.caveats] == ["different_load", "unmatched_phase"]


def test_runs_with_no_phase_in_common_are_not_judged(tmp_path):
    found = against(write_served(tmp_path / "a.json", [decode()] * 2), tmp_path, [prefill()] * 2)
    assert (found.regression, found.phases) == (False, []) and "no phase in common" in found.caveats[0].text


def test_a_replica_with_other_requests_is_left_out(base, tmp_path):
    for rank, steps in enumerate(([prefill(), decode()], [decode(), prefill()])):
        write_served(tmp_path / f"rank{rank}.json", steps * 2, rank=rank, world=2)
    assert [row.change_ns for row in diff(base, msprof_py.batch(tmp_path, workers=1)).phases] == [0, 0]


def test_each_phase_is_a_series(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_JOBS_ADVISED", 0)
    for night in range(6):
        steps = [prefill(30_000 if night == 5 else 20_000)] * (5 if night == 4 else 1) + [decode()] * 3
        write_served(tmp_path / f"n{night}" / "trace.json", steps, night)
    msprof_py.batch(tmp_path, workers=1)
    assert [one.verdict for one in msprof_py.trend(tmp_path, job="n4").series] == ["unchanged"] * 2
    found = msprof_py.trend(tmp_path, fail_over=5)
    assert [(one.name, one.regression) for one in found.series] == [
        ("n* on 1 rank, prefill", True),
        ("n* on 1 rank, decode", False),
    ]
    write_served(tmp_path / "n5" / "trace.json", [decode()] * 3, 5)
    msprof_py.batch(tmp_path, workers=1)
    assert rows(tmp_path / "history.db", "SELECT phase FROM jobs WHERE name = 'n5'") == [("decode",)]
