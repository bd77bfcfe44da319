"""What the report holds, read from its file. test_report_in_browser.py has what needs a browser."""

import random
import re
import shutil
import sqlite3
from contextlib import closing
from html import unescape

import pytest

import msprof_py
from msprof_py.exporters import report
from msprof_py.exporters.report import resources as report_resources
from msprof_py.exporters.report import timeline as report_timeline
from msprof_py.present.charts import Axis, Series, bars, lines
from msprof_py.present.document import Chapter, Document, Section
from msprof_py.present.html import as_cell
from msprof_py.store.schema import analysed, resources
from tests.exporters.pages import scenes, section, sections, views, write_job
from tests.history.nights import write_night
from tests.planted_run import at, planted_run
from tests.support import CORPUS, needs_corpus, plant_ops, plant_tasks, planted_database, run

pytestmark = pytest.mark.heavy

FAILED = "could not be worked out"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = write_job(tmp_path_factory.mktemp("job"))
    msprof_py.batch(folder, workers=1)
    return folder


def times(tracks, name):
    return [(start, start + length) for bars in tracks.values() for own, start, length, *_ in bars if own == name]


def test_the_charts_hold_the_planted_figures(tmp_path):
    path = msprof_py.report(planted_run(tmp_path / "run.db", first_matmul=900, matmul=450), steps="2-")
    tips = [mark["tip"] for mark in views(path, "breakdown")[""] if mark["step"] == "3"]
    parts = {"compute": 600, "exposed communication": 200, "idle": 250}
    assert tips == [f"Step 3, {name}: {time}.00 us of 1.05 ms" for name, time in parts.items()]
    steps = scenes(path)
    assert len(steps) == 3 and "memory" not in sections(path)
    tracks = next(tracks for name, tracks in steps.items() if name.startswith("Step 3"))
    del tracks["path"]
    [(start, end)], [reducing] = times(tracks, "net/MatMul"), times(tracks, "allReduce")
    assert (end - start, *(edge - start for edge in reducing)) == (450_000, 350_000, 650_000)


def test_the_critical_path_runs_through_the_slow_rank(job, tmp_path):
    tracks = next(iter(scenes(msprof_py.report(job, tmp_path / "job.html")).values()))
    assert [end - start for start, end in times(tracks, "rank 2: gemm")] == pytest.approx([1_500_000], 0.01)
    assert [key for key in tracks if key.startswith("under") and "stream" in key] == ["under 2/stream 0.7"]


def test_what_does_not_fit_is_named_and_the_page_holds_no_path(job, tmp_path, monkeypatch):
    monkeypatch.setattr(report_timeline, "_MOST_STEPS", 2)
    monkeypatch.setattr(report_timeline, "MOST_RANKS", 2)
    path = msprof_py.report(job, tmp_path / "job.html")
    assert [name.split(", ")[1] for name in scenes(path)] == ["typical", "slowest"]
    assert "2 of 6 steps fit" in section(path, "timeline")
    cells = {mark["tip"].split(", c")[0]: mark["more"] for mark in views(path, "heat-map")["Compute"]}
    assert cells["Rank 2, step 5"] == "" and cells["Rank 3, step 5"].startswith("Rank 3 is not in")
    assert cells["Rank 3, step 6"].endswith(f"msprof-py view {job.name}") and str(job.parent) not in path.read_text()


def test_a_crowded_step_keeps_its_long_tasks_and_all_its_busy_time(tmp_path, monkeypatch):
    def plant(out):
        plant_tasks(out, "compute", [(100 * n, 100 * n + 50) for n in range(5000)])
        plant_tasks(out, "compute", [(500_000, 600_000)], name="long")

    monkeypatch.setattr(report_timeline, "_BARS_IN_STEP", 400)
    [tracks] = scenes(msprof_py.report(planted_database(tmp_path / "run.db", plant))).values()
    stream = tracks["0/stream 0.0"]
    assert len(stream) <= 400 and ("long", 500_000, 100_000, 1, 100_000) in stream
    assert sum(busy for *_, busy in stream) == 350_000


def test_a_brief_memory_peak_survives_the_thinning(tmp_path):
    def samples(out):
        sizes = [9 * 10**6 if index == 12_345 else 10**6 + index for index in range(20_000)]
        out.write(
            resources.memory, device_id=0, kind="allocated", time_ns=[at(50 + n) for n in range(20_000)], bytes=sizes
        )

    database = planted_run(tmp_path / "run.db", more=samples)
    with msprof_py.open(database) as result:
        chart, _ = report_resources.memory(result.jobs[0], msprof_py.summary(database).jobs[0])
    [curve], peak = chart.lines, ((10 + 50 + 12_345) * 1000, 9 * 10**6)
    assert peak in zip(curve.x, curve.y, strict=True) and len(curve.x) < 2600
    assert (*chart.views[0].marks["x"], *chart.views[0].marks["y"]) == peak


def test_sections_with_no_data_are_left_out(tmp_path):
    database = planted_database(tmp_path / "run.db", lambda out: plant_tasks(out, "compute", [(0, 10), (20, 30)]))
    assert sections(msprof_py.report(database)) == ["step", "findings", "timeline", "operators", "diagnostics"]
    empty = msprof_py.report(planted_database(tmp_path / "empty.db", lambda out: None))
    assert "holds no work" in section(empty, "step") and empty.stat().st_size < 50_000


def test_a_part_that_fails_leaves_a_sentence(tmp_path, monkeypatch):
    monkeypatch.setattr(report_timeline, "JobTracks", lambda *_: 1 / 0)
    path = msprof_py.report(planted_run(tmp_path / "run.db"))
    assert f"{FAILED}: division by zero" in section(path, "timeline") and "MatMul" in section(path, "operators")


def test_1024_ranks_of_300_steps_stay_small_and_keep_the_slow_rank(job, tmp_path):
    shutil.copy(job / "cluster.db", tmp_path)
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {})"
    per_rank = ("ranks", "rank_breakdown", "step_breakdown", "period_breakdown")
    with closing(sqlite3.connect(tmp_path / "cluster.db")) as connection, connection:
        for table, key, count, chosen in (
            ("period_breakdown", "index_id", 294, "index_id = 6"),
            *((table, "rank_id", 1020, "rank_id = 3") for table in per_rank),
        ):
            names = (
                f"{key} + i + 1" if row[1] == key else row[1]
                for row in connection.execute(f"PRAGMA table_info({table})")
            )
            connection.execute(
                f"{numbers.format(count)} INSERT INTO {table} SELECT {', '.join(names)} FROM {table}, n WHERE {chosen}"
            )
    path = msprof_py.report(tmp_path / "cluster.db")
    assert path.stat().st_size < 4 * 10**6 and FAILED not in path.read_text()
    compute = views(path, "heat-map")["Compute"]
    assert len(compute) == 64 * 100
    assert max(compute, key=lambda mark: mark["strength"])["tip"] == "Rank 2, step 5, compute: 9.00 ms"
    assert len({mark["strength"] for mark in views(path, "heat-map")["Exposed communication"][:6400:100]}) > 1
    assert section(path, "ranks").count("<tr>") == 1 + 1024 + 1
    assert "rank_database_missing" in section(path, "diagnostics")


def test_the_tables_of_a_large_job_cover_a_sample_and_say_so(job, tmp_path, monkeypatch):
    monkeypatch.setattr("msprof_py.analyses.summary._MOST_RANKS_READ", 2)
    assert "These figures cover 2 of the " in msprof_py.report(job, tmp_path / "all.html").read_text()
    assert "These figures cover" not in msprof_py.report(job, tmp_path / "two.html", ranks="0-1").read_text()


def test_of_many_jobs_the_latest_has_its_trend_and_every_one_a_link(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "JOBS_IN_FULL", 1)
    for night, scale in enumerate((1, 1.1, 2)):  # the longer its kernels, the smaller a job's idle share
        write_night(tmp_path / f"night{night}", night, scale=scale)
    msprof_py.batch(tmp_path, workers=1)
    path = msprof_py.report(tmp_path)
    assert [name for name in sections(path) if name.startswith("timeline")] == ["timeline-1", "timeline-3"]
    assert "2 earlier jobs" in section(path, "trend-3") and "--job 2" in section(path, "rest-2")
    assert '<a href="#chapter-2">night1</a>' in section(path, "jobs-0")


def test_the_first_screen_has_the_verdict_of_every_series(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "JOBS_IN_FULL", 1)
    for night in range(6):
        write_night(tmp_path / f"train/night{night}", night, scale=2 if night == 5 else 1)
        write_night(tmp_path / f"serve/night{night}", night + 0.5, kernels={"decode": 50})
    msprof_py.batch(tmp_path, workers=1)
    path = msprof_py.report(tmp_path)
    first = section(path, sections(path)[0])
    assert "train/night5" in first and "<td>slower</td>" in first and "<td>unchanged</td>" in first
    assert f"timeline-{re.search(r'chapter-(.*?).>', first)[1]}" in sections(path)
    assert "began (UTC)" in section(path, "jobs-0") and path.read_text().count('<a href="#chapter-0">') == 12


def test_a_failed_project_is_named(tmp_path):
    write_job(tmp_path / "good", world=1, steps=[1])
    (tmp_path / "bad" / "PROF_1" / "host" / "data").mkdir(parents=True)
    (tmp_path / "bad" / "PROF_1" / "host" / "info.json").write_text("{")
    msprof_py.batch(tmp_path, workers=1)
    assert "info.json" in msprof_py.report(tmp_path).read_text().partition("Left out</h2>")[2]


def test_the_command_and_its_refusals(job, tmp_path):
    database = planted_run(tmp_path / "run.db")
    assert run("report", database).stdout == f"Wrote {tmp_path / 'run.html'}\n"
    for target, output in ((database, database), (job, job / "trace0.json")):
        with pytest.raises(msprof_py.UsageError, match="is the input itself"):
            msprof_py.report(target, output)
    with pytest.raises(msprof_py.UsageError, match="no step in 7"):
        msprof_py.report(database, tmp_path / "none.html", steps=7)
    assert not (tmp_path / "none.html").exists()


def test_bars_stack_on_both_sides_of_zero_and_lines_skip_what_is_not_known():
    marks = bars("", Axis(labels=["a", "b"]), Axis(), {"x": [2, -1], "y": [3, None], "z": [-4, -2]}).views[0].marks
    assert list(zip(marks["low"], marks["high"], strict=True)) == [(0, 2), (-1, 0), (2, 5), (-4, 0), (-3, -1)]
    chart = lines("", Axis(), Axis(log=True), [Series("s", [1, 2, 3, 4], [1, None, 0, 5])])
    assert (chart.lines[0].x, chart.lines[0].y) == ([1, 4], [1, 5])
    assert bars("", Axis(), Axis(), {}) is None and lines("", Axis(), Axis(), [Series("s", [1], [None])]) is None
    cell = as_cell(Document("", [Chapter("", sections=[Section("s", "", [chart])])]))
    assert cell.startswith('<iframe sandbox="allow-scripts"') and "<figure" in unescape(cell) and "<figure" not in cell


def test_the_roofline_of_a_real_capture(mended, tmp_path):
    path = msprof_py.report(mended("precision", "after"), tmp_path / "page.html")
    assert "MFU is" in section(path, "step") and "bf16 peak: 989 TFLOPS" in section(path, "roofline")
    [dots] = views(path, "roofline").values()
    assert 400 < max(dots, key=lambda dot: dot["size"])["y"] < 989


@needs_corpus
def test_an_ascend_cluster_has_every_section(tmp_path):
    msprof_py.batch(CORPUS / "cluster-910b" / "train-4rank", tmp_path, workers=1)
    path = msprof_py.report(tmp_path)
    wanted = {"breakdown", "heat-map", "timeline", "ranks", "operators", "collectives", "roofline", "links"}
    assert wanted <= set(sections(path)) and FAILED not in path.read_text()
    cells = {(round(mark["low"] + 0.5), round(mark["left"] + 0.5)) for mark in views(path, "links")["Size"]}
    assert cells == {(a, b) for a in range(4) for b in range(4) if a != b}
    assert "links" in sections(msprof_py.report(min(tmp_path.rglob("msprof-py.db"))))


@pytest.mark.parametrize("seed", range(6))
def test_odd_captures_give_a_report_and_no_change_from_themselves(tmp_path, seed):
    chance = random.Random(seed)

    def intervals():
        return [(start := chance.randrange(50), start + chance.choice([0, 1, 30])) for _ in range(chance.randrange(4))]

    def plant(out):
        plant_tasks(out, "compute", [(60, 70)], device_id=5)
        for device_id in range(chance.randrange(3)):
            plant_tasks(out, chance.choice(["compute", "memory", "other"]), intervals(), device_id=device_id)
            plant_ops(out, intervals(), device_id=device_id)
            for index_id, (start, end) in enumerate(intervals()):
                ids = {"device_id": device_id, "model_id": chance.randrange(2), "index_id": index_id}
                out.write(analysed.iterations, kind="model", **ids, start_ns=start, end_ns=end)

    database = planted_database(tmp_path / "run.db", plant)
    text = msprof_py.report(database).read_text().partition("<footer")[0]
    assert FAILED not in text and ">nan" not in text and "NaN," not in text and 'id="step"' in text
    assert not msprof_py.diff(database, database, fail_over=0).regression
