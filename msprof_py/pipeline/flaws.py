"""Quick checks that a folder's best source is incomplete, so that a lesser one should be read."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msprof_py.parsers.ascend_output.finding import part_of
from msprof_py.parsers.msprof_db.finding import is_own_export, opened, side_files
from msprof_py.store.database import driver
from msprof_py.vocabulary.errors import ProfileError

_TAIL_BYTES = 256


class Flaw(NamedTuple):
    reason: str
    is_unusable: bool = False
    is_usual: bool = False
    """It is so on purpose, and no cause for a warning."""


def _of_dump(files: list[Path]) -> Flaw | None:
    names: dict[str, set[str]] = {}
    for folder, name in map(os.path.split, files):
        names.setdefault(folder, set()).add(name)
    data = {Path(folder).parent: own for folder, own in names.items() if folder.endswith(f"{os.sep}data")}
    sides = {side for side in map(Path, names) if side.name == "host" or side.name.startswith("device_")} | set(data)
    if not data:
        return Flaw("the raw data has been deleted", is_unusable=True, is_usual=True)
    for side in sorted(sides):
        if side not in data:
            return Flaw(f"the raw dump has no data in {side.name}/")
        if not any(name.startswith("info.json") for name in names.get(str(side), ())):
            return Flaw(f"the raw dump has no info.json in {side.name}/", is_unusable=True)
        if lost := {name.removesuffix(".done") for name in data[side]} - data[side]:
            return Flaw(f"the raw dump lacks {side.name}/data/{min(lost)}")
    return Flaw("the raw dump has no device folder") if all(side.name == "host" for side in sides) else None


def _of_database(files: list[Path]) -> Flaw | None:
    database = files[0]
    if is_own_export(database):
        return Flaw(f"{database.name} is an export of msprof-py", is_usual=True)
    if database.suffix == ".gz" or side_files(database):  # it would have to be copied first
        return None
    try:
        with opened(database) as connection:
            sqlite = driver(connection)
            is_table = sqlite.execute("SELECT 1 FROM sqlite_master WHERE name = 'TASK' AND type = 'table' AND rootpage")
            has_tasks = is_table.fetchone() and sqlite.execute("SELECT 1 FROM TASK LIMIT 1").fetchone()
    except ProfileError:
        return Flaw(f"{database.name} is damaged", is_unusable=True)
    return None if has_tasks else Flaw(f"{database.name} holds no tasks", is_unusable=not database.stat().st_size)


def _of_timeline(files: list[Path]) -> Flaw | None:
    parts = [part for part in map(part_of, files) if part and part.kind == "timeline"]
    for part in parts:
        size = part.path.stat().st_size
        with part.path.open("rb") as file:
            file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read().rstrip()
        if size < _TAIL_BYTES and b"{" not in tail and part.path.suffix != ".gz":
            return Flaw(f"{part.path.name} is empty", is_unusable=True)
        if part.path.suffix != ".gz" and not (tail.endswith((b"]", b"}")) and b"]" in tail):
            return Flaw(f"{part.path.name} is cut short")
    numbers = {part.slice for part in parts}
    return Flaw("a slice of the timeline is missing") if numbers and len(numbers) <= max(numbers) else None


def _of_sheets(files: list[Path]) -> Flaw | None:
    has_kernels = any(part and part.kind == "kernels" for part in map(part_of, files))
    return None if has_kernels else Flaw("no CSV file lists the kernels")


FLAWS: dict[str, Callable[[list[Path]], Flaw | None]] = {
    "ascend": _of_dump,
    "msprof-db": _of_database,
    "torch-npu": lambda files: _of_timeline(files) if part_of(files[0]) else Flaw("FRAMEWORK/ has no device work"),
    "ascend-timeline": _of_timeline,
    "ascend-csv": _of_sheets,
}
"""By source. Each is given the source's inputs."""
