"""What the folder of one rank, torch_npu's `*_ascend_pt` or MindSpore's `*_ascend_ms`, says about itself."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msprof_py.parsers.hccl_names import name_hash
from msprof_py.parsers.text_files import read_json_object, whole_number
from msprof_py.store.writer import storable
from msprof_py.vocabulary.errors import ProfileError

TORCH_NPU_OUTPUT = "ASCEND_PROFILER_OUTPUT"
MSPROF_OUTPUT = "mindstudio_profiler_output"
METADATA_NAME = "profiler_metadata.json"


class ProfilerInfo(NamedTuple):
    path: Path | None = None
    rank_id: int | None = None
    world_size: int | None = None


class ParallelGroup(NamedTuple):
    """A row of `parallel_groups`."""

    group_name: str
    role: str | None
    group_rank: int | None
    global_ranks: list[int]

    @property
    def group_id(self) -> str:
        return str(name_hash(self.group_name))


def profiler_info_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("profiler_info*.json") if path.is_file())


def is_torch_npu_folder(folder: Path) -> bool:
    """True for a renamed one too."""
    is_named = folder.name.endswith(("_ascend_pt", "_ascend_ms"))
    return is_named or bool(profiler_info_files(folder)) or (folder / "FRAMEWORK").is_dir()


def capture_folder(project: Path) -> Path:
    """Users may name the output folder itself. The rank is noted beside it."""
    return project.parent if project.name == TORCH_NPU_OUTPUT else project


def profiler_info(folder: Path) -> ProfilerInfo:
    """The rank is in `profiler_info_N.json`, and in its name, which serves when the content cannot be read."""
    metadata = json_if_readable(folder / METADATA_NAME)
    for path in profiler_info_files(folder):
        content = json_if_readable(path)
        named = re.fullmatch(r"profiler_info_(\d+)\.json", path.name)
        rank_id = _rank(content.get("rank_id", named and named[1]))
        return ProfilerInfo(path, rank_id, _rank(content.get("world_size")) or world_size(metadata))
    return ProfilerInfo(None, _rank(section(metadata, "distributed_args").get("rank")), world_size(metadata))


def json_if_readable(path: Path) -> dict[str, Any]:
    with suppress(ProfileError):
        return read_json_object(path) if path.is_file() else {}
    return {}


def section(content: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = content.get(key)
    return value if isinstance(value, dict) else {}


def parallel_groups(metadata: Mapping[str, Any]) -> list[ParallelGroup]:
    """Only releases since 2025 write them. The keys are HCCL's names, and `group_name` is the framework's."""
    groups, noted = [], section(metadata, "parallel_group_info")
    for name in noted:
        facts = section(noted, name)
        listed, role = facts.get("global_ranks"), facts.get("group_name")
        ranks = [rank for rank in map(_rank, listed if isinstance(listed, list) else ()) if rank is not None]
        names = storable(name), storable(str(role)) if role else None
        groups.append(ParallelGroup(*names, _rank(facts.get("group_rank")), ranks))
    return groups


def world_size(metadata: Mapping[str, Any]) -> int | None:
    everyone = (len(group.global_ranks) for group in parallel_groups(metadata) if group.role == "default_group")
    return _rank(section(metadata, "distributed_args").get("world_size")) or next(everyone, 0) or None


def _rank(value: object) -> int | None:
    """A rank or a number of ranks, which HCCL keeps in 32 bits."""
    number = whole_number(value)
    return number if number is not None and number < 2**31 else None
