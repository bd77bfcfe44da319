"""The MFU, and each operator and shape against the chip's limits."""

from collections.abc import Iterator

from msprof_py.answers.efficiency import Efficiency, JobEfficiency
from msprof_py.present.document import Chapter, Document, Format, Section, Table, Text, section
from msprof_py.present.pages import job_title
from msprof_py.results.efficiency import OperatorEfficiency, Peaks, Utilisation, plain_shapes
from msprof_py.units import counted, duration, percent, shortened, whole

_MUCH_UNKNOWN = 0.05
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


def page(answer: Efficiency) -> Document:
    return Document(answer.name, [_chapter(answer, job) for job in answer.jobs])


def _chapter(answer: Efficiency, job: JobEfficiency) -> Chapter:
    title = job_title(answer.name, job.job_id, job.name, len(answer.jobs))
    step = job.step_ns is not None and f"{'a step' if job.marked else 'the run'} takes {duration(job.step_ns)}"
    ranks = job.rank_count > 1 and f"{counted(job.rank_count, 'rank')} with kernels"
    return Chapter(title, [ranks, step, answer.selection and f"{answer.selection} only"], sections(job))


def sections(job: JobEfficiency, whole: bool = False) -> list[Section | None]:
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
            f"{percent(used.unknown_share)} may hold products whose size is not on record, as in a graph replay or "
            "under an attention mask. Capture a step without graphs, with shapes and, on Ascend, with the "
            "PipeUtilization counters."
        )
    at_least = "at least " * (used.unknown_share >= _MUCH_UNKNOWN)
    rate = f"{at_least}{_rate(used.tflops)} TFLOPS"
    text = f"A device does {rate}" if used.mfu is None else f"MFU is {at_least}{percent(used.mfu)} ({rate} a device)"
    known = {rank: mfu for rank, mfu in used.by_rank.items() if mfu is not None}
    low, high = (choose(known, key=known.__getitem__, default=0) for choose in (min, max))
    if known and percent(known[low]) != percent(known[high]):
        text += f", from {percent(known[low])} on rank {low} to {percent(known[high])} on rank {high}"
    if len(used.by_rank) < rank_count:
        text += f". That covers {len(used.by_rank):,} of the {rank_count:,} ranks"
    text += f". {percent(used.counted_share)} of the kernel time has a FLOP count"
    return text + f"; another {percent(used.unknown_share)} may hold products but has none" * bool(at_least) + "."


def _about_peaks(peaks: Peaks, job: JobEfficiency) -> Iterator[str]:
    if peaks.tflops and job.utilisation and job.utilisation.tflops:
        rates = ", ".join(f"{_rate(tflops)} TFLOPS in {name}" for name, tflops in peaks.tflops.items())
        yield f"Peak: {rates} ({peaks.source})."
    elif job.utilisation and job.utilisation.tflops:
        missing = "data types that the job multiplies in are" if peaks.source else "device's peak is"
        yield f"The {missing} not known, so there are no shares of the peak. Give it with --peak-tflops."
    if any(row.tflops and row.data_type in peaks.tflops and row.peak_share is None for row in job.operators):
        yield (
            "By their shapes some operators ran faster than the peak, so they have no share of it. Either the peak is "
            "too low, or their kernels skip work that the shapes imply, as Winograd convolutions do."
        )
    if peaks.bandwidth_gbps:
        yield f"Peak memory bandwidth: {whole(peaks.bandwidth_gbps)} GB/s."
    elif any(row.bytes for row in job.operators):
        assumed = f", and savings assume {whole(peaks.reachable_gbps)} GB/s" if peaks.reachable_gbps else ""
        yield f"The peak memory bandwidth is not known{assumed}. Give it with --peak-bandwidth."
    if sum(row.total_ns * (1 if row.input_shapes is None else -1) for row in job.operators) > 0:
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
        cores = row.cores and (f"{row.cores}/{row.cores_present}" if row.cores_present else str(row.cores))
        share = row.peak_share if row.flops else row.bandwidth_share
        bound = "AI CPU" if row.core == "ai_cpu" else row.bound
        return *names, row.count, row.total_ns, row.tflops, row.bandwidth_gbps, share, cores, bound, row.saving_ns

    columns: dict[str, Format] = dict.fromkeys(("operator", "type", "shapes"))
    columns |= {"calls": whole, "total": duration, "TFLOPS": _rate, "GB/s": _rate}
    columns |= {"of peak": percent, "cores": str, "bound": None, "could save": _saving}
    return Table.of(columns, map(cells, rows))


def _legend(rows: list[OperatorEfficiency]) -> list[Text]:
    bounds = "; ".join(f"{name}: {words}" for name, words in _BOUNDS.items() if any(row.bound == name for row in rows))
    lines = {
        f"Bounds. {bounds}.": bounds,
        "* Its FLOPs come from the cube's busy cycles, an upper bound.": any(row.basis == "counter" for row in rows),
        "`of peak` is of the bandwidth where there are no FLOPs.": any(r.bandwidth_share and not r.flops for r in rows),
        "`could save` is kernel time, at a rate that the chip really reaches. `advise` gives a step's gain.": any(
            row.saving_ns for row in rows
        ),
    }
    return [Text(line, quiet=True) for line, applies in lines.items() if applies]


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _saving(time_ns: int) -> str:
    return duration(time_ns) if time_ns else "0"
