"""The report's roofline: the rate of each operator and shape, under the limits of the chip."""

from typing import TYPE_CHECKING

from msprof_py.analyses.efficiency import page
from msprof_py.present.charts import Series, lines
from msprof_py.present.document import Axis, Chart, Section, Text, section
from msprof_py.results.efficiency import OperatorEfficiency, Peaks, plain_shapes
from msprof_py.units import duration, percent, shortened, whole

if TYPE_CHECKING:
    from msprof_py.analyses.efficiency import JobEfficiency

_MOST_ROOFS = 3
_NOTE = (
    "A dot is an operator and shape; the larger the dot, the more time it takes. Under the sloping line an operator is "
    "limited by memory bandwidth, and under a flat line by arithmetic. Large dots far below the lines are worth a look."
)


def roofline(figures: "JobEfficiency") -> Section | None:
    """The sections of `efficiency` as one, led by the chart. The first screen has the MFU already."""
    if figures.peaks is None or not any(row.flops or row.bytes for row in figures.operators):
        return None
    parts = {part.name: part.blocks for part in page.sections(figures, whole=True) if part}
    about_peaks = [Text(line.text, quiet=True) for line in parts["mfu"] if isinstance(line, Text) and not line.strong]
    chart = _chart(figures.operators, figures.peaks)
    blocks = chart, *about_peaks, *parts.get("roofline", ())
    return section("roofline", "Operators against the chip's limits", *blocks, note=_NOTE if chart else "")


def _chart(operators: list[OperatorEfficiency], peaks: Peaks) -> Chart | None:
    dots = [(row, row.intensity, row.tflops) for row in operators if row.intensity and row.tflops]
    if not dots:
        return None
    longest, series = max(row.total_ns for row, _, _ in dots), []
    for kind in dict.fromkeys(row.kind for row, _, _ in dots):
        rows, across, up = zip(*(dot for dot in dots if dot[0].kind == kind), strict=True)
        sizes = [6 + 18 * (row.total_ns / longest) ** 0.5 for row in rows]
        series.append(Series(kind, across, up, [_tip(row) for row in rows], "points", sizes=sizes))
    slope = (peaks.bandwidth_gbps or peaks.reachable_gbps or 0) / 1000
    roofs = dict(list(peaks.tflops.items())[:_MOST_ROOFS])
    ridges = [tflops / slope for tflops in roofs.values() if slope]
    first, last = min(*ridges, *(x for _, x, _ in dots), 1e9) / 2, max(*ridges, *(x for _, x, _ in dots), 0) * 2
    for name, tflops in roofs.items():
        ends = [tflops / slope if slope else first, last]
        series.append(Series(f"{name} peak: {whole(tflops)} TFLOPS", ends, [tflops] * 2, style="solid", colour="quiet"))
    if slope:
        name = "memory bandwidth" if peaks.bandwidth_gbps else "bandwidth that large kernels reach"
        ends, label = [first, max(ridges, default=last)], f"{name}: {whole(1000 * slope)} GB/s"
        style = "solid" if peaks.bandwidth_gbps else "dashed"
        series.append(Series(label, ends, [slope * x for x in ends], style=style, colour="quiet"))  # type: ignore[arg-type]
    return lines("Roofline", Axis("FLOPs for each byte moved", log=True), Axis("TFLOPS", log=True), series, height=360)


def _tip(row: OperatorEfficiency) -> str:
    name = " ".join(filter(None, [shortened(row.name), row.data_type, shortened(plain_shapes(row.input_shapes) or "")]))
    share = f", {percent(row.peak_share)} of the peak" if row.peak_share else ""
    return f"{name}\n{row.tflops:,.3g} TFLOPS{share}; {duration(row.total_ns)} in all"
