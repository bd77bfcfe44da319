"""Memory and system counters as CANN reports them."""

from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, group_by, pair_edges
from msprof_py.parsers.msprof_db.tables import DatabaseParser, Tables
from msprof_py.parsers.system_counters import COUNTERS, Counters
from msprof_py.parsers.torch_npu.spans import is_size
from msprof_py.store.schema import common, resources
from msprof_py.store.writer import Writer

TABLES = (*COUNTERS, "NPU_MEM", "NPU_MODULE_MEM", "NPU_OP_MEM")


class DatabaseResources(DatabaseParser):
    writes = (resources.memory, resources.allocations, resources.counter_kinds, resources.counter_samples)

    def read(self, tables: Tables, out: Writer) -> None:
        _write_device_memory(tables, out)
        _write_module_memory(tables, out)
        _write_operator_memory(tables, out)
        for table, counters in COUNTERS.items():
            if table in tables.stored:
                _write_counters(tables, table, counters, out)


def write_samples(tables: Tables, table: str, rows: Frame, kind: Any, amount: Ints, out: Writer) -> None:
    samples = Frame(device_id=tables.devices(rows.deviceId), time_ns=rows.time_ns, bytes=amount)
    samples["kind"] = np.broadcast_to(np.asarray(kind, object), rows.length)
    out.write(resources.memory, **tables.keep(table, samples, is_size(amount)))


def _write_device_memory(tables: Tables, out: Writer) -> None:
    rows = tables.samples("NPU_MEM", "deviceId", "type", "hbm", "ddr")
    kinds = [kind or "device" for kind in tables.texts(rows.type).tolist()]
    write_samples(tables, "NPU_MEM", rows, kinds, rows.hbm + np.maximum(rows.ddr, 0), out)


def _write_module_memory(tables: Tables, out: Writer) -> None:
    rows = tables.samples("NPU_MODULE_MEM", "deviceId", "moduleId", "totalReserved")
    modules = group_by(rows.deviceId, rows.moduleId)
    rows = rows.take((modules.max(rows.totalReserved) != 0)[modules.of_row])  # most of the 70 never hold any
    names = tables.enum("ENUM_MODULE")
    kinds = [f"module {names.get(module, module)}" for module in rows.moduleId.tolist()]
    write_samples(tables, "NPU_MODULE_MEM", rows, kinds, rows.totalReserved, out)


def _write_operator_memory(tables: Tables, out: Writer) -> None:
    columns = ("deviceId", "operatorName", "addr", "type", "size", "totalAllocate", "totalReserve")
    rows = tables.samples("NPU_OP_MEM", *columns)
    write_samples(tables, "NPU_OP_MEM", rows, "GE allocated", rows.totalAllocate, out)
    write_samples(tables, "NPU_OP_MEM", rows, "GE reserved", rows.totalReserve, out)
    is_release = tables.texts(rows.type) == "release"
    taken, released = pair_edges([rows.deviceId, rows.addr], rows.time_ns, is_release)
    rows["end_ns"] = np.full(rows.length, NULL)
    rows.end_ns[taken] = rows.time_ns[released]
    rows = rows.take(~is_release)
    rows = tables.keep("NPU_OP_MEM", rows, is_size(rows["size"]))
    out.write(
        resources.allocations,
        device_id=tables.devices(rows.deviceId),
        start_ns=rows.time_ns,
        end_ns=rows.end_ns,
        bytes=rows["size"],
        owner=tables.texts(rows.operatorName),
        kind="GE allocated",
    )


def _write_counters(tables: Tables, table: str, counters: Counters, out: Writer) -> None:
    keys = (*counters.named_by, *counters.numbered_by)
    rows = tables.samples(table, "deviceId?", *keys, reals=tuple(counters.units))
    rows["deviceId"] = np.full(rows.length, common.HOST_DEVICE) if counters.on_host else tables.devices(rows.deviceId)
    series = group_by(rows.deviceId, *(rows[key.rstrip("?")] for key in keys))
    labels = [
        [tables.name(rows[key][row]) for key in counters.named_by]
        + [str(number) for key in counters.numbered_by if (number := rows[key.rstrip("?")][row]) != NULL]
        for row in series.first.tolist()
    ]
    for column, unit in counters.units.items():
        kinds = [
            out.intern(
                resources.counter_kinds, component=counters.component, name=" ".join([column, *label]), unit=unit
            )
            for label in labels
        ]
        samples = Frame(device_id=rows.deviceId, time_ns=rows.time_ns, value=rows[column])
        samples["kind_id"] = np.array(kinds, np.int64)[series.of_row]
        out.write(resources.counter_samples, **tables.keep(table, samples, np.isfinite(samples.value)))
