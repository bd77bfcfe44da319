import json

import pytest

import msprof_py
from msprof_py import diff
from tests.cluster.traces import write_job
from tests.planted_run import planted_run
from tests.support import CORPUS, needs_corpus, plant_steps, plant_tasks, planted_database, run


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return planted_run(tmp_path_factory.mktemp("base") / "a.db")


def changes(rows):
    return [(row.name, row.change_ns) for row in rows]


def test_a_planted_slowdown_comes_first_whatever_the_number_of_steps(base, tmp_path):
    found = diff(base, planted_run(tmp_path / "b.db", steps=7, matmul=495))
    assert (found.a.steps, found.b.steps) == (4, 7)
    assert (found.step.a_ns, found.step.b_ns, found.step.percent) == (1_000_000, 1_095_000, 9.5)
    assert [change for change in changes(found.breakdown) if change[1]] == [("compute", 95_000)]
    assert changes(found.operators) == [("MatMul", 95_000)]
    assert (found.operators[0].share, found.operators[0].b_count) == (1, 1)
    assert changes(found.framework_operators) == [("aten::mm", 95_000)]
    assert found.collectives == found.host_calls == found.notes == []
    assert "The operator that changed most is MatMul (+95.00 us)." in str(found)


def test_a_slower_collective_is_found_under_another_spelling(base, tmp_path):
    other = planted_run(tmp_path / "b.db", reduce=350, name=lambda name: name.replace("allReduce", "hcom_all_reduce_"))
    found = diff(base, other)
    assert changes(found.collectives) == [("allReduce", 50_000)]
    assert found.operators == []


def test_a_collective_that_stays_hidden_changes_only_in_total(tmp_path):
    found = diff(*(planted_run(tmp_path / f"{time}.db", reduce=time) for time in (40, 90)))
    [change] = found.collectives
    assert (found.step.change_ns, change.change_ns, change.a_total_ns, change.b_total_ns) == (0, 0, 40_000, 90_000)


def test_names_are_compared_where_one_run_has_no_types(base, tmp_path):
    found = diff(base, planted_run(tmp_path / "b.db", matmul=300, typed=False))
    assert changes(found.operators) == [("net/MatMul", -100_000)]


def test_a_range_of_steps_leaves_out_warm_up(base, tmp_path):
    warm = planted_run(tmp_path / "b.db", first_matmul=4400)
    found = diff(base, warm)
    assert (found.verdict, [caveat.code for caveat in found.caveats]) == ("unchanged", ["uneven_steps"])
    assert [(row.change_ns, row.beyond_noise) for row in found.operators] == [(1_000_000, False)]
    found = diff(base, warm, steps="2-")
    assert (found.step.change_ns, found.operators, found.b.steps) == (0, [], 3)
    with pytest.raises(msprof_py.UsageError, match=r"no step in 9-\. Its steps: 1 to 4"):
        diff(base, warm, steps="9-")


def test_the_gate(base, tmp_path):
    slower = planted_run(tmp_path / "b.db", matmul=495)
    assert [diff(base, slower, fail_over=limit).regression for limit in (9.4, 9.5, None)] == [
        True,
        False,
        False,
    ]
    assert not diff(slower, base, fail_over=0).regression
    assert not diff(base, base, fail_over=0).regression
    for limit in (-1, float("nan")):
        with pytest.raises(msprof_py.UsageError, match="--fail-over"):
            diff(base, slower, fail_over=limit)
    done = run("diff", base, slower, "--fail-over", 5, "--json", status=4)
    assert json.loads(done.stdout)["operators"][0]["name"] == "MatMul"
    assert "Regression: a step changed by +9.50%" in done.stderr


def test_the_gate_sees_a_stall_between_steps(base, tmp_path):
    found = diff(base, planted_run(tmp_path / "b.db", gap=250), fail_over=5)
    assert (found.step.change_ns, found.between_steps.change_ns) == (200_000, 200_000)
    assert (found.slowdown_percent, found.regression) == (20, True)


def test_time_that_steps_share_counts_once(tmp_path):
    def plant(windows):
        return lambda out: (plant_tasks(out, "compute", [(0, 150), (160, 200)]), plant_steps(out, windows))

    apart = planted_database(tmp_path / "a.db", plant([(0, 100), (100, 200)]))
    overlapping = planted_database(tmp_path / "b.db", plant([(0, 170), (100, 200)]))
    for steps, figures in (("1-2", (200, 190, 10)), ("2", (100, 90, 10))):
        [device] = msprof_py.summary(overlapping, steps=steps).devices
        assert (device.span_ns, device.compute_ns, device.free_ns) == figures
    found = diff(apart, overlapping)
    assert (found.step.b_ns, found.breakdown[0].b_ns) == (100, 95)
    assert not any(part.change_ns for part in found.breakdown)


def test_clusters_and_a_cluster_against_a_project(base, tmp_path):
    for name, slow_rank in (("a", None), ("b", 2)):
        write_job(tmp_path / name, slow_rank=slow_rank)
        msprof_py.batch(tmp_path / name, workers=1)
    found = diff(tmp_path / "a", tmp_path / "b")
    assert changes(found.rank_compute) == [("Rank 2", 2_000_000)]
    assert changes(found.operators) == [("gemm", 500_000)]
    assert [change.change_ns for change in found.collectives] == [1_500_000]
    notes = " ".join(diff(tmp_path / "a", base).notes)
    assert "A has no step marks" in notes and "numbers of devices" in notes and "no device operator in common" in notes
    (tmp_path / "b" / "trace1.json.msprof-py.db").unlink()
    with pytest.raises(msprof_py.ProfileError, match=r"trace1\.json\.msprof-py\.db: is missing"):
        diff(tmp_path / "a", tmp_path / "b")


def test_an_empty_capture_is_refused(base, tmp_path):
    with pytest.raises(msprof_py.UsageError, match="nothing to compare"):
        diff(base, planted_database(tmp_path / "empty.db", lambda out: None))


def test_escape_codes_stay_text(base, tmp_path):
    output = run("diff", base, planted_run(tmp_path / "b.db", name=lambda name: f"\x1b[2J{name}")).stdout
    assert "\x1b" not in output and r"\x1b[2JMatMul" in output


@needs_corpus
def test_real_runs(tmp_path):
    a, b = (
        msprof_py.parse(CORPUS / "kineto" / f"hta-diff-{name}" / f"{name}.json.gz", tmp_path / f"{name}.db")
        for name in ("control", "test")
    )
    found = diff(a, b)
    # The median ProfilerStep marks last 76.8 and 114.7 ms. The second run's vary from 82 to 166 ms.
    assert (found.step.a_ns, found.step.b_ns) == pytest.approx((76.8e6, 114.7e6), rel=0.03)
    assert found.verdict == "slower"
    assert found.operators[0].name == "Memcpy DtoD (Device -> Device)"
    assert not any(call.name.startswith("ProfilerStep#") for call in diff(a, b, top=-1).host_calls)
