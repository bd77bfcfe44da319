"""`tensor_info`: the inputs and outputs of each launch, five tensors a record."""

import sys

import numpy as np

from msprof_py.arrays import Array, Frame, Ints, group_by, order_by, rank_in_run, run_starts, scramble
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.fields import map_distinct
from msprof_py.parsers.ascend.slices import select
from msprof_py.store.schema import ascend
from msprof_py.store.writer import Writer

_TENSORS_PER_RECORD = 5
_MOST_HELD = 10_000
"""So many records with one stamp are damage, and not a launch."""
_KIND, _FORMAT, _DATA_TYPE, _FIRST_DIMENSION = range(4)
_WORD_WEIGHTS = scramble(np.arange(1, layouts.TENSOR_WORDS + 1, dtype=np.uint64)) | np.uint64(1)
_SHAPE_FORMATS = np.array([",".join(["%d"] * rank) for rank in range(layouts.TENSOR_WORDS)], object)


class TensorParser(StreamParser):
    """The records of one launch share their thread, time and operator name."""

    kinds = ("additional.tensor_info",)
    writes = (ascend.tensor_records, ascend.tensor_lists)

    def decode(self, out: Writer) -> None:
        held = np.empty(0, layouts.TENSORS.dtype)
        for records in self.records(layouts.TENSORS, out):
            too_many = records["count"] > _TENSORS_PER_RECORD
            message = "These records claim more tensors than they have room for. Only those present were read."
            out.warn("bad_record", self.streams[0].label, np.count_nonzero(too_many), message)
            if len(held):
                raw = f"V{held.itemsize}"
                records = np.concatenate([held.view(raw), records.view(raw)]).view(held.dtype)
            keys = Frame(self.stamps(records), name=records["op_name"].copy())
            threads = group_by(keys.thread_id)
            may_go_on = keys.time_ns == threads.max(keys.time_ns)[threads.of_row]  # in the next window
            may_go_on &= np.count_nonzero(may_go_on) < _MOST_HELD
            held = select(records, may_go_on)
            _write_launches(records, Frame(keys, row=np.arange(len(records))).take(~may_go_on), out)
        _write_launches(held, Frame(self.stamps(held), name=held["op_name"], row=np.arange(len(held))), out)


def _write_launches(records: Array, keys: Frame, out: Writer) -> None:
    keys = keys.take(order_by(keys.thread_id, keys.name, then=keys.time_ns))
    starts = run_starts(keys.time_ns, keys.thread_id, keys.name)
    record, slot = np.nonzero(np.arange(_TENSORS_PER_RECORD) < records["count"][keys.row, None])
    launches = keys.only("thread_id", "time_ns").take(starts)
    list_id = write_lists(
        records["tensors"][keys.row[record], slot], np.cumsum(starts)[record] - 1, launches.length, out
    )
    launches["list_id"] = list_id
    out.write(ascend.tensor_records, **launches.take(np.argsort(launches.time_ns, kind="stable")))


def write_lists(tensors: Array, owner: Ints, count: int, out: Writer) -> Ints:
    """Write `count` rows of `tensor_lists` and return their ids. `owner` rises, and says whose each tensor is.

    Most launches repeat an earlier list, so the lists are hashed as numbers and only distinct ones become text.
    """
    lists = group_by(_ids(tensors, owner, count))
    is_first = lists.first[lists.of_row[owner]] == owner
    order = np.argsort(lists.of_row[owner[is_first]], kind="stable")
    tensors, owner = tensors[is_first][order], lists.of_row[owner[is_first]][order]
    dimensions = tensors[:, _FIRST_DIMENSION:]
    dimensions *= np.logical_and.accumulate(dimensions != 0, axis=1)  # a shape stops at its first 0
    columns = Frame(id=_ids(tensors, owner, len(lists.first)))
    for kind, side in enumerate(("input", "output")):
        own, whose = tensors[tensors[:, _KIND] == kind], owner[tensors[:, _KIND] == kind]
        is_last, dimensions = np.roll(run_starts(whose), -1), own[:, _FIRST_DIMENSION:]
        shapes = _joined(_SHAPE_FORMATS[np.count_nonzero(dimensions, axis=1)], is_last)
        texts = {
            "shapes": shapes % tuple(dimensions[dimensions != 0].tolist()),
            "data_types": _joined(map_distinct(enums.DATA_TYPES, own[:, _DATA_TYPE]), is_last),
            "formats": _joined(map_distinct(enums.tensor_format, own[:, _FORMAT]), is_last),
        }
        for what, text in texts.items():
            lines = text.split("\n")[:-1]
            columns[f"{side}_{what}"] = np.full(len(lists.first), None)
            columns[f"{side}_{what}"][whose[is_last]] = lines if what == "shapes" else list(map(sys.intern, lines))
    out.write(ascend.tensor_lists, **columns)
    ids: Ints = columns.id[lists.of_row]
    return ids


def _joined(texts: Array, is_last: Array) -> str:
    """A line for each list, with `;` between its tensors."""
    return "".join(np.column_stack([texts, np.array([";", "\n"], object)[is_last.astype(int)]]).ravel().tolist())


def _ids(tensors: Array, owner: Ints, count: int) -> Ints:
    """A 63-bit hash of each list."""
    place = rank_in_run(run_starts(owner)).astype(np.uint64)
    digests = np.zeros(count, np.uint64)
    np.add.at(digests, owner, scramble(np.einsum("tw,w->t", tensors, _WORD_WEIGHTS) + place + np.uint64(1)))
    return (digests >> np.uint64(1)).view(np.int64)
