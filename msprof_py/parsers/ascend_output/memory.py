"""`memory_record.csv`, `npu_module_mem.csv` and `operator_memory.csv`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, encode, group_by
from msprof_py.parsers.ascend_output.sheets import Block, read_blocks, were_rounded
from msprof_py.parsers.ascend_output.side_files import SideFiles
from msprof_py.parsers.torch_npu.spans import is_size, plausible
from msprof_py.store.schema import resources
from msprof_py.store.writer import Writer

_ALLOCATORS = {"PTA": "", "MINDSPORE": "", "WORKSPACE": "workspace ", "GE": "GE "}
"""What each component's kinds in `memory` begin with."""
_SUMS = ("PTA+GE", "MINDSPORE+GE")
_GE_OWNER = "cann::"


class MemorySheets(SideFiles):
    writes = (resources.memory, resources.allocations)

    def parse(self, out: Writer) -> None:
        writers = {"memory": self._write_use, "module memory": self._write_modules, "allocations": self._write_blocks}
        for kind, write in writers.items():
            for file in self.outputs.of(kind):
                with self.optional(file, out):
                    write(read_blocks(file, kind, out), file, out)

    def _write_use(self, blocks: Iterator[Block], file: Path, out: Writer) -> None:
        for block in blocks:
            rows, allocated = self._samples(block), block.bytes("Total Allocated")
            rows["component"] = np.array([(name or "").upper() for name in rows.component], object)
            is_known = np.isin(rows.component, [*_ALLOCATORS, *_SUMS, "APP"])
            message = "These rows are of a component that is not known, and were left out."
            out.warn("bad_rows", file.name, np.count_nonzero(~is_known), message)
            _note_rounding(rows.time_ns[rows.component != "APP"], file, out)
            for component, prefix in _ALLOCATORS.items():
                is_own = rows.component == component
                _write_samples(Frame(rows, bytes=allocated).take(is_own), prefix + "allocated", file, out)
                _write_samples(rows.take(is_own), prefix + "reserved", file, out)
            if not self.outputs.of("timeline"):  # which has these samples too
                _write_samples(rows.take(rows.component == "APP"), "app", file, out)

    def _write_modules(self, blocks: Iterator[Block], file: Path, out: Writer) -> None:
        rows = Frame.concatenate([self._samples(block) for block in blocks])
        modules = group_by(rows.device_id, encode(rows.component))
        for module in np.flatnonzero(modules.max(rows.bytes) > 0):  # most of the 70 never hold any
            own = rows.take(modules.of_row == module)
            _write_samples(own, f"module {own.component[0]}", file, out)

    def _samples(self, block: Block) -> Frame:
        return Frame(
            device_id=self._devices_of(block),
            time_ns=block.nanoseconds("Timestamp"),
            component=block.texts("Component"),
            bytes=block.bytes("Total Reserved"),
        )

    def _write_blocks(self, blocks: Iterator[Block], file: Path, out: Writer) -> None:
        for block in blocks:
            start, end, length = map(block.nanoseconds, ("Allocation Time", "Release Time", "Duration"))
            rows = Frame(device_id=self._devices_of(block), start_ns=start, bytes=block.bytes("Size"))
            rows["end_ns"] = np.where((end == NULL) & (length > 0), start + length, end)  # msprof gives only a length
            rows.update(owner=block.texts("Name"))
            is_ge = np.array([(owner or "").startswith(_GE_OWNER) for owner in rows.owner], bool)
            rows["kind"] = np.where(is_ge | (block.position("Release Time") is None), "GE allocated", np.array(None))
            message = "These blocks were allocated before the capture began, so they have no owner and are left out."
            out.inform("early_allocation", file.name, np.count_nonzero(start == NULL), message)
            rows = rows.take(start != NULL)
            _note_rounding(rows.start_ns, file, out)
            is_sound = plausible(rows.start_ns, np.maximum(rows.start_ns, rows.end_ns)) & is_size(rows.bytes)
            out.write(resources.allocations, **_keep(rows, is_sound, file, out))

    def _devices_of(self, block: Block) -> Ints:
        labels = block.texts("Device Type|Device").tolist()
        numbers = {label: re.fullmatch(r"NPU:(\d{1,9})", label or "") for label in set(labels)}
        return self.device(np.array([int(found[1]) if (found := numbers[label]) else NULL for label in labels], int))


def _write_samples(rows: Frame, kind: str, file: Path, out: Writer) -> None:
    rows = _keep(rows, plausible(rows.time_ns, rows.time_ns) & is_size(rows.bytes), file, out)
    out.write(resources.memory, **rows.only("device_id", "time_ns", "bytes"), kind=kind)


def _note_rounding(times: Ints, file: Path, out: Writer) -> None:
    message = "These times were rounded by a spreadsheet. The peak is right, but its time and its owners may not be."
    out.warn("rounded_times", file.name, len(times) * were_rounded(times), message)


def _keep(rows: Frame, is_sound: Array, file: Path, out: Writer) -> Frame:
    message = "These rows have missing or impossible values, and were left out."
    out.warn("bad_rows", file.name, np.count_nonzero(~is_sound), message)
    return rows.take(is_sound)
