"""version1/ was written once by format version 1, on a scripted clock. It must stay readable: never regenerate it."""

import json
import shutil
import zlib
from pathlib import Path
from random import Random

import pytest

import msprof_py
from msprof_py.parsers.recording import COMPANION, SOURCE
from msprof_py.parsers.recording.process_file import read_file
from msprof_py.pipeline.project import build_database
from msprof_py.pipeline.sources import calculators_for
from msprof_py.recorder import layout
from msprof_py.stages import ParseOptions
from msprof_py.store.schema import common
from tests.support import CORPUS, Planted, copy_of, diagnostics, needs_corpus, plant_tasks, rows, run

STORED = Path(__file__).with_name("version1")
WHOLE = (STORED / "train.msprec").read_bytes()
EPOCH = 1_700_000_000 * 10**9
SPANS = f"SELECT name, thread_id, start_ns - {EPOCH}, end_ns - {EPOCH} FROM spans ORDER BY start_ns"
TRUTH = [
    ("forward", 4242, 2000, 9000),
    ("linear", 4242, 3000, 4000),
    ("conv", 4242, 5000, 6000),
    ("加载", 4250, 7000, 8000),
    ("grad", 4242, 10000, 12000),
]


def parsed(folder, **files):
    for name, data in files.items():
        (folder / f"{name}.msprec").write_bytes(data)
    return msprof_py.parse(folder)


def block(number, spans=(), links=(), counts=None, **facts):
    tables = {"kinds": [["a", "user", None, 1, {}]], "lanes": [[1, 4242, "main", ""]]}
    text = json.dumps({"time_ns": 50, "wall_offset_ns": EPOCH, **tables, **facts}).encode()
    body = [layout.SPAN.pack(*span) for span in spans] + [layout.LINK.pack(*link) for link in links]
    return layout.framed(
        number, b"".join([layout.COUNTS.pack(*counts or (len(text), len(spans), len(links))), text, *body])
    )


class Notes:
    """Stands in for the writer, so that thousands of files can be tried."""

    def __init__(self):
        self.warnings, self.names = set(), []

    def warn(self, code, source, count, message):
        self.warnings |= {code} if count else set()

    def inform(self, *note):
        pass

    def intern(self, table, name, **rest):
        self.names += [name] * (name not in self.names)
        return self.names.index(name)


def survivors(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    out = Notes()
    file = read_file(tmp_path / "file", "file", out)
    (tmp_path / "file").unlink()
    spans = file.spans.rows() if file else ()
    found = {(out.names[s.kind_id], file.lanes[s.lane].native_id, s.start_ns - EPOCH, s.end_ns - EPOCH) for s in spans}
    return found, out.warnings


def test_the_stored_version_1_recording_is_read(tmp_path):
    database = msprof_py.parse(STORED, tmp_path / "out.db")
    assert rows(database, SPANS) == TRUTH
    assert rows(database, "SELECT shape, attributes, sequence_number, self_ns FROM spans ORDER BY start_ns") == [
        ("[[32, 128]]", None, None, 5000),
        (None, '{"node_id": 1}', 5, 1000),
        (None, '{"op_type": "Conv"}', None, 1000),
        (None, None, None, 1000),
        (None, None, 5, 2000),
    ]
    assert rows(database, "SELECT hostname, process_id, rank_id, world_size, partial FROM capture") == [
        ("trainer-0", 4242, 3, 8, 0)
    ]
    assert rows(database, f"SELECT index_id, start_ns - {EPOCH}, end_ns - {EPOCH} FROM steps") == [
        (1, 1000, 9000),
        (2, 9000, 12000),
    ]
    assert rows(database, "SELECT name FROM span_causes c JOIN spans s ON s.id = c.cause_id") == [("forward",)]
    assert rows(database, "SELECT * FROM diagnostics WHERE severity = 'warning'") == []


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "new.msprec").write_bytes(WHOLE.replace(b"recording 1\n", b"recording 2\n"))
    message = run("parse", "--project", tmp_path, status=1).stderr
    assert "new.msprec" in message and "format version 2" in message and "Upgrade" in message


@pytest.mark.parametrize("data", [b"", bytes(500), b"some text", WHOLE[:40]])
def test_a_file_with_nothing_whole_is_an_error_alone_and_a_warning_in_company(tmp_path, data):
    with pytest.raises(msprof_py.ProfileError, match=r"bad\.msprec: is empty or damaged"):
        parsed(tmp_path, bad=data)
    database = parsed(tmp_path, good=WHOLE)
    assert rows(database, SPANS) == TRUTH
    assert diagnostics(database)["recording_empty"] == 1
    assert rows(database, "SELECT partial FROM capture") == [(1,)]


def test_a_folder_without_files_is_no_recording(tmp_path):
    shutil.copytree(STORED, tmp_path / "inner")
    assert SOURCE.inputs(tmp_path) == SOURCE.inputs(STORED / "train.msprec") == []
    assert COMPANION.inputs(tmp_path) == SOURCE.inputs(tmp_path / "inner") == [tmp_path / "inner/train.msprec"]


def damaged_copies():
    random = Random(0)
    yield from (WHOLE[:length] for length in range(len(WHOLE)))
    for _ in range(200):
        at, length = random.randrange(len(WHOLE)), random.randrange(1, 400)
        yield WHOLE[:at] + bytes(len(WHOLE[at : at + length])) + WHOLE[at + length :]
        yield WHOLE[:at] + WHOLE[at + length :]
        yield WHOLE[:at] + bytes([WHOLE[at] ^ random.randrange(1, 256)]) + WHOLE[at + 1 :]
        yield WHOLE[: at + length] + WHOLE[at:]


def test_damage_gives_a_warning_and_no_wrong_span(tmp_path):
    for data in damaged_copies():
        found, warnings = survivors(tmp_path, data)
        assert warnings or found == set(TRUTH)
        for name, thread, start, end in found - set(TRUTH):
            assert "unfinished_scope" in warnings and (name, thread, start) == TRUTH[0][:3] and end <= 9000


def test_blocks_after_a_hole_are_read(tmp_path):
    database = parsed(tmp_path, holed=bytes(100) + WHOLE[100:])
    assert rows(database, SPANS) == TRUTH
    assert {"recording_damaged", "recording_gap"} <= diagnostics(database).keys()


def test_mutations_behind_a_right_checksum_never_crash(tmp_path):
    random, payloads = Random(1), [part[16:] for part in WHOLE.split(layout.MAGIC)[1:]]
    for _ in range(25):
        mutated = [bytearray(payload) for payload in payloads]
        for payload in random.sample(mutated, 3):
            payload[-random.randrange(1, 100) % len(payload)] = random.choice(b"\0\1\xff\x7f9")
        data = layout.first_line() + b"".join(layout.framed(*pair) for pair in enumerate(mutated))
        assert rows(parsed(tmp_path, file=data), "SELECT * FROM spans WHERE end_ns < start_ns OR self_ns < 0") == []


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (block(1, counts=(2**32 - 1,) * 3), "recording_damaged"),
        (block(1, [(0, 0, 1, 2)] * (layout.MOST_SPANS + 1)), "recording_damaged"),
        (block(1, [(0, 0, 1, 2)], kinds=[["a", "user", None, 0, {}]]), "recording_damaged"),
        (layout.framed(1, layout.COUNTS.pack(100_005, 0, 0) + b'{"x":' + b"[" * 100_000), "recording_damaged"),
        (
            (head := layout.HEAD.pack(layout.MAGIC, 1, 2**32 - 1, 0)) + layout.CHECK.pack(zlib.crc32(head)),
            "recording_gap",
        ),
        (
            block(1, [(1, 0, 1, 2), (0, 1, 1, 2), (0, 0, 3, 2), (0, 0, -5, 2), (0, 0, 1, 2**63 - 1)]),
            "recording_invalid",
        ),
        (block(1, steps=[[1, 9, 3]]), "recording_invalid"),
    ],
    ids=["counts", "spans", "rate", "nesting", "length", "rows", "step"],
)
def test_counts_and_values_past_the_limits_are_left_out(tmp_path, bad, code):
    sound = block(2, [(0, 0, 10, 20)] * 2, [(9, 0, 0, 0, 0), (0, 7, 10, -1, -1)], is_last=True)
    found, warnings = survivors(tmp_path, layout.first_line() + block(0) + bad + sound)
    assert found == {("a", 4242, 10, 20)} and code in warnings


def test_a_copied_file_counts_once(tmp_path):
    database = parsed(tmp_path, a=WHOLE, b=WHOLE)
    assert rows(database, SPANS) == TRUTH and diagnostics(database)["recording_copy"] == 1


def test_processes_share_neither_thread_ids_nor_steps(tmp_path):
    process = {"session": "s", "is_child": False, "hostname": "other", "process_id": 4242, "name": "", "start_ns": 2500}
    process |= {"rank_id": 4, "world_size": 8}
    other = block(0, [(0, 0, 2500, 2600)], steps=[[1, 2500, 2700]], process=process, is_last=True)
    database = parsed(tmp_path, a=layout.first_line() + other, b=WHOLE)
    assert rows(database, "SELECT thread_id, parent_id FROM spans WHERE name = 'a'") == [(1_000_000_001, None)]
    assert rows(database, "SELECT count(*) FROM steps") == [(2,)]
    assert rows(database, "SELECT rank_id, world_size FROM capture") == [(None, 8)]


def test_a_dump_inside_a_recording_is_pointed_out(tmp_path):
    (tmp_path / "PROF_000001").mkdir()
    assert diagnostics(parsed(tmp_path, a=WHOLE))["dump_inside_recording"] == 1


@pytest.mark.parametrize(("has_marks", "steps"), [(False, [(1, 20_000), (2, 30_000)]), (True, [(7, 20_000)])])
def test_a_companion_adopts_the_projects_calls_and_yields_to_its_steps(tmp_path, has_marks, steps):
    def plant(out):
        kind_id = out.intern(common.span_kinds, name="launch", layer="library", kind="node")
        for launch, task in (3100, 20_000), (10_100, 30_000):
            times = {"start_ns": EPOCH + launch, "end_ns": EPOCH + launch + 10}
            span_id = out.write(common.span_records, thread_id=4242, kind_id=kind_id, **times)
            plant_tasks(out, "compute", [(EPOCH + task, EPOCH + task + 5)], span_id=span_id)
        if has_marks:
            out.write(common.host_steps, index_id=7, start_ns=EPOCH, end_ns=EPOCH + 15_000)
            out.write(common.threads, thread_id=4242, name="theirs")

    stages = [Planted(plant), *COMPANION.parsers(STORED, ParseOptions()), *calculators_for("")]
    database = tmp_path / "out.db"
    build_database(database, stages, {"project": "", "source": "", "fingerprint": ""}, 0, 1, False)
    parents = "SELECT p.name FROM spans s JOIN spans p ON p.id = s.parent_id WHERE s.name = 'launch' ORDER BY s.id"
    assert rows(database, parents) == [("linear",), ("grad",)]
    assert rows(database, f"SELECT index_id, start_ns - {EPOCH} FROM steps") == steps
    assert rows(database, "SELECT (SELECT count(*) FROM capture), (SELECT count(*) FROM threads)") == [(1, 2)]


@needs_corpus
@pytest.mark.parametrize("place", [".", "notes/run1"])
def test_a_recording_inside_a_real_dump_is_parsed_with_it(tmp_path, place):
    dump = copy_of(next((CORPUS / "ascend/910b-torch-div").glob("PROF_*")), tmp_path)
    outermost = "FROM spans WHERE parent_id IS NULL GROUP BY thread_id ORDER BY count(*) DESC LIMIT 1"
    query = f"SELECT thread_id, min(start_ns) - 1, max(end_ns) + 1, count(*) {outermost}"
    ((thread, start, end, calls),) = rows(msprof_py.parse(dump), query)
    facts = {"lanes": [[1, thread, "main", ""]], "steps": [[1, start, end]], "wall_offset_ns": 0, "is_last": True}
    (dump / place).mkdir(parents=True, exist_ok=True)
    (dump / place / "a.msprec").write_bytes(layout.first_line() + block(0, [(0, 0, start, end)], **facts))
    database = msprof_py.parse(dump)
    assert database.source == "ascend"
    children = "SELECT count(*) FROM spans WHERE parent_id = (SELECT id FROM spans WHERE kind = 'user')"
    assert rows(database, children) == [(calls,)]
    assert rows(database, "SELECT index_id, host_start_ns FROM steps") == [(1, start)]
