"""Finding the end of a JSON value, and mending the almost-JSON that hand-written formatters produce."""

import json
import re

import msgspec

EVENT_KEY = (
    rb'"(?:ph|name|cat|ts|dur|pid|tid|args|id|bp|s|shape|allocated_memory|peak_memory|layer_sequence_index)"\s*:'
)
_KEY = rb'"[^"\n]{0,200}"\s*:'
_LAST_MEMBER = rb"\s*(?:,\s*)?\}\s*(?:[,}\]]|$)"
_MEMBER = re.compile(rb'[\s,]*(?:\}|"([^"]*)"\s*:\s*)')
_ELEMENT = re.compile(rb"[\s,]*(\])?")
_BARE_KEY = re.compile(rb'"[\w ]+"\s*:\s*["\d\[{-]')
_BARE_WORD = re.compile(rb'[^,"}\]]*')
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d{1,2})?|true|false|null")
_WELL_QUOTED = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*(?=")', re.DOTALL)
# A quote closes a string only if what follows can follow a value.
_CLOSES_IN_EVENT = re.compile(rb'"(?=\s*,\s*%b|\s*\}\s*(?:\]|$))' % EVENT_KEY)
_CLOSES_IN_OBJECT = re.compile(rb'"(?=\s*,\s*%b|%b)' % (_KEY, _LAST_MEMBER))
_CLOSES_IN_ARRAY = re.compile(rb'"(?=\s*[,\]])')
_LOST_BLOCK = b"\0" * 8
_SKIPPER = msgspec.json.Decoder(msgspec.Raw)


def value_end(text: bytes, start: int) -> int:
    """Where the valid JSON value at `start` ends. EOFError if the text ends first, ValueError if it is not valid."""
    try:
        _SKIPPER.decode(memoryview(text)[start:])
    except msgspec.DecodeError as error:
        if trailing := re.search(r"trailing characters \(byte (\d+)\)", str(error)):
            return start + int(trailing[1]) - 1
        raise (EOFError if "truncated" in str(error) else ValueError)(str(error)) from None
    return len(text)


def mend(text: bytes) -> tuple[bytes, int]:
    """The event that `text` begins with as valid JSON, and its length in `text`. ValueError if it is past mending."""
    mended, end = _object(text, 1, _CLOSES_IN_EVENT)
    if _LOST_BLOCK in text[:end]:  # the two sides of the hole may be halves of different events
        raise ValueError("part of the event is zeroed")
    return mended, end


def _object(text: bytes, position: int, closes: re.Pattern[bytes]) -> tuple[bytes, int]:
    members: list[bytes] = []
    while found := _MEMBER.match(text, position):
        if found[1] is None:
            return b"{%b}" % b",".join(members), found.end()
        position = found.end()
        value, position = (b"null", position) if _BARE_KEY.match(text, position) else _value(text, position, closes)
        members.append(_quoted(found[1]) + b":" + value)
    raise ValueError("expected a key")


def _array(text: bytes, position: int) -> tuple[bytes, int]:
    elements = []
    while (found := _ELEMENT.match(text, position)) and not found[1]:
        value, position = _value(text, found.end(), _CLOSES_IN_ARRAY)
        if position == found.end():
            raise ValueError("expected an element")
        elements.append(value)
    assert found
    return b"[%b]" % b",".join(elements), found.end()


def _value(text: bytes, position: int, closes: re.Pattern[bytes]) -> tuple[bytes, int]:
    if text.startswith(b"{", position):
        return _object(text, position + 1, _CLOSES_IN_OBJECT)
    if text.startswith(b"[", position):
        return _array(text, position + 1)
    if text.startswith(b'"', position):
        plain = _WELL_QUOTED.match(text, position)
        end = (plain and closes.match(text, plain.end())) or closes.search(text, position + 1)
        if not end:
            raise ValueError("a string never ends")
        return _quoted(text[position + 1 : end.start()]), end.end()
    word = _BARE_WORD.match(text, position)
    assert word
    return word[0].strip() if _LITERAL.fullmatch(word[0].strip()) else b"null", word.end()


def _quoted(content: bytes) -> bytes:
    text = content.decode(errors="replace")
    try:
        meant = json.loads(f'"{text}"', strict=False)
    except ValueError:  # its writer escapes nothing, so every backslash stands for itself
        meant = text
    return msgspec.json.encode(meant.encode(errors="replace").decode())
