"""`tensor_info`: the inputs and outputs of each launch, five tensors a record."""

import struct

import numpy as np

from msprof_py.arrays import Array, Frame, group_by, order_by, rank_in_run, run_starts
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.store.schema import ascend
from msprof_py.store.writer import Writer

_TENSORS_PER_RECORD = 5
_MIXER = 0x9E3779B97F4A7C15
_WORD_WEIGHTS = np.array([pow(_MIXER, 7 * word + 1, 2**64) for word in range(layouts.TENSOR_WORDS)], np.uint64)


class TensorParser(StreamParser):
    """Most launches repeat an earlier list. So records are hashed as columns, and only new ones become text."""

    kinds = ("additional.tensor_info",)
    writes = (ascend.tensor_records, ascend.tensor_lists)

    def decode(self, out: Writer) -> None:
        words_of: dict[int, bytes] = {}
        parts = []
        for records in self.records(layouts.TENSORS, out):
            too_many = records["count"] > _TENSORS_PER_RECORD
            message = "These records claim more tensors than they have room for. Only those present were read."
            out.warn("bad_record", self.streams[0].label, np.count_nonzero(too_many), message)
            digest = _digest(records)
            for row in group_by(digest).first.tolist():
                words_of[int(digest[row])] = records["tensors"][row, : records["count"][row]].tobytes()
            parts.append(Frame(self.stamps(records), name=records["op_name"].copy(), digest=digest))
            parts[-1]["thread_id"] = records["thread"].copy()  # a view would keep the whole window alive
        if parts:
            self._write_lists(Frame.concatenate(parts), words_of, out)

    def _write_lists(self, records: Frame, words_of: dict[int, bytes], out: Writer) -> None:
        records = records.take(order_by(records.time_ns, records.thread_id, records.name))
        starts = run_starts(records.time_ns, records.thread_id, records.name)
        first = np.flatnonzero(starts)
        last = np.append(first[1:], records.length)
        digest = np.add.reduceat(_scramble(records.digest + rank_in_run(starts).astype(np.uint64)), first)

        def describe(row: int) -> dict[str, str]:
            return describe_tensors(b"".join(words_of[key] for key in records.digest[first[row] : last[row]].tolist()))

        list_id = out.intern_each(ascend.tensor_lists, [digest], describe)
        out.write(ascend.tensor_records, **records.only("thread_id", "time_ns").take(first), list_id=list_id)


def describe_tensors(words: bytes) -> dict[str, str]:
    """The columns of `tensor_lists`. A shape stops at its first 0."""
    tensors = list(struct.iter_unpack(f"<{layouts.TENSOR_WORDS}I", words))
    columns = {}
    for kind, side in enumerate(("input", "output")):
        if chosen := [tensor for tensor in tensors if tensor[0] == kind]:
            shapes = (tensor[3 : (*tensor, 0).index(0, 3)] for tensor in chosen)
            columns[f"{side}_shapes"] = ";".join(",".join(map(str, shape)) for shape in shapes)
            columns[f"{side}_data_types"] = ";".join(enums.DATA_TYPES(tensor[2]) for tensor in chosen)
            columns[f"{side}_formats"] = ";".join(enums.tensor_format(tensor[1]) for tensor in chosen)
    return columns


def _digest(records: Array) -> Array:
    """A 64-bit hash of the tensors that each record holds, whatever lies in its unused slots."""
    slots = np.arange(1, _TENSORS_PER_RECORD + 1, dtype=np.uint64)
    tensors = np.einsum("rtw,w->rt", records["tensors"], _WORD_WEIGHTS)
    digest: Array = (_scramble(tensors + slots) * (slots <= records["count"][:, None])).sum(axis=1)
    return digest


def _scramble(values: Array) -> Array:
    values = (values ^ values >> np.uint64(32)) * np.uint64(_MIXER)
    scrambled: Array = (values ^ values >> np.uint64(29)) * np.uint64(_MIXER)
    return scrambled
