"""Projects under a root that hold the same capture as others there, and would count as further ranks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msprof_py.parsers.ascend_output.finding import part_of
from msprof_py.parsers.chrome import GRAPH_CAPTURES
from msprof_py.parsers.msprof_db.finding import is_own_export
from msprof_py.parsers.text_stream import open_text
from msprof_py.pipeline.discovery import Project
from msprof_py.pipeline.rank_claims import place_in_name, ranks_in_metadata, world_sizes_in_metadata

MERGED_NAME = re.compile(r"(?<![a-z])merged?(?![a-z])", re.IGNORECASE)
_MERGED_PROCESS = re.compile(rb'"pid"\s*:\s*"\[(?:TP|DP|PP|EP)\d')
"""SGLang puts each part's place before its process ids."""
_HEAD_BYTES = 2**16
Duplicate = tuple[Path, str, str]
"""A project, a diagnostic code and a message."""


def find_duplicates(projects: Mapping[Path, Project]) -> list[Duplicate]:
    by_folder: dict[Path, dict[Path, Project]] = defaultdict(dict)
    for relative, project in projects.items():
        if project.is_one_file:
            by_folder[relative.parent][relative] = project
    found = [one for files in by_folder.values() for one in (*_parts_of_others(files), *_merged_traces(files))]
    message = "This shows the capture of a graph, and is read with the trace of the run beside its folder."
    captures = (each for each in projects if each.parent.name == GRAPH_CAPTURES and each.parent.parent in by_folder)
    found += [(relative, "part_of_project", message) for relative in captures]
    totals = [each for each, project in projects.items() if project.sources[0].name == "ascend-cluster-totals"]
    message = "These are msprof-analyze's totals of the ranks beside them, which are read in their place."
    beside = {parent for each in projects if totals and each not in totals for parent in each.parents}
    found += [(each, "part_of_project", message) for each in totals if each.parent in beside]
    exports = [relative for relative, project in projects.items() if _is_export(project)]
    if len(exports) < len(projects):
        message = "This is an export of msprof-py, so it is not taken for another rank."
        found += [(relative, "own_export", message) for relative in exports]
    return found


def _is_export(project: Project) -> bool:
    """Exported CSV files look as the vendor's do. They are known later, by their times, as a copy of their capture."""
    return project.sources[0].name == "msprof-db" and is_own_export(next(iter(project.files)))


def _parts_of_others(files: Mapping[Path, Project]) -> Iterator[Duplicate]:
    """The vendor's files in a folder that holds other things too. Of those that belong together, one is the project."""
    parts = {relative: part for relative, project in files.items() if (part := part_of(project.path))}
    order = ("timeline", "kernels")
    owner: dict[Path, Path] = {}
    for relative in sorted(parts, key=lambda relative: ([parts[relative].kind != kind for kind in order], relative)):
        project = files[relative]
        if project.path in owner:
            yield relative, "part_of_project", f"This is read as a part of {owner[project.path].name}."
        elif parts[relative].kind not in order and len(files) > 1:
            yield relative, "part_of_project", "This lists no kernels, so it is not taken for another rank."
        else:
            owner |= dict.fromkeys(project.files, relative)


def _merged_traces(files: Mapping[Path, Project]) -> Iterator[Duplicate]:
    """Saves parsing a large file that can add nothing. Any other is parsed, and its ranks are compared one by one."""
    traces = [relative for relative, project in files.items() if project.sources[0].name == "chrome-trace"]
    others = [relative for relative in traces if not MERGED_NAME.search(relative.name)]
    for relative in sorted(set(traces) - set(others)):
        run, parts = MERGED_NAME.sub("", relative.name).split(".trace")[0].strip("-_."), others
        if _has_merged_processes(files[relative].path):  # SGLang names it after the run, as it does the parts
            parts = [other for other in parts if run in other.name] if re.search(r"\d", run) else parts
        if len(parts) > 1 and _are_all_ranks([files[part] for part in parts]):
            yield relative, "merged_trace", "This trace merges those beside it, so it is set aside and they are read."


def _are_all_ranks(parts: Sequence[Project]) -> bool:
    if world_sizes_in_metadata(parts[0]) != {len(parts)}:
        return False
    if any(place_in_name(part.path).keys() & {"dp", "pp"} for part in parts):  # each replica may count for itself
        return False
    return len({rank for part in parts for rank in ranks_in_metadata(part)}) == len(parts)


def _has_merged_processes(path: Path) -> bool:
    with open_text(path) as stream:
        return bool(_MERGED_PROCESS.search(stream.read(_HEAD_BYTES)))
