"""What a timeline draws of a rank: its host spans, device tasks, communication ops and sampled values, as numbers."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Frame, Ints, Mask, encode, find, group_by, run_starts, split_by
from msprof_py.results.memory_blocks import all_samples
from msprof_py.results.model import Rank
from msprof_py.store.page_reader import scan
from msprof_py.store.schema import common, layers, resources

_DESCRIBED_AT_ONCE = 200_000
_TIMES = ("id", "start_ns", "end_ns")


class Descriptions:
    """The distinct names of a table such as `operators`. With dynamic shapes, that table is as long as the run."""

    def __init__(self, rank: Rank, table: Table, *columns: str) -> None:
        places: dict[tuple[str | None, ...], int] = {}
        parts, after = [Frame(id=np.empty(0, np.int64), code=np.empty(0, np.int32))], -(2**63)
        sql = f"SELECT id, {', '.join(columns)} FROM {table.name} WHERE id > :after ORDER BY id LIMIT :most"
        while (block := rank.frame(sql, columns, after=after, most=_DESCRIBED_AT_ONCE)).length:
            same = group_by(*(encode(block[name]) for name in columns))
            texts = zip(*(block[name][same.first].tolist() for name in columns), strict=True)
            codes = np.array([places.setdefault(text, len(places)) for text in texts], np.int32)
            parts.append(Frame(id=block.id, code=codes[same.of_row]))
            after = int(block.id[-1])
        self._rows = Frame.concatenate(parts)
        self.distinct = Frame({name: np.array([key[at] for key in places], object) for at, name in enumerate(columns)})

    def codes(self, ids: np.ndarray) -> np.ndarray:
        """The row of `distinct` for each id."""
        return self._rows.code[find(self._rows.id, ids)]


def row_count(rank: Rank) -> int:
    """How many tasks and host spans its database holds."""
    counts = (f"(SELECT total(count) FROM {table})" for table in ("name_times", "span_times"))
    return int(rank.query(f"SELECT {' + '.join(counts)} AS count")[0]["count"])


def step_count(rank: Rank) -> int:
    """Chosen or not."""
    return int(rank.query("SELECT count(*) AS count FROM steps WHERE device_id = :device")[0]["count"])


def spans(rank: Rank, kinds: Descriptions) -> Iterator[Frame]:
    """id, start_ns, end_ns, thread_id, code and label_id, in blocks."""
    others = "SELECT thread_id FROM thread_ranks WHERE rank_id != :rank"
    foreign = rank.frame(others, rank=rank.rank_id).thread_id if len(rank.housemates) > 1 else ()
    for block in _labelled(rank, layers.span_labels, common.span_records, "thread_id", "kind_id"):
        block["code"] = kinds.codes(block.pop("kind_id"))
        yield block.take(~np.isin(block.thread_id, foreign)) if len(foreign) else block


def tasks(rank: Rank, operators: Descriptions) -> Iterator[Frame]:
    """id, start_ns, end_ns, device_id, stream_id, code and label_id, in blocks. Envelopes only wrap other tasks."""
    is_shown = operators.distinct.category != "envelope"
    for block in _labelled(rank, layers.task_labels, common.task_records, "device_id", "stream_id", "operator_id"):
        block["code"] = operators.codes(block.pop("operator_id"))
        yield block.take(is_shown[block.code] & _is_own(rank, block.device_id))


def ops(rank: Rank) -> Frame:
    """id, start_ns, end_ns, device_id, and the texts `name` and `group`."""
    return rank.frame(
        """SELECT id, start_ns, end_ns, device_id, ifnull(op_type, rtrim(name, '_0123456789')) AS name,
               coalesce(group_name, group_id, 'unknown') AS "group"
           FROM communication_ops WHERE own_device(device_id)""",
        texts=("name", "group"),
    )


def op_ends(rank: Rank, first_op: int, last_op: int) -> Frame:
    sql = "SELECT id, end_ns FROM communication_ops WHERE id BETWEEN :first AND :last ORDER BY id"
    return rank.frame(sql, first=first_op, last=last_op)


def thread_names(rank: Rank) -> dict[int, str]:
    return {row["thread_id"]: row["name"] for row in rank.query("SELECT * FROM threads WHERE name NOT NULL")}


def memory_curves(rank: Rank) -> Iterator[tuple[int, str, Frame]]:
    """The device, the kind, and the samples: time_ns and value. The accelerators come before the host."""
    parts = defaultdict(list)
    for block in all_samples(rank):
        curves = group_by(block.device_id, encode(block.kind))
        for curve, row in enumerate(block.take(curves.first).rows()):
            parts[row.device_id, row.kind].append(
                Frame(time_ns=block.time_ns, value=block.bytes).take(curves.of_row == curve)
            )
    for device_id, kind in sorted(parts, key=lambda key: (-key[0], key[1])):
        if rank.owns(device_id):
            yield device_id, kind, Frame.concatenate(parts[device_id, kind])


def counter_curves(rank: Rank) -> Iterator[tuple[int, str, str, Frame]]:
    """The device, the name, the unit, and the samples: time_ns and value."""
    columns = ("device_id", "kind_id", "time_ns", "value")
    samples = Frame.concatenate(list(scan(rank.view.connection, resources.counter_samples, *columns)))
    samples = samples.take(_is_own(rank, samples.device_id))
    kinds, curves = rank.view.by_id(resources.counter_kinds), group_by(samples.device_id, samples.kind_id)
    for first, rows in zip(curves.first, split_by(curves.of_row), strict=True):
        kind = kinds[int(samples.kind_id[first])]
        own = samples.only("time_ns", "value").take(rows)
        yield int(samples.device_id[first]), f"{kind.component} {kind.name}", kind.unit, own


def _is_own(rank: Rank, device_ids: Ints) -> Mask:
    return np.isin(device_ids, list(filter(rank.owns, set(device_ids[run_starts(device_ids)].tolist()))))


def _labelled(rank: Rank, labels: Table, table: Table, *names: str) -> Iterator[Frame]:
    ranges = Frame.concatenate(list(scan(rank.view.connection, labels, "id", "label_id")))
    label_ids = np.append(ranges.label_id, 0)
    for block in scan(rank.view.connection, table, *_TIMES, *names):
        yield Frame(block, label_id=label_ids[np.searchsorted(ranges.id, block.id)])
