"""What a path is, and whether it changed."""

import codecs
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msprof_py import __version__
from msprof_py.parsers import msprof_op, snapshot
from msprof_py.parsers.ascend_output.sheets import missing_columns
from msprof_py.pipeline.archives import UNPACKED_SUFFIX
from msprof_py.pipeline.flaws import FLAWS, Flaw
from msprof_py.pipeline.sources import SOURCES, companions_of
from msprof_py.stages import ParseOptions, Parser, Source
from msprof_py.store.database import is_of
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError

DATABASE_NAME = "msprof-py.db"
_NAMES_SHOWN = 3
_USUAL_EXPANSION = 15
_BEING_COPIED = ".*.??????"
"""What rsync calls a file until it is whole."""
_WHAT_IS_READ = (
    "Looked for an Ascend dump, database, timeline or kernel CSV, the output of msprof op, a Chrome trace, a memory "
    "snapshot, a oneDNN log or a recording."
)


@dataclass(frozen=True)
class Project:
    """One capture, as its files stood when it was looked at."""

    path: Path
    sources: tuple[Source, ...]
    """The kind of project, then the companions found inside it."""
    listing: list[tuple[str, tuple[int, int]]]
    """Each input, by what its name adds to `path`, with its size and modification time."""
    passed_over: tuple[Flaw, ...] = ()
    """Why each better source in the folder was not used."""

    @cached_property
    def files(self) -> dict[Path, tuple[int, int]]:
        """The listing by full paths."""
        return {
            Path(os.path.normpath(self.path / name) if name.startswith("..") else f"{self.path}{name}"): state
            for name, state in self.listing
        }

    @property
    def is_one_file(self) -> bool:
        return any(not name for name, _ in self.listing)

    @property
    def size(self) -> int:
        """About how many bytes there are to read, with compressed files as they will unpack."""
        return sum(size * (_USUAL_EXPANSION if file.suffix == ".gz" else 1) for file, (size, _) in self.files.items())

    def fingerprint(self, options: ParseOptions) -> str:
        """Names are relative, so a project may be moved or renamed with its database."""
        return hashlib.sha256(ascii((__version__, options, sorted(self.listing))).encode()).hexdigest()

    def changes_ns(self) -> list[int]:
        """When its files last changed on this disk. A copy may keep their old times, but not that of their arrival."""
        if any(folder.name.endswith(UNPACKED_SUFFIX) for folder in (self.path, *self.path.parents)):
            return [changed for _, changed in self.files.values()]  # the archive's, which was whole
        folders = {file.parent for file in self.files} if self.path.is_dir() else set()
        arriving = [file for folder in folders for file in folder.glob(_BEING_COPIED)]
        times = []
        for file in (*self.files, *arriving):
            with suppress(FileNotFoundError):
                status = file.stat()
                times += [status.st_mtime_ns, status.st_ctime_ns]
        return times

    def parsers(self, options: ParseOptions) -> list[Parser]:
        parsers = [parser for source in self.sources for parser in source.parsers(self.path, options)]
        return [*parsers, _SourceChoice(self)] if self.passed_over else parsers


class _SourceChoice(Parser):
    def __init__(self, project: Project) -> None:
        self._project = project

    def parse(self, out: Writer) -> None:
        used = next(iter(self._project.files)).name
        for flaw in self._project.passed_over:
            note = out.inform if flaw.is_usual else out.warn
            note("source_fallback", used, 1, f"This was read, because {flaw.reason}.")


def default_database(project: Path) -> Path:
    return project / DATABASE_NAME if project.is_dir() else project.with_name(f"{project.name}.{DATABASE_NAME}")


def identify(path: Path) -> Project | None:
    """The project at `path` itself, if it is one."""
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    if not (path.is_dir() or path.is_file()):
        return None
    found: list[tuple[Source, list[Path], Flaw | None]] = []
    for source in SOURCES:
        if found and source.name not in FLAWS:
            continue
        if files := source.inputs(path):
            flaw = FLAWS[source.name](files) if source.name in FLAWS and path.is_dir() else None
            found.append((source, files, flaw))
            if flaw is None:
                break
    if not found:
        return None
    best = min(range(len(found)), key=lambda at: _badness(found[at][2]))
    source, files, _ = found[best]
    inside = {other: more for other in companions_of(source, path) if (more := other.inputs(path))}
    files = [*files, *(file for more in inside.values() for file in more)]
    states = {
        _name_within(path, file): (status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]
    }
    return Project(path, (source, *inside), list(states.items()), tuple(flaw for *_, flaw in found[:best] if flaw))


def _name_within(project: Path, file: Path) -> str:
    own, name = str(project), str(file)
    return name[len(own) :] if name.startswith(own) else os.path.relpath(name, own)


def _badness(flaw: Flaw | None) -> int:
    """A whole source goes before an incomplete one, and that before one that cannot be read."""
    return 0 if flaw is None else 1 + flaw.is_unusable


def not_a_profile(path: Path) -> NotAProfileError:
    if not path.exists():
        return NotAProfileError(f"{path}: no such file or folder.")
    if cause := _near_miss(path):
        return NotAProfileError(f"{path}: {cause}")
    return NotAProfileError(f"{path}: not a profile: {_found(path)}.\n{_WHAT_IS_READ}")


def _found(path: Path) -> str:
    if not path.is_dir():
        is_json = path.name.removesuffix(".gz").endswith(".json")
        return "this JSON has no trace events" if is_json else "its content is of no known kind"
    names = sorted(entry.name + "/" * entry.is_dir() for entry in path.iterdir() if not entry.name.startswith("."))
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    return f"it holds only {', '.join(names[:_NAMES_SHOWN])}{more}" if names else "the folder is empty"


def _near_miss(path: Path) -> str | None:
    if refusal := msprof_op.refusal(path):
        return refusal
    if not path.is_file():
        is_side = path.name == "host" or path.match("device_*")
        return f"is only a part of a dump. Name {path.parent}." if is_side and identify(path.parent) else None
    if is_of(PROJECT, path) or is_of(CLUSTER, path):
        return "is a result of msprof-py, not a profile. Read it with `summary` or `query`."
    with path.open("rb") as file:
        beginning = file.read(64)
    head = beginning[:2]
    if path.name.startswith(("memscope_dump", "leaks_dump")) or b"ID,Event,Event Type,Name,Timestamp" in beginning:
        return "is a dump of msMemScope, which is not read. Take a snapshot with torch_npu.npu.memory._dump_snapshot."
    if head.startswith(snapshot.PICKLE) or path.name.removesuffix(".gz").endswith((".pkl", ".pickle")):
        return "is not a memory snapshot, since it has no segments. No other pickle is loaded."
    if head in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "is UTF-16, as PowerShell's `>` writes it. Save it as UTF-8."
    if head == b"PK":
        return "is a zip file, such as a workbook. Save a sheet as CSV, or give an archive a name that ends in .zip."
    if path.name.lower().endswith(".csv") and head:
        return missing_columns(path, "kernels")
    return None if head else "the file is empty (0 bytes), so it holds no profile."
