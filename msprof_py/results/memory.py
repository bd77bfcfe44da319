"""The peak of memory use, when it came, and what held it."""

from itertools import groupby

import msgspec
from sqlalchemy import RowMapping

from msprof_py.results.model import Job, Rank
from msprof_py.results.work import readable
from msprof_py.shown import Rows
from msprof_py.units import duration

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
        window = rank.host_window
        chosen = f"time_ns BETWEEN {window.start_ns:d} AND {window.end_ns:d}" if window else "1"
        peaks = rank.query(
            f"""SELECT device_id, kind, max(bytes) AS bytes FROM memory WHERE own_device(device_id) AND {chosen}
                GROUP BY 1, 2 ORDER BY 1, 3 DESC"""
        )
        found += [_peak(rank, list(rows), chosen, top) for _, rows in groupby(peaks, lambda row: row["device_id"])]
    return Rows(sorted(found, key=lambda peak: (peak.device_id < 0, -peak.bytes)))


def _peak(rank: Rank, rows: list[RowMapping], chosen: str, top: int) -> MemoryPeak:
    peaks = {row["kind"]: row["bytes"] for row in rows}
    kind = next(kind for kind in (*_LEADING_KINDS, *peaks) if kind in peaks)
    peak = {"device_id": rows[0]["device_id"], "kind": kind, "bytes": peaks[kind]}
    [when] = rank.query(
        f"""SELECT time_ns,
                time_ns - min(time_ns, coalesce(
                    (SELECT start_ns FROM capture), (SELECT min(start_ns) FROM span_records),
                    (SELECT min(time_ns) FROM memory))) AS elapsed_ns,
                (SELECT index_id FROM steps WHERE time_ns BETWEEN {_STEP_START} AND {_STEP_END}
                   AND (index_id != 0 OR host_start_ns IS NOT NULL) ORDER BY start_ns DESC LIMIT 1) AS index_id
            FROM (SELECT min(time_ns) AS time_ns FROM memory
                  WHERE device_id = :device_id AND kind = :kind AND bytes = :bytes AND {chosen})""",
        **peak,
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
