"""Options as users type them."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal, InvalidOperation

from msprof_py.errors import UsageError
from msprof_py.stages import ParseOptions

StartTime = int | str | datetime | None
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_LATEST_NS = 2**62


def parse_options(start_time: StartTime, communication_patterns: Sequence[str]) -> ParseOptions:
    patterns = (communication_patterns,) if isinstance(communication_patterns, str) else tuple(communication_patterns)
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--communication {pattern!r} is not a regular expression: {error}.") from error
    return ParseOptions(None if start_time is None else _start_ns(start_time), patterns)


def _start_ns(value: int | str | datetime) -> int:
    """Nanoseconds since the epoch, from those, from a number with a unit, or from a date (local if it has no zone)."""
    text = str(value).strip()
    try:
        if number := re.fullmatch(r"(\d+)|(\d+\.?\d*) *(ns|us|ms|s)", text):
            nanoseconds = int(Decimal(number[1] or number[2]) * _UNITS[number[3] or "ns"])
        else:
            nanoseconds = _date_ns(text)
    except (InvalidOperation, OverflowError, ValueError):
        nanoseconds = -1
    if not 0 <= nanoseconds < _LATEST_NS:
        raise UsageError(
            f"--start-time {text!r} is not a time. Give nanoseconds since the epoch, a number with a unit "
            "(1700000000.5s), or a date such as 2026-01-31T08:00:00Z."
        )
    return nanoseconds


def _date_ns(text: str) -> int:
    """`datetime` would round away the nanoseconds, which Go writes."""
    whole, fraction, zone = (*re.split(r"(?<=:\d\d)(\.\d+)", text, maxsplit=1), "", "")[:3]
    moment = datetime.fromisoformat((whole + zone).upper().replace("Z", "+00:00"))
    return int(moment.timestamp()) * 10**9 + int(Decimal(fraction or 0) * 10**9)
