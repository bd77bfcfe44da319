"""The settings of the job and of the profiler, as torch_npu and MindSpore note them."""

import json
from collections.abc import Mapping
from typing import Any

from msprof_py.parsers.torch_npu_folder import parallel_groups, section
from msprof_py.store.schema import reported
from msprof_py.store.writer import Writer, storable

_SECTIONS = {"ENV_VARIABLES": "environment", "distributed_args": "parallelism"}


def write_metadata(metadata: Mapping[str, Any], out: Writer) -> None:
    """From `profiler_metadata.json`, or the same entries in a database."""
    for key, name in _SECTIONS.items():
        _write_settings(name, section(metadata, key), out)
    others = {key: value for key, value in metadata.items() if key not in (*_SECTIONS, "parallel_group_info")}
    _write_settings("metadata", others, out)
    rows = [
        {"group_id": group.group_id, "group_rank": group.group_rank, "group_size": len(group.global_ranks) or None}
        | {"group_name": group.group_name, "role": group.role, "global_ranks": json.dumps(group.global_ranks)}
        for group in parallel_groups(metadata)
    ]
    out.write_rows(reported.parallel_groups, rows)


def write_profiler_options(info: Mapping[str, Any], out: Writer) -> None:
    """From `profiler_info_N.json`."""
    config = section(info, "config")
    options = section(config, "common_config") | section(config, "experimental_config")
    options |= section(info, "profiler_parameters")  # MindSpore's
    options |= {key: value for key, value in info.items() if key.endswith("_version")}
    _write_settings("profiler", {name.lstrip("_"): value for name, value in options.items()}, out)


def _write_settings(name: str, settings: Mapping[str, Any], out: Writer) -> None:
    values = [storable(value) if isinstance(value, str) else json.dumps(value) for value in settings.values()]
    out.write(reported.settings, section=name, name=list(map(storable, settings)), value=values)
