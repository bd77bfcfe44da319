"""Headless Chromium, and the timeline as a reader's pointer meets it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_TIMELINE = "document.querySelector('.timeline').timeline"
_BARS = """([timeline, pattern]) => timeline.rows().filter((row) => row.key.match(pattern)).flatMap((row) => {
    const drawing = timeline.drawings[row.key], { left, top } = timeline.canvas.getBoundingClientRect();
    return (drawing?.lanes ?? []).slice(0, row.lanes).flatMap((bars, lane) => bars.start.map((start, at) => ({
        key: row.key, start, length: bars.length[at], count: bars.count[at], name: drawing.names[bars.name[at]][0],
        x: left + timeline.xOf(start + bars.length[at] / 2), y: top + row.y + 10 + 17 * lane,
    }))).filter((bar) => bar.x > left && bar.x < left + timeline.width);
})"""


@contextmanager
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET, "--no-first-run", "--disable-gpu"])


@contextmanager
def watched(browser, address, **options):
    """A page that must print nothing on its console. Its `requests` are the addresses that it asked for."""
    page, messages = browser.new_page(**options), []
    page.requests = []
    page.on("console", lambda message: "status of 400" in message.text or messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(error.stack or str(error)))
    page.on("request", lambda request: page.requests.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert not messages, messages


def of_timeline(page, expression):
    return page.evaluate(f"((timeline) => {expression})({_TIMELINE})")


def until(page, condition):
    page.wait_for_function(f"() => ((timeline) => timeline && ({condition}))({_TIMELINE})", polling=30)


def bars(page, pattern, name=""):
    """Those in sight on the tracks whose keys match, the longest first, with their places in the window."""
    page.locator(".timeline").scroll_into_view_if_needed()
    until(page, "Object.keys(timeline.drawings).length && timeline.element.ariaBusy !== 'true'")
    found = page.evaluate(f"(pattern) => ({_BARS})([{_TIMELINE}, pattern])", pattern)
    return sorted((bar for bar in found if name in bar["name"]), key=lambda bar: (bar["count"] > 1, -bar["length"]))


def click(page, bar):
    page.mouse.click(bar["x"], bar["y"])


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()
