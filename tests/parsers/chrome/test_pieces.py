"""A trace that is decoded in pieces, by any number of workers, gives what it gives when it is read event by event."""

import gzip
import json
import random
from decimal import Decimal

import msgspec
import pytest

import msprof_py
from msprof_py.parsers.chrome import pieces, reader
from msprof_py.parsers.chrome.events import EventDecoder
from msprof_py.parsers.chrome.times import nanoseconds
from tests.parsers.chrome.traces import host, kernel, kineto, launch
from tests.support import contents

DAMAGE = [b"", b'"', b"}", b"]", b",", b"\0" * 9, b'},{"ph": "X", "name": "', b"\xff"]


def random_trace(chance):
    events = []
    for at in range(150):
        # Some args look like the boundary between two events, so that cuts fall inside an event.
        odd = chance.choice(
            [*[{}] * 12, {"list": [{"name": 1}, {"name": 2}, {"ts": 3}]}, {f"key {at % 7}": 'a},{"ph":"X"'}]
        )
        link = {"correlation": at + 1}
        events += [host(f"aten::op{chance.randrange(9)}", 100 * at, 50, args=odd), launch(100 * at + 1, at + 1)]
        events.append(
            kernel(f"k{chance.randrange(9)}", 100 * at + 20, chance.choice([30, 30, 30, -1]), args=link | odd)
        )
    return json.dumps(kineto(events), indent=chance.choice([None, 1])).encode()


def in_pieces_of(monkeypatch, piece_bytes, block_bytes):
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    for module in (pieces, reader):
        monkeypatch.setattr(module, "BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(module, "LAST_EVENTS_BYTES", 700)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.heavy
def test_pieces_give_what_the_whole_gives_with_any_damage(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    text = bytearray(random_trace(chance))
    for _ in range(seed % 4):
        at = chance.randrange(2000, len(text))
        text[at : at + chance.randrange(30)] = chance.choice(DAMAGE)
    text = text[: chance.randrange(len(text) // 2, len(text))] if seed % 5 == 4 else text
    path = tmp_path / "trace.json"
    path.write_bytes(gzip.compress(text) if seed % 3 == 0 else text)
    monkeypatch.setattr("msprof_py.parsers.chrome.opening._GLANCE_BYTES", 1000)
    whole = contents(msprof_py.parse(path, tmp_path / "whole.db", workers=1).database)

    in_pieces_of(monkeypatch, chance.randrange(2000, 9000), chance.randrange(1500, 4000))
    taken_over, take_over = [], EventDecoder.take_over
    monkeypatch.setattr(EventDecoder, "take_over", lambda *both: taken_over.append(1) or take_over(*both))
    for workers in (1, 3) if seed % 2 else (1,):
        assert contents(msprof_py.parse(path, tmp_path / f"{workers}.db", workers=workers).database) == whole
    assert len(taken_over) > 2 and len(whole["task_records"]) > 60


def test_times_are_exact_however_they_are_written():
    chance = random.Random(0)
    for _ in range(200):
        quote, decimals = chance.choice(["", '"']), chance.choice([(3,), (1, 2, 3), (0, 3), (4,)])
        texts = [
            f"{Decimal(chance.randrange(10**18, 2 * 10**18)) / 1000:.{chance.choice(decimals)}f}" for _ in range(5)
        ]
        found = nanoseconds([msgspec.Raw(f"{quote}{text}{quote}".encode()) for text in texts])
        assert found.tolist() == [round(Decimal(text) * 1000) for text in texts]
