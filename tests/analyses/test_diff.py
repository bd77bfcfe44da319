import json
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest

import msprof_py
from msprof_py import diff
from tests.cluster.traces import write_job
from tests.history.nights import KERNELS, write_night
from tests.planted_run import planted_run
from tests.support import CORPUS, copy_of, needs_corpus, plant_steps, plant_tasks, planted_database, run

pytestmark = pytest.mark.heavy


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
    assert found.collectives == found.host_calls == found.caveats == []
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
    assert (found.step.percent, found.regression) == (20, True)


def test_time_that_steps_share_counts_once(tmp_path):
    def plant(windows):
        return lambda out: (plant_tasks(out, "compute", [(0, 150), (160, 200)]), plant_steps(out, windows))

    apart = planted_database(tmp_path / "a.db", plant([(0, 100), (100, 200)]))
    overlapping = planted_database(tmp_path / "b.db", plant([(0, 170), (100, 200)]))
    for steps, figures in (("1-2", (200, 190, 10)), ("2", (30, 30, 0))):
        [device] = msprof_py.summary(overlapping, steps=steps).jobs[0].detail.devices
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
    notes = " ".join(caveat.text for caveat in diff(tmp_path / "a", base).caveats)
    assert "A has no step marks" in notes and "numbers of devices" in notes and "no device operator in common" in notes
    (tmp_path / "b" / "trace1.json.msprof-py.db").unlink()
    assert "sampled_ranks" in [caveat.code for caveat in diff(tmp_path / "a", tmp_path / "b").caveats]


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


CAUSES = {
    "loader": "data_loader",
    "sync": "host_sync",
    "launches": "launch_bound",
    "copies": "blocking_copies",
    "allocator": "allocator",
    "optimizer": "unfused_optimizer",
    "precision": "full_precision",
    "alignment": "unaligned_shapes",
    "attention": "unfused_attention",
}


@pytest.mark.parametrize(("case", "code"), CAUSES.items())
def test_the_right_cause_comes_first(mended, case, code):
    before, after = mended(case, "before"), mended(case, "after")
    for found, verdict, change in ((diff(before, after), "faster", "went"), (diff(after, before), "slower", "came")):
        assert (found.verdict, found.causes[0].name, found.findings[0].code) == (verdict, code, code)
        assert found.findings[0].change in (change, "shrank" if change == "went" else "grew")
        assert sum(part.change_ns for part in found.breakdown[:3]) == found.step.change_ns


def test_the_loader_is_68_percent_slower_before(mended):
    found = diff(mended("loader", "after"), mended("loader", "before"))
    assert found.step.percent == pytest.approx(68, abs=2) and "The finding data_loader came" in str(found)


@pytest.mark.parametrize(
    ("name", "kernel"), [("encode-halved", "encode"), ("lookup-halved", "lookup"), ("lookup-doubled", "lookup")]
)
def test_a_kernel_that_changed_is_the_cause(mended, name, kernel):
    assert f"{kernel}_kernel" in diff(mended("branches", "before"), mended("branches", name)).causes[0].name


@pytest.mark.parametrize("runs", [("healthy", "before", "after"), ("branches", "before", "before-with-syncs")])
def test_a_repeat_is_no_change(mended, runs):
    case, *names = runs
    for first, second in (names, reversed(names)):
        found = diff(mended(case, first), mended(case, second), fail_over=0)
        assert (found.verdict, found.regression, found.causes, found.findings) == ("unchanged", False, [], [])


def test_shapes_modules_mfu_and_memory_are_compared(mended, base):
    found = diff(mended("precision", "before"), mended("precision", "after"))
    assert found.shapes[0].shape and found.shapes[0].a_mean_ns > 5 * found.shapes[0].b_mean_ns
    assert 0 < found.mfu.a < 1 and 0 < found.mfu.b < 1
    with_stacks = diff(mended("sync", "before"), mended("sync", "after"), top=-1)
    assert with_stacks.modules and not any(" at 0x" in row.name for row in with_stacks.host_calls)
    assert diff(base, base).memory_peak_bytes.b == 5 * 10**6


def test_the_gate_respects_the_spread_between_steps(tmp_path):
    def planted(name, lengths):
        edges = list(pairwise(accumulate([0, *lengths])))
        return planted_database(
            tmp_path / name, lambda out: (plant_tasks(out, "compute", edges), plant_steps(out, edges))
        )

    noisy = [900, 1100, 1000, 850, 1150, 1000]
    found = diff(planted("a.db", noisy), planted("b.db", [time + 80 for time in noisy]), fail_over=5)
    assert (found.step.percent, found.regression, found.caveats[-1].code) == (8, False, "noisy_steps")
    assert "That change is within the noise." in " ".join(str(found).split())


def test_start_up_at_the_edges_of_a_run_without_steps_is_left_out(tmp_path):
    def planted(start_up, kernel):
        def plant(out):
            plant_tasks(out, "other", [(0, 10), (start_up + 900_000, start_up + 900_010)], name="set up")
            for at in range(70):  # with few names, it would be a benchmark of those kernels
                starts = start_up + 1001 * np.arange(10 * at, 10 * at + 10)
                plant_tasks(out, "compute", [(start, start + kernel) for start in starts], name=f"op{at}")

        return planted_database(tmp_path / f"{start_up}.db", plant)

    found = diff(planted(20_000, 1000), planted(80_000, 1001), fail_over=1)
    assert (found.judged.a_ns, found.judged.change_ns, found.verdict, found.regression) == (
        700_699,
        1,
        "unchanged",
        False,
    )
    halves = diff(tmp_path / "20000.db", tmp_path / "80000.db", window=(100_000, 200_100), top=-1)
    assert halves.step.a_ns == pytest.approx(100_100, abs=2) and sum(row.a_count for row in halves.operators) == 101


def test_two_jobs_of_one_root(tmp_path):
    for night, kernels in ((1, KERNELS), (2, KERNELS | {"add": 3000})):
        write_night(tmp_path / "dumps" / f"2026-12-0{night}", night, world=2, kernels=kernels)
    results = Path(msprof_py.batch(tmp_path / "dumps", tmp_path / "results", workers=1)).parent
    by_folder = diff(results / "2026-12-01", results / "2026-12-02")
    assert by_folder == diff(results, job=(1, "2026-12-02")) and by_folder.causes[0].name == "add"
    assert diff(results, job=(1, 2), ranks=1).b.devices == 1
    assert "A holds 2 jobs" in diff(results, results / "2026-12-02").caveats[-1].text
    with pytest.raises(msprof_py.UsageError, match="--job 1 --job 2"):
        diff(results)
    run("diff", results, "--job", 1, "--job", 2, "--output", tmp_path / "diff.html")
    assert "The operator that changed most is add" in (tmp_path / "diff.html").read_text()


@needs_corpus
def test_collectives_of_level_0_match_by_type(tmp_path):
    a, b = (copy_of(CORPUS / f"ascend-exports/db-level{level}.tar.gz", tmp_path) for level in (0, 1))
    found = diff(a, b)
    [change] = found.collectives
    assert (change.a_count, change.b_count) == (4, 4)
    assert change.change_ns == pytest.approx(found.breakdown[1].change_ns, abs=2)
    assert sorted(round(diff(a, b, ranks=rank).collectives[0].change_ns / 1e6) for rank in (0, 1))[-1] == 12
