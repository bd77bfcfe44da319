"""The viewer as its user meets it. Any message on the page's console fails a test."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import msprof_py
from tests.browser import bars, chromium, click, drag, of_timeline, until, watched
from tests.exporters.pages import HOSTILE, write_job
from tests.support import CORPUS, copy_of, needs_corpus
from tests.viewer.serving import serving

pytestmark = pytest.mark.heavy
WINDOW = {"width": 1400, "height": 800}
VIEW = "[timeline.from, timeline.to]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextmanager
def viewing(browser, target, **options):
    with serving(target) as address, watched(browser, address, viewport=WINDOW, **options) as page:
        expect(page.locator("#findings .finding").first).to_be_visible()
        yield page
        assert all(request.startswith(address.partition("?")[0]) for request in page.requests)


def test_the_mouse_alone_leads_from_a_finding_to_the_line_that_synchronizes(browser, mended):
    with viewing(browser, mended("sync", "before")) as page:
        page.click(".finding[data-code=host_sync] summary")
        page.click(".finding[data-code=host_sync] a")
        expect(page.locator("#calls")).to_contain_text("aten::item")
        for _ in range(3):
            page.click("[data-action=out]")
        click(page, bars(page, "idle")[0])
        expect(page.locator("#reasons")).to_contain_text("in aten::item at train.py:83 (step), so no work was queued")
        click(page, bars(page, "stream")[0])
        for text in ("forward pass, layer", "% of the peak", "It waited for", "aten::linear"):
            expect(page.locator("aside")).to_contain_text(text)
        assert of_timeline(page, "timeline.selection.launch.track").startswith("thread")
        page.click("#what-if button")
        expect(page.locator("#what-if")).to_contain_text("the typical step would take 18.")
        until(page, "timeline.drawings.path")
        click(page, bars(page, "^path")[0])
        expect(page.locator("#reasons")).to_contain_text("The window holds")


def test_every_control_and_key_and_the_address_that_keeps_them(browser, tmp_path):
    with viewing(browser, write_job(tmp_path, names=("gemm", HOSTILE)), color_scheme="dark") as page:
        start, end = of_timeline(page, VIEW)
        for button, key, width, shift in (
            ("in", "w", 0.6, 0),
            ("out", "s", 1 / 0.6, 0),
            ("left", "a", 1, -0.2),
            ("right", "d", 1, 0.2),
        ):
            for press in (lambda: page.click(f"[data-action={button}]"), lambda: page.keyboard.press(key)):  # noqa: B023
                page.click("[data-action=all]")
                press()
                left, right = of_timeline(page, VIEW)
                found = (right - left) / (end - start), (left + right - start - end) / 2 / (end - start)
                assert found == pytest.approx((width, shift), abs=0.001)
        page.keyboard.press("0")
        kernel = bars(page, "2/stream", "<script>")[0]
        page.mouse.move(kernel["x"], kernel["y"])
        expect(page.locator(".tip")).to_contain_text(HOSTILE[:60])
        click(page, kernel)
        expect(page.locator("#reasons")).to_contain_text("It waited for gemm")
        assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
        page.keyboard.press("m")
        page.click("[data-action=fit]")
        assert of_timeline(page, "timeline.to - timeline.from") == pytest.approx(1.2 * kernel["length"], 0.001)

        page.click(".labels [data-key='3/steps'] button >> nth=0")
        page.click(".labels [data-key='3/stream 0.7'] .pin")
        page.click(".labels [data-key='3/steps'] button >> nth=0")
        page.fill("#search", "gemm")
        page.click("#next")
        expect(page.locator("#hits")).to_have_text("18 hits in the 3 ranks that have been opened")
        expect(page.locator("#selection")).to_contain_text("gemm")
        until(page, "timeline.selection")
        first = of_timeline(page, "timeline.selection.spot")
        page.press("#search", "Enter")
        until(page, f"timeline.selection && timeline.selection.spot.rank !== {first['rank']}")
        page.click("#previous")
        until(
            page,
            f"timeline.selection?.spot.rank === {first['rank']} && location.hash.includes('from=' + "
            f"timeline.from) && location.hash.includes('rank%22%3A{first['rank']}%2C')",
        )
        state = (
            f"[{VIEW}, [...timeline.pins], timeline.marks, timeline.query, timeline.selection?.spot, "
            "timeline.rows().map((row) => row.key)]"
        )
        before = of_timeline(page, state)
        page.reload()
        until(page, "timeline.selection")
        assert of_timeline(page, state) == before and before[1] == ["3/stream 0.7"] and len(before[2]) == 1

        page.check("#clocks input")
        until(page, f"location.hash.includes('clocks=own') && timeline.to - timeline.from === {end - start}")
        step = bars(page, "2/steps")[0]
        drag(page, (step["x"] - 50, step["y"]), (step["x"] + 50, step["y"]))
        expect(page.locator("#reasons")).to_contain_text("--ranks 2 --window")
        ruler = page.locator("canvas").bounding_box()
        drag(page, (step["x"], ruler["y"] + 8), (step["x"] - 100, ruler["y"] + 8))
        assert of_timeline(page, "timeline.from") > start
        page.mouse.wheel(0, -200)
        until(page, f"timeline.to - timeline.from < {end - start}")
        page.mouse.dblclick(*(bars(page, "2/steps")[0][axis] for axis in "xy"))
        assert of_timeline(page, "timeline.to - timeline.from") == pytest.approx(1.2 * step["length"], 0.001)


def test_the_other_pages_and_the_choice_of_a_job(browser, tmp_path):
    write_job(tmp_path / "many")
    write_job(tmp_path / "one", world=1)
    msprof_py.batch(tmp_path, workers=1)
    with viewing(browser, tmp_path) as page:
        for name in page.locator(".viewer > nav a").all_inner_texts()[1:]:
            page.click(f".viewer > nav a:text-is('{name}')")
            page.wait_for_function("() => [...document.querySelectorAll('figure')].every((figure) => figure.plot)")
            expect(page.locator("[aria-current]")).to_have_text(name)
            assert "internal error" not in page.inner_text("body")
        page.fill("textarea", "SELECT count(*) AS ranks FROM ranks")
        page.click("#sql > button")
        expect(page.locator("#sql td")).to_have_text("5")
        page.fill("textarea", "SELECT nothing")
        page.press("textarea", "Control+Enter")
        expect(page.locator("#sql")).to_contain_text("syntax error")
        page.click("nav a:text-is('Advise')")
        page.click(".finding[data-code=straggler] summary")
        page.click(".finding[data-code=straggler] a[data-show]")
        expect(page.locator("#selection")).to_contain_text("on rank 2")
        page.select_option("#job", label="Job 2 (one)")
        until(page, "timeline.ranks.length === 1")


@needs_corpus
def test_a_real_ascend_job_shows_the_member_that_it_waited_for(browser, tmp_path):
    with viewing(browser, copy_of(CORPUS / "ascend-exports/text-level1.tar.gz", tmp_path)) as page:
        click(page, bars(page, "0/group")[1])
        expect(page.locator("#reasons")).to_contain_text("was for member 5 of its group")
        click(page, bars(page, "0/idle")[0])
        expect(page.locator("#reasons")).to_contain_text("The host had not launched the next work")
        page.click(".labels [data-key='0/more'] button")
        assert of_timeline(page, "timeline.layout.scrolling.length") > 100
