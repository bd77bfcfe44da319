"""The metadata files of a `host` or `device_N` folder."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msprof_py.parsers.ascend.chips import CHIPS, Chip
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.text_files import json_object, read_text, whole_number
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError

METADATA_FILE = re.compile(r"(info\.json|sample\.json|start_info|end_info|host_start\.log|dev_start\.log)(\.\d+)?")
_MONOTONIC_MHZ = 1000.0
"""A host that names no counter frequency stamps its records in monotonic nanoseconds."""


@dataclass(frozen=True)
class Metadata:
    chip: Chip
    clock: Clock
    start_ns: int
    end_ns: int | None
    info: dict[str, Any]
    device: dict[str, Any]
    """The folder's entry in `DeviceInfo`."""
    sample: dict[str, Any]
    """Empty if `sample.json` is missing or damaged."""
    uptime_ns: int | None
    """A device's own monotonic clock, at the anchor of `clock`."""
    damaged_logs: list[str]
    """The clock's files that are cut within a line or hold zeros. A number that lost digits is still a number."""


class _Files:
    def __init__(self, folder: Path, paths: list[Path]) -> None:
        self._folder = folder
        self._paths = {found[1]: path for path in paths if (found := METADATA_FILE.fullmatch(path.name))}
        self._text = cache(read_text)

    def path(self, name: str) -> Path:
        return self._paths.get(name, self._folder / name)

    def read(self, name: str) -> dict[str, Any]:
        if name not in self._paths:
            raise ProfileError(f"{self.path(name)}: is missing.")
        text = self._text(self.path(name))
        if not name.endswith(".log"):
            return json_object(text, self.path(name))
        return dict(re.findall(r"^[ \t]*(\w+)[ \t]*[:=][ \t]*(\S+)", text, re.MULTILINE))

    def number(self, name: str, key: str) -> int:
        value = whole_number(self.read(name).get(key))
        if value is None:
            raise ProfileError(f"{self.path(name)}: has no usable `{key}`.")
        return value

    def damaged_logs(self) -> list[str]:
        logs = {path.name: self._text(path) for name, path in self._paths.items() if name.endswith(".log")}
        return [name for name, text in logs.items() if "\0" in text or not text.endswith("\n")]


def read_metadata(folder: Path, paths: list[Path], device_id: int | None) -> Metadata:
    files = _Files(folder, paths)
    try:
        info = files.read("info.json")
        chip = _chip(files)
        device = _entry(info.get("DeviceInfo"), device_id)
        start_ns = files.number("start_info", "collectionTimeBegin") * 1000
        clock = _clock(files, info, None if device_id is None else device, start_ns)
    except NotAProfileError:
        raise
    except ProfileError as error:
        raise ProfileError(f"{error} Without it the records of {folder.name}/ cannot be placed in time.") from error
    sample, end_ns = None, None
    with suppress(ProfileError):
        sample = files.read("sample.json")
    with suppress(ProfileError):
        end_ns = min(files.number("end_info", "collectionTimeEnd") * 1000, 2**63 - 1)
    uptime_ns = None if device_id is None else whole_number(files.read("dev_start.log").get("clock_monotonic_raw"))
    return Metadata(chip, clock, start_ns, end_ns, info, device, sample or {}, uptime_ns, files.damaged_logs())


def megahertz(value: object) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0.001 <= number <= 10**6 else None


def _entry(entries: object, wanted_id: int | None) -> dict[str, Any]:
    objects = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    return next((entry for entry in objects if entry.get("id") == wanted_id), objects[0] if objects else {})


def _chip(files: _Files) -> Chip:
    platform = files.number("info.json", "platform_version")
    if platform not in CHIPS:
        known = ", ".join(
            f"{number} ({chip.name})" if "platform" not in chip.name else str(number) for number, chip in CHIPS.items()
        )
        raise NotAProfileError(
            f"{files.path('info.json')}: platform_version {platform} is not a supported chip. Supported: {known}."
        )
    return CHIPS[platform]


def _clock(files: _Files, info: dict[str, Any], device: dict[str, Any] | None, start_ns: int) -> Clock:
    processors = info.get("CPU")
    host_mhz = megahertz(_entry(processors[::-1] if isinstance(processors, list) else [], None).get("Frequency"))
    host_mhz = host_mhz or _MONOTONIC_MHZ
    wall_offset = start_ns - files.number("start_info", "clockMonotonicRaw")
    delay = whole_number(files.read("host_start.log").get("cntvct_diff")) or 0
    monotonic = files.number("host_start.log", "clock_monotonic_raw") + math.floor(delay * 1000 / host_mhz)
    if device is not None:
        mhz, anchor = megahertz(device.get("hwts_frequency")), files.number("dev_start.log", "cntvct")
        if mhz is None:
            raise ProfileError(f"{files.path('info.json')}: has no usable `hwts_frequency`.")
    else:
        mhz, anchor = host_mhz, monotonic if host_mhz == _MONOTONIC_MHZ else files.number("host_start.log", "cntvct")
    if not (start_ns < 2**62 and 0 <= monotonic + wall_offset < 2**62):
        raise ProfileError(f"{files.path('start_info')}: does not agree with host_start.log about the time.")
    return Clock(anchor, monotonic + wall_offset, 1000 / mhz)
