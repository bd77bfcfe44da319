"""Which files that the Ascend tools wrote belong to one capture."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msprof_py.parsers.ascend_output.sheets import kind_of
from msprof_py.parsers.torch_npu_folder import MSPROF_OUTPUT, TORCH_NPU_OUTPUT, capture_folder, is_torch_npu_folder

_KINDS = {
    "trace_view.json": "timeline",
    "msprof.json": "timeline",
    "kernel_details.csv": "kernels",
    "op_summary.csv": "kernels",
    "task_time.csv": "tasks",
    "memory_record.csv": "memory",
    "npu_module_mem.csv": "module memory",
    "operator_memory.csv": "allocations",
    "step_trace_time.csv": "steps",
    "communication.json": "ops",
    "communication_matrix.json": "links",
}
"""By a file's name without its numbers."""
WORK = ("timeline", "kernels", "tasks")
MEMORY = ("memory", "module memory", "allocations")
REPORTS = ("steps", "ops", "links")
_NAME = re.compile(r"([a-z_]+?)((?:_\d{1,10}){0,3})(?:_slice_(\d{1,6}))?(?:_(\d{14,20}))?(\.csv|\.json)(?:\.gz)?")
_SHEET_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".txt")
_DATABASE = re.compile(r"(msprof|ascend_\w+_profiler)(_\d+)?\.db(\.gz)?")
_MAY_BE_A_PROFILE = re.compile(r".*\.(json(\.gz)?|zip|tar|tar\.\w+|tgz|msprec)")
_KNOWN_JSON = re.compile(r"(profiler_info|profiler_metadata|step_trace|msprof_tx|hccl|task_time|prof_rule)[\d_]*\.json")


class Part(NamedTuple):
    """A file named as in `op_summary_0_2_1_slice_3_20240101120000.csv`."""

    path: Path
    kind: str
    stem: str
    numbers: tuple[int, ...]
    """The device, then the model and the iteration. Only releases up to 2023 write them."""
    slice: int
    written: str


@dataclass
class Outputs:
    folder: Path | None = None
    """Where the capture's metadata lies. None for a file that is read alone."""
    files: dict[str, list[Path]] = field(default_factory=dict)
    """By kind, each in the order of its parts."""
    left_out: list[Path] = field(default_factory=list)
    """Earlier exports, the output of another capture, and a timeline that was renamed."""
    missing_slices: list[str] = field(default_factory=list)
    """Slices, and a 910A's iterations."""

    def of(self, *kinds: str) -> list[Path]:
        return [file for kind in kinds for file in self.files.get(kind, ())]


def part_of(path: Path) -> Part | None:
    found = _NAME.fullmatch(path.name.lower())
    if not found or found[1] + found[5] not in _KINDS:
        return None
    numbers = tuple(map(int, found[2].split("_")[1:]))
    return Part(path, _KINDS[found[1] + found[5]], found[1], numbers, int(found[3] or 0), found[4] or "")


def device_of(file: Path) -> int | None:
    """From `device_3/timeline/`, or from msprof's `op_summary_3_1_1.csv`."""
    if folder := re.fullmatch(r"device_(\d{1,9})", file.parent.parent.name):
        return int(folder[1])
    part = part_of(file)
    return part.numbers[0] if part and len(part.numbers) > 1 else None


def outputs_at(path: Path) -> Outputs:
    if not path.is_dir():
        return _outputs_of_file(path)
    found = [outputs for places in _places(path) if (outputs := _gather(_parts(places))).files]
    if not found:
        return _loose_outputs(path)
    best, *others = sorted(
        found, key=lambda outputs: [not outputs.of(*kinds) for kinds in (["timeline"], ["kernels"], WORK)]
    )
    best.folder = capture_folder(path)
    # Until 2023 each device had timelines of its own, whose events name no device. Each `device_N` is then a project.
    if len(set(map(device_of, best.of("timeline")))) > 1 and best.of("timeline")[0].parent.parent != path:
        return Outputs()
    if not is_torch_npu_folder(best.folder):  # there the dump's output is what torch_npu's was made from
        best.left_out += [outputs.of(*WORK)[0].parent for outputs in others if outputs.of(*WORK)]
    for outputs in others if is_torch_npu_folder(best.folder) else ():
        best.files = {kind: files for kind, files in outputs.files.items() if kind != "tasks"} | best.files
    if not best.of("timeline"):
        best.left_out += sorted((best.folder / TORCH_NPU_OUTPUT).glob("*trace_view*.json"))
    return best


def _places(folder: Path) -> Iterator[list[Path]]:
    """The folders in which one export may lie, the likeliest export first."""
    if folder.name in (TORCH_NPU_OUTPUT, MSPROF_OUTPUT):
        yield [folder]
        return
    inside = {entry.name for entry in _listing(folder) if _is_folder(entry)}
    if TORCH_NPU_OUTPUT in inside:
        yield [folder / TORCH_NPU_OUTPUT]
    if MSPROF_OUTPUT in inside:
        yield [folder / MSPROF_OUTPUT, folder / "analyze"]
    sides = [folder / name for name in sorted(inside) if re.fullmatch(r"device_\d+", name)]
    yield [side / name for side in sides or [folder] * folder.match("device_*") for name in ("timeline", "summary")]
    if is_torch_npu_folder(folder):
        yield [folder]
        for dump in sorted(name for name in inside if name.startswith("PROF_"))[-1:]:
            yield from _places(folder / dump)


def _loose_outputs(folder: Path) -> Outputs:
    """A folder of any name is an output folder if nothing in it may be another profile."""
    entries = [entry for entry in _listing(folder) if not entry.name.startswith(".")]
    if not any(_NAME.fullmatch(entry.name.lower()) for entry in entries):
        return Outputs()
    outputs = _gather(_parts([folder]))
    own = {file.name for files in outputs.files.values() for file in files}
    others = [entry for entry in entries if entry.name not in own and not _KNOWN_JSON.fullmatch(entry.name)]
    is_numbered = any(part and len(part.numbers) == 1 for part in map(part_of, outputs.of(*WORK)))  # perhaps by rank
    has_others = any(map(_may_be_a_profile, others)) or sum(bool(_DATABASE.fullmatch(e.name)) for e in others) > 1
    has_others |= len(set(map(device_of, outputs.of("timeline")))) > 1
    if outputs.left_out or is_numbered or has_others or not outputs.of(*WORK, "steps"):
        return Outputs()
    outputs.folder = folder
    return outputs


def _may_be_a_profile(entry: os.DirEntry[str]) -> bool:
    if _is_folder(entry):
        return entry.name not in ("log", "logs")
    if entry.name.endswith(_SHEET_SUFFIXES):
        return Path(entry).is_file() and kind_of(Path(entry)) == "kernels"
    return bool(_MAY_BE_A_PROFILE.fullmatch(entry.name))


def _outputs_of_file(file: Path) -> Outputs:
    """The file with its other slices; and a timeline with the CSV files and metadata beside it."""
    part = part_of(file)
    if part is None:
        kind = kind_of(file) if file.name.lower().endswith(_SHEET_SUFFIXES) else None
        return Outputs(None, {kind: [file]} if kind else {})
    beside = _parts([file.parent])
    # Where the iterations of several devices lie in one folder, no folder stands for a device, so each file does.
    is_shared = len({other.numbers[0] for other in beside if len(other.numbers) > 1}) > 1 and len(part.numbers) > 1
    if is_shared:
        beside = [other for other in beside if other.numbers[:1] == part.numbers[:1]]
    series = [other for other in beside if other.stem == part.stem and (is_shared or other.numbers == part.numbers)]
    outputs = _gather(series if is_shared or any(other.slice for other in series) else [part])
    if file not in outputs.of(part.kind):
        outputs = _gather([part])
    outputs.left_out = []
    if part.kind == "timeline":
        sheets = _gather(other for other in beside if other.kind not in ("timeline", "tasks"))
        if is_shared:
            outputs.files |= sheets.files
        elif not sheets.left_out and sum(other.kind == "timeline" and not other.slice for other in beside) <= 1:
            outputs.files |= sheets.files
            outputs.folder = capture_folder(file.parent)
    return outputs


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # a link may lead in a circle


def _parts(places: Iterable[Path]) -> list[Part]:
    entries = ((place, entry) for place in places if place.is_dir() for entry in _listing(place))
    files = (place / entry.name for place, entry in entries if _NAME.fullmatch(entry.name.lower()))
    return [part for file in files if (part := part_of(file)) and file.is_file()]


def _gather(parts: Iterable[Part]) -> Outputs:
    """Where the tool was run twice, its latest export counts."""
    outputs, series = Outputs(), defaultdict(list)
    for part in parts:
        series[part.kind, part.stem, part.path.parent, part.numbers].append(part)
    stems: dict[str, str] = {}
    for (kind, stem, *_), own in sorted(series.items()):
        if stems.setdefault(kind, stem) != stem:
            outputs.left_out += [part.path for part in own]
            continue
        began = max((part.written for part in own if part.slice == 0), default="")
        by_age = sorted(own, key=lambda part: (part.written, part.path.suffix != ".gz"))
        latest = {part.slice: part.path for part in by_age if part.written >= began}
        outputs.files.setdefault(kind, []).extend(latest[number] for number in sorted(latest))
        outputs.left_out += [part.path for part in own if latest.get(part.slice) != part.path]
        if len(latest) <= max(latest):
            outputs.missing_slices.append(f"{stem} slice {min(set(range(len(latest) + 1)) - latest.keys())}")
    outputs.missing_slices += _missing_iterations(outputs)
    return outputs


def _missing_iterations(outputs: Outputs) -> Iterator[str]:
    """Only a gap shows: an export may begin and end at any iteration."""
    parts = [part for part in map(part_of, outputs.of(*WORK)) if part and len(part.numbers) > 1]
    for before, after in pairwise(parts):
        first, last = before.numbers[-1] + 1, after.numbers[-1] - 1
        if (before.stem, before.numbers[:-1]) == (after.stem, after.numbers[:-1]) and first <= last:
            series = "_".join(map(str, (before.stem, *before.numbers[:-1])))
            yield f"{series} iteration {first}" if first == last else f"{series} iterations {first} to {last}"
