"""What can be told of a project's rank without parsing it."""

import re
from contextlib import suppress
from pathlib import Path

from msprof_py.parsers.text_stream import open_text
from msprof_py.pipeline.discovery import Project

_HEAD_BYTES = 2**16
_RANK = re.compile(r"(?<![a-z])(?:global[-_]?)?(?:rank|worker)(?:[-_]?id)?[-_.=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_COORDINATE = re.compile(r"(?<![a-z])(dp|pp|tp|ep|cp|dcp|pcp)(?:[-_]?rank)?[-_=]?(\d{1,5})(?!\d)", re.IGNORECASE)
_IN_METADATA = re.compile(rb'(?:"rank_id"|"distributedInfo"\s*:\s*\{[^{}]*?"rank")\s*:\s*"?(\d{1,9})\b')
_WORLD_SIZE = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"world_size"\s*:\s*(\d{1,9})\b')


def rank_in_name(project: Path) -> int | None:
    """From `rank3`, `rank-3` or `worker_3` in the project's name or, failing that, in its folder's."""
    for name in (project.name, project.parent.name if "rank" in project.parent.name.lower() else ""):
        found = sorted(_RANK.finditer(_COORDINATE.sub("", name)), key=lambda match: "rank" not in match[0].lower())
        if found:
            return int(found[0][1])
    return None


def place_in_name(project: Path) -> dict[str, int]:
    """The position in each parallel dimension, as SGLang (`TP-0-DP-1`) and vLLM (`dp1_pp0_tp0`) name their files."""
    return {dimension.lower(): int(number) for dimension, number in _COORDINATE.findall(project.name)}


def ranks_in_metadata(project: Project) -> set[int]:
    """Looks only at the head of each metadata file, so it may find nothing where a parse will."""
    return _in_metadata(project, _IN_METADATA)


def world_sizes_in_metadata(project: Project) -> set[int]:
    return _in_metadata(project, _WORLD_SIZE)


def _in_metadata(project: Project, pattern: re.Pattern[bytes]) -> set[int]:
    numbers: set[int] = set()
    for file in project.files:
        if file == project.path or re.fullmatch(r"info\.json(\.\d+)?|profiler_info(_\d+)?\.json", file.name):
            with suppress(OSError), open_text(file) as stream:
                if found := pattern.search(stream.read(_HEAD_BYTES).partition(b'"traceEvents"')[0]):
                    numbers.add(int(found[1]))
    return numbers
