"""The MFU, and each operator and shape against the chip's limits."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msprof_py.present.document import Format, Section, Table, Text, section
from msprof_py.results.efficiency import OperatorEfficiency, Peaks, Utilisation, plain_shapes
from msprof_py.units import duration, percent, shortened, whole
from msprof_py.vocabulary.kernel_names import makes_inputs

if TYPE_CHECKING:
    from msprof_py.analyses.efficiency import JobEfficiency

_MUCH_UNKNOWN = 0.05
_PRESENT = 10_000
"""The cores that a chip has ride in the fraction of those that a kernel uses, so that the column sorts."""
_BOUNDS = {
    "cube": "the matrix unit",
    "vector": "the vector unit",
    "scalar": "the scalar unit, which runs loops and waits",
    "mte1": "loads from L1 into the cube",
    "mte2": "loads from memory",
    "mte3": "stores to memory",
    "fixpipe": "stores of the cube's results",
    "latency": "too short to reach any limit",
    "none": "no limit is near",
}


def sections(job: "JobEfficiency", whole: bool = False) -> list[Section | None]:
    """With `whole`, names and shapes are not cut short, and have a column each."""
    if job.peaks is None:
        text = "There are no kernels to measure. For a database of an earlier release, run `parse` again."
        return [section("mfu", "", Text(text))]
    kinds = Table.of(
        {"kind": None, "total": duration, "share": percent, "TFLOPS": _rate, "GB/s": _rate},
        ((row.kind, row.total_ns, row.share, row.tflops, row.bandwidth_gbps) for row in job.kinds),
    )
    lead = Text(mfu_sentence(job.utilisation), strong=True) if job.utilisation else None
    return [
        section("mfu", "", lead, *map(Text, _about_peaks(job.peaks, job))),
        section("kinds", "Kernel time by kind", kinds),
        section(
            "roofline", "Operators and shapes, the longest first", _table(job.operators, whole), *_legend(job.operators)
        ),
    ]


def mfu_sentence(used: Utilisation, rank_count: int = 0) -> str:
    """For `summary` and the report too. If the job has more ranks than were measured, it says so."""
    if used.tflops is None:
        reason = "no kernel has a FLOP count" if used.unknown_share else "no kernel runs on the matrix units"
        return f"There is no MFU: {reason}."
    if used.unknown_share > used.counted_share:
        return (
            f"There is no MFU: only {percent(used.counted_share)} of the kernel time has a FLOP count, and "
            f"{percent(used.unknown_share)} may hold matmuls whose size is not on record, as in a graph replay or "
            "under an attention mask. Capture a step without graphs, with shapes and, on Ascend, with the "
            "PipeUtilization counters."
        )
    is_too_low = used.unknown_share + used.unrated_share >= _MUCH_UNKNOWN
    is_too_high = (used.upper_bound_share or 0) >= _MUCH_UNKNOWN
    bound = (
        "roughly " if is_too_low and is_too_high else "at least " if is_too_low else "at most " if is_too_high else ""
    )
    rate = f"{_rate(used.tflops)} TFLOPS"
    text = f"A device does {bound}{rate}"
    if used.mfu is not None:
        text = f"MFU is {bound}{percent(used.mfu) if used.mfu >= 0.01 else f'{used.mfu:.2%}'} ({rate} a device)"
    if used.mfu and used.hfu and percent(used.hfu) != percent(used.mfu):
        hfu = f"HFU, with the recomputed work, {percent(used.hfu)}"
        text = f"MFU is {bound}{percent(used.mfu)}, and {hfu} ({rate} a device)"
    known = {rank: mfu for rank, mfu in used.by_rank.items() if mfu is not None}
    low, high = (choose(known, key=known.__getitem__, default=0) for choose in (min, max))
    if known and percent(known[low]) != percent(known[high]):
        text += f", from {percent(known[low])} on rank {low} to {percent(known[high])} on rank {high}"
    if len(used.by_rank) < rank_count:
        text += f". That covers {len(used.by_rank):,} of the {rank_count:,} ranks"
    text += f". {percent(used.counted_share)} of the kernel time has a FLOP count"
    if used.unknown_share >= _MUCH_UNKNOWN:
        text += f"; another {percent(used.unknown_share)} may hold matmuls but has none"
    if used.mfu is not None and used.unrated_share >= _MUCH_UNKNOWN / 5:
        text += f"; the MFU leaves out {percent(used.unrated_share)} whose data type has no known peak"
    if is_too_high:
        text += f"; {percent(used.upper_bound_share or 0)} of the FLOPs are an upper bound, from the cube's busy cycles"
    return f"{text}."


def _about_peaks(peaks: Peaks, job: "JobEfficiency") -> Iterator[str]:
    if peaks.tflops and job.utilisation and job.utilisation.tflops:
        rates = ", ".join(f"{_rate(tflops)} TFLOPS in {name}" for name, tflops in peaks.tflops.items())
        yield f"Peak: {rates} ({peaks.source})."
    elif job.utilisation and job.utilisation.tflops:
        missing = "data types that the job multiplies in are" if peaks.source else "device's peak is"
        yield f"The {missing} not known, so there are no shares of the peak. Give it with `parse --peak-tflops`."
    if any(row.tflops and row.data_type in peaks.tflops and row.peak_share is None for row in job.operators):
        yield (
            "By their shapes some operators ran faster than the peak, so they have no share of it. Either the peak is "
            "too low, or their kernels skip work that the shapes imply, as Winograd convolutions do."
        )
    if peaks.bandwidth_gbps:
        yield f"Peak memory bandwidth: {whole(peaks.bandwidth_gbps)} GB/s."
    elif any(row.bytes for row in job.operators):
        assumed = f", and savings assume {whole(peaks.reachable_gbps)} GB/s" if peaks.reachable_gbps else ""
        yield f"The peak memory bandwidth is not known{assumed}. Give it with `parse --peak-bandwidth`."
    have_inputs = [row for row in job.operators if not makes_inputs(row.name)]
    if not job.kernels and sum(row.total_ns * (1 if row.input_shapes is None else -1) for row in have_inputs) > 0:
        yield "Most of the kernel time has no shapes on record. " + (
            "They are recorded from profiling level 1, for kernels that are launched as operators."
            if job.vendor == "ascend"
            else "Capture with record_shapes=True, and without graph replay."
        )


def _table(rows: list[OperatorEfficiency], is_whole: bool) -> Table | None:
    def cells(row: OperatorEfficiency) -> tuple[object, ...]:
        shapes = plain_shapes(row.input_shapes)
        marked = " *" * (row.basis == "counter")
        short = " ".join(filter(None, [shortened(row.name, 50), row.data_type, shortened(shapes, 44)]))
        names = (row.name + marked, row.data_type, shapes or None) if is_whole else (short + marked, None, None)
        cores = row.cores and row.cores + (row.cores_present or 0) / _PRESENT
        share = row.peak_share if row.flops else row.bandwidth_share
        bound = "AI CPU" if row.core == "ai_cpu" else row.bound
        return *names, row.count, row.total_ns, row.tflops, row.bandwidth_gbps, share, cores, bound, row.saving_ns

    columns: dict[str, Format] = dict.fromkeys(("operator", "type", "shapes"))
    columns |= {"calls": whole, "total": duration, "TFLOPS": _rate, "GB/s": _rate}
    columns |= {"of peak": percent, "cores": _cores, "bound": None, "estimated saving": _saving}
    return Table.of(columns, map(cells, rows))


def _legend(rows: list[OperatorEfficiency]) -> list[Text]:
    bounds = "; ".join(f"{name}: {words}" for name, words in _BOUNDS.items() if any(row.bound == name for row in rows))
    lines = {
        f"Bounds. {bounds}.": bounds,
        "* Its FLOPs come from the cube's busy cycles, an upper bound.": any(row.basis == "counter" for row in rows),
        "`of peak` is of the bandwidth where there are no FLOPs.": any(r.bandwidth_share and not r.flops for r in rows),
        "`estimated saving` is kernel time over all the chosen steps and ranks. `advise` gives one step's gain.": any(
            row.saving_ns for row in rows
        ),
    }
    return [Text(line, quiet=True) for line, applies in lines.items() if applies]


def _cores(both: float) -> str:
    present = round(both % 1 * _PRESENT)
    return f"{int(both)}/{present}" if present else str(int(both))


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _saving(time_ns: int) -> str:
    return duration(time_ns) if time_ns else "0"
