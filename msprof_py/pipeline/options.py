"""Options as users type them."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from decimal import Decimal, InvalidOperation

import msgspec

from msprof_py.parsers.given_peaks import GivenPeaks
from msprof_py.stages import ParseOptions, Parser
from msprof_py.store.schema import serving
from msprof_py.store.writer import Writer, storable
from msprof_py.vocabulary.errors import UsageError

StartTime = int | str | datetime | None
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_LATEST_NS = 2**62


class StoredOptions(Parser):
    """Puts the options that calculators need into the database, since they read nothing else."""

    writes = (serving.step_search, *GivenPeaks.writes)

    def __init__(self, options: ParseOptions) -> None:
        self._find_steps, self._peaks = options.find_steps, (options.peak_tflops, options.peak_bandwidth)
        self._is_off = options.no_find_steps

    def parse(self, out: Writer) -> None:
        if self._find_steps or self._is_off:
            span_name = storable(self._find_steps) if isinstance(self._find_steps, str) else None
            out.write(serving.step_search, span_name=span_name, is_off=int(self._is_off))
        if any(self._peaks):
            GivenPeaks(*self._peaks).parse(out)


def parse_options(
    start_time: StartTime,
    communication_patterns: Sequence[str],
    find_steps: bool | str | None = None,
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
        start_ns=None if start_time is None else _start_ns(start_time),
        communication_patterns=patterns,
        find_steps=find_steps or False,
        peak_tflops=peak_tflops,
        peak_bandwidth=peak_bandwidth,
        no_find_steps=find_steps is False,
    )


def stored_form(options: ParseOptions) -> str:
    return json.dumps(asdict(options))


def from_stored_form(text: str | None) -> ParseOptions:
    return msgspec.convert(json.loads(text or "{}"), ParseOptions)


def with_own_options(given: ParseOptions, own: ParseOptions, given_before: ParseOptions) -> ParseOptions:
    """What a batch parses a project with: what it is given, and otherwise what `parse` was told for that project."""
    default = ParseOptions()
    kept = {
        name: value
        for name, value in asdict(own).items()
        if getattr(given, name) == getattr(default, name) and value != getattr(given_before, name)
    }
    if given.find_steps or given.no_find_steps:  # these two are one choice
        kept = {name: value for name, value in kept.items() if name not in ("find_steps", "no_find_steps")}
    return replace(given, **kept)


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
