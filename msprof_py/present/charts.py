"""The usual kinds of chart, built from figures. Each function gives None if there is nothing to draw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Literal

import numpy as np

from msprof_py.arrays import Array
from msprof_py.present.document import Axis as Axis
from msprof_py.present.document import Chart, Key, Line, View
from msprof_py.units import date, duration, percent, size

ROW_HEIGHT = 22
AXIS_HEIGHT = 56
_PALETTE = ("compute", "communication", "good", "copy", "host", "bad", "quiet")
_SHAPES = {"line": "dot", "points": "dot", "solid": "line", "stairs": "line", "dashed": "dashed"}
_COLOUR_OF = {"compute": "compute", "exposed communication": "communication", "idle": "idle"}
_COLOUR_OF |= {"slower": "bad", "faster": "good"}
_WRITERS: dict[str, Callable[[float], str]] = {"ns": duration, "bytes": size, "share": percent}


@dataclass
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    """A point with None is left out."""
    tips: Sequence[str] = ()
    """What each dot says when it is pointed at. By default, its figures."""
    style: Literal["line", "points", "solid", "dashed", "stairs"] = "line"
    """Only `line` and `points` have dots."""
    colour: str = ""
    """`bad`, `good`, `quiet`, `compute`, `communication` or `idle`. By default the next that is free."""
    sizes: Sequence[float] = ()
    """The diameter of each dot, in pixels."""


def colours(names: Sequence[str]) -> list[str]:
    """Names such as `compute` have the same colour on every page."""
    taken = {_COLOUR_OF.get(name) for name in names}
    free = cycle([colour for colour in _PALETTE if colour not in taken])
    return [_COLOUR_OF.get(name) or next(free) for name in names]


def written(axis: Axis, value: float) -> str:
    if axis.labels:
        return f"{axis.title} {axis.labels[round(value)]}".strip()
    if axis.unit == "date":
        return f"{date(int(value))} UTC"
    return _WRITERS.get(axis.unit, "{:,.4g}".format)(value)


def lines(title: str, x: Axis, y: Axis, series: Sequence[Series], *, height: int = 280) -> Chart | None:
    y = replace(y, from_zero=any(one.style == "stairs" for one in series))
    dots: list[tuple[Any, ...]] = []
    drawn, legend = [], []
    for one, default in zip(series, colours([one.name for one in series]), strict=True):
        colour, across, up = one.colour or default, np.array(one.x, float), np.array(one.y, float)
        known = np.flatnonzero(np.isfinite(across + up) & ((across > 0) | (not x.log)) & ((up > 0) | (not y.log)))
        if not len(known):
            continue
        legend.append(Key(one.name, colour, shape=_SHAPES[one.style]))
        for at in known.tolist() if one.style in ("line", "points") else ():
            tip = one.tips[at] if len(one.tips) else f"{written(x, across[at])}, {one.name}: {written(y, up[at])}"
            dots.append((across[at], up[at], colour, tip, *((one.sizes[at], 0.75) if len(one.sizes) else (9, 1))))
        across, up = across[known], up[known]
        if one.style == "stairs":
            across, up = np.repeat(across, 2)[1:], np.repeat(up, 2)[:-1]
        if one.style != "points":
            drawn.append(Line(across.tolist(), up.tolist(), colour, one.style == "dashed"))
    marks = {name: [dot[at] for dot in dots] for at, name in enumerate(("x", "y", "colour", "tip", "size", "strength"))}
    return Chart(title, x, y, [View(marks, legend=legend)], drawn, height) if legend else None


def bars(
    title: str,
    names: Axis,
    values: Axis,
    series: Mapping[str, Sequence[float | None]],
    *,
    horizontal: bool = False,
    extra: Mapping[str, Sequence[str]] = {},
) -> Chart | None:
    """The series are stacked. `extra` holds further columns of `View.marks`, with an entry for each bar."""
    parts = np.nan_to_num(
        np.array([list(one) for one in series.values()], float).reshape(len(series), -1 if series else 0)
    )
    if not parts.any():
        return None
    ends = np.where(parts < 0, parts.clip(max=0).cumsum(axis=0), parts.clip(min=0).cumsum(axis=0))
    layer, bar = np.nonzero(parts)
    length, end = parts[layer, bar], ends[layer, bar]
    edges = (bar - 0.4, bar + 0.4, np.minimum(end - length, end), np.maximum(end - length, end))
    sides = ("low", "high", "left", "right") if horizontal else ("left", "right", "low", "high")
    kinds, shades, totals = list(series), colours(list(series)), parts.sum(axis=0)
    tips = [
        f"{written(names, at)}, {kinds[kind]}: {written(values, part)}"
        + f" of {written(values, totals[at])}" * bool(part != totals[at])
        for kind, at, part in zip(layer.tolist(), bar.tolist(), length.tolist(), strict=True)
    ]
    marks = {**dict(zip(sides, edges, strict=True)), "colour": np.array(shades)[layer], "tip": tips}
    marks |= {name: np.array(column, object)[bar] for name, column in extra.items()}
    view = View(marks, legend=[Key(kinds[kind], shades[kind]) for kind in np.unique(layer).tolist()])
    if horizontal:
        return Chart(title, values, names, [view], height=AXIS_HEIGHT + (ROW_HEIGHT + 6) * len(names.labels))
    return Chart(title, names, values, [view], height=230)


def stacked(title: str, x: Axis, y: Axis, at: Array, series: Mapping[str, Array]) -> Chart | None:
    """Areas on top of each other, each level until the next of the rising `at`. A dashed line marks the highest
    point."""
    edges = np.append(at, at[-1] + max((at[-1] - at[0]) / len(at), 1))
    if not (
        chart := bars(
            title,
            Axis(labels=[written(x, place) for place in at.tolist()]),
            y,
            {name: one.tolist() for name, one in series.items()},
        )
    ):
        return None
    [view] = chart.views
    bar = np.rint(view.marks["left"] + 0.4).astype(int)
    view.marks = {**view.marks, "left": edges[bar], "right": edges[bar + 1]}
    totals = np.sum(list(series.values()), axis=0)
    top, when = float(totals.max()), float(at[totals.argmax()])
    view.legend = [*view.legend, Key(f"peak, {written(y, top)}", "quiet", shape="dashed")]
    return Chart(title, x, y, [view], [Line([when, when], [0, 1.05 * top], "quiet", dashed=True)])
