"""The report as a reader meets it. Opening a page is the costly part, so the tests share a few."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

import msprof_py
from msprof_py.exporters.html import write_page
from msprof_py.present.charts import Axis, bars
from msprof_py.present.document import Chapter, Document, Table, section
from msprof_py.present.html import as_cell
from msprof_py.units import duration, whole
from tests import browser as pointer
from tests.browser import chromium, of_timeline, until, watched
from tests.exporters.pages import HOSTILE, LONG_NAME, write_job
from tests.support import CORPUS, needs_corpus, rows

pytestmark = pytest.mark.heavy
DRAWN = "() => [...document.querySelectorAll('figure')].every(figure => figure.plot)"
PLACE = """(figure, [x, y]) => {
    const view = Bokeh.index.find_one(figure.plot), { left, top } = view.canvas_view.el.getBoundingClientRect();
    return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(y)];
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextmanager
def opened(browser, path, **options):
    """Offline. The page must draw every chart, with no console message and no request but for itself."""
    with watched(browser, path.as_uri(), offline=True, **options) as page:
        page.wait_for_function(DRAWN, polling=100)
        assert "could not be worked out" not in page.inner_text("body")
        yield page
        assert len(page.requests) == 1


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = write_job(tmp_path_factory.mktemp("job"), names=("gemm", LONG_NAME, HOSTILE, "aten::a_rather_long_name"))
    database = msprof_py.batch(folder, workers=1).database
    # Each rank sends 1 GB to the next, rank 1 slowly, and 12 bytes to the next and to the one before.
    links = [(rank, (rank + 1) % 4, 10**9, 2 if rank == 1 else 20, rank == 1) for rank in range(4)]
    links += [(rank, (rank + step) % 4, 12, 0.001, False) for rank in range(4) for step in (1, -1)]
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.executemany(
            """INSERT INTO links (job_id, src_rank, dst_rank, transport, transfers, bytes, duration_ns, bandwidth_gbps,
               typical_gbps, slow) VALUES (1, ?, ?, 'HCCS', 1, ?, 1000, ?, 20, ?)""",
            links,
        )
    return msprof_py.report(folder)


@pytest.fixture(scope="module")
def page(browser, report):
    with opened(browser, report, viewport={"width": 1200, "height": 900}) as shown:
        yield shown


@pytest.fixture(scope="module")
def phone(browser, report):
    options = {"viewport": {"width": 500, "height": 900}, "has_touch": True, "color_scheme": "dark"}
    with opened(browser, report, **options) as shown:
        yield shown


def place(page, name, x, y):
    """Where a point of a section's chart is in the window, once it has been scrolled into view."""
    page.locator(f"#{name} .plot").scroll_into_view_if_needed()
    return page.locator(f"#{name} figure").evaluate(PLACE, [x, y])


def of_plot(page, name, expression):
    return page.locator(f"#{name} figure").evaluate(f"({{ plot }}) => {expression}")


def marks(page, name):
    columns = of_plot(page, name, "plot.document.get_model_by_name('marks').data")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def table(page, name):
    headings = page.locator(f"#{name} th").all_inner_texts()
    cells = page.locator(f"#{name} tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText))")
    return [dict(zip(headings, row, strict=True)) for row in cells]


def test_the_first_screen_has_the_step_and_findings_that_open_and_lead_on(page):
    assert page.inner_text("#step h2").startswith("A step takes 1.62 ms")
    finding = page.locator(".finding[data-code=straggler]")
    assert finding.bounding_box()["y"] < 600 and "Rank 2" in finding.inner_text() and "Try:" not in finding.inner_text()
    finding.locator("summary").click()
    assert "Try:" in finding.inner_text()
    finding.locator("a[data-ranks]").click()
    assert page.locator(":target tr.meant td").first.inner_text() == "2"
    finding.locator("a[data-show]").click()
    until(page, "timeline.range")
    assert page.locator(":target").get_attribute("id") == "timeline"


def test_tables_and_peaks_speak_for_every_rank(page):
    gemm = next(row for row in table(page, "operators") if row["operator"] == "gemm")
    # Five steps and one of six times their length, in which gemm is one kernel of four.
    assert [gemm[name] for name in ("least", "mean", "most", "on rank")] == ["2.75 ms", "3.09 ms", "4.12 ms", "2"]
    assert "rank 3: 70.0 GB" in page.inner_text("#memory h2") and "lowest peak is 10.0 GB" in page.inner_text("#memory")
    assert [row["rank"] for row in table(page, "ranks")] == ["2", "0", "1", "3"]
    assert not {"waiting", "waited"} & set(page.locator("th").all_inner_texts())


def test_the_slow_step_is_named_and_a_click_shows_it(page):
    assert "Step 5 takes 9.12 ms, 5.6 times as long" in page.inner_text("#breakdown")
    shown = page.locator("#breakdown figcaption a")
    for _ in range(2):  # the second click is on the same bar
        page.mouse.click(*place(page, "breakdown", 4, 3))
        expect(page.locator("#timeline option:checked")).to_have_text("Step 5: 9.12 ms, slowest")
        until(page, "timeline.to - timeline.from > 9e6")
        expect(shown).to_be_visible()
        page.mouse.click(*place(page, "heat-map", 1, 3))
        expect(page.locator("#timeline option:checked")).to_contain_text("Step 2:")
        expect(shown).to_be_hidden()


def test_the_timeline_zooms_pans_folds_and_reads_out(page):
    def shown():
        return of_timeline(page, "[timeline.from, timeline.to]")

    page.click("[data-action=all]")
    whole_step, kernel = shown(), pointer.bars(page, "/stream", "gemm")[0]
    pointer.click(page, kernel)
    expect(page.locator("#timeline figcaption")).to_contain_text("gemm")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -400)
    page.keyboard.up("Control")
    until(page, f"timeline.from > {whole_step[0]}")
    zoomed = shown()
    pointer.drag(page, (kernel["x"], kernel["y"]), (kernel["x"] - 80, kernel["y"]))
    assert zoomed[1] < whole_step[1] and shown()[0] > zoomed[0]
    for button in (*page.locator(".tools button").all(), *[page.locator("[data-action=out]")] * 12):
        button.click()
    page.locator(".timeline").press("0")
    assert shown() == whole_step and len(of_timeline(page, "timeline.marks")) == 1
    page.click(".labels [data-key='0/steps'] button >> nth=0")
    assert not pointer.bars(page, "0/stream")


def test_the_heat_map_says_what_its_colours_mean_and_its_readout_follows_the_measure(page):
    page.mouse.click(*place(page, "heat-map", 0, 2))
    for measure, figure, strongest, meaning in (
        ("Compute", "1.50 ms", {2}, "computed for longer"),
        ("Waited for peers", "0 ns", {0, 1, 3}, "A pale rank need not be slow"),
    ):
        page.select_option("#heat-map select", measure)
        expect(page.locator("#heat-map output")).to_have_text(f"Rank 2, step 1, {measure.lower()}: {figure}")
        assert {round(mark["low"] + 0.5) for mark in marks(page, "heat-map") if mark["strength"] == 1} == strongest
        assert meaning in page.inner_text("#heat-map")


def test_only_the_slow_link_stands_out(page):
    assert len(marks(page, "links")) == 8
    strong = [mark["tip"] for mark in marks(page, "links") if mark["strength"] > 0.5]
    assert strong == ["Rank 1 to rank 2, HCCS: 1.0 GB at 2.0 GB/s, where similar links reach 20.0 GB/s"]


def test_a_long_name_opens_by_keyboard_and_is_copied_whole(page):
    cell = page.locator("#operators details", has_text="needle")
    assert cell.inner_text().startswith("wrapper<functor, ") and len(cell.inner_text()) <= 80
    assert cell.locator("summary").evaluate("summary => getComputedStyle(summary).listStyleType") == "disclosure-closed"
    cell.locator("summary").press("Enter")
    assert cell.locator("code").inner_text() == LONG_NAME
    page.evaluate("document.oncopy = () => { window.copied = String(getSelection()); }")
    cell.locator("button").press("Enter")
    assert page.evaluate("window.copied") == LONG_NAME


def test_charts_take_the_keyboard(page):
    chart, readout = page.locator("#breakdown .plot"), page.locator("#breakdown output")
    page.mouse.click(*place(page, "breakdown", 0, 0.3))
    expect(readout).to_contain_text("Step 1, compute: 1.12 ms")
    assert chart.get_attribute("tabindex") == "0"
    chart.press("ArrowRight")
    expect(readout).to_contain_text("Step 2, compute")
    chart.press("ArrowUp")
    expect(readout).to_contain_text("Step 2, exposed communication")


def test_names_stay_text(page):
    page.click("[data-action=all]")
    bar = pointer.bars(page, "/stream", HOSTILE[:60])[0]
    page.mouse.move(bar["x"], bar["y"])
    expect(page.locator(".tip")).to_contain_text(HOSTILE[:60])
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
    assert HOSTILE in page.locator("#operators code").all_text_contents()


def test_print_keeps_the_charts_within_the_paper(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    widths = page.locator(".plot").evaluate_all("plots => plots.map(plot => plot.getBoundingClientRect().width)")
    page.emulate_media(media="screen")
    assert len(widths) >= 3 and max(widths) < 650  # A4 has about 720 pixels between its margins


def test_a_narrow_dark_window_with_touch(phone):
    assert phone.evaluate("document.documentElement.scrollWidth") <= 500
    name = phone.locator("#operators td", has_text="aten::a_rather_long_name")
    assert name.evaluate("cell => cell.scrollWidth <= cell.clientWidth && cell.clientWidth > 150")
    style = phone.evaluate(
        "(({ color, backgroundColor }) => [color, backgroundColor])(getComputedStyle(document.body))"
    )
    text, paper = (int(colour[4:].split(",")[0]) for colour in style)
    assert text > 200 and paper < 40
    phone.touchscreen.tap(*place(phone, "heat-map", 4, 2))
    expect(phone.locator("#heat-map output")).to_contain_text("Rank 2, step 5")


def test_sorting_and_searching_a_table_that_is_too_long_for_the_page(browser, tmp_path):
    # The operator with the most calls is among the last by total time.
    found = [(f"op{at}", 10**6 if at == 2900 else at % 97, 10**9 - 30_000 * at) for at in range(3000)]
    found[5] = (LONG_NAME, *found[5][1:])
    blocks = Table({"name": None, "count": whole, "total": duration}, found)
    chart = bars(HOSTILE, Axis(labels=["$$x$$", r"\(y\)"]), Axis("$$z$$"), {HOSTILE: [1, 2]}, horizontal=True)
    document = Document(HOSTILE, [Chapter("", sections=[section("long", "Long", blocks, chart)])])
    with opened(browser, write_page(document, tmp_path / "long.html")) as page:
        names = page.locator("#long tr:not([hidden]) > td:first-child")
        assert "Of 3,000 rows" in page.inner_text("#long label")
        assert names.nth(11).is_visible() and not names.nth(12).is_visible()
        assert page.inner_text("h1") == HOSTILE.strip()
        for column, first in ((2, "op2900"), (3, "op0"), (3, "op2999")):
            page.click(f"#long th:nth-child({column}) button")
            assert page.inner_text("#long td") == first
        page.fill("#long [type=search]", "OP290")
        assert "op2900" in names.all_inner_texts() and names.count() < 12
        page.fill("#long [type=search]", "wrapper<functor,")  # as on the screen, where the namespaces are left out
        page.emulate_media(media="print")
        assert names.count() == 1 and "1 of" in page.inner_text("#long .search")


def test_the_list_of_jobs_has_links_and_says_which_lack_the_steps(browser, tmp_path):
    write_job(tmp_path / "long", world=1)
    write_job(tmp_path / "short", world=1, steps=(1, 2))
    msprof_py.batch(tmp_path, workers=1)
    with opened(browser, msprof_py.report(tmp_path, steps="6")) as page:
        assert "Nothing of steps 6 is in 1 job" in page.inner_text("#jobs-0")
        page.click("#jobs-0 a:text('short')")
        assert "None of the chosen steps is in this job" in page.inner_text(":target")
        assert "12 device tasks" not in page.inner_text("#chapter-1 .facts")


def test_a_cell_leaves_the_notebook_alone(browser):
    cell = as_cell(Document("", [Chapter("Run", sections=[section("t", "T", Table({"name": None}, [[HOSTILE]]))])]))
    assert "<script" not in cell and " id=" not in cell and len(cell) < 20_000
    page, styles = browser.new_page(offline=True), []
    for html in ("", cell):
        page.set_content(f"<div id='own'><h1>A</h1><p><a href='#'>B</a></p><table><tr><td>C</table></div>{html}")
        styles.append(
            page.locator("body, #own *").evaluate_all(
                "all => all.map(getComputedStyle).map(s => [s.font, s.color, s.margin, s.padding, s.background])"
            )
        )
    assert styles[0] == styles[1] and page.locator("img").count() == 0
    page.close()


@needs_corpus
def test_the_collectives_of_eight_ranks_are_the_sums_over_them(browser, tmp_path):
    msprof_py.batch(CORPUS / "kineto" / "param-dlrm-8rank", tmp_path, workers=1)
    sql, sums = "SELECT op_type, count(*), sum(duration_ns), sum(exposed_ns) FROM collectives GROUP BY 1", {}
    databases = list(tmp_path.rglob("*msprof-py.db"))
    for op_type, *figures in (row for database in databases for row in rows(database, sql)):
        sums[op_type] = [a + b for a, b in zip(sums.get(op_type, [0] * 3), figures, strict=True)]
    with opened(browser, msprof_py.report(tmp_path)) as page:
        shown = [[row[name] for name in ("type", "calls", "total", "exposed")] for row in table(page, "collectives")]
    assert len(databases) == 8 and [row[3] for row in shown] == ["37.25 ms", "9.64 ms"]
    assert sorted(shown) == sorted([name, str(count), *map(duration, times)] for name, (count, *times) in sums.items())
