"""Operator descriptions: the records that accompany a `launch` call, and those of captured graphs."""

from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Array, Ints
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser, or_null
from msprof_py.parsers.ascend.dictionary import Dictionary
from msprof_py.parsers.ascend.slices import Stream
from msprof_py.parsers.ascend.tensors import write_lists
from msprof_py.store.schema import ascend, shapes
from msprof_py.store.writer import Writer

_MOST_CAPTURED_TENSORS = 4096


class NodeParser(StreamParser):
    kinds = ("compact.node_basic_info",)
    writes = (ascend.node_records, ascend.node_infos)

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            for records in stream.records(layouts.NODE_BASIC, out):
                out.write(
                    ascend.node_records, **self.stamps(records), info_id=_info_ids(records, stream, self.names, out)
                )


class AttributeParser(StreamParser):
    kinds = ("compact.node_attr_info",)
    writes = (ascend.attribute_records, ascend.names)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.NODE_ATTRIBUTES, out):
            records = records[records["text"] != 0]
            out.write(
                ascend.attribute_records, **self.stamps(records), text_id=_text_ids(records["text"], self.names, out)
            )


class ContextParser(StreamParser):
    kinds = ("additional.context_id_info",)
    writes = (ascend.context_records, ascend.names)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.CONTEXT_IDS, out):
            ids, is_range = records["ids"], records["level"] == enums.COMMUNICATION
            too_many = records["count"] > ids.shape[1]
            message = "These records claim more context ids than they have room for, and were skipped."
            out.warn("bad_record", self.streams[0].label, np.count_nonzero(too_many), message)
            count = np.where(too_many, 0, np.where(is_range, 1, records["count"]))
            row, slot = np.nonzero(np.arange(count.max(initial=0)) < count[:, None])
            out.write(
                ascend.context_records,
                **self.stamps(records).take(row),
                is_communication=is_range[row],
                first_id=ids[row, slot],
                last_id=ids[row, slot + is_range[row]],
                name_id=_text_ids(np.where(is_range, np.uint64(0), records["op_name"]), self.names, out)[row],
            )


class CapturedOpParser(StreamParser):
    kinds = ("additional.capture_op_info", "variable.capture_op_info")
    writes = (ascend.captured_ops, ascend.node_infos, shapes.tensor_dimensions, shapes.tensor_outlines, ascend.names)

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            if ".variable." in stream.label:
                heads, tensors = _split_variable_records(stream, out)
                self._write(heads, tensors, stream, out)
                continue
            for records in stream.records(layouts.CAPTURE_OP, out):
                tensors = [
                    words[:count].tobytes() for words, count in zip(records["tensors"], records["count"], strict=True)
                ]
                self._write(records, tensors, stream, out)

    def _write(self, records: Array, tensors: list[bytes], stream: Stream, out: Writer) -> None:
        words = np.frombuffer(b"".join(tensors), "<u4").reshape(-1, layouts.TENSOR_WORDS)
        owner = np.repeat(np.arange(len(tensors)), [len(own) // (4 * layouts.TENSOR_WORDS) for own in tensors])
        out.write(
            ascend.captured_ops,
            device_id=records["device"],
            stream_id=records["stream"],
            task_id=records["task"],
            time_ns=self.clock.ns(records["time"]),
            model_id=or_null(records["model"]),
            info_id=_info_ids(records, stream, self.names, out),
            list_id=write_lists(words, owner, len(tensors), out),
            text_id=_text_ids(records["text"], self.names, out),
        )


def _split_variable_records(stream: Stream, out: Writer) -> tuple[Array, list[bytes]]:
    """These records are as long as their tensors need, so each has to be found from the one before."""
    pieces = list(_variable_records(stream.read()))
    message = "These bytes belong to no whole record, and were skipped."
    out.warn("bad_record", stream.label, stream.size - sum(map(len, pieces)), message)
    head_size, dtype = layouts.CAPTURE_OP_HEAD_BYTES, layouts.CAPTURE_OP.dtype
    heads = b"".join(piece[:head_size].ljust(dtype.itemsize, b"\0") for piece in pieces)
    return np.frombuffer(heads, dtype), [piece[head_size:] for piece in pieces]


def _variable_records(data: bytes) -> Iterator[bytes]:
    head_size, position = layouts.CAPTURE_OP_HEAD_BYTES, 0
    while (position := data.find(b"\x5a\x5a", position)) >= 0:
        length, count = (int.from_bytes(data[position + at : position + at + 4], "little") for at in (12, 84))
        size = head_size + count * layouts.TENSOR_WORDS * 4
        is_whole = count <= _MOST_CAPTURED_TENSORS and length == size - 24 and position + size <= len(data)
        if is_whole:
            yield data[position : position + size]
        position += size if is_whole else 1


def _info_ids(records: Array, stream: Stream, names: Dictionary, out: Writer) -> Ints:
    def describe(row: int) -> dict[str, object]:
        record = records[row]
        return {
            "op_name": names.text(record["op_name"]),
            "op_type": names.text(record["op_type"]),
            "task_type": enums.OP_TASK_TYPES(record["task_type"]),
            "op_state": "static" if stream.is_static else "dynamic",
            "block_num": record["blocks"],
            "mix_block_num": int(record["blocks"]) * int(record["ratio"]),
            "hf32": record["flag"] != 0,
        }

    keys = [records[field] for field in ("op_name", "op_type", "task_type", "blocks", "ratio")]
    return out.intern_each(ascend.node_infos, [*keys, records["flag"] != 0], describe)


def _text_ids(hashes: Array, names: Dictionary, out: Writer) -> Ints:
    ids, given = np.full(len(hashes), NULL), hashes[hashes != 0]
    ids[hashes != 0] = out.intern_each(ascend.names, [given], lambda row: {"text": names.text(given[row])})
    return ids
