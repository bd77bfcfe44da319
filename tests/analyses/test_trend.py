import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import msprof_py
from msprof_py.history import database
from msprof_py.history.record import PARTS, Record, SlowRank
from msprof_py.history.series import folder_pattern
from msprof_py.results.per_step import Cost
from tests.history.nights import DAY_US, EPOCH_US, KERNELS, write_night
from tests.support import ROOT, rows, run

REGRESSION_NIGHT, SLOW_HOST_NIGHTS = 10, (3, 6, 7, 12)


@pytest.fixture(scope="module")
def two_weeks(tmp_path_factory):
    """The results of 14 nights, and the trend after each. Only the latest night's dumps are ever kept."""
    folder, chance, trends = tmp_path_factory.mktemp("nights"), random.Random(3), {}
    for night in range(1, 15):
        shutil.rmtree(folder / "dumps", ignore_errors=True)
        kernels = KERNELS | {"softmax": 2500 + 800 * (night >= REGRESSION_NIGHT)}
        planted = {"scale": chance.gauss(1, 0.01), "slow_rank": 1 if night in SLOW_HOST_NIGHTS else None}
        write_night(folder / "dumps" / f"night-{night:02}", night, world=2, kernels=kernels, **planted)
        msprof_py.batch(folder / "dumps", folder / "results", workers=1)
        trends[night] = msprof_py.trend(folder / "results", fail_over=5)
    return folder / "results", trends


@pytest.mark.heavy
def test_the_gate_fails_on_the_right_night_and_the_slow_host_is_named(two_weeks):
    _, trends = two_weeks
    assert [night for night, trend in trends.items() if trend.regression] == [10, 11, 12, 13, 14]
    verdicts = [trends[night].series[0].verdict for night in (4, 5, 6, 10)]
    assert verdicts == ["too_short", "unchanged", "straggler", "slower"]
    assert trends[10].series[0].changes.causes[0].name == "softmax"
    [series], [host] = trends[14].series, trends[14].hosts
    [change] = series.lasting_changes
    assert (len(series.jobs), change.job, change.causes[0].name) == (14, "night-10", "softmax")
    assert change.percent == pytest.approx(8, abs=1.5)
    assert (host.hostname, host.jobs, host.last_job) == ("node1", 4, "night-12")
    assert "too few to judge, so it passes" in str(trends[4]) and "node1 was a straggler in 4 jobs" in str(trends[14])


def test_the_command_fails_the_gate_and_still_writes_its_files(two_weeks, tmp_path):
    results, trends = two_weeks
    files = "--output", tmp_path / "trend.html", "--prometheus", tmp_path / "msprof.prom"
    done = run("trend", results, "--fail-over", 5, "--json", *files, status=4)
    assert "Regression: night-14 is" in done.stderr and json.loads(done.stdout)["regression"]
    assert "The step of each job" in (tmp_path / "trend.html").read_text()
    families = text_string_to_metric_families((tmp_path / "msprof.prom").read_text())
    values = {sample.name: (sample.value, *sample.labels.values()) for one in families for sample in one.samples}
    assert values["msprof_step_seconds"] == (trends[14].series[0].jobs[-1].step_ns / 1e9, "night-* on 2 ranks")
    assert (values["msprof_regression"][0], values["msprof_straggler_jobs"]) == (1, (4, "node1"))


def test_a_job_is_chosen_by_name_by_folder_or_by_number(two_weeks):
    results, trends = two_weeks
    assert msprof_py.trend(results, job="night-10", fail_over=5).series == trends[10].series
    assert msprof_py.trend(results / "night-14").series[0].jobs[-1].name == "night-14"
    assert msprof_py.trend(results / "cluster.db", job="1").series[0].jobs[-1].name == "night-14"
    with pytest.raises(msprof_py.UsageError, match=r"has no job x\. Its latest jobs: night-14"):
        msprof_py.trend(results, job="x")


def test_since_accepts_a_slowdown(two_weeks):
    [series] = msprof_py.trend(two_weeks[0], since="2026-01-11", fail_over=5).series
    assert (len(series.jobs), series.regression) == (5, False)


def test_the_report_gets_the_series_of_its_job(two_weeks):
    with msprof_py.open(two_weeks[0]) as result:
        [section] = msprof_py.trend.analysis.report_sections(result.jobs[0])
        assert section.title == "Trend: this job and 13 earlier jobs"


@pytest.mark.heavy
def test_the_manual_holds_for_cron_and_for_sqlite(two_weeks, tmp_path):
    page = "".join((ROOT / "docs" / name).read_text() for name in ("comparing.md", "guides/nightly.md"))
    for sql in re.findall(r"```sql\n(.*?)```", page, re.DOTALL):
        assert rows(two_weeks[0] / "history.db", sql)
    [line] = re.findall(r"^(?:[\d*]+ ){5}(.*)$", page, re.MULTILINE)
    assert "%" not in line  # cron would cut the line there
    shutil.copytree(two_weeks[0], tmp_path / "results")
    write_night(tmp_path / "dumps/night-15", 15, world=2, scale=1.3)
    (tmp_path / "dumps/night-15/rank9.json").write_text('{"traceEvents": [{"ph": oops')
    line = line.replace("--settle 300", "--settle 0")
    program = tmp_path / "msprof-py"
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -m msprof_py "$@"\n')
    program.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    done = subprocess.run(["sh", "-c", line.replace("/data", str(tmp_path))], env=environment, capture_output=True)
    assert done.returncode == 4 and b"Regression: night-15" in done.stderr and b"rank9.json" in done.stderr


def planted(folder, jobs):
    """A history of made-up records, a day apart. Each job is a folder, its operators' times and other fields."""
    with database.changing(folder / "history.db") as connection:
        for day, (name, times, more) in enumerate(jobs):
            more, step_ns = dict(more), sum(times.values())
            start_ns, calls = (EPOCH_US + more.pop("day", day) * DAY_US) * 1000, more.pop("calls", 1)
            work = [Cost("operator", operator, "", calls, time, time, 0) for operator, time in times.items()]
            fields = {"rank_count": 1, "ranks_read": 1, "world_size": 1, "marked": True, "steps": 6, "spread_ns": 0}
            fields |= dict.fromkeys(("step_ns", "mean_step_ns", "undisturbed_step_ns"), step_ns) | more
            fields["work"] = work + more.get("work", [])
            record = Record(name=name, parts=dict.fromkeys(PARTS, 0) | {"compute": step_ns}, **fields)
            origin = database.Origin(name, start_ns, start_ns, str(day), name, None, None, None)
            database.save(connection, None, record, origin)
    return folder


def members(trend):
    return sorted("".join(job.name[-1] for job in series.jobs) for series in trend.series)


def test_jobs_of_one_workload_form_a_series(tmp_path):
    jobs = [
        ("x/a", KERNELS, {}),
        ("x/b", KERNELS | {"gemm": 12_000, "cast": 900}, {}),
        ("x/c", {"conv": 8000, "add": 1000}, {}),
        ("x/d", KERNELS, {"world_size": 8}),
        ("x/e", KERNELS, {"chip": "Ascend 910B"}),
        ("x/f", KERNELS, {"calls": 2}),
        ("x/g", KERNELS, {}),
    ]
    assert members(found := msprof_py.trend(planted(tmp_path, jobs))) == ["abg", "c", "d", "e", "f"]
    assert "5 series" in str(found)


def test_a_regression_does_not_escape_into_a_new_series(tmp_path):
    asked = {"work": [Cost("framework_operator", "aten::mm", "", 1, 1000, 1000, 0)]}
    good = [(f"n{night}", KERNELS, asked) for night in range(5)]
    renamed, repeated = ("n5", {"other_gemm": 20_000}, asked), ("n5", {"gemm": 20_000, "softmax": 5000}, {"calls": 3})
    for name, last in (("renamed", renamed), ("repeated", repeated)):
        assert msprof_py.trend(planted(tmp_path / name, [*good, last]), fail_over=5).regression


def test_series_by_folder(tmp_path):
    jobs = [("llama/1", KERNELS, {}), ("bert/2", KERNELS, {}), ("llama/3", {"conv": 5}, {"world_size": 2})]
    assert members(msprof_py.trend(planted(tmp_path, jobs), by_folder=True)) == ["13", "2"]


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        ("llama-7b/2026-12-01", "llama-7b/*"),
        ("2026-12-01T02:30:00Z/gpt2", "*/gpt2"),
        ("resnet50_20261201_3ae3a5e", "resnet50_*"),
        ("run12", "run*"),
        ("defaced", "defaced"),
    ],
)
def test_folders_are_named_without_their_dates(folder, pattern):
    assert folder_pattern(folder) == pattern


def nights(folder, *jobs):
    """Each job is its true step, then any straggler's rank and host. That costs 2500 ns, and seems to cost 2700."""

    def night(number, step_ns, *culprit):
        slow = {"stragglers": [SlowRank(*culprit, 30_000, 0.4, "kernels", 2700)]} if culprit else {}
        times = {"step_ns": step_ns + 2500, "mean_step_ns": step_ns + 2500, "undisturbed_step_ns": step_ns - 200}
        return f"n{number}", {"gemm": step_ns}, slow and slow | times

    return planted(folder, [night(number, *job) for number, job in enumerate(jobs)])


def verdicts(history, first, last):
    return [msprof_py.trend(history, job=f"n{night}").series[0].verdict for night in range(first, last + 1)]


WELL = [(10_000,)]


@pytest.mark.parametrize(
    ("culprit", "excused"),
    [(lambda n: (n, "node3"), 2), (lambda n: (0, f"node{n}"), 2), (lambda n: (n, f"node{n}"), 4)],
    ids=["host", "rank", "any"],
)
def test_a_straggler_that_stays_is_a_regression(tmp_path, culprit, excused):
    nights(tmp_path, *WELL * 6, *((10_000, *culprit(night)) for night in range(5)))
    assert verdicts(tmp_path, 6, 10) == ["straggler"] * excused + ["slower"] * (5 - excused)


def test_a_job_with_a_passing_straggler_is_in_neither_baseline_nor_noise(tmp_path):
    bad = [(10_000, rank, f"node{rank}") for rank in range(3)]
    found = msprof_py.trend(nights(tmp_path / "a", *WELL, bad[1], *WELL, bad[1], *WELL, (10_600,)), fail_over=5)
    assert (found.regression, found.series[0].baseline_jobs, found.series[0].noise_ns) == (True, 3, 0)
    assert found.hosts[0].share == 2700 / 12_500
    assert verdicts(nights(tmp_path / "b", *WELL * 6, *bad, *WELL), 8, 9) == ["straggler", "unchanged"]
    assert "all but 1 of the 4 earlier jobs" in str(msprof_py.trend(nights(tmp_path / "c", *WELL, *bad, (20_000,))))


def test_a_straggler_does_not_hide_a_regression_or_its_first_night(tmp_path):
    nights(tmp_path, *WELL * 6, (11_000, 1, "node1"), *[(11_000,)] * 3)
    found = msprof_py.trend(tmp_path, job="n6", fail_over=5)
    assert found.regression and "n6 is at least 8.0% slower" in str(found)
    [change] = msprof_py.trend(tmp_path).series[0].lasting_changes
    assert (change.job, change.jobs, change.after_ns) == ("n6", 4, 11_000)


def test_a_retired_series_stops_failing_the_gate(tmp_path):
    retired = [(f"old/{night}", {"conv": 2000 if night == 5 else 1000}, {}) for night in range(6)]
    for days, fails in (((12, 13), True), ((30,), True), ((30, 31), False)):
        history = planted(tmp_path / str(days), [*retired, *((f"new/{day}", KERNELS, {"day": day}) for day in days)])
        assert msprof_py.trend(history, fail_over=5).regression is fails


def test_a_row_that_a_short_list_left_out_is_not_called_new(tmp_path):
    def night(number, gemm):
        small = {f"op{(at + number) % 45}": 100 - at for at in range(45)}
        return f"n{number}", {"gemm": gemm} | small, {}

    found = msprof_py.trend(planted(tmp_path, [night(0, 50_000)] * 5 + [night(20, 60_000)]), top=-1)
    operators = found.series[0].changes.operators
    assert operators[0].name == "gemm" and all(row.a_count and row.b_count for row in operators)


def test_names_stay_text(tmp_path):
    name = '\x1b[2J<script>"\n'
    found = msprof_py.trend(planted(tmp_path, [(name, {name: 1000}, {})] * 5), prometheus=tmp_path / "a.prom")
    assert "\x1b" not in str(found) and name not in found._repr_html_()
    [first, *_] = text_string_to_metric_families((tmp_path / "a.prom").read_text())
    assert first.samples[0].labels == {"series": f"{name} on 1 rank"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"fail_over": -1}, "--fail-over"), ({"since": "1/12"}, "is not a date"), ({"prometheus": "history.db"}, ".prom")],
)
def test_wrong_usage(tmp_path, options, cause):
    with pytest.raises(msprof_py.UsageError, match=cause):
        msprof_py.trend(planted(tmp_path, []), **options)


def test_a_folder_with_no_history(tmp_path, monkeypatch):
    with pytest.raises(msprof_py.UsageError, match="Run `msprof-py batch`"):
        msprof_py.trend(tmp_path)
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(msprof_py.UsageError, match=r"pip install '\.\[prometheus\]'"):
        msprof_py.trend(planted(tmp_path, []), prometheus=Path(tmp_path, "a.prom"))
