"""The folders and files of a dump."""

import os
import re
from collections import defaultdict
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
    """Other trees have folders named `host` too, so one counts only if it holds metadata or slices."""
    candidates = (folder for folder in _entries(dump, folders=True) if _SIDE.fullmatch(folder.name))
    sides = (folder for folder in candidates if metadata_files(folder) or any((folder / "data").glob("*.slice_*")))
    return sorted(sides, key=lambda folder: (len(folder.name), folder.name))


def metadata_files(side: Path) -> list[Path]:
    return [path for path in _entries(side) if METADATA_FILE.fullmatch(path.name)]


def data_files(side: Path) -> list[Path]:
    """With the `.done` files, and without the markers that the official tool or a file manager leaves."""
    paths = _entries(side / "data") if (side / "data").is_dir() else []
    return [path for path in paths if not path.name.endswith(".complete") and not path.name.startswith(".")]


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


def _entries(folder: Path, folders: bool = False) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / name for name in sorted(e.name for e in entries if _is_kind(e, folders))]


def _is_kind(entry: os.DirEntry[str], folders: bool) -> bool:
    try:
        return entry.is_dir() if folders else entry.is_file()
    except OSError:  # a link that leads in a circle
        return False
