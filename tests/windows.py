from contextlib import contextmanager

import pytest

from msprof_py.parsers.ascend import slices
from msprof_py.store import cache, view_model


@contextmanager
def small_windows(rows):
    """Treat a small input as a huge one: many windows, and many chunks, all of them in files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(view_model, "WINDOW_ROWS", rows)
        patch.setattr(cache, "ROWS_PER_CHUNK", rows)
        patch.setattr(cache, "_ROWS_IN_MEMORY", 0)
        patch.setattr(slices, "WINDOW_BYTES", max(rows * 64, 1024))
        yield
