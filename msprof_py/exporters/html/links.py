"""The link matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msprof_py.exporters.html.grids import Axis, Layer, binning_note, grid
from msprof_py.exporters.html.page import Section, table_section, whole
from msprof_py.units import duration, size

_COLUMNS = {
    "From": str,
    "To": str,
    "Transport": None,
    "Group": None,
    "Transfers": whole,
    "Size": size,
    "Time": duration,
    "Bandwidth": "{:,.2f} GB/s".format,
}


def link_section(links: Sequence[Mapping[Any, Any]], sources: Axis, note: str = "") -> Section | None:
    """`links` holds the columns of the table, the slowest link first. `sources` places each in a row of the matrix."""
    target, bandwidth, volume = (
        np.array([link[name] for link in links]) for name in ("dst_rank", "bandwidth_gbps", "bytes")
    )
    targets = Axis.of("To rank", [target])
    note = f"Transfers between devices, over the whole run. {note}".strip() + binning_note(sources, targets)
    section = table_section("links", "Links", _COLUMNS, (link.values() for link in links), note)
    if section:
        layers = [Layer("Bandwidth", "GB/s", bandwidth, low_is_bad=True), Layer("Size", "B", volume)]
        section.chart = grid(sources, targets, layers)
    return section
