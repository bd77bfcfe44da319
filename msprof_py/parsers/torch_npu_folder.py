"""What a torch_npu `*_ascend_pt` folder says about itself."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msprof_py.errors import ProfileError
from msprof_py.parsers.text_files import read_json_object, whole_number


class ProfilerInfo(NamedTuple):
    path: Path | None = None
    rank_id: int | None = None
    world_size: int | None = None


def profiler_info_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("profiler_info*.json") if path.is_file())


def is_torch_npu_folder(folder: Path) -> bool:
    """True for a renamed one too."""
    return folder.name.endswith("_ascend_pt") or bool(profiler_info_files(folder)) or (folder / "FRAMEWORK").is_dir()


def profiler_info(folder: Path) -> ProfilerInfo:
    """The rank is in `profiler_info_N.json`, and in its name, which serves when the content cannot be read."""
    for path in profiler_info_files(folder):
        content = {}
        with suppress(ProfileError):
            content = read_json_object(path)
        named = re.fullmatch(r"profiler_info_(\d+)\.json", path.name)
        rank_id = whole_number(content.get("rank_id", named and named[1]))
        return ProfilerInfo(path, rank_id, whole_number(content.get("world_size")))
    return ProfilerInfo()
