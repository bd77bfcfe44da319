"""A trace's microseconds as exact nanoseconds. A wall-clock time has more digits than a float holds."""

from collections.abc import Sequence
from decimal import Decimal

import msgspec
import numpy as np

from msprof_py.arrays import Ints

LATEST_NS = 2**62
LONGEST_NS = 2**50
"""13 days. A longer dur is a difference from a time that was never set."""
FLOATS = msgspec.json.Decoder(list[float | None], strict=False)
_DECIMALS = msgspec.json.Decoder(list[Decimal | None], strict=False)
_EXACT_FLOAT_US = 2**43
"""Below this, a float64 of microseconds still tells nanoseconds apart."""
_LONGEST_TIME = len("1767225600000000")


def nanoseconds(microseconds: Sequence[msgspec.Raw]) -> Ints:
    """From numbers or decimal strings. What is no time, or out of range, becomes -LATEST_NS."""
    text = b",".join(microseconds)
    if (result := _in_thousandths(text, len(microseconds))) is not None:
        return result
    values = np.array(FLOATS.decode(b"[%b]" % text), np.float64)
    is_time = np.abs(values) < LATEST_NS // 1000
    values[~is_time] = 0
    if b"." in text and np.abs(values).max() >= _EXACT_FLOAT_US:
        decimals = zip(_DECIMALS.decode(b"[%b]" % text), is_time.tolist(), strict=True)
        result = np.array([round(value * 1000) if value and usable else 0 for value, usable in decimals], np.int64)
    else:
        fraction, units = np.modf(values)
        result = units.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(is_time, result, -LATEST_NS)


def _in_thousandths(text: bytes, count: int) -> Ints | None:
    """The usual wall-clock times, with up to three decimals, read as integers without their points."""
    text = text.replace(b'"', b"") + b","
    if text.find(b",") < _LONGEST_TIME or text.translate(None, b"0123456789") != b".," * count:
        return None
    letters = np.frombuffer(text, np.uint8)
    points, ends = np.flatnonzero(letters < ord("0")).reshape(-1, 2).T
    digits, decimals = points - np.append(0, ends[:-1] + 1), ends - points - 1
    if digits.min() < 1 or digits.max() > _LONGEST_TIME or decimals.min() < 1 or decimals.max() > 3:
        return None
    values = np.fromstring(text.replace(b".", b""), np.uint64, count, sep=",") * (10 ** (3 - decimals)).astype(
        np.uint64
    )
    return values.astype(np.int64) if values.max() < LATEST_NS // 1000 * 1000 else None
