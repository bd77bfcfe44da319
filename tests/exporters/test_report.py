import json
import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

import msprof_py
from msprof_py.store.schema import analysed, resources
from tests.cluster.traces import write_job
from tests.planted_run import at, planted_run
from tests.support import CORPUS, needs_corpus, plant_ops, plant_tasks, planted_database, rows, run

CHROMIUM = shutil.which("chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HOSTILE = '</script><script>window.ran = 1</script><img src="data:," onerror="window.ran = 1"><!-- {{ 7 * 7 }} '
COLOURED_SHARE = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) count += Math.abs(data[at] - data[at + 2]) > 40;
    return (4 * count) / data.length;
}"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET, "--no-first-run"])


@pytest.fixture
def show(browser):
    """Opens a report offline. It must draw every chart, with no console message and no request but for itself."""
    page, messages, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(path):
        page.goto(path.as_uri())
        shares = [canvas.evaluate(COLOURED_SHARE) for canvas in page.locator("canvas").all()]
        assert shares and min(shares) > 0.001
        return page

    yield open_report
    page.close()
    assert messages == [] and len(requests) == 1


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_job(folder, slow_rank=2)
    msprof_py.batch(folder, workers=1)
    return folder


def sections(path):
    return re.findall(r'<section id="([^"]+)"', path.read_text())


def chart(path, name):
    return json.loads(re.search(rf'<section id="{name}".*?application/json">(.*?)</script>', path.read_text(), re.S)[1])


def test_a_project_in_the_browser(show, tmp_path):
    page = show(msprof_py.report(planted_run(tmp_path / "run.db")))
    assert page.locator("section").first.get_attribute("id") == "findings"
    assert "Exposed communication takes 20.3%" in page.inner_text("#findings")
    assert page.locator("canvas").count() == 3

    def sorted_by(heading):
        page.locator("#operators th", has_text=heading).click()
        return page.locator("#operators td:first-child").all_inner_texts()

    # As text, 1.60 ms would come before 200.00 us.
    assert sorted_by("Total") == ["MatMul", "Add", "Unique"]
    assert sorted_by("Total") == ["Unique", "Add", "MatMul"]
    assert sorted_by("Operator") == ["Add", "MatMul", "Unique"]


def test_names_stay_text(show, tmp_path):
    database = planted_run(
        tmp_path / "<b>.db", name=HOSTILE.__add__, more=lambda out: out.warn("x", HOSTILE, 1, HOSTILE)
    )
    page = show(msprof_py.report(database))
    assert page.evaluate("window.ran") is None and page.locator("img, b").count() == 0
    assert page.inner_text("#operators td") == HOSTILE + "MatMul"
    assert page.inner_text("h1") == "<b>.db"


def test_a_cluster_in_the_browser(show, job, tmp_path):
    page = show(msprof_py.report(job, tmp_path / "job.html"))
    assert page.inner_text("#findings strong").startswith(
        "Rank 2 on node0 is a straggler: it kept its peers waiting 2.00 ms"
    )
    canvas = page.locator("#heat-map canvas")
    area = canvas.evaluate("canvas => Chart.getChart(canvas).chartArea")
    for layer, figure in (("Waiting that it caused", "2 ms"), ("Compute", "6 ms")):
        page.select_option("#heat-map select", layer)
        canvas.hover(position={"x": area["left"] + len(layer), "y": area["top"] + area["height"] * 2.5 / 4})
        assert page.inner_text("#heat-map output") == f"Rank 2, step 0: {figure}"


def test_the_charts_hold_the_planted_figures(tmp_path):
    path = msprof_py.report(planted_run(tmp_path / "run.db", first_matmul=900, matmul=450), steps="2-")
    assert chart(path, "breakdown")["labels"] == ["2", "3", "4"]
    assert [series["values"] for series in chart(path, "breakdown")["series"]] == [
        [n * 1000] * 3 for n in (600, 200, 200)
    ]
    lanes = {lane["name"]: lane["percent"] for lane in chart(path, "strip")["lanes"]}
    assert lanes["Exposed communication"] == [0] * 450 + [100] * 200 + [0] * 350
    assert "memory" not in sections(path)


def test_a_brief_memory_peak_survives_the_thinning(tmp_path):
    def samples(out):
        sizes = [9 * 10**6 if index == 12_345 else 10**6 + index for index in range(20_000)]
        out.write(
            resources.memory, device_id=0, kind="allocated", time_ns=[at(50 + n) for n in range(20_000)], bytes=sizes
        )

    drawn = chart(msprof_py.report(planted_run(tmp_path / "run.db", more=samples)), "memory")
    [series] = drawn["series"]
    assert drawn["peak"] == [(10 + 50 + 12_345) * 1000, 9 * 10**6]
    assert drawn["peak"] in series["points"] and len(series["points"]) < 1300


def test_sections_with_no_data_are_left_out(tmp_path):
    database = planted_database(tmp_path / "run.db", lambda out: plant_tasks(out, "compute", [(0, 10), (20, 30)]))
    assert sections(msprof_py.report(database)) == ["findings", "breakdown", "strip", "operators", "diagnostics"]
    assert sections(msprof_py.report(planted_database(tmp_path / "empty.db", lambda out: None)))[0] == "empty"


def test_1024_ranks_of_300_steps_stay_small_and_keep_the_slow_rank(show, job, tmp_path):
    shutil.copy(job / "cluster.db", tmp_path)
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {})"
    with closing(sqlite3.connect(tmp_path / "cluster.db")) as connection, connection:
        for table, key, count, chosen in (
            ("step_breakdown", "index_id", 299, "1"),
            *((table, "rank_id", 1020, "rank_id = 3") for table in ("ranks", "rank_breakdown", "step_breakdown")),
        ):
            names = (
                f"{key} + i + 1" if row[1] == key else row[1]
                for row in connection.execute(f"PRAGMA table_info({table})")
            )
            connection.execute(
                f"{numbers.format(count)} INSERT INTO {table} SELECT {', '.join(names)} FROM {table}, n WHERE {chosen}"
            )
    path = msprof_py.report(tmp_path)
    assert path.stat().st_size < 3 * 10**6
    heat = chart(path, "heat-map")
    compute = next(layer["values"] for layer in heat["layers"] if layer["name"] == "Compute")
    assert (heat["rows"][0], heat["rows"][-1], len(heat["columns"])) == ("0-7", "1016-1023", 100)
    assert [row[0] for row in compute] == [6 * 10**6] + [4 * 10**6] * 127
    page = show(path)
    assert page.locator("#ranks tbody tr").count() == 1024
    assert "rank_database_missing" in page.inner_text("#diagnostics")


def test_several_jobs_and_a_failed_project(tmp_path):
    write_job(tmp_path / "even", world=2)
    write_job(tmp_path / "slow", world=2, slow_rank=1)
    (tmp_path / "bad" / "PROF_1" / "host" / "data").mkdir(parents=True)
    (tmp_path / "bad" / "PROF_1" / "host" / "info.json").write_text("{")
    msprof_py.batch(tmp_path, workers=1)
    text = msprof_py.report(tmp_path).read_text()
    assert text.index('id="jobs"') < text.index("Rank 1 on node0 is a straggler") < text.index("No rank is a straggler")
    assert "1 project could not be used" in text


def test_the_command_and_its_refusals(job, tmp_path):
    database = planted_run(tmp_path / "run.db")
    assert run("report", database).stdout == f"Wrote {tmp_path / 'run.html'}\n"
    for target, output in ((database, database), (job, job / "trace0.json")):
        with pytest.raises(msprof_py.UsageError, match="is the input itself"):
            msprof_py.report(target, output)
    with pytest.raises(msprof_py.UsageError, match="no step in 7"):
        msprof_py.report(database, tmp_path / "none.html", steps=7)
    assert not (tmp_path / "none.html").exists()


@needs_corpus
def test_an_ascend_cluster_has_every_section(show, tmp_path):
    msprof_py.batch(CORPUS / "cluster-910b" / "train-4rank", tmp_path, workers=1)
    path = msprof_py.report(tmp_path)
    assert {"breakdown", "heat-map", "strip", "ranks", "operators", "collectives", "links"} <= set(sections(path))
    codes = show(path).locator("#findings li").evaluate_all("items => items.map(item => item.dataset.code)")
    assert codes[0] == "straggler" and {"exposed_communication", "idle", "ai_cpu", "memory_bound"} <= set(codes)
    matrix = chart(path, "links")["layers"][0]["values"]
    assert [[cell is None for cell in row] for row in matrix] == [[a == b for a in range(4)] for b in range(4)]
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
    path = msprof_py.report(database)
    bars = chart(path, "breakdown")
    expected = rows(database, "SELECT avg(compute_ns) FROM step_breakdown GROUP BY model_id, index_id")
    assert bars["series"][0]["values"] == [round(mean) for (mean,) in expected]
    assert "NaN" not in path.read_text().partition("<footer>")[0]
    assert not msprof_py.diff(database, database, fail_over=0).regression
