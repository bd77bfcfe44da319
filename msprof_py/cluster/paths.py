"""Paths in `cluster.db`. A file name may hold bytes that are not UTF-8, so each is also stored percent-encoded."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes


def encoded(path: Path | str) -> str:
    return quote(os.fsencode(Path(path).as_posix()))


def decoded(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))


def rank_database(cluster_database: Path, rank: Mapping[Any, Any]) -> Path:
    """Where the database of a row of `ranks` lies."""
    relative = decoded(rank["encoded_database"]) if rank["encoded_database"] else rank["database"]
    return Path(os.path.normpath(cluster_database.parent / relative))
