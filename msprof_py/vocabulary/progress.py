"""How long work tells its progress: to a bar at a terminal, or to whoever listens."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Show = Callable[[int, str], None]
"""Takes how much is done, and a few words on it."""

listeners: list[Callable[[float, str], None]] = []
"""Each is told the share that is done, in place of the bar."""


@contextmanager
def progress_bar(total: int, is_wanted: bool, **style: Any) -> Iterator[Show]:
    if is_wanted and not listeners and sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # its watchdog thread must not be alive when workers are forked
        with tqdm(total=total, leave=False, **style) as bar:

            def draw(done: int, words: str) -> None:
                bar.set_description(words, refresh=False)
                bar.update(done - bar.n)

            yield draw
        return

    def tell(done: int, words: str) -> None:
        for listener in listeners if is_wanted else ():
            listener(done / max(total, 1), words)

    yield tell
