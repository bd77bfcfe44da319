"""Whose capture an output folder is, from the metadata that is left around it."""

import re
from pathlib import Path
from typing import NamedTuple

from msprof_py.parsers.ascend_output.finding import Outputs
from msprof_py.parsers.text_files import whole_number
from msprof_py.parsers.torch_npu_folder import METADATA_NAME, json_if_readable, profiler_info, profiler_info_files
from msprof_py.store.writer import storable


class Identity(NamedTuple):
    rank_id: int | None = None
    world_size: int | None = None
    hostname: str | None = None
    device_id: int | None = None
    boot_ns: int | None = None
    """The wall-clock time at which the monotonic clock, which the 910A's files use, read 0."""


def metadata_files(outputs: Outputs) -> list[Path]:
    if outputs.folder is None:
        return []
    own = [file for file in [outputs.folder / METADATA_NAME] if file.is_file()]
    return [*profiler_info_files(outputs.folder), *own, *(file for files in _device_files(outputs) for file in files)]


def identity_of(outputs: Outputs) -> Identity:
    if outputs.folder is None:
        return Identity()
    noted, devices = profiler_info(outputs.folder), _device_files(outputs)
    facts = {key: value for files in devices[:1] for file in files for key, value in json_if_readable(file).items()}
    wall_us, raw_ns = (whole_number(facts.get(key)) for key in ("collectionTimeBegin", "clockMonotonicRaw"))
    is_alone = len(devices) == 1
    return Identity(
        rank_id=whole_number(facts.get("rank_id")) if noted.rank_id is None and is_alone else noted.rank_id,
        world_size=noted.world_size,
        hostname=storable(str(facts.get("hostname") or "")) or None,
        device_id=int(devices[0][0].parent.name.removeprefix("device_")) if is_alone else None,
        boot_ns=wall_us * 1000 - raw_ns if wall_us and raw_ns else None,
    )


def _device_files(outputs: Outputs) -> list[list[Path]]:
    """For each `device_N` folder, the `info.json` and `start_info` that outlive its raw data."""
    folder, found = outputs.folder, []
    sides = [folder, *folder.glob("device_*"), *folder.glob("PROF_*/device_*")] if folder else []
    for side in sorted(side for side in sides if re.fullmatch(r"device_\d{1,9}", side.name)):
        files = sorted(file for file in side.glob("*info*") if re.fullmatch(r"(info\.json|start_info)\.\d+", file.name))
        found += [files] if files else []
    return found
