"""Memory and system counters as CANN reports them."""

from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, group_by, pair_edges
from msprof_py.parsers.msprof_db.tables import DatabaseParser, Tables
from msprof_py.parsers.torch_npu.spans import is_size
from msprof_py.store.schema import common, resources
from msprof_py.store.writer import Writer


class Counters(NamedTuple):
    component: str
    units: dict[str, str]
    """The unit of each column that holds a quantity."""
    numbered_by: tuple[str, ...] = ()
    named_by: tuple[str, ...] = ()
    """Columns that tell apart the series of one quantity: by a number, or by a row of STRING_IDS."""
    on_host: bool = False


def _each(unit: str, *columns: str) -> dict[str, str]:
    return dict.fromkeys(columns, unit)


def _ranges(*stems: str) -> list[str]:
    return [stem + statistic for stem in stems for statistic in ("Min", "Avg", "Max")]


_PORT = {
    **_each("B/s", "bandwidth", "rxByteRate", "txByteRate"),
    **_each("packets/s", "rxPacketRate", "txPacketRate"),
    **_each("packets", "rxPackets", "rxErrors", "rxDropped", "txPackets", "txErrors", "txDropped"),
    **_each("B", "rxBytes", "txBytes"),
}
_PCIE = {
    **_each("B/s", *_ranges("txPost", "txNonpost", "txCpl", "rxPost", "rxNonpost", "rxCpl")),
    **_each("ns", *_ranges("txNonpostLatency")),
}
_NETWORK = {
    **_each("packets", "macTxPfcPkt", "macRxPfcPkt", "roceTxPkt", "roceRxPkt", "roceTxErrPkt", "roceRxErrPkt"),
    **_each("packets", "roceTxCnpPkt", "roceRxCnpPkt", "roceNewPktRty"),
    **_each("B", "macTxByte", "macRxByte", "macTxBadByte", "macRxBadByte", "nicTxByte", "nicRxByte"),
    **_each("B/s", "macTxBandwidth", "macRxBandwidth", "nicTxBandwidth", "nicRxBandwidth"),
}
_ACCELERATOR = _each("level", "readBwLevel", "writeBwLevel", "readOstLevel", "writeOstLevel")
COUNTERS = {
    "AICORE_FREQ": Counters("AI Core", {"freq": "MHz"}, ("dieId?",)),
    "SAMPLE_PMU_TIMELINE": Counters(
        "AI Core", {"totalCycle": "cycles", "usage": "%", "freq": "MHz"}, ("coreId",), ("coreType",)
    ),
    "HBM": Counters("HBM", {"bandwidth": "B/s"}, ("hbmId",), ("type",)),
    "DDR": Counters("DDR", _each("B/s", "read", "write")),
    "LLC": Counters("LLC", {"hitRate": "%", "throughput": "B/s"}, ("llcId",), ("mode",)),
    "HCCS": Counters("HCCS", _each("B/s", "txThroughput", "rxThroughput")),
    "PCIE": Counters("PCIe", _PCIE),
    "NIC": Counters("NIC", _PORT, ("funcId",)),
    "ROCE": Counters("RoCE", _PORT, ("funcId",)),
    "NETDEV_STATS": Counters("Network", _NETWORK),
    "QOS": Counters("QoS", {"bandwidth": "B/s"}, ("dieId?",), ("eventName",)),
    "ACC_PMU": Counters("Accelerator", _ACCELERATOR, ("accId",)),
    "SOC_BANDWIDTH_LEVEL": Counters("SoC", _each("level", "l2BufferBwLevel", "mataBwLevel")),
    "CPU_USAGE": Counters("CPU", {"usage": "%"}, ("cpuId",), on_host=True),
    "HOST_MEM_USAGE": Counters("Host memory", {"usage": "%"}, on_host=True),
    "HOST_DISK_USAGE": Counters("Disk", {"usage": "%", **_each("B/s", "readRate", "writeRate")}, on_host=True),
    "HOST_NETWORK_USAGE": Counters("Host network", {"usage": "%", "speed": "B/s"}, on_host=True),
}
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
