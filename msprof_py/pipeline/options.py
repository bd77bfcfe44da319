"""Options as users type them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal, InvalidOperation

from msprof_py.errors import UsageError
from msprof_py.parsers.given_peaks import GivenPeaks
from msprof_py.stages import ParseOptions, Parser
from msprof_py.store.schema import serving
from msprof_py.store.writer import Writer, storable

StartTime = int | str | datetime | None
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_LATEST_NS = 2**62


class StoredOptions(Parser):
    """Puts the options that calculators need into the database, since they read nothing else."""

    writes = (serving.step_search, *GivenPeaks.writes)

    def __init__(self, options: ParseOptions) -> None:
        self._find_steps, self._peaks = options.find_steps, (options.peak_tflops, options.peak_bandwidth)

    def parse(self, out: Writer) -> None:
        if self._find_steps:
            out.write(serving.step_search, span_name=None if self._find_steps is True else storable(self._find_steps))
        if any(self._peaks):
            GivenPeaks(*self._peaks).parse(out)


def parse_options(
    start_time: StartTime,
    communication_patterns: Sequence[str],
    find_steps: bool | str = False,
    peak_tflops: float | None = None,
    peak_bandwidth: float | None = None,
) -> ParseOptions:
    for flag, peak in (("--peak-tflops", peak_tflops), ("--peak-bandwidth", peak_bandwidth)):
        if peak is not None and not 0 < peak < math.inf:
            raise UsageError(f"{flag} {peak} is not a positive number.")
    if isinstance(find_steps, str) and not find_steps.strip():
        raise UsageError("--step-span is empty. Give the name of the host span that begins each step.")
    patterns = (communication_patterns,) if isinstance(communication_patterns, str) else tuple(communication_patterns)
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--communication {pattern!r} is not a regular expression: {error}.") from error
    return ParseOptions(
        None if start_time is None else _start_ns(start_time), patterns, find_steps, peak_tflops, peak_bandwidth
    )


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
