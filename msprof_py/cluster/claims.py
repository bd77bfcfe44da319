"""What can be told of a project's rank without parsing it."""

import re
from contextlib import suppress
from pathlib import Path

from msprof_py.parsers.text_stream import open_text
from msprof_py.pipeline.discovery import Project

_HEAD_BYTES = 2**16
_IN_NAME = re.compile(r"(?<![a-z])(?:global[-_]?)?(?:rank|worker)(?:[-_]?id)?[-_.=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_IN_METADATA = re.compile(rb'(?:"rank_id"|"distributedInfo"\s*:\s*\{[^{}]*?"rank")\s*:\s*"?(\d{1,9})\b')


def rank_in_name(project: Path) -> int | None:
    """From `rank3`, `rank-3` or `worker_3` in the project's name or, failing that, in its folder's."""
    for name in (project.name, project.parent.name if "rank" in project.parent.name.lower() else ""):
        found = sorted(_IN_NAME.finditer(name), key=lambda match: "rank" not in match[0].lower())
        if found:
            return int(found[0][1])
    return None


def ranks_in_metadata(project: Project) -> set[int]:
    """A look at the head of the metadata. It may find nothing where a parse will."""
    ranks: set[int] = set()
    for file in project.files:
        if file == project.path or re.fullmatch(r"info\.json(\.\d+)?|profiler_info(_\d+)?\.json", file.name):
            with suppress(OSError), open_text(file) as stream:
                if found := _IN_METADATA.search(stream.read(_HEAD_BYTES).partition(b'"traceEvents"')[0]):
                    ranks.add(int(found[1]))
    return ranks
