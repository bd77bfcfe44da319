"""`tensor_info`: the inputs and outputs of each launch, five tensors a record."""

from functools import lru_cache

import numpy as np

from msprof_py.arrays import Array, Frame, Ints, group_by, order_by, rank_in_run, run_starts, scramble
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.slices import select
from msprof_py.store.schema import ascend
from msprof_py.store.writer import Writer

_TENSORS_PER_RECORD = 5
_MOST_HELD = 10_000
"""So many records with one stamp are damage, and not a launch."""
_KIND, _FORMAT, _DATA_TYPE, _FIRST_DIMENSION = range(4)
_WORD_WEIGHTS = scramble(np.arange(1, layouts.TENSOR_WORDS + 1, dtype=np.uint64)) | np.uint64(1)


class TensorParser(StreamParser):
    """The records of one launch share their thread, time and operator name."""

    effort = 6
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
    rows = np.flatnonzero(lists.first[lists.of_row[owner]] == owner)
    rows = rows[order_by(lists.of_row[owner[rows]])]
    tensors, owner = tensors.take(rows, axis=0), lists.of_row[owner[rows]]
    for word in range(_FIRST_DIMENSION + 1, layouts.TENSOR_WORDS):  # a shape stops at its first 0
        tensors[:, word] *= tensors[:, word - 1] != 0
    columns = Frame(id=_ids(tensors, owner, len(lists.first)))
    for kind, side in enumerate(("input", "output")):
        rows = np.flatnonzero(tensors[:, _KIND] == kind)
        own, whose = tensors.take(rows, axis=0), owner[rows]
        for what, texts in _describe(own, whose).items():
            columns[f"{side}_{what}"] = np.full(len(lists.first), None)
            columns[f"{side}_{what}"][whose[run_starts(whose)]] = texts
    out.write(ascend.tensor_lists, **columns)
    ids: Ints = columns.id[lists.of_row]
    return ids


def _describe(tensors: Array, owner: Ints) -> dict[str, Array | list[str]]:
    """The texts of each owner's tensors. All but the dimensions repeats, and is put into words once."""
    dimensions, starts = tensors[:, _FIRST_DIMENSION:], run_starts(owner)
    outline, owner = np.minimum(tensors, 1), np.cumsum(starts) - 1
    outline[:, :_FIRST_DIMENSION] = tensors[:, :_FIRST_DIMENSION]
    first = np.flatnonzero(starts)
    outlines, edges = group_by(_ids(outline, owner, len(first))), np.append(first, len(owner))
    texts = np.empty((3, len(outlines.first)), object)
    for column, example in enumerate(outlines.first.tolist()):
        texts[:, column] = _in_words(outline[edges[example] : edges[example + 1]].tobytes())
    patterns, data_types, formats = texts[:, outlines.of_row]
    shapes = "\n".join([*patterns.tolist(), ""]) % tuple(dimensions[dimensions != 0].tolist())
    return {"shapes": shapes.split("\n")[:-1], "data_types": data_types, "formats": formats}


@lru_cache(maxsize=2**14)
def _in_words(outline: bytes) -> tuple[str, str, str]:
    """A pattern for the shapes, such as `%d,%d;%d`; the data types; and the formats."""
    tensors = np.frombuffer(outline, np.uint32).reshape(-1, layouts.TENSOR_WORDS).tolist()
    return (
        ";".join(",".join(["%d"] * sum(tensor[_FIRST_DIMENSION:])) for tensor in tensors),
        ";".join(enums.DATA_TYPES(tensor[_DATA_TYPE]) for tensor in tensors),
        ";".join(enums.tensor_format(tensor[_FORMAT]) for tensor in tensors),
    )


def _ids(tensors: Array, owner: Ints, count: int) -> Ints:
    """A 63-bit hash of each list."""
    place = rank_in_run(run_starts(owner)).astype(np.uint64)
    digests = np.zeros(count, np.uint64)
    np.add.at(digests, owner, scramble(np.einsum("tw,w->t", tensors, _WORD_WEIGHTS) + place + np.uint64(1)))
    return (digests >> np.uint64(1)).view(np.int64)
