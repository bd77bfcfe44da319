"""Small text files of metadata, as they arrive after a trip through an editor."""

import json
from pathlib import Path
from typing import Any

from msprof_py.vocabulary.errors import ProfileError

LARGEST_METADATA_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_METADATA_BYTES:
        raise ProfileError(f"{path}: is larger than {LARGEST_METADATA_BYTES >> 20} MiB, the limit for metadata.")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def read_json_object(path: Path) -> dict[str, Any]:
    return json_object(read_text(path), path)


def json_object(text: str, source: object) -> dict[str, Any]:
    try:
        content = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{source}: is {f'not valid JSON in UTF-8 ({error})' if text else 'empty'}.") from error
    if not isinstance(content, dict):
        raise ProfileError(f"{source}: holds no JSON object.")
    return content


def whole_number(value: object) -> int | None:
    """A count or id that may be written as a number or as text. None if it is absent, negative or anything else."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**63 else None
