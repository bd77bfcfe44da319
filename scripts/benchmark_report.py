#!/usr/bin/env python3
"""How long a report takes to write and to open, and how large it is. Needs Playwright, and chromium on PATH."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

DRAWN = "() => [...document.querySelectorAll('figure')].every(figure => figure.plot)"


def write(target: str, page: Path) -> str:
    child = subprocess.Popen(
        [sys.executable, "-m", "msprof_py", "report", target, "-o", page], stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"no report of {target}")
    return f"written in {used.ru_utime + used.ru_stime:.1f} CPU s and {used.ru_maxrss / 1000:.0f} MB"


def opening(browser: Browser, path: Path) -> tuple[float, float]:
    """Seconds until every chart is drawn: by the clock, and of CPU time in the page's own thread."""
    page = browser.new_page(offline=True)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    start = time.monotonic()
    page.goto(path.as_uri())
    page.wait_for_function(DRAWN, polling=50, timeout=0)
    elapsed = time.monotonic() - start
    metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    page.close()
    return elapsed, metrics["TaskDuration"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", help="profiles that have been parsed, or their databases")
    targets = parser.parse_args().targets
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser, page = playwright.chromium.launch(executable_path=shutil.which("chromium")), Path(scratch, "r.html")
        for target in targets:
            written, (elapsed, busy) = write(target, page), min(opening(browser, page) for _ in range(3))
            print(
                f"{target}: {page.stat().st_size / 1e6:.1f} MB, {written}; opens in {elapsed:.1f} s ({busy:.1f} CPU s)"
            )


if __name__ == "__main__":
    main()
