"""What producers really write, and what happens to files on their way."""

import codecs
import gzip
import json
import random
import zlib

import pytest

import msprof_py
from msprof_py import NotAProfileError, ProfileError
from msprof_py.parsers.chrome import SOURCE, reader
from msprof_py.parsers.chrome.events import EventDecoder
from msprof_py.parsers.chrome.opening import MOST_BYTES
from msprof_py.parsers.text_stream import open_text
from tests.parsers.chrome.traces import T0_US, host, kernel, kineto, launch, parsed
from tests.support import contents, diagnostics, rows

pytestmark = pytest.mark.heavy

EVENTS = [kernel("before", 0, 1), kernel("NAME", 10, 2, args={"grid": "VALUE", "block": [1]}), kernel("after", 20, 4)]
TEXT = json.dumps(kineto(EVENTS) | {"traceName": "t"}).encode()
OFFSET = TEXT.index(json.dumps(EVENTS[1]).encode())


@pytest.fixture(params=[False, True], ids=["event by event", "in blocks"])
def either_path(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(reader, "LAST_EVENTS_BYTES", 250)


def read(path):
    """Each event's name and duration, and the reader."""
    decoder = EventDecoder([])
    with open_text(path) as stream:
        source = reader.TraceReader(stream)
        blocks = list(source.batches(decoder.decode, decoder.check))
    forms = decoder.forms()
    return [(forms[row.form].name, row.duration_ns) for block in blocks for row in block.rows()], source


def warning(database, code):
    [(count, message)] = rows(database, "SELECT count, message FROM diagnostics WHERE code = ?", code)
    return count, int(message.split("byte offset ")[1].split(".")[0])


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (b"NAME", b'say "hi"', 'say "hi"'),
        (b"NAME", b'5" disk', '5" disk'),
        (b"NAME", b'{"a": "b", "c": "d"}', '{"a": "b", "c": "d"}'),
        (b"NAME", b'f("x", "y")["z"]', 'f("x", "y")["z"]'),
        (b"NAME", rb"C:\new\data", r"C:\new\data"),
        (b"NAME", b"ends in \\", "ends in \\"),
        (b"NAME", b"a\tb\n\x01\0", "a\tb\n\x01\0"),
        (b"NAME", b"caf\xe9", "caf\ufffd"),
        (b"NAME", rb"half \ud800", "half ?"),
        *[(b'"VALUE"', value, "NAME") for value in (b"inf", b"-nan", b"N/A", b"", b"[1, inf, ]", b'"a "b" c"')],
        (b'"VALUE",', b"", "NAME"),
        (b'"block": [1]', b'"block": ', "NAME"),
        (b'"block": [1]', b'"block": ["it"s", "\xff"],', "NAME"),
    ],
)
def test_an_event_that_is_not_json_is_mended(tmp_path, either_path, old, new, name):
    (tmp_path / "t").write_bytes(TEXT.replace(old, new))
    events, source = read(tmp_path / "t")
    assert events == [("before", 1000), (name, 2000), ("after", 4000)]
    assert (source.repaired.count, source.repaired.offset, source.unreadable.count) == (1, OFFSET, 0)


def test_mending_the_last_event_keeps_the_header_after_it(tmp_path):
    text = json.dumps({"traceEvents": EVENTS[:2], "distributedInfo": {"rank": 2}}).replace("NAME", 'a"b')
    database = parsed(tmp_path, text)
    assert rows(database, "SELECT rank_id, partial FROM capture") == [(2, 0)]
    assert warning(database, "repaired_event") == (1, text.rindex('{"ph"'))


@pytest.mark.parametrize(
    ("change", "code", "compute_ns"),
    [
        ({"ts": 0}, "zero_timestamp", 5000),
        ({"ts": None}, "untimed_event", 5000),
        ({"ts": 1e30}, "untimed_event", 5000),
        ({"ts": "soon"}, "unreadable_event", 5000),
        ({"dur": -7}, "negative_duration", 5000),
        ({"dur": 1.7e15}, "negative_duration", 5000),
    ],
)
def test_bad_times_do_not_stretch_the_run(tmp_path, either_path, change, code, compute_ns):
    database = parsed(tmp_path, TEXT.replace(json.dumps(EVENTS[1]).encode(), json.dumps(EVENTS[1] | change).encode()))
    assert rows(database, "SELECT span_ns, compute_ns FROM run_breakdown") == [(24_000, compute_ns)]
    assert rows(database, "SELECT count(*) FROM tasks") == [
        (3 if code in ("negative_duration", "zero_timestamp") else 2,)
    ]
    assert warning(database, code) == (1, OFFSET)


def test_zero_is_a_time_in_a_trace_that_starts_there(tmp_path):
    database = parsed(tmp_path, kineto([kernel("a", -T0_US, 5), kernel("b", 900 - T0_US, 5)]))
    assert rows(database, "SELECT span_ns FROM run_breakdown") == [(905_000,)]


def test_ways_of_saving_give_one_result(tmp_path):
    trace = kineto(
        [host("aten::é", 0, 9), launch(1, 1), kernel('a "b"},{"name":', 5, 1, 1)], distributedInfo={"rank": 1}
    )
    text = json.dumps(trace, indent=2, ensure_ascii=False).encode()
    variants = [
        codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n") + b"\r\n",
        json.dumps(trace, sort_keys=True, separators=(",", ":")).encode(),
        json.dumps({"padding": "x" * 300_000} | dict(reversed(trace.items())), indent="\t").encode(),
        gzip.compress(text[:99]) + gzip.compress(text[99:]),
    ]
    first, *others = ({**contents(parsed(tmp_path, content)), "provenance": None} for content in (text, *variants))
    assert others == [first] * len(variants)


@pytest.mark.parametrize("block_bytes", [300, 1000, 5000])
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(reader, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(reader, "LAST_EVENTS_BYTES", 100)
    lookalike = {"list": [{"name": 1}, {"name": '},{"ph":'}] * 9}
    events = [kernel(f"k{index}", index, index, args=lookalike if index % 7 == 0 else {}) for index in range(700)]
    (tmp_path / "t").write_text(json.dumps(kineto(events) | {"deviceProperties": [{"id": 0}, {"id": 1}]}))
    found, source = read(tmp_path / "t")
    assert found == [(f"k{index}", index * 1000) for index in range(700)]
    assert (source.repaired.count, source.unreadable.count, source.header_fault()) == (0, 0, None)


def test_a_cut_at_any_byte_keeps_the_whole_events_before_it(tmp_path):
    ends = [TEXT.index(text) + len(text) for text in (json.dumps(event).encode() for event in EVENTS)]
    for size in range(len(TEXT)):
        (tmp_path / "t").write_bytes(TEXT[:size])
        if size <= TEXT.index(b"["):
            assert SOURCE.inputs(tmp_path / "t") == []
            continue
        events, source = read(tmp_path / "t")
        assert [name for name, _ in events] == [
            event["name"] for event, end in zip(EVENTS, ends, strict=True) if end <= size
        ]
        assert not source.is_closed or source.header_fault() is EOFError


def test_a_cut_file_is_partial(tmp_path):
    database = parsed(tmp_path, TEXT[: OFFSET + 30])
    assert rows(database, "SELECT partial FROM capture") == [(1,)]
    assert warning(database, "truncated_trace") == (1, OFFSET)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-8] + bytes(8)])
def test_a_damaged_gzip_stream_keeps_all_that_it_gives(tmp_path, damage):
    data = damage(gzip.compress(json.dumps(kineto([kernel("k", ts, 1) for ts in range(3000)])).encode()))
    database = parsed(tmp_path, data)
    whole_events = zlib.decompressobj(-15).decompress(data[10:]).count(b"}}")
    assert rows(database, "SELECT count(*), (SELECT partial FROM capture) FROM tasks") == [(whole_events, 1)]
    assert "damaged_gzip" in diagnostics(database)


def test_zeros_never_join_halves_of_two_events(tmp_path):
    events = [kernel(f"k{index}", index, index) for index in range(6)]
    text = json.dumps(kineto(events)).encode()
    for start in range(text.index(b"k1"), text.index(b"k3"), 3):
        (tmp_path / "t").write_bytes(text[:start] + bytes(120) + text[start + 120 :])
        found, source = read(tmp_path / "t")
        assert len(found) >= 4 and set(found) <= {(f"k{index}", index * 1000) for index in range(6)}
        assert source.unreadable.count


def test_a_list_inside_a_damaged_event_does_not_end_the_trace(tmp_path):
    database = parsed(tmp_path, TEXT.replace(b'"VALUE"', bytes(20) + b', {"id": 1}]'))
    assert rows(database, "SELECT name FROM tasks") == [("before",), ("after",)]


def test_a_hole_larger_than_the_limit_is_skipped(tmp_path):
    database = parsed(tmp_path, TEXT.replace(b"NAME", bytes(MOST_BYTES + 9)))
    assert rows(database, "SELECT name FROM tasks") == [("before",), ("after",)]
    assert warning(database, "unreadable_event") == (1, OFFSET)


def test_a_damaged_header_keeps_its_other_keys(tmp_path):
    database = parsed(tmp_path, TEXT.replace(b'"schemaVersion": 1', b'"note": "a"b", "distributedInfo": {"rank": 4}'))
    assert rows(database, "SELECT rank_id, wall_clock, partial FROM capture") == [(4, 1, 0)]
    assert "damaged_header" in diagnostics(database)


def test_mutations_end_in_a_result_or_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MSPROF_PY_DEBUG", "1")
    generator, survivors = random.Random(5), 0
    for _ in range(40):
        data = bytearray(TEXT)
        for _ in range(3):
            at = generator.randrange(len(data))
            data[at : at + generator.randrange(3)] = generator.choice([b'"', b"]", b"{", b"9" * 19, b"\xff", b"-", b""])
        try:
            survivors += rows(parsed(tmp_path, bytes(data)), "SELECT count(*) FROM tasks")[0][0]
        except NotAProfileError:
            continue
    assert survivors > 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: TEXT.replace(b"NAME", b"x" * 3 * MOST_BYTES), "larger than the limit of 16 MiB"),
        (lambda: TEXT.replace(b'"VALUE"', b"[" * 10**6), "nested beyond the limit"),
        (lambda: TEXT.replace(b'"VALUE"', b"[inf," * 10**5), "nested beyond the limit"),
        (lambda: gzip.compress(TEXT[:OFFSET]) + gzip.compress(b" " * 2**24) * 999, "expands more than 500 times"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, content, message):
    with pytest.raises(ProfileError, match=f"trace.json: .*{message}"):
        parsed(tmp_path, content())


def test_what_is_no_trace(tmp_path):
    database = parsed(tmp_path, TEXT)
    others = ["", "[]", "[[1, 2]]", '[{"ph": 7.0}]', '{"nodes": []}', f"<html>{TEXT.decode()}", "\x1f\x8bnot gzip"]
    for content in (database.read_bytes(), *(text.encode("latin-1") for text in others)):
        with pytest.raises(NotAProfileError, match="not a profile" if content else "empty"):
            parsed(tmp_path, content, "other.json")
    with pytest.raises(NotAProfileError, match="no such file"):
        msprof_py.parse(tmp_path / "absent.json")


def test_a_trace_with_no_events_says_so(tmp_path):
    assert "no_events" in diagnostics(parsed(tmp_path, kineto([])))


@pytest.mark.parametrize("wild_us", [5, 4 * 10**15])
def test_one_wild_time_neither_stretches_the_run_nor_sets_the_clock(tmp_path, wild_us):
    events = [kernel("k", 0, 5) | {"ts": ts} for ts in (17 * 10**14, wild_us, 17 * 10**14 + 10)]
    database = parsed(tmp_path, {"traceEvents": events})
    assert rows(database, "SELECT span_ns, compute_ns, wall_clock FROM run_breakdown, capture") == [(15_000, 10_000, 1)]
    assert rows(database, "SELECT code, count FROM diagnostics WHERE severity = 'warning'") == [("stray_timestamp", 1)]
