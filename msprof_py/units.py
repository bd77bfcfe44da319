"""Quantities and names as people read them."""

import re
import time
from collections.abc import Sequence

_LEAST_TELLING = (
    r"^void |\(anonymous namespace\)::|(?<=>)\([^()]*\)$",
    r"\b\w{1,40}::(?=\w{1,60}::)",
    r"\b\w{1,40}::",
)


def duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "-"
    for unit, size in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:,.2f} {unit}"
    return f"{nanoseconds:.0f} ns"


def date(time_ns: int) -> str:
    """In UTC."""
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(time_ns // 10**9))


def size(count: float | None) -> str:
    if count is None:
        return "-"
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(count) >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def rate(gbps: float) -> str:
    return f"{gbps:,.1f} GB/s" if gbps >= 0.95 else f"{size(gbps * 10**9)}/s"


def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole if whole else 0:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whole(number: float) -> str:
    return f"{number:,.0f}"


def shortened(name: str, limit: int = 80) -> str:
    """C++ kernel names run to thousands of characters. What says the least goes first: arguments, then namespaces."""
    for pattern in _LEAST_TELLING if "<" in name else ():
        if len(name) > limit:
            name = re.sub(pattern, "", name[: 20 * limit])
    return name if len(name) <= limit else f"{name[: limit - 3]}..."


def listed(items: Sequence[str], most: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def printable(text: object) -> str:
    """Control characters spelled out, so that a name from a profile cannot steer a terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def stable_name(name: str) -> str:
    """A span's name without what differs from step to step or from run to run: step numbers and addresses."""
    return re.sub(r"#\d+$| at 0x[0-9a-fA-F]+", "", name)
