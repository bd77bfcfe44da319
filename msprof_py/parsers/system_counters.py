"""The system counters, by the official database's tables. A raw dump's counters get the same names and units."""

from typing import NamedTuple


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
