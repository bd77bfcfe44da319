"""The members of a zip or tar file, in one form."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from msprof_py.vocabulary.errors import NotAProfileError, ProfileError

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
"""RuntimeError is for a password, and for a compression that zipfile lacks."""
_LARGEST_HEADER_BYTES = 2**20


class Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "other"]
    size: int
    extract: Callable[[Path], Path]
    """Writes it under a folder, with the standard library's checks, and returns its path."""


def members_of(archive: Path) -> Generator[Member, None, None]:
    """The content decides the format, since archives are often misnamed."""
    with archive.open("rb") as file:
        head = file.read(2)
    if not head:
        raise NotAProfileError(f"{archive}: the file is empty (0 bytes).")
    with _explaining(archive):
        yield from _of_zip(archive) if head == b"PK" else _of_tar(archive)


@contextmanager
def _explaining(archive: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        cause = str(getattr(error, "strerror", None) or error).splitlines()[0].rstrip(":")
        cause = "it needs a password" if "password" in cause else cause
        raise ProfileError(f"{archive}: cannot be unpacked ({cause}). It may be damaged or cut short.") from error


def _of_zip(archive: Path) -> Iterator[Member]:
    def extract(info: zipfile.ZipInfo, folder: Path) -> Path:
        with _explaining(archive):
            return Path(opened.extract(info, folder))

    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            info.filename = info.filename.replace("\\", "/")  # as Windows PowerShell writes them
            is_plain = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
            kind: Literal["file", "folder"] = "folder" if info.filename.endswith("/") else "file"
            yield Member(info.filename, kind if is_plain else "other", info.file_size, partial(extract, info))


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads an extended header into memory, however large it claims to be."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile offers this method to subclasses. It is called for each header, before what follows is read."""
        if self.size < 0 or (not self.isreg() and self.size > _LARGEST_HEADER_BYTES):
            raise ValueError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def _of_tar(archive: Path) -> Iterator[Member]:
    def extract(info: tarfile.TarInfo, folder: Path) -> Path:
        with _explaining(archive):
            opened.extract(info, folder, set_attrs=False)
        return folder / info.name

    with tarfile.open(archive, tarinfo=_BoundedHeader) as opened:
        opened.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.10.12
        for info in opened:
            kind: Literal["folder", "other"] = "folder" if info.isdir() else "other"
            yield Member(info.name, "file" if info.isreg() else kind, info.size, partial(extract, info))
        # tarfile takes a damaged header for the end. Reading on also makes gzip compare its checksum.
        if opened.fileobj:
            opened.fileobj.seek(opened.offset)
            ending = opened.fileobj.read(_LARGEST_HEADER_BYTES)
            if not ending or ending.strip(b"\0"):
                raise EOFError("its list of members breaks off")
