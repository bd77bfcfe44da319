"""Where the official databases lie, how they are told from other files, and how they are opened."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection

from msprof_py.parsers.ascend_output.finding import outputs_at
from msprof_py.parsers.text_stream import open_text
from msprof_py.parsers.torch_npu_folder import MSPROF_OUTPUT, TORCH_NPU_OUTPUT, capture_folder, is_torch_npu_folder
from msprof_py.store.database import driver, read_stamp, reading, writing
from msprof_py.store.files import temporary_folder
from msprof_py.vocabulary.errors import ProfileError

EXPORT_APPLICATION_ID = 0x6D737078
"""Marks a database that `export --format msprof-db` wrote. The official tools set none."""
_OFFICIAL_NAME = re.compile(r"(msprof(_\d+)?|ascend_(pytorch|mindspore)_profiler(_\d+)?)\.db(\.gz)?")
_OFFICIAL_TABLES = {"STRING_IDS", "TASK", "CANN_API", "PYTORCH_API", "SESSION_TIME_INFO", "NPU_INFO", "META_DATA"}
_OFFICIAL_TEXT = re.compile(rb"STRING_IDS|SESSION_TIME_INFO|globalTaskId|ENUM_HCCL_")
_HEAD_BYTES, _COPY_BYTES = 2**18, 2**22


def databases_at(path: Path) -> list[Path]:
    """The file itself, or a folder's databases with the one to read first: torch_npu's, else msprof's newest."""
    if not path.is_dir():
        return [path] if _is_official(path) else []
    # Any other folder may hold the databases of many ranks, each a project of its own.
    is_dump = path.name.startswith("PROF_") or path.name == MSPROF_OUTPUT or (path / "host").is_dir()
    is_dump = is_dump or bool(_named([path]) and outputs_at(path).folder == path)  # a renamed output folder
    dumps = [path] if is_dump else path.glob("PROF_*") if is_torch_npu_folder(path) else ()
    places = [place for dump in dumps for place in (dump, dump / MSPROF_OUTPUT)]
    return framework_databases(path) or _named(places)


def framework_databases(folder: Path) -> list[Path]:
    """Those that hold the framework's layer as well as the device's."""
    return _named([capture_folder(folder) / TORCH_NPU_OUTPUT])


def _named(folders: list[Path]) -> list[Path]:
    files = (file for folder in folders for file in folder.glob("*.db*") if _OFFICIAL_NAME.fullmatch(file.name))
    return sorted(filter(Path.is_file, files), key=lambda file: (file.suffix == ".db", file.name, file), reverse=True)


def is_own_export(database: Path) -> bool:
    stamp = read_stamp(database)
    return stamp is not None and stamp.application_id == EXPORT_APPLICATION_ID


def side_files(database: Path) -> list[Path]:
    """The write-ahead log or the journal that a killed or running writer left."""
    files = (database.with_name(database.name + suffix) for suffix in ("-wal", "-journal"))
    return [file for file in files if file.is_file() and file.stat().st_size]


def _is_official(file: Path) -> bool:
    if read_stamp(file):
        try:
            with opened(file) as connection:
                names = {name for (name,) in driver(connection).execute("SELECT name FROM sqlite_master")}
            return len(names & _OFFICIAL_TABLES) >= 2
        except ProfileError:
            pass  # a damaged one is claimed, so that the error names the damage
    with open_text(file) as stream:
        head = stream.read(16)
        head += stream.read(_HEAD_BYTES) if head.startswith(b"SQLite format 3") else b""
    return bool(_OFFICIAL_TEXT.search(head) or (_OFFICIAL_NAME.fullmatch(file.name) and file.stat().st_size))


@contextmanager
def opened(database: Path) -> Iterator[Connection]:
    """Read a database. One that is compressed or has a log beside it is made whole in a temporary copy."""
    readable, needs_copy = database, database.suffix == ".gz" or side_files(database)
    with ExitStack() as stack:
        try:
            if needs_copy:
                readable = _whole_copy(database, stack.enter_context(temporary_folder()))
            with reading(readable) as connection:
                driver(connection).text_factory = lambda text: text.decode(errors="replace")
                yield connection
        except UnicodeDecodeError as error:
            raise ProfileError(f"{database}: cannot read the database: it is damaged ({error})") from error
        except ProfileError as error:
            if not (needs_copy and error.__cause__):
                raise
            cause = getattr(error.__cause__, "orig", error.__cause__)  # users have never heard of the copy
            raise ProfileError(f"{database}: cannot read the database: {cause}") from error


def _whole_copy(database: Path, folder: Path) -> Path:
    copy = folder / "copy.db"
    with open_text(database) as source, copy.open("wb") as target:  # it enforces the limit on expansion
        while block := source.read(_COPY_BYTES):
            target.write(block)
    if source.damage:
        raise ProfileError(f"{database}: cannot read the database: it is damaged ({source.damage})")
    for file in side_files(database):
        shutil.copyfile(file, copy.with_name(copy.name + file.name.removeprefix(database.name)))
    with writing(copy):  # opening it for writing applies the log
        return copy
