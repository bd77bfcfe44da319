"""A Chart as a Bokeh plot. The plot starts empty, and charts.js gives it the marks of the chosen view.

Bokeh is imported only when there is a chart, since that takes half a second.
"""

import base64
import gzip
import math
import re
from typing import Any, NamedTuple

import msgspec
import numpy as np

from msprof_py.present.document import Axis, Chart, View
from msprof_py.units import printable, shortened

COLOURS = {
    "compute": "#3f7fd4",
    "communication": "#e8862d",
    "idle": "#aab2bd",
    "copy": "#9a6fd0",
    "host": "#35a3a0",
    "good": "#3d9e5f",
    "bad": "#d9433b",
    "quiet": "#7d8896",
}
_INK = "#737f8e"
"""A canvas keeps its colours in the dark style and in print, so its text must be legible on white and on black."""
_SCALES: dict[str, dict[str, float]] = {
    "ns": {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1},
    "bytes": {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1},
    "share": {"%": 0.01},
    "date": {"UTC": 1e6},
}
_ACROSS, _UP = ("left", "right", "x"), ("low", "high", "y")
_LONGEST_LABEL = 26
_TIP = '<div style="max-width: min(460px, 60vw); white-space: pre-line; overflow-wrap: anywhere">@tip</div>'


class Drawn(NamedTuple):
    plot: Any
    """For `Bokeh.embed.embed_item`."""
    views: list[str]
    """For each, its columns and the ends of its axes, `packed`."""


def library() -> list[str]:
    from bokeh.resources import Resources

    return Resources(mode="inline", components=["bokeh"]).js_raw[:1]  # what follows only writes to the console


def draw(chart: Chart) -> Drawn:
    from bokeh.embed import json_item

    x_unit, x_scale = _unit(chart.x, _values(chart, chart.views, _ACROSS))
    y_unit, y_scale = _unit(chart.y, _values(chart, chart.views, _UP))
    scales = dict.fromkeys(_ACROSS, x_scale) | dict.fromkeys(_UP, y_scale)
    views = [_scaled(chart, view, scales) for view in chart.views]
    plot = _plot(chart, views[0])
    for line in chart.lines:
        style = {"color": COLOURS[line.colour], "line_dash": "dashed" if line.dashed else "solid", "line_width": 2}
        plot.line(np.divide(line.x, x_scale), np.divide(line.y, y_scale), level="underlay", **style)
    _dress(plot.xaxis[0], plot.xgrid[0], chart.x, x_unit, views[0]["x"], every_label=False)
    _dress(
        plot.yaxis[0],
        plot.ygrid[0],
        chart.y,
        y_unit,
        views[0]["y"],
        every_label=chart.height > 12 * len(chart.y.labels),
    )
    return Drawn(json_item(plot), list(map(packed, views)))


def packed(value: object) -> str:
    """JSON, gzipped, in Base64."""
    return base64.b64encode(
        gzip.compress(msgspec.json.encode(value, enc_hook=lambda each: each.item()), 5, mtime=0)
    ).decode()


def _plot(chart: Chart, first: dict[str, Any]) -> Any:
    from bokeh import models
    from bokeh.plotting import figure

    kinds: Any = {
        f"{name}_axis_type": "log" if axis.log else "datetime" if axis.unit == "date" else "linear"
        for name, axis in (("x", chart.x), ("y", chart.y))
    }
    ranges: Any = {f"{name}_range": models.Range1d(*first[name]) for name in "xy"}
    bare: Any = dict.fromkeys(("background_fill_color", "border_fill_color", "outline_line_color", "context_menu"))
    plot: Any = figure(height=chart.height, sizing_mode="stretch_width", tools="", **kinds, **ranges, **bare)
    plot.toolbar_location, plot.min_border_right = None, 14
    columns = list(first["marks"])
    marks = models.ColumnDataSource({name: [] for name in columns}, name="marks")
    paint = {"fill_color": "colour", "fill_alpha": "strength" if "strength" in columns else 1, "line_color": None}
    if "x" in columns:
        drawn = plot.scatter("x", "y", size="size", source=marks, **paint)
    else:
        drawn = plot.quad("left", "right", "high", "low", source=marks, **paint)
    drawn.nonselection_glyph, drawn.selection_glyph = None, drawn.glyph.clone(line_color="#d01c8b", line_width=2)
    plot.add_tools(models.HoverTool(renderers=[drawn], tooltips=_TIP, visible=False, limit=1, attachment="vertical"))
    plot.add_tools(models.TapTool(renderers=[drawn], mode="replace", visible=False))
    return plot


def _dress(drawn: Any, grid: Any, axis: Axis, unit: str, ends: list[float], *, every_label: bool) -> None:
    from bokeh import models

    title = f"{axis.title} ({unit})" if axis.title and unit else axis.title or unit
    drawn.update(axis_label=_plain(title), axis_label_text_font_style="normal", axis_label_text_color=_INK)
    drawn.update(major_label_text_color=_INK, major_label_policy=models.NoOverlap(min_distance=0 if every_label else 8))
    drawn.update(axis_line_color=None, major_tick_line_color=None, minor_tick_line_color=None, major_tick_out=0)
    grid.update(grid_line_color=None if axis.labels else _INK, grid_line_alpha=0.2, level="image")
    if axis.labels:
        names = {at: _plain(shortened(label, _LONGEST_LABEL)) for at, label in enumerate(axis.labels)}
        named = [at for at, name in names.items() if name]
        drawn.ticker = named if every_label else models.BasicTicker(min_interval=1, desired_num_ticks=12)
        drawn.major_label_overrides = {at: names[at] for at in named}
    elif axis.log:
        steps = (1, 2, 5) if ends[1] < 1000 * ends[0] else (1,)
        powers = range(math.floor(math.log10(ends[0])), math.ceil(math.log10(ends[1])))
        drawn.major_label_overrides = {
            step * 10.0**power: f"{step * 10.0**power:,g}" for power in powers for step in steps
        }
        drawn.ticker = grid.ticker = models.FixedTicker(ticks=list(drawn.major_label_overrides))
    elif axis.unit != "date":
        drawn.formatter = models.BasicTickFormatter(use_scientific=False)


def _plain(label: str) -> Any:
    """On an axis, Bokeh would read `$$x$$` and `\\(x\\)` as TeX. A space of no width stops that."""
    return re.sub(r"([$\\])", "\\1\u200b", printable(label))


def _values(chart: Chart, views: Any, names: tuple[str, ...]) -> Any:
    columns = [view.marks[name] for view in views for name in names if name in view.marks]
    return np.concatenate(
        [np.array(part, float) for part in (*columns, *(getattr(ln, names[2]) for ln in chart.lines))]
    )


def _unit(axis: Axis, values: Any) -> tuple[str, float]:
    scales = list(_SCALES.get(axis.unit, {"": 1}).items())
    return next((scale for scale in scales if np.abs(values).max(initial=0) >= 2 * scale[1]), scales[-1])


def _scaled(chart: Chart, view: View, scales: dict[str, float]) -> dict[str, Any]:
    marks: dict[str, list[Any]] = {}
    for name, column in view.marks.items():
        if name in scales or name == "strength":
            marks[name] = np.divide(np.array(column, float), scales.get(name, 1)).round(9).tolist()
        else:
            marks[name] = [COLOURS[colour] for colour in column] if name == "colour" else list(column)
    x = _ends(chart.x, _values(chart, [view], _ACROSS) / scales["x"], is_vertical=False)
    y = _ends(chart.y, _values(chart, [view], _UP) / scales["y"], is_vertical=True)
    return {"marks": marks, "x": x, "y": y}


def _ends(axis: Axis, values: Any, *, is_vertical: bool) -> list[float]:
    if axis.labels:
        return [-0.5, len(axis.labels) - 0.5][:: -1 if is_vertical else 1]
    low, high = (float(values.min()), float(values.max())) if len(values) else (1, 1)
    if axis.log:
        return [low / 1.3, high * 1.3]
    if axis.unit == "date":
        margin = (high - low) * 0.03 or 3_600_000
        return [low - margin, high + margin]
    if not axis.from_zero:
        margin = max(0.1 * (high - low), 0.05 * abs(high)) or 1  # so that noise does not fill the chart
        return [low - margin, high + margin]
    low, high = min(low, 0), max(high, 0)
    margin = (high - low) * 0.04 if high > low else 1
    return [low - margin * (low < 0), high + margin]
