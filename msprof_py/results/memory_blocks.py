"""A device's memory as columns: the allocator's totals, and the blocks behind them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, Ints
from msprof_py.results.model import Rank
from msprof_py.store.database import driver
from msprof_py.store.page_reader import scan
from msprof_py.store.schema import resources
from msprof_py.vocabulary.model_parts import HOLD_NAMES, Labels
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import FOREVER, Window
from msprof_py.vocabulary.stack_frames import as_place, is_user_frame

MOST_SAMPLES, _SKIPPED = 4_000_000, 64
_OWN = "device_id = :device_id"


class ModelState(NamedTuple):
    parameter_bytes: int
    optimizer_bytes: int | None
    gradient_bytes: int
    is_sharded: int
    basis: str


class Failure(msgspec.Struct):
    """An allocation that did not fit."""

    asked_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    device_free_bytes: int | None
    place: str | None


class Tensor(msgspec.Struct):
    bytes: int
    holds: str
    model_pass: str
    layer: int | None
    block: str
    operator: str | None
    line: str | None
    module: str | None = None


def _columns(rank: Rank, sql: str, types: Mapping[str, type], **parameters: object) -> Frame:
    """Straight into narrow columns, since there may be ten million rows."""
    rows = np.fromiter(driver(rank.view.connection).execute(sql, parameters), np.dtype(list(types.items())))
    return Frame({name: rows[name] for name in types})


def _sample_blocks(rank: Rank, device_id: int, kind: str, window: Window) -> Iterator[Frame]:
    for block in all_samples(rank):
        is_own = (block.device_id == device_id) & (block.time_ns >= window.start_ns) & (block.time_ns <= window.end_ns)
        block = block.take(is_own)
        yield block.only("time_ns", "bytes").take(block.kind == kind)


def all_samples(rank: Rank) -> Iterator[Frame]:
    """The table `memory` in blocks. It has two rows for each allocation."""
    return scan(rank.view.connection, resources.memory, "device_id", "time_ns", "kind", "bytes")


def samples(rank: Rank, device_id: int, kind: str, window: Window) -> Frame:
    """time_ns and bytes, in order."""
    found = Frame.concatenate(list(_sample_blocks(rank, device_id, kind, window)))
    return found.take(np.argsort(found.time_ns, kind="stable"))


def around(rank: Rank, device_id: int, kind: str, window: Window, time_ns: int) -> Window:
    """The window or, if it has more than MOST_SAMPLES, the part with about so many around that time."""
    times = np.sort(
        np.concatenate([block.time_ns[::_SKIPPED].copy() for block in _sample_blocks(rank, device_id, kind, window)])
    )
    if len(times) <= (most := MOST_SAMPLES // _SKIPPED):
        return window
    first = int(np.clip(np.searchsorted(times, time_ns) - most // 2, 0, len(times) - most))
    return Window(min(int(times[first]), time_ns), max(int(times[first + most - 1]), time_ns))


def blocks(rank: Rank, device_id: int, window: Window) -> Frame:
    """Those that are in use within the window. One that is never freed ends at FOREVER."""
    sql = f"""SELECT l.id, start_ns, ifnull(end_ns, {FOREVER}), bytes, label_id, holds
              FROM allocation_labels l JOIN allocations a ON a.rowid = l.id
              WHERE {_OWN} AND start_ns <= :end_ns AND ifnull(end_ns >= :start_ns, 1)"""
    types = {
        "id": np.int32,
        "start_ns": np.int64,
        "end_ns": np.int64,
        "bytes": np.int64,
        "label_id": np.int32,
        "holds": np.int8,
    }
    return _columns(rank, sql, types, device_id=device_id, **window._asdict())


def model_state(rank: Rank, device_id: int) -> ModelState | None:
    sql = f"SELECT {', '.join(ModelState._fields)} FROM model_state WHERE {_OWN}"
    return next(iter(rank.select(ModelState, sql, device_id=device_id)), None)


def failures(rank: Rank, device_id: int) -> Rows[Failure]:
    sql = f"SELECT {', '.join(Failure.__struct_fields__)} FROM memory_failures WHERE {_OWN} ORDER BY time_ns"
    return rank.select(Failure, sql, device_id=device_id)


def largest_free_block(rank: Rank, device_id: int) -> int | None:
    [row] = rank.query(
        f"SELECT max(largest_free_bytes) AS bytes FROM memory_segments WHERE {_OWN}", device_id=device_id
    )
    return row["bytes"] and int(row["bytes"])


def step_ends(rank: Rank, device_id: int) -> Ints:
    """When the host finished each chosen step. With no marks, when it did the last allocation of each update."""
    ends = np.sort(rank.steps.host_end_ns[rank.steps.host_end_ns != NULL])
    if len(ends):
        return ends
    sql = f"""SELECT start_ns FROM (SELECT start_ns, model_pass, lead(model_pass) OVER (ORDER BY start_ns) AS following
                 FROM memory_blocks WHERE {_OWN} AND model_pass != 'other')
              WHERE model_pass = 'optimizer' AND following IS NOT 'optimizer' ORDER BY 1"""
    has_few = rank.query("SELECT ifnull(max(id), 0) < 2000000 AS is_few FROM allocation_labels")[0]["is_few"]
    return rank.frame(sql, device_id=device_id).start_ns if has_few else ends


def allocated_at(rank: Rank, device_id: int, times: Ints) -> Ints:
    """The allocator's total at each of these rising times."""
    latest, totals = np.full(len(times) + 1, NULL), np.full(len(times) + 1, NULL)
    for part in _sample_blocks(rank, device_id, "allocated", Window(-FOREVER, FOREVER)):
        part = part.take(np.argsort(part.time_ns, kind="stable"))
        slot = np.searchsorted(times, part.time_ns)
        is_newer = part.time_ns >= latest[slot]
        latest[slot[is_newer]], totals[slot[is_newer]] = part.take(is_newer).values()
    return totals[np.maximum.accumulate(np.where(totals == NULL, 0, np.arange(len(totals))))][:-1]


def in_use(some: Frame, times: Ints) -> Ints:
    """The bytes of these blocks at each of these rising times."""
    count = len(times) + 1
    change = np.bincount(np.searchsorted(times, some.start_ns), some.bytes, count)
    change -= np.bincount(np.searchsorted(times, some.end_ns), some.bytes, count)
    return np.rint(np.cumsum(change[:-1])).astype(np.int64)


def kept_by(rank: Rank, device_id: int, window: Window) -> list[tuple[str | None, str | None, int]]:
    """Owner, line and bytes of the blocks that were allocated in the window and never freed, the most first."""
    rows = rank.query(
        f"""SELECT owner, place, sum(bytes) AS bytes, min(start_ns) AS time_ns FROM allocations
            WHERE {_OWN} AND kind ISNULL AND end_ns ISNULL
            AND start_ns > :start_ns AND start_ns <= :end_ns GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 3""",
        device_id=device_id,
        **window._asdict(),
    )
    places = _places(rank, [row["time_ns"] for row in rows])
    return [(row["owner"], row["place"] or line, row["bytes"]) for row, (_, line) in zip(rows, places, strict=True)]


def tensors(rank: Rank, ids: list[int]) -> Rows[Tensor]:
    """Largest first."""
    rows = rank.query(
        f"""SELECT a.*, label_id, holds FROM allocation_labels l JOIN allocations a ON a.rowid = l.id
            WHERE l.id IN ({",".join(map(str, ids))}) ORDER BY bytes DESC, id"""
    )
    found = Rows[Tensor]()
    for row, (module, line) in zip(rows, _places(rank, [row["start_ns"] for row in rows]), strict=True):
        model_pass, layer, block = Labels.of(row["label_id"]).names()
        found.append(
            Tensor(
                row["bytes"],
                HOLD_NAMES[row["holds"]],
                model_pass,
                layer,
                block,
                row["owner"],
                row["place"] or line,
                module,
            )
        )
    return found


def _places(rank: Rank, times: list[int]) -> list[tuple[str | None, str | None]]:
    """The innermost module, and the user's innermost frame, that were open at each time."""
    during = " OR ".join(f"{time_ns:d} BETWEEN start_ns AND end_ns" for time_ns in times[:200]) or "0"
    spans = rank.query(
        f"""SELECT name, start_ns, end_ns FROM span_records r JOIN span_kinds k ON k.id = r.kind_id
            WHERE ({during}) AND layer IN ('model', 'python') ORDER BY start_ns DESC, end_ns"""
    )

    def at(time_ns: int) -> tuple[str | None, str | None]:
        names = [span["name"] for span in spans if span["start_ns"] <= time_ns <= span["end_ns"]]
        module = next((name.removeprefix("nn.Module: ") for name in names if name.startswith("nn.Module: ")), None)
        return module, next((as_place(name) for name in names if is_user_frame(name)), None)

    return list(map(at, times))
