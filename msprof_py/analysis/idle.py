"""Why the device was idle: each gap is charged to what the host was doing at the time."""

from collections import defaultdict

import numpy as np

from msprof_py.analysis.replay import Replay
from msprof_py.arrays import Mask, group_by
from msprof_py.units import stable_name


def idle_by_span(replay: Replay, among: Mask | None = None) -> dict[tuple[str, str], int]:
    """The device's idle time in a step of one rank, by the name and kind of the innermost span. Largest first."""
    spans = replay.spans
    rows = np.flatnonzero((spans.idle_ns > 0) if among is None else (spans.idle_ns > 0) & among)
    kinds, scale = group_by(spans.kind_id[rows]), replay.per_step(np.ones(1))
    sums: dict[tuple[str, str], float] = defaultdict(float)
    for row, idle_ns in zip(rows[kinds.first].tolist(), kinds.sum(spans.idle_ns[rows]).tolist(), strict=True):
        sums[stable_name(spans.name[row]), spans.kind[row]] += idle_ns * scale
    return {key: round(sums[key]) for key in sorted(sums, key=lambda key: -sums[key])}
