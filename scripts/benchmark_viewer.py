#!/usr/bin/env python3
"""How soon the viewer draws, how quickly it follows pans and zooms, and its memory. Needs chromium on PATH."""

import argparse
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.browser import chromium, of_timeline, until

MOVE = """async ([start, end, top]) => {
    const timeline = document.querySelector('.timeline').timeline, began = performance.now();
    timeline.scroller.scrollTop = top * timeline.layout.scrollingHeight;
    timeline.show(start, end);
    while (timeline.element.ariaBusy === 'true') await new Promise((next) => setTimeout(next, 1));
    await new Promise(requestAnimationFrame);
    return performance.now() - began;
}"""


def measure(target: str, moves: int) -> str:
    began = time.perf_counter()
    server = subprocess.Popen(
        [sys.executable, "-m", "msprof_py", "view", target, "--no-browser"], stdout=subprocess.PIPE, text=True
    )
    try:
        address, ready = server.stdout.readline().strip(), time.perf_counter() - began
        with chromium() as browser:
            page, chance = browser.new_page(viewport={"width": 1920, "height": 1080}), random.Random(1)
            began = time.perf_counter()
            page.goto(address)
            until(page, "Object.keys(timeline.drawings).length")
            first = time.perf_counter() - began
            (low, high), times = of_timeline(page, "timeline.extent"), []
            for move in range(moves):  # at once, while the server still works out the findings
                width = (high - low) * 10 ** chance.uniform(-6 if move % 2 else -1, 0)
                start = chance.uniform(low, high - width)
                times.append(page.evaluate(MOVE, [start, start + width, chance.random() * (move % 3 == 0)]))
            page.wait_for_selector("#findings section", timeout=0)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
    finally:
        server.terminate()
    return (
        f"{target}: ready in {ready:.1f} s, first picture {first:.2f} s later; a pan or zoom is drawn in "
        f"{np.median(times):.0f} ms, and 95% within {np.quantile(times, 0.95):.0f} ms; {peak / 1000:.0f} MB at the peak"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", help="profiles that have been parsed, or their databases")
    parser.add_argument("--moves", type=int, default=200)
    options = parser.parse_args()
    for target in options.targets:
        print(measure(target, options.moves), flush=True)


if __name__ == "__main__":
    main()
