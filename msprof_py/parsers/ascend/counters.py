"""System counters: memory bandwidth, caches, links and sample-based PMU."""

import re

import numpy as np

from msprof_py.arrays import Array, Frame, group_by, pick
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.metadata import megahertz
from msprof_py.parsers.ascend.sampling import SampleParser, is_sample_based, per_second, previous, write_counter
from msprof_py.parsers.ascend.stars_ids import TaskIds
from msprof_py.store.schema import hardware
from msprof_py.store.writer import Writer

_MEBIBYTE = 2**20


def _event_ids(side: Side, key: str) -> list[int]:
    return [int(word, 16) for word in re.findall(r"0[xX][0-9a-fA-F]{1,8}", str(side.metadata.sample.get(key)))]


class HbmParser(SampleParser):
    kinds = ("hbm.data",)
    _BYTES_PER_COUNT = 32

    def decode(self, out: Writer) -> None:
        rows = self.samples(self.versioned(layouts.HBM), out)
        is_read = rows.event == 0
        rate = per_second(rows["count"] * float(self._BYTES_PER_COUNT), rows.time_ns, rows.unit, is_read)
        write_counter(
            self.side, "HBM", "bandwidth", rows.time_ns, rate, out, np.where(is_read, "read", "write"), rows.unit
        )


class DdrParser(SampleParser):
    kinds = ("ddr.data",)
    _PLATFORMS_WITH_WIDE_BUS = (1, 2, 3, 4)

    def decode(self, out: Writer) -> None:
        rows = self.samples(layouts.DDR, out)
        moments = group_by(rows.time_ns)
        time_ns = rows.time_ns[moments.first]
        bytes_per_count = 32.0 if self.side.metadata.chip.platform in self._PLATFORMS_WITH_WIDE_BUS else 16.0
        for quantity, chosen in (("read", rows.event == 0), ("write", rows.event != 0)):
            # The records that name a master count a part of the same traffic.
            amount = moments.sum(rows["count"] * bytes_per_count * (chosen & (rows.master == layouts.NONE)))
            write_counter(self.side, "DDR", quantity, time_ns, per_second(amount, time_ns), out)


class LlcParser(SampleParser):
    kinds = ("llc.data",)
    _BYTES_PER_COUNT = 64 * 64  # as the official tool scales them
    _TRAFFIC = (0x00, 0x01)
    _HITS_AND_ACCESSES = (
        ("read", (0x02, 0x13, 0x22, 0x36), (0x20, 0x34)),
        ("write", (0x03, 0x14, 0x23, 0x37), (0x21, 0x35)),
    )

    def decode(self, out: Writer) -> None:
        rows = self.samples(self.versioned(layouts.LLC), out)
        moments = group_by(rows.time_ns, rows.unit)
        time_ns, unit = rows.time_ns[moments.first], rows.unit[moments.first]

        def total(events: tuple[int, ...]) -> Array:
            return moments.sum(rows["count"].astype(float) * np.isin(rows.event, events))

        is_write = np.isin(rows.event, self._HITS_AND_ACCESSES[1][2]).any()
        mode, hits, accesses = self._HITS_AND_ACCESSES[int(is_write)]
        hit_rate = 100 * total(hits) / np.where(total(accesses) > 0, total(accesses), np.nan)
        throughput = per_second(total(self._TRAFFIC) * self._BYTES_PER_COUNT, time_ns, unit)
        for quantity, values in (("hitRate", hit_rate), ("throughput", throughput)):
            write_counter(self.side, "LLC", quantity, time_ns, values, out, np.full(len(unit), mode), unit)


class PcieParser(SampleParser):
    kinds = ("pcie.data",)
    _FIGURES = ("txPost", "txNonpost", "txCpl", "txNonpostLatency", "rxPost", "rxNonpost", "rxCpl")

    def decode(self, out: Writer) -> None:
        rows = self.samples(layouts.PCIE, out)
        rows = rows.take(rows.figures[:, 0, 0] <= rows.figures[:, 0, 1])  # else the period measured nothing
        for index, figure in enumerate(self._FIGURES):
            scale = 1.0 if "Latency" in figure else 1e6  # bytes a microsecond
            for statistic, values in zip(("Min", "Max", "Avg"), rows.figures[:, index].T, strict=True):
                write_counter(self.side, "PCIE", figure + statistic, rows.time_ns, values * scale, out)


class TextParser(SampleParser):
    def lines(self, columns: tuple[str, ...], out: Writer, optional: int = 0) -> Frame:
        """Lines of the form `uptime: number number ...`. The last `optional` columns are 0 where they are absent."""
        pattern = re.compile(rf"\s*(\d{{1,18}}):?((?:\s+\d{{1,20}}(?:\.\d+)?){{{len(columns) - optional},}})\s*")
        rows, damaged = [], 0
        for stream in self.streams:
            *whole, cut = stream.read().decode("utf-8-sig", errors="replace").split("\n")
            damaged += bool(cut.strip())
            for line in whole:
                if found := pattern.fullmatch(line):
                    rows.append((int(found[1]), [*map(float, found[2].split()), *[0.0] * optional][: len(columns)]))
                else:
                    damaged += bool(line.strip()) and not line.lstrip()[:1].isalpha()  # a header begins with a word
        out.warn("bad_record", self.streams[0].label, damaged, "These lines are damaged or cut off, and were skipped.")
        values = np.array([row[1] for row in rows]).reshape(-1, len(columns))
        uptime = np.array([row[0] for row in rows], np.int64)
        return self.timed(Frame(zip(columns, values.T, strict=True), uptime=uptime), out)


class HccsParser(TextParser):
    kinds = ("hccs.data",)

    def decode(self, out: Writer) -> None:
        quantities = ("txThroughput", "rxThroughput")
        rows = self.lines(quantities, out)
        for quantity in quantities:  # the file has running totals, which may begin again
            moved = rows[quantity] - pick(rows[quantity], previous(rows.time_ns))
            rate = per_second(np.where(moved < 0, np.nan, moved), rows.time_ns)
            write_counter(self.side, "HCCS", quantity, rows.time_ns, rate, out)


class NicParser(TextParser):
    kinds = ("nic.data",)
    table = "NIC"
    _EACH_WAY = ("PacketRate", "ByteRate", "Packets", "Bytes", "Errors", "Dropped")

    def decode(self, out: Writer) -> None:
        quantities = ("bandwidth", *(way + name for way in ("rx", "tx") for name in self._EACH_WAY))
        rows = self.lines((*quantities, "port"), out, optional=1)
        rows["bandwidth"] = rows.bandwidth * _MEBIBYTE
        port = np.minimum(rows.port, layouts.NONE).astype(np.int64)
        for quantity in quantities:
            write_counter(self.side, self.table, quantity, rows.time_ns, rows[quantity], out, port)


class RoceParser(NicParser):
    kinds = ("roce.data",)
    table = "ROCE"


class CoreSampleParser(SampleParser):
    """Sample-based PMU: each core's cycles and events in each period."""

    kinds = ("aicore.data", "aiVectorCore.data", "ffts_profile.data")
    _TABLE = "SAMPLE_PMU_TIMELINE"

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        parsers = super().partitions(side, host) if is_sample_based(side) else []
        if not parsers:
            return []
        each = [cls(side, host) for _ in parsers[0].streams]
        for index, parser in enumerate(each):
            parser.streams = [parser.streams[index]]
        return [*each]

    def decode(self, out: Writer) -> None:
        metadata, label = self.side.metadata, self.streams[0].label
        rows = self.samples(layouts.WIDE_CORE_SAMPLE if metadata.chip.has_wide_ids else layouts.CORE_SAMPLE, out)
        last_cube_core = 35 if metadata.chip.has_wide_ids else 24 if metadata.chip.platform == 5 else 0
        is_vector = rows.core > last_cube_core if "ffts_profile" in label else np.full(rows.length, "aiVector" in label)
        for core, prefix, chosen in (("AIC", "ai_core", ~is_vector), ("AIV", "aiv", is_vector)):
            own = rows.take(chosen)
            mhz = megahertz(metadata.device.get(f"{core.lower()}_frequency")) or np.nan
            usage = 100 * per_second(own.cycles.astype(float), own.time_ns, own.core) / (mhz * 1e6)
            labels = np.full(own.length, core), own.core
            for quantity, values in (("totalCycle", own.cycles), ("usage", usage), ("freq", np.full(own.length, mhz))):
                write_counter(self.side, self._TABLE, quantity, own.time_ns, values, out, *labels)
            for event, counts in zip(_event_ids(self.side, f"{prefix}_profiling_events"), own.counters.T, strict=False):
                write_counter(self.side, self._TABLE, f"r{event:x}", own.time_ns, counts, out, *labels, unit="events")


class L2CacheParser(SampleParser):
    kinds = ("l2_cache.data",)
    writes = (hardware.l2_cache_records,)
    _REQUESTS_HITS_VICTIMS = (
        ({0x59}, {0x5B}, {0x5C}),  # 910A
        ({0x78, 0x79}, {0x6A}, {0x71}),  # 310P
        ({0xFB, 0xFC}, {0x90, 0x91}, {0x9C}),  # 910B, 310B
    )

    def decode(self, out: Writer) -> None:
        events = _event_ids(self.side, "l2CacheTaskProfilingEvents")[:8]
        sums = next((sums for sums in self._REQUESTS_HITS_VICTIMS if set().union(*sums) <= set(events)), None)
        ids = TaskIds(self.side, self.host)
        for records in self.records(layouts.L2_CACHE, out):
            if sums is None:
                message = "sample.json lists no known set of L2 cache events, so these records were skipped."
                out.inform("not_parsed", self.streams[0].label, len(records), message)
                continue
            requests, hits, victims = (records["counters"][:, [*map(events.index, part)]].sum(axis=1) for part in sums)
            where = ids.decode(records["stream"], records["task"])
            out.write(
                hardware.l2_cache_records,
                device_id=self.side.device_id,
                **where,
                requests=requests,
                hits=hits,
                victims=victims,
            )
