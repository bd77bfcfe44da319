"""The clock of FRAMEWORK/. It must be that of CANN's calls to the nanosecond, or they would not nest."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Ints
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.ascend.dump import metadata_files, raw_folders
from msprof_py.parsers.ascend.metadata import megahertz, read_metadata
from msprof_py.parsers.text_files import read_json_object, whole_number
from msprof_py.parsers.torch_npu_folder import profiler_info
from msprof_py.vocabulary.errors import ProfileError


def framework_clock(folder: Path) -> Clock:
    """The dump's own, where there is a dump. Otherwise profiler_info.json has the anchors."""
    path, info = profiler_info(folder).path, {}
    with suppress(ProfileError):
        info = read_json_object(path) if path else {}
    began, ended = _section(info, "start_info"), _section(info, "end_info")
    is_monotonic = began.get("syscnt_enable") is False
    for host in [dump / "host" for dump in raw_folders(folder)[-1:] if (dump / "host").is_dir()]:
        with suppress(ProfileError):
            metadata = read_metadata(host, metadata_files(host), None)
            if is_monotonic and (ticks := whole_number(read_json_object(host / "start_info").get("clockMonotonicRaw"))):
                return Clock(ticks, metadata.start_ns, 1.0)
            if metadata.clock.tick_ns != 1.0 or not began.get("syscnt_enable"):
                return metadata.clock
    wall, monotonic = (whole_number(ended.get(key)) for key in ("collectionTimeEnd", "MonotonicTimeEnd"))
    if wall and monotonic and wall < 2**62:
        if is_monotonic:
            return Clock(monotonic, wall, 1.0)
        ticks, anchor = (whole_number(began.get(key)) for key in ("start_cnt", "start_monotonic"))
        if ticks and anchor and (mhz := megahertz(began.get("freq"))) and 0 < anchor + wall - monotonic < 2**62:
            return Clock(ticks, anchor + wall - monotonic, 1000 / mhz)
    where = path or folder / "profiler_info.json"
    raise ProfileError(f"{where}: is missing or has no usable start_info and end_info, so FRAMEWORK/ has no clock.")


def wall_times(clock: Clock, stamps: Ints) -> Ints:
    """-1 for a stamp that cannot be true."""
    return np.where(clock.is_plausible(stamps.astype(np.uint64)), clock.ns(stamps), NULL)


def _section(info: dict[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := info.get(key), dict) else {}
