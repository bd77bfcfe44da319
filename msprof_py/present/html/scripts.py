"""The page's JavaScript. It is written as modules, but a page that opens offline cannot import any."""

import re
from functools import cache
from pathlib import Path

_IMPORT = re.compile(r'^import [^;]*?"([^"]+)";\n', re.MULTILINE)


@cache
def joined(*entries: Path) -> str:
    """The modules and all that they import, as one. So no two of them may declare the same name."""
    texts: dict[Path, str] = {}

    def add(module: Path) -> None:
        if module not in texts:
            text = module.read_text("utf-8")
            for imported in _IMPORT.findall(text):
                add((module.parent / imported).resolve())
            texts[module] = re.sub(r"(?m)^export ", "", _IMPORT.sub("", text))

    for entry in entries:
        add(entry.resolve())
    return "\n".join(texts.values())
