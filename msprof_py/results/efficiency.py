"""How close a job's kernels come to what the chip can do: its MFU, and each operator and shape against the roofline."""

import math
import re
from collections import defaultdict
from statistics import fmean, median
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import RowMapping

from msprof_py.arrays import Array, Frame
from msprof_py.calculators.efficiency.calculator import by_type
from msprof_py.calculators.efficiency.counters import SATURATED
from msprof_py.calculators.efficiency.peaks import Limits
from msprof_py.results.model import Job, Rank
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.efficiency import SHORTEST_KERNEL_NS
from msprof_py.vocabulary.rows import Rows

STREAMING_KINDS = ("elementwise", "norm", "reduction", "copy", "conversion")
"""Operators that need do no more than read and write each tensor once."""
_CANDIDATES_PER_ROW = 10
_MOST_ROWS_PER_RANK = 5000
_CONVOLUTION_REACH = 0.8
"""Of what a matrix product reaches."""
_VECTOR_LANES = 64


class Given(NamedTuple):
    """Peaks that the user gave, which replace the stored ones."""

    tflops: float | None = None
    bandwidth_gbps: float | None = None


class Peaks(msgspec.Struct):
    """What one device can do."""

    source: str | None
    tflops: dict[str, float]
    """By data type, for the types that the job multiplies in, the most used first."""
    bandwidth_gbps: float | None
    reachable_gbps: float | None
    """What savings assume that a memory-bound kernel can reach."""


class Utilisation(msgspec.Struct):
    """The typical step's FLOPs. For a job, each figure is the mean over its ranks."""

    flops: float | None
    tflops: float | None
    mfu: float | None
    """None if the peak is not known, or if most of the time that may hold products has no FLOP count."""
    counted_share: float
    """Share of the kernel time that has a FLOP count."""
    unknown_share: float
    """Share of the kernel time that may hold products but has no count, so that `mfu` is too low."""
    unrated_share: float = 0
    """Share of the kernel time whose FLOPs are of a data type with no known peak, so that `mfu` leaves them out."""
    upper_bound_share: float | None = None
    """Share of the FLOPs that come from the cube's busy cycles, and so may be too high."""
    hfu: float | None = None
    """As `mfu`, which leaves out recomputed FLOPs, but with them."""
    by_rank: dict[int, float | None] = {}
    """Each rank's MFU."""


class OperatorEfficiency(msgspec.Struct):
    """One operator and shape. Counts and times are sums over the chosen steps and ranks."""

    name: str
    kind: str
    input_shapes: str | None
    output_shapes: str | None
    data_type: str | None
    count: int
    total_ns: int
    flops: int | None
    bytes: int | None
    tflops: float | None
    bandwidth_gbps: float | None
    intensity: float | None
    """FLOPs for each byte: with `tflops`, its point in a roofline chart."""
    peak_share: float | None
    bandwidth_share: float | None
    bound: str | None
    basis: str | None
    core: str | None
    cores: int | None
    cores_present: int | None
    saving_ns: int | None
    """How much of `total_ns` would go at a rate that the chip really reaches."""


class KindTime(msgspec.Struct):
    kind: str
    total_ns: int
    share: float
    tflops: float | None
    """Of the part that has a FLOP count. None if that is less than half of the time."""
    bandwidth_gbps: float | None
    """Likewise, of the part whose bytes are known."""
    rated_share: float | None
    """Share of the time that these rates cover."""


class Meter:
    """One rank's work in the chosen steps, held against its device's peaks or the given ones."""

    def __init__(self, rank: Rank, given: Given | None = None) -> None:
        self.rank = rank
        self._chosen = "w.device_id = :device"
        if rank.job.step_range is not None:
            self._chosen += " AND w.step_id IN (SELECT id FROM steps WHERE chosen_step(index_id))"
        self.classes = rank.query(
            f"""SELECT c.*, w.* FROM (
                    SELECT class_id, sum(total_ns) AS total_ns, sum(flops) AS flops, sum(bytes) AS bytes,
                        total(total_ns * (flops NOT NULL)) AS flops_ns, sum(bytes_ns) AS bytes_ns
                    FROM step_work w WHERE {self._chosen} GROUP BY 1
                ) w JOIN work_classes c ON c.id = w.class_id"""
        )
        self.flops_by_type: dict[str, float] = defaultdict(float)
        for row in self.classes:
            if row["flops"] and row["data_type"]:
                self.flops_by_type[row["data_type"]] += row["flops"]
        self.limits = limits_of(rank).overridden(*(given or Given()), self.flops_by_type)

    def peaks(self) -> Peaks:
        limits, used = self.limits, sorted(self.flops_by_type, key=self.flops_by_type.__getitem__, reverse=True)
        tflops = {name: limits.tflops[name] for name in used or ["fp16"] if name in limits.tflops}
        return Peaks(limits.source, tflops, _number(limits.bandwidth_gbps), _number(limits.reachable_gbps))

    def rows_of(self, view_name: str, rest: str = "", records: str = "1") -> list[RowMapping]:
        """A documented view, with the tables under it replaced by the chosen work and by these peaks."""
        view = next(view for view in PROJECT.views if view.name == view_name)
        peaks = [("", math.nan), *self.limits.tflops.items()]
        values = {f"{name}{at}": cell for at, pair in enumerate(peaks) for name, cell in zip("tp", pair, strict=True)}
        return self.rank.query(
            f"""WITH work_records AS (SELECT * FROM main.work_records w WHERE {self._chosen} AND {records}),
                step_work AS (SELECT * FROM main.step_work w WHERE {self._chosen}),
                device_limits AS (SELECT :device AS device_id, :bandwidth AS bandwidth_gbps),
                device_peaks(device_id, data_type, tflops) AS (
                    VALUES {", ".join(f"(:device, :t{at}, :p{at})" for at in range(len(peaks)))})
                SELECT {", ".join(f"{field.expression} AS {field.name}" for field in view.fields)}
                FROM {view.source} {rest}""",
            bandwidth=self.limits.bandwidth_gbps,
            **values,
        )

    def longest_operators(self, most: int) -> list[RowMapping]:
        """Rows of `operator_efficiency`. Where every launch has its own shapes, short ones are not spelled out."""
        records, candidates = "1", _CANDIDATES_PER_ROW * most
        if most > 0 and self.rank.query(f"SELECT 1 FROM tensor_dimensions LIMIT 1 OFFSET {candidates:d}"):
            records = f"""(operator_id IS NULL OR operator_id IN (SELECT operator_id FROM main.work_records w
                WHERE {self._chosen} GROUP BY 1 ORDER BY sum(total_ns) DESC LIMIT {candidates:d}))"""
        return self.rows_of("operator_efficiency", f"ORDER BY total_ns DESC LIMIT {most:d}", records)


def limits_of(rank: Rank) -> Limits:
    rows = rank.query("SELECT * FROM device_limits WHERE device_id = :device")
    stated = {name: value for row in rows for name, value in row.items() if value is not None and name != "device_id"}
    peaks = rank.query("SELECT data_type, tflops FROM device_peaks WHERE device_id = :device")
    return Limits(**stated, tflops={row["data_type"]: row["tflops"] for row in peaks})


def meters(job: Job, given: Given | None = None) -> list[Meter]:
    """One for each rank that ran kernels."""
    return [meter for rank in job.readable_ranks if (meter := Meter(rank, given)).classes]


def utilisation(of: Job | list[Meter]) -> Utilisation | None:
    """None if the job ran no kernels in the chosen steps."""
    names = ("flops", "tflops", "mfu", "hfu", "counted_share", "unknown_share", "unrated_share", "upper_bound_share")
    by_rank = {}
    for meter in meters(of) if isinstance(of, Job) else of:
        if steps := [step for step in meter.rows_of("step_efficiency") if step["counted_share"] is not None]:
            by_rank[meter.rank.rank_id] = [_of_known(median, [step[name] for step in steps]) for name in names]
    if not by_rank:
        return None
    means = {
        name: _of_known(fmean, values) for name, values in zip(names, zip(*by_rank.values(), strict=True), strict=True)
    }
    return Utilisation(**means, by_rank={rank_id: row[names.index("mfu")] for rank_id, row in by_rank.items()})


def kinds(meters: list[Meter]) -> Rows[KindTime]:
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(5))
    for row in (row for meter in meters for row in meter.classes):
        sums[row["kind"]] += [row[name] or 0 for name in ("total_ns", "flops", "flops_ns", "bytes", "bytes_ns")]
    whole = sum(values[0] for values in sums.values())
    rows = []
    for kind, (time, flops, flops_ns, moved, bytes_ns) in sums.items():
        flops_ns, bytes_ns = (part_ns if 2 * part_ns >= time else 0 for part_ns in (flops_ns, bytes_ns))
        rates = _ratio(flops / 1000, flops_ns), _ratio(moved, bytes_ns)
        rated_ns = min(filter(None, (flops_ns, bytes_ns)), default=0)
        rows.append(KindTime(kind, int(time), _ratio(time, whole) or 0, *rates, _ratio(rated_ns, time)))
    return Rows(sorted(rows, key=lambda row: -row.total_ns))


def operators(meters: list[Meter], top: int | None = None) -> Rows[OperatorEfficiency]:
    """The longest first. With `top`, only each rank's 5,000 longest rows are added up."""
    parts: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for meter in meters:
        rows = meter.longest_operators(-1 if top is None else max(top, _MOST_ROWS_PER_RANK))
        work = Frame({name: np.array([row[name] for row in rows], object) for name in ("kind", "data_type", "bound")})
        for name in ("count", "total_ns", "flops", "bytes", "busiest_ratio"):
            work[name] = np.array([row[name] for row in rows], float)
        savings = np.maximum(work.total_ns - reachable_ns(work, meter.limits), 0).tolist()
        present = {"cube": meter.limits.cube_cores, "vector": meter.limits.vector_cores}
        for row, saving_ns in zip(rows, savings, strict=True):
            key = (
                *(row[name] for name in ("name", "input_shapes", "output_shapes", "data_type", "core")),
                not row["flops"],
            )
            parts[key].append({**row, "saving_ns": _number(saving_ns), "cores_present": present.get(row["core"], -1)})
    longest = sorted(parts.values(), key=lambda rows: -sum(row["total_ns"] for row in rows))
    return Rows(map(_added_up, longest[:top]))


def _added_up(rows: list[dict[str, Any]]) -> OperatorEfficiency:
    def total(name: str, weight: str | None = None) -> Any:
        known = all(row[name] is not None for row in rows)
        return sum(row[name] * (row[weight] if weight else 1) for row in rows) if known else None

    main, total_ns, flops, moved = (
        max(rows, key=lambda row: row["total_ns"]),
        *map(total, ("total_ns", "flops", "bytes")),
    )
    described = ("name", "kind", "input_shapes", "output_shapes", "data_type", "bound", "basis", "core", "cores")
    return OperatorEfficiency(
        **{name: main[name] for name in described},
        count=total("count"),
        total_ns=total_ns,
        flops=flops,
        bytes=moved,
        tflops=_ratio(flops, total_ns * 1000),
        bandwidth_gbps=_ratio(moved, total_ns),
        intensity=_ratio(flops, moved),
        peak_share=_ratio(total("peak_share", "total_ns"), total_ns),
        bandwidth_share=_ratio(total("bandwidth_share", "total_ns"), total_ns),
        cores_present=main["cores_present"] if main["cores_present"] > 0 else None,
        saving_ns=None if total("saving_ns") is None else round(total("saving_ns")),
    )


def reachable_ns(work: Frame, limits: Limits) -> Array:
    """How long well-made kernels would take for each row; NaN where that cannot be told.

    `work` has kind, data_type, bound, count, total_ns, flops, bytes and busiest_ratio.
    """
    memory_ns = work.bytes / limits.reachable_gbps
    # With no bytes on record, a count from the counters is all that says how long a product needs.
    memory_ns = np.where(np.isnan(work.bytes) & (work.bound != "mte2"), 0, memory_ns)
    time = np.maximum(compute_ns(work, limits), memory_ns)
    time = np.where(np.isin(work.kind, STREAMING_KINDS), work.bytes / limits.reachable_gbps, time)
    time = np.where(np.isnan(time) & (work.bound == "scalar"), unblocked_ns(work), time)
    floored: Array = np.maximum(time, SHORTEST_KERNEL_NS * work.count)
    return floored


def compute_ns(work: Frame, limits: Limits) -> Array:
    """The time for each row's FLOPs, at the share of the peak that its kind reaches."""
    reach = {"matmul": limits.product_reach, "attention": limits.attention_reach}
    reach["convolution"] = _CONVOLUTION_REACH * limits.product_reach
    time: Array = work.flops / (by_type(work.kind, reach) * by_type(work.data_type, limits.tflops)) / 1000
    return time


def unblocked_ns(work: Frame) -> Array:
    """A scalar-bound kernel's time once another pipe is its limit, or once its loops run on the vector unit."""
    time: Array = work.total_ns * np.clip(work.busiest_ratio / SATURATED, 1 / _VECTOR_LANES, 1)
    return time


def plain_shapes(shapes: str | None) -> str:
    """`2x3, 4` for Ascend's `2,3;;4` and for PyTorch's `[[2,3],[],[4]]`."""
    return ", ".join(
        shape.replace(",", "x") for shape in re.findall(r"-?\d+(?:,-?\d+)*", (shapes or "").replace(" ", ""))
    )


def _of_known(average: Any, values: Any) -> Any:
    known = [value for value in values if value is not None]
    return average(known) if known else None


def _ratio(part: float | None, whole: float | None) -> float | None:
    return float(part / whole) if part and whole else None


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value
