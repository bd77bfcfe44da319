"""The two text dictionaries that give names to the hashes and type numbers in host records."""

import re
from functools import cached_property
from typing import SupportsInt

from msprof_py.parsers.ascend import enums
from msprof_py.parsers.ascend.dump import Side
from msprof_py.store.writer import Writer

HASHES, TYPES = "additional.hash_dic", "additional.type_info_dic"
_LINES = {HASHES: re.compile(r"(\d{1,20}):([^\0]*)"), TYPES: re.compile(r"(\d{1,10}_\d{1,20}):([^\0]*)")}


def _lines(kind: str, texts: list[str]) -> list[tuple[str, str] | None]:
    """The key and text of each line; None for a line that is not of that form."""
    lines = (line.removesuffix("\r") for text in texts for line in text.split("\n") if line.strip())
    return [(found[1], found[2]) if (found := _LINES[kind].fullmatch(line)) else None for line in lines]


class Dictionary:
    def __init__(self, host: Side | None) -> None:
        self._host = host
        self._misses: dict[str, set[str]] = {HASHES: set(), TYPES: set()}

    @cached_property
    def _entries(self) -> dict[str, dict[str, str]]:
        return {kind: dict(filter(None, _lines(kind, self._texts(kind)))) for kind in _LINES}

    def _texts(self, kind: str) -> list[str]:
        streams = self._host.of(kind) if self._host else []
        return [stream.read().decode("utf-8-sig", errors="replace") for stream in streams]

    def check(self, out: Writer) -> None:
        for kind in _LINES:
            texts = self._texts(kind)
            message = "These lines of the dictionary are damaged and were skipped."
            out.warn("bad_record", f"host/data/*.{kind}", _lines(kind, texts).count(None), message)
            cut = sum(not text.endswith("\n") for text in texts if text)
            message = "The dictionary ends within a line, so its last name may be cut short."
            out.warn("partial_record", f"host/data/*.{kind}", cut, message)

    def known(self, key: SupportsInt) -> str | None:
        return self._entries[HASHES].get(str(key))

    def text(self, key: SupportsInt) -> str:
        """The text of a hash, or else the hash in decimal."""
        return self._look_up(HASHES, str(key), str(key))

    def optional_text(self, key: SupportsInt) -> str | None:
        return self.text(key) if int(key) else None

    def type_name(self, level: SupportsInt, number: SupportsInt) -> str:
        return self._look_up(TYPES, f"{level}_{number}", enums.USUAL_TYPES.get((int(level), int(number)), str(number)))

    def runtime_task(self, number: SupportsInt) -> str:
        usual = enums.USUAL_TYPES.get((enums.RUNTIME, int(number))) or enums.USUAL_RUNTIME_TASKS(number)
        return self._look_up(TYPES, f"{enums.RUNTIME}_{number}", usual)

    def _look_up(self, kind: str, key: str, fallback: str) -> str:
        text = self._entries[kind].get(key)
        if text is None and fallback.isdecimal() and key != "0":
            self._misses[kind].add(key)
        return fallback if text is None else text

    def report_misses(self, out: Writer) -> None:
        for kind, keys in self._misses.items():
            if self._entries[kind]:
                out.warn(
                    "unknown_name",
                    f"host/data/*.{kind}",
                    len(keys),
                    "These keys are not in the dictionary, so they show as numbers.",
                )
            else:
                out.warn(
                    "missing_dictionary",
                    f"host/data/*.{kind}",
                    len(keys),
                    "The dictionary is missing or empty, so these names show as numbers.",
                )
