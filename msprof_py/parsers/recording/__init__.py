"""What `recorder.profile` wrote: a project of its own, or a layer inside another project's folder."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msprof_py.recorder.layout import SUFFIX
from msprof_py.stages import ParseOptions, Parser, Source

_DEEPEST_FOLDER = 3


def _files(folder: os.PathLike[str], depth: int = _DEEPEST_FOLDER) -> list[Path]:
    found = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.name.endswith(SUFFIX) and entry.is_file():
                    found.append(Path(entry))
                elif depth and entry.is_dir(follow_symlinks=False):
                    found += _files(entry, depth - 1)
    except OSError:  # not a folder, or not ours to read
        pass
    return sorted(found)


def _own_files(folder: Path) -> list[Path]:
    return _files(folder) if _files(folder, 0) else []


def _parsers(folder: Path, options: ParseOptions, is_companion: bool) -> Sequence[Parser]:
    from msprof_py.parsers.recording.parser import RecordingParser

    return [RecordingParser(folder, _files(folder), is_companion)]


_DESCRIPTION = f"a folder that recorder.profile() wrote, with *{SUFFIX} files"
SOURCE = Source("recording", _DESCRIPTION, _own_files, partial(_parsers, is_companion=False))
COMPANION = Source("recording", _DESCRIPTION, _files, partial(_parsers, is_companion=True))
