"""Memory in use: on the device as a whole, by CANN module, and by the graph engine's operators."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, group_by, pair_edges
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.fields import LARGEST_SIZE, map_distinct
from msprof_py.parsers.ascend.sampling import SampleParser
from msprof_py.store.schema import resources
from msprof_py.store.writer import Writer


def _sound(rows: Frame, label: str, out: Writer, *sizes: Array) -> Frame:
    sound = np.all([size < LARGEST_SIZE for size in sizes], axis=0)
    out.warn("bad_record", label, np.count_nonzero(~sound), "These records have impossible sizes, and were skipped.")
    return rows.take(sound)


class DeviceMemoryParser(SampleParser):
    kinds = ("npu_mem.data", "npu_mem.app")
    writes = (resources.memory,)

    def decode(self, out: Writer) -> None:
        rows = self.samples(self.versioned(layouts.DEVICE_MEMORY), out)
        rows = _sound(rows, self.streams[0].label, out, rows.hbm, rows.ddr)
        kind = np.where(rows.event == 0, "app", "device").astype(object)
        out.write(
            resources.memory, device_id=self.side.device_id, time_ns=rows.time_ns, kind=kind, bytes=rows.hbm + rows.ddr
        )


class ModuleMemoryParser(SampleParser):
    kinds = ("npu_module_mem.data",)
    writes = (resources.memory,)

    def decode(self, out: Writer) -> None:
        rows = self.samples(layouts.MODULE_MEMORY, out)
        rows = _sound(rows, self.streams[0].label, out, rows["size"])
        modules = group_by(rows.module)
        rows = rows.take((modules.max(rows["size"]) != 0)[modules.of_row])  # most modules never hold any
        kind = map_distinct(lambda module: f"module {enums.MODULES(module)}", rows.module)
        out.write(resources.memory, device_id=self.side.device_id, time_ns=rows.time_ns, kind=kind, bytes=rows["size"])


class OperatorMemoryParser(StreamParser):
    """A record for each block that is taken, and one with a negative size when it is released."""

    kinds = ("additional.task_memory_info",)
    writes = (resources.memory, resources.allocations)
    _FIELDS = ("device", "address", "size", "op_name", "allocated", "reserved", "time")

    def decode(self, out: Writer) -> None:
        windows = self.records(layouts.OPERATOR_MEMORY, out)
        parts = [Frame({name: records[name].copy() for name in self._FIELDS}) for records in windows]
        if not parts:
            return
        rows, label = Frame.concatenate(parts), self.streams[0].label
        rows = _sound(rows, label, out, rows["size"], rows.allocated, rows.reserved)
        time_ns, is_release = self.clock.ns(rows.time), rows["size"] < 0
        for total in ("allocated", "reserved"):
            out.write(resources.memory, device_id=rows.device, time_ns=time_ns, kind=f"GE {total}", bytes=rows[total])
        taken, released = pair_edges([rows.device, rows.address], time_ns, is_release)
        message = "These blocks were released and have no record of being taken, as when that came before the capture."
        out.inform("release_without_allocation", label, np.count_nonzero(is_release) - len(released), message)
        end_ns = np.full(rows.length, NULL)
        end_ns[taken] = time_ns[released]
        blocks = Frame(device_id=rows.device, start_ns=time_ns, end_ns=end_ns, bytes=rows["size"]).take(~is_release)
        owner = map_distinct(self.names.optional_text, rows.op_name[~is_release])
        out.write(resources.allocations, **blocks, owner=owner, kind="GE allocated")
