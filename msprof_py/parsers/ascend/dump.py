"""The folders and files of a dump."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msprof_py.parsers.ascend.metadata import METADATA_FILE, Metadata, read_metadata
from msprof_py.parsers.ascend.slices import Slice, Stream
from msprof_py.parsers.torch_npu_folder import is_torch_npu_folder

_SIDE = re.compile(r"host|device_(\d{1,9})")
_SLICE = re.compile(r"(.+)\.slice_(\d{1,9})")
_NOT_DATA = (".done", ".complete")


@dataclass(frozen=True)
class Side:
    """The `host` folder or a `device_N` folder."""

    label: str
    device_id: int | None
    metadata: Metadata
    streams: dict[str, list[Stream]]
    """By kind, which is the file name without aging flag, device number and slice number. Unaging comes first."""
    strays: list[str]
    """Files in `data/` that are not slices."""

    def of(self, *kinds: str) -> list[Stream]:
        return [stream for kind in kinds for stream in self.streams.get(kind, ())]


def raw_folders(project: Path) -> list[Path]:
    """The project itself if it is a dump, or the dumps inside a torch_npu folder, the newest last."""
    if not project.is_dir():
        return []
    if side_folders(project):
        return [project]
    if not is_torch_npu_folder(project):
        return []
    return [folder for folder in _entries(project, folders=True) if side_folders(folder)]


def side_folders(dump: Path) -> list[Path]:
    """Other trees have folders named `host` too, so one counts only if it holds slices, or metadata and no timeline."""
    candidates = _entries(dump, _SIDE.fullmatch, folders=True)
    sides = (
        side
        for side in candidates
        if any((side / "data").glob("*.slice_*")) or (metadata_files(side) and not (side / "timeline").is_dir())
    )
    return sorted(sides, key=lambda folder: (len(folder.name), folder.name))


def metadata_files(side: Path) -> list[Path]:
    return _entries(side, METADATA_FILE.fullmatch)


def data_files(side: Path) -> list[Path]:
    """With the `.done` files, and without the markers that the official tool or a file manager leaves."""
    data = side / "data"
    return (
        _entries(data, lambda name: not (name.endswith(".complete") or name.startswith("."))) if data.is_dir() else []
    )


def read_side(folder: Path, project: Path) -> Side:
    number = folder.name.partition("_")[2]
    device_id = int(number) if number else None
    metadata = read_metadata(folder, metadata_files(folder), device_id)
    label = folder.relative_to(project).as_posix()
    slices, strays = defaultdict(list), []
    for path in data_files(folder):
        if found := _SLICE.fullmatch(path.name):
            slices[found[1]].append(Slice(int(found[2]), path, path.stat().st_size))
        elif not (path.name.endswith(_NOT_DATA) and path.with_suffix("").exists()):
            strays.append(f"{label}/data/{path.name}")
    streams = defaultdict(list)
    for stem in sorted(slices, key=lambda stem: (not stem.startswith("unaging."), stem)):
        kind = re.sub(r"^(un)?aging\.|\.\d+$", "", stem)
        kind = "hwts.data" if kind.startswith("hwts.log.data") else kind  # its name until 2021
        streams[kind].append(Stream(f"{label}/data/{stem}", sorted(slices[stem]), metadata.clock))
    return Side(label, device_id, metadata, dict(streams), strays)


def _entries(folder: Path, is_wanted: Callable[[str], object] = bool, folders: bool = False) -> list[Path]:
    """Names are sifted first, since making Paths is most of the time of a batch that finds nothing new."""
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if is_wanted(entry.name) and _is_kind(entry, folders))
    return [folder / name for name in names]


def _is_kind(entry: os.DirEntry[str], folders: bool) -> bool:
    try:
        return entry.is_dir() if folders else entry.is_file()
    except OSError:  # a link that leads in a circle
        return False
