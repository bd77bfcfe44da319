"""The peak of memory use, when it came, and what held it."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import encode, group_by
from msprof_py.results.memory_blocks import all_samples
from msprof_py.results.model import Job, Rank
from msprof_py.results.work import readable
from msprof_py.units import duration
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import FOREVER

_LEADING_KINDS = ("allocated", "app", "device")
"""What says most about the program comes first: its allocator, then its process, then the whole device."""
_STEP_START, _STEP_END = "ifnull(host_start_ns, start_ns)", "ifnull(host_end_ns, end_ns)"


class Holder(msgspec.Struct):
    """The blocks of one owner that were in use at the peak."""

    owner: str | None
    count: int
    bytes: int


class MemoryPeak(msgspec.Struct):
    """One device's highest use of its most telling kind. Device -1 is the host."""

    device_id: int
    kind: str
    bytes: int
    time_ns: int
    elapsed_ns: int
    """From the start of the capture."""
    index_id: int | None
    """The step in which it came."""
    holders: list[Holder]
    untraced_bytes: int | None
    """What no recorded block accounts for, mostly memory taken before the capture. None if no blocks were recorded."""
    peaks: dict[str, int]
    """The highest value of every kind, each at its own time."""
    rank_id: int | None = None

    @property
    def where(self) -> str:
        return "the host" if self.device_id < 0 else f"device {self.device_id}"

    @property
    def when(self) -> str:
        return f"{duration(self.elapsed_ns)} into the capture" + f", in step {self.index_id}" * (
            self.index_id is not None
        )


def memory_peaks(scope: Job | Rank, top: int = -1) -> Rows[MemoryPeak]:
    """A peak for each device of each rank: accelerators first, the highest first. Each lists its `top` holders."""
    found = []
    for rank in readable(scope):
        found += [
            _peak(rank, device_id, tops, top) for device_id, tops in _highest(rank).items() if rank.owns(device_id)
        ]
    return Rows(sorted(found, key=lambda peak: (peak.device_id < 0, -peak.bytes)))


def _highest(rank: Rank) -> dict[int, dict[str, tuple[int, int]]]:
    """By device and kind, the highest value, and minus the time at which it first came."""
    found: dict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
    start_ns, end_ns = rank.host_window or (-FOREVER, FOREVER)
    for block in all_samples(rank):
        block = block.take((block.time_ns >= start_ns) & (block.time_ns <= end_ns))
        curves = group_by(block.device_id, encode(block.kind))
        most = curves.max(block.bytes)
        first_ns = curves.min(np.where(block.bytes == most[curves.of_row], block.time_ns, FOREVER))
        for row, best in zip(
            block.take(curves.first).rows(), zip(most.tolist(), (-first_ns).tolist(), strict=True), strict=True
        ):
            found[row.device_id][row.kind] = max(best, found[row.device_id].get(row.kind, best))
    return dict(sorted(found.items()))


def _peak(rank: Rank, device_id: int, tops: dict[str, tuple[int, int]], top: int) -> MemoryPeak:
    peaks = {kind: tops[kind][0] for kind in sorted(tops, key=lambda kind: (-tops[kind][0], kind))}
    kind = next(kind for kind in (*_LEADING_KINDS, *peaks) if kind in peaks)
    peak: dict[str, Any] = {"device_id": device_id, "kind": kind, "bytes": peaks[kind]}
    [when] = rank.query(
        f"""SELECT time_ns,
                time_ns - min(time_ns, coalesce(
                    (SELECT start_ns FROM capture), (SELECT min(start_ns) FROM span_records),
                    (SELECT min(m.time_ns) FROM memory m))) AS elapsed_ns,
                (SELECT index_id FROM steps WHERE time_ns BETWEEN {_STEP_START} AND {_STEP_END}
                   AND (index_id != 0 OR host_start_ns IS NOT NULL) ORDER BY start_ns DESC LIMIT 1) AS index_id
            FROM (SELECT :time_ns AS time_ns)""",
        time_ns=-tops[kind][1],
    )
    blocks = rank.query(
        """SELECT owner, count(*) AS count, CAST(total(bytes) AS INTEGER) AS bytes FROM allocations
           WHERE device_id = :device_id AND start_ns <= :time_ns AND (end_ns IS NULL OR end_ns > :time_ns)
             AND (ifnull(kind, 'allocated') = :kind OR :kind IN ('app', 'device'))
           GROUP BY owner ORDER BY 3 DESC, 1""",
        **peak,
        time_ns=when["time_ns"],
    )
    holders = [Holder(**row) for row in blocks]
    untraced = max(peaks[kind] - sum(holder.bytes for holder in holders), 0) if holders else None
    shown = Rows(holders if top < 0 else holders[:top])
    return MemoryPeak(**peak, **when, holders=shown, untraced_bytes=untraced, peaks=peaks, rank_id=rank.rank_id)
