"""What a path is, and whether it changed."""

import codecs
import hashlib
from dataclasses import dataclass
from pathlib import Path

from msprof_py import __version__
from msprof_py.errors import NotAProfileError
from msprof_py.pipeline.sources import COMPANIONS, SOURCES
from msprof_py.stages import ParseOptions, Parser, Source
from msprof_py.store.database import is_of
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER

DATABASE_NAME = "msprof-py.db"


@dataclass(frozen=True)
class Project:
    """One capture, as its files stood when it was looked at."""

    path: Path
    sources: tuple[Source, ...]
    """The kind of project, then the companions found inside it."""
    files: dict[Path, tuple[int, int]]
    """The size and modification time of each input."""

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())

    def fingerprint(self, options: ParseOptions) -> str:
        """Names are relative, so a project may be moved or renamed with its database."""
        skip = len(str(self.path))
        listing = sorted((str(file)[skip:], state) for file, state in self.files.items())
        return hashlib.sha256(ascii((__version__, options, listing)).encode()).hexdigest()

    def parsers(self, options: ParseOptions) -> list[Parser]:
        return [parser for source in self.sources for parser in source.parsers(self.path, options)]


def default_database(project: Path) -> Path:
    return project / DATABASE_NAME if project.is_dir() else project.with_name(f"{project.name}.{DATABASE_NAME}")


def identify(path: Path) -> Project | None:
    """The project at `path` itself, if it is one."""
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    if not (path.is_dir() or path.is_file()):
        return None
    for source in SOURCES:
        if files := source.inputs(path):
            inside = {other: other.inputs(path) for other in COMPANIONS if other.name != source.name and path.is_dir()}
            files = [*files, *(file for found in inside.values() for file in found)]
            states = {file: (status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]}
            return Project(path, (source, *(other for other, found in inside.items() if found)), states)
    return None


def not_a_profile(path: Path) -> NotAProfileError:
    if not path.exists():
        return NotAProfileError(f"{path}: no such file or folder.")
    if cause := _near_miss(path):
        return NotAProfileError(f"{path}: {cause}")
    kinds = "".join(f"\n  - {source.description}" for source in SOURCES)
    return NotAProfileError(f"{path}: not a profile. Looked for:{kinds}")


def _near_miss(path: Path) -> str | None:
    if not path.is_file():
        is_side = path.name == "host" or path.match("device_*")
        return f"is only a part of a dump. Name {path.parent}." if is_side and identify(path.parent) else None
    if is_of(PROJECT, path) or is_of(CLUSTER, path):
        return "is a result of msprof-py, not a profile. Read it with `summary` or `query`."
    with path.open("rb") as file:
        head = file.read(2)
    if head in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "is UTF-16, as PowerShell's `>` writes it. Save it as UTF-8."
    return None if head else "the file is empty (0 bytes), so it holds no profile."
