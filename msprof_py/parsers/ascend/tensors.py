"""`tensor_info`: the inputs and outputs of each launch, five tensors a record."""

from functools import lru_cache

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, group_by, order_by, rank_in_run, run_starts, scramble
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.slices import select
from msprof_py.store.schema import ascend, shapes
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
    writes = (ascend.tensor_records, shapes.tensor_dimensions, shapes.tensor_outlines)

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
    """Store `count` lists of tensors, and return their ids. `owner` rises, and says whose each tensor is."""
    lists = group_by(_ids(tensors, owner, count))
    rows = np.flatnonzero(lists.first[lists.of_row[owner]] == owner)
    rows = rows[tensors[rows, _KIND] < len(shapes.DIMENSIONS)]  # neither input nor output: damage
    rows = rows[order_by(lists.of_row[owner[rows]])]
    tensors, owner, count = tensors.take(rows, axis=0), lists.of_row[owner[rows]], len(lists.first)
    for word in range(_FIRST_DIMENSION + 1, layouts.TENSOR_WORDS):  # a shape stops at its first 0
        tensors[:, word] *= tensors[:, word - 1] != 0
    ids, columns, is_long = _ids(tensors, owner, count), Frame(), np.zeros(count, bool)
    for kind, names in enumerate(shapes.DIMENSIONS.values()):
        rows = np.flatnonzero(tensors[:, _KIND] == kind)
        grid = _dimensions(tensors.take(rows, axis=0), owner[rows], count, len(names) + 1)
        is_long |= (grid[len(names) :] != NULL).any(axis=0)
        columns.update(zip(names, grid, strict=False))
    for values in columns.values():
        values[is_long] = NULL
    outline_id = _write_outlines(tensors, owner, np.where(is_long, ids, NULL), out)
    out.write(shapes.tensor_dimensions, id=ids, outline_id=outline_id, **columns)
    return ids[lists.of_row]


def _dimensions(tensors: Array, owner: Ints, count: int, most: int) -> Ints:
    """Each owner's first dimension, its second, and so on up to `most`: a row each."""
    is_given = tensors[:, _FIRST_DIMENSION:] != 0
    owner = np.repeat(owner, np.count_nonzero(is_given, axis=1))
    place = np.minimum(rank_in_run(run_starts(owner)), most - 1)
    grid = np.full((place.max(initial=-1) + 1, count), NULL)
    grid[place, owner] = tensors[:, _FIRST_DIMENSION:][is_given]
    return grid


def _write_outlines(tensors: Array, owner: Ints, own_id: Ints, out: Writer) -> Ints:
    """Each list's row of `tensor_outlines`. A list with an `own_id` gets a row to itself, which spells it out."""
    outline = np.minimum(tensors, 1)
    outline[:, :_FIRST_DIMENSION] = tensors[:, :_FIRST_DIMENSION]
    ids: Ints = np.where(own_id == NULL, _ids(outline, owner, len(own_id)), own_id)
    examples, rows = group_by(ids).first, []
    for example, low, high in zip(examples, *np.searchsorted(owner, [examples, examples + 1]), strict=True):
        is_whole = own_id[example] != NULL
        rows.append({"id": ids[example], **_in_words((tensors if is_whole else outline)[low:high].tobytes(), is_whole)})
    out.write_rows(shapes.tensor_outlines, rows)
    return ids


@lru_cache(maxsize=2**12)
def _in_words(words: bytes, with_dimensions: bool) -> dict[str, str]:
    """The shapes, or a pattern for them such as `%d,%d;%d`; the data types; and the formats."""
    tensors, texts = np.frombuffer(words, np.uint32).reshape(-1, layouts.TENSOR_WORDS).tolist(), {}
    for kind, side in enumerate(shapes.DIMENSIONS):
        if own := [tensor for tensor in tensors if tensor[_KIND] == kind]:
            sizes = ([str(size) if with_dimensions else "%d" for size in t[_FIRST_DIMENSION:] if size] for t in own)
            texts[f"{side}_shapes"] = ";".join(map(",".join, sizes))
            texts[f"{side}_data_types"] = ";".join(enums.DATA_TYPES(tensor[_DATA_TYPE]) for tensor in own)
            texts[f"{side}_formats"] = ";".join(enums.tensor_format(tensor[_FORMAT]) for tensor in own)
    return texts


def _ids(tensors: Array, owner: Ints, count: int) -> Ints:
    """A 63-bit hash of each list."""
    place = rank_in_run(run_starts(owner)).astype(np.uint64)
    digests = np.zeros(count, np.uint64)
    np.add.at(digests, owner, scramble(np.einsum("tw,w->t", tensors, _WORD_WEIGHTS) + place + np.uint64(1)))
    return (digests >> np.uint64(1)).view(np.int64)
