"""The framework's layer, from each of the places where it may lie."""

import csv
import gzip
import random
import shutil
import struct

import pytest

import msprof_py
from msprof_py.parsers.ascend.dump import read_side
from tests.made_up.framework import FrameworkWriter
from tests.support import CORPUS, copy_of, diagnostics, needs_corpus, rows

MAIN, QUEUE = 4000, 4001
TICKS, WALL = 10**9, 1_767_225_600 * 10**9
TREE = f"""SELECT s.name, p.name, s.layer, (s.start_ns - {WALL}) / 10, (s.end_ns - {WALL}) / 10
           FROM spans s LEFT JOIN spans p ON p.id = s.parent_id ORDER BY s.start_ns, s.end_ns DESC"""
TIMELINE = CORPUS / "torch-npu" / "timeline" / "trace_view.json.gz"
DATABASE = CORPUS / "torch-npu/db-2rank/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_0.db"


def plant(folder):
    writer, t = FrameworkWriter(), TICKS
    writer.python_call("train.py(3): main", MAIN, t + 1, None)
    writer.operator("ProfilerStep#7", MAIN, t + 2, t + 99, is_annotation=True)
    writer.operator("forward", MAIN, t + 3, t + 90, is_annotation=True)
    writer.module_call("Linear", 900, MAIN, t + 10, t + 50)
    details = {"shapes": "2,3;3,4", "data_types": "float;float", "stack": "net.py(9): forward;train.py(3): main"}
    writer.operator("aten::mm", MAIN, t + 20, t + 40, sequence_number=5, **details)
    writer.operator("empty_tensor", MAIN, t + 21, t + 23)
    writer.hand_over("aclnnMm", (MAIN, t + 30, t + 32), (QUEUE, t + 60, t + 70))
    writer.module_call("Linear", 100, MAIN, t + 51, t + 52)
    writer.module_call("Linear", 900, MAIN, t + 53, t + 54)
    writer.collection(t + 55, t + 58)
    writer.python_call("<built-in function len>", MAIN, t + 100, t + 101)
    for thread, time, address, size in ((MAIN, 22, 1, 512), (QUEUE, 61, 2, 64), (QUEUE, 69, 2, -64), (MAIN, 80, 2, 8)):
        writer.memory_change(thread, t + time, address, size)
    writer.write(folder, 3, anchor_ticks=TICKS, anchor_ns=WALL)
    return folder


def test_planted_files(tmp_path):
    ours = msprof_py.parse(plant(tmp_path / "cpu_ascend_pt")).database
    assert rows(ours, TREE) == [
        ("train.py(3): main", None, "python", 1, 101),
        ("ProfilerStep#7", "train.py(3): main", "model", 2, 99),
        ("forward", "ProfilerStep#7", "model", 3, 90),
        ("nn.Module: Linear_0", "forward", "model", 10, 50),
        ("aten::mm", "nn.Module: Linear_0", "framework", 20, 40),
        ("empty_tensor", "aten::mm", "framework", 21, 23),
        ("Enqueue", "aten::mm", "library", 30, 32),
        ("nn.Module: Linear_1", "forward", "model", 51, 52),
        ("nn.Module: Linear_0", "forward", "model", 53, 54),
        ("GC", "forward", "python", 55, 58),
        ("Dequeue@aclnnMm", None, "library", 60, 70),
        ("<built-in function len>", "train.py(3): main", "python", 100, 101),
    ]
    facts = """SELECT shape, sequence_number, json_extract(attributes, '$."Call stack"')
               FROM spans WHERE name = 'aten::mm'"""
    assert rows(ours, facts) == [("2,3;3,4", 5, "net.py(9): forward;train.py(3): main")]
    causes = "SELECT a.name, b.name FROM span_causes c JOIN spans a ON a.id = c.id JOIN spans b ON b.id = c.cause_id"
    assert rows(ours, causes) == [("Dequeue@aclnnMm", "Enqueue")]
    blocks = f"SELECT owner, bytes, (start_ns - {WALL}) / 10, (end_ns - {WALL}) / 10 FROM allocations"
    assert rows(ours, blocks) == [("aten::mm", 512, 22, None), ("aten::mm", 64, 61, 69), ("forward", 8, 80, None)]
    assert rows(ours, "SELECT max(bytes) FROM memory WHERE kind = 'allocated'") == [(576,)]
    assert rows(ours, "SELECT index_id, capture.rank_id FROM host_steps, capture") == [(7, 3)]
    assert set(diagnostics(ours)) == {"no_communication"}


def tagged(tag, content):
    return struct.pack("<HI", tag, len(content)) + content


@pytest.mark.parametrize(
    ("flags", "memory"),
    [
        (b"\0\0", struct.pack("<7q2b2B", 1, TICKS + 5, 512, 512, 1024, 512, 0, 20, 0, 0, 0)),
        (b"\0", struct.pack("<7q2bB", 1, TICKS + 5, 512, 512, 1024, 512, 0, 20, 0, 0)),
        (b"\0", struct.pack("<5q2b", 1, TICKS + 5, 512, 512, 1024, 20, 0)),
    ],
    ids=["late 2024", "early 2024", "2023"],
)
def test_layouts_of_older_releases(flags, memory, tmp_path):
    folder = tmp_path / "old_ascend_pt"
    FrameworkWriter().write(folder, 0, anchor_ticks=TICKS, anchor_ns=WALL)
    fixed = struct.pack("<3q4Q", TICKS + 1, TICKS + 9, -1, MAIN, MAIN, MAIN, 0) + flags
    (folder / "FRAMEWORK/torch.op_range").write_bytes(tagged(1, fixed + tagged(3, b"aten::add") + tagged(5, b"4;4")))
    (folder / "FRAMEWORK/torch.memory_usage").write_bytes(tagged(1, memory + struct.pack("<2Q", MAIN, MAIN)))
    marks = [(TICKS + 2 + edge, edge, 7, QUEUE if edge > 1 else MAIN, MAIN) for edge in range(4)]
    marks = [tagged(1, struct.pack("<q4Q", *mark) + tagged(2, b"aclnnAdd")) for mark in marks]
    (folder / "FRAMEWORK/torch.op_mark").write_bytes(b"".join(marks))
    calls = [struct.pack("<4QB", TICKS + time, MAIN, MAIN, 5, tag) for time, tag in ((0, 0), (10, 1))]
    (folder / "FRAMEWORK/torch.python_tracer_func").write_bytes(b"".join(calls))
    name = tagged(1, struct.pack("<Q", 5) + tagged(2, b"train.py(3): step"))
    (folder / "FRAMEWORK/torch.python_tracer_hash").write_bytes(name)
    ours = msprof_py.parse(folder).database
    assert rows(ours, "SELECT name, shape, duration_ns FROM spans ORDER BY start_ns") == [
        ("train.py(3): step", None, 100),
        ("aten::add", "4;4", 80),
        ("Enqueue", None, 10),
        ("Dequeue@aclnnAdd", None, 10),
    ]
    assert rows(ours, "SELECT owner, bytes FROM allocations") == [("aten::add", 512)]
    assert "damaged_bytes" not in diagnostics(ours)


def test_workspace_records_with_no_component_stay_apart_from_the_allocator(tmp_path):
    FrameworkWriter().write(tmp_path, 0, anchor_ticks=TICKS, anchor_ns=WALL)
    changes = [(1, TICKS + 1, 512, 9000, 16384, 9000), (2, TICKS + 2, 2048, 2048, 0, 0)]
    records = [tagged(3, struct.pack("<7q2b2B2Q", *change, 0, 20, 0, 0, 0, MAIN, MAIN)) for change in changes]
    (tmp_path / "FRAMEWORK/torch.memory_usage").write_bytes(b"".join(records))
    assert dict(rows(msprof_py.parse(tmp_path).database, "SELECT kind, bytes FROM memory")) == {
        "allocated": 9000,
        "reserved": 16384,
        "workspace allocated": 2048,
        "workspace reserved": 2048,
    }


def test_reading_goes_on_after_a_run_of_zeros(tmp_path):
    writer = FrameworkWriter()
    for index in range(100):
        writer.operator("aten::add", MAIN, TICKS + 10 * index, TICKS + 10 * index + 5)
    writer.write(tmp_path, 0, anchor_ticks=TICKS, anchor_ns=WALL)
    file = tmp_path / "FRAMEWORK/torch.op_range"
    file.write_bytes(file.read_bytes()[:1000] + bytes(200) + file.read_bytes()[1200:-3])
    ours = msprof_py.parse(tmp_path).database
    # Records are 79 bytes, so the zeros touch four and the cut one.
    assert rows(ours, "SELECT name, duration_ns, count(*) FROM spans GROUP BY 1, 2") == [("aten::add", 50, 95)]
    assert diagnostics(ours)["damaged_bytes"] == 5 * 79 - 3


@pytest.mark.heavy
def test_damage_in_any_file_leaves_the_rest(tmp_path):
    folder, generator = plant(tmp_path / "cpu_ascend_pt"), random.Random(3)
    for file in sorted((folder / "FRAMEWORK").iterdir()):
        whole = file.read_bytes()
        mutants = [bytes(generator.randrange(256) if generator.random() < 0.04 else b for b in whole) for _ in range(4)]
        for content in (None, b"", whole[:-1], bytes(len(whole)), *mutants):
            file.unlink(missing_ok=True) if content is None else file.write_bytes(content)
            ours = msprof_py.parse(folder, force=True).database
            assert msprof_py.summary(ours).jobs[0].detail.capture.span_count >= 4
            assert content != whole[:-1] or "damaged_bytes" in diagnostics(ours)
        file.write_bytes(whole)


def test_without_a_clock_the_error_names_the_file(tmp_path):
    (plant(tmp_path) / "profiler_info_3.json").write_text('{"start_info": []}')
    with pytest.raises(msprof_py.ProfileError, match=r"profiler_info_3\.json: .*no clock"):
        msprof_py.parse(tmp_path)


@pytest.fixture
def with_dump(tmp_path):
    (folder := tmp_path / "job_ascend_pt" / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
    return copy_of(next((CORPUS / "ascend" / "910b-div-level1").glob("PROF_*")), folder.parent).parent


@needs_corpus
def test_files_planted_around_a_real_dump(with_dump):
    """Each launch is enqueued long before it runs, so only the enqueue can give its step and its operator."""
    plain = msprof_py.parse(with_dump, with_dump.parent / "plain.db").database
    launches = rows(
        plain,
        """SELECT s.thread_id, s.start_ns, s.end_ns, t.duration_ns FROM tasks t JOIN spans s ON s.id = t.span_id
           WHERE t.category = 'compute' ORDER BY 2""",
    )
    clock = read_side(next(with_dump.glob("PROF_*/host")), with_dump).metadata.clock

    def stamp(time_ns):
        return clock.anchor_ticks + round((time_ns - clock.anchor_ns) / clock.tick_ns)

    writer, early = FrameworkWriter(), stamp(launches[0][1]) - 10**5
    for index, (thread, start, end, _) in enumerate(launches):
        time = early + 10 * index
        writer.operator(("aten::div", "aten::true_divide")[index % 2], 1, time + 1, time + 8)
        writer.hand_over("aclnnDiv", (1, time + 2, time + 3), (thread, stamp(start) - 1, stamp(end) + 1))
    writer.operator("ProfilerStep#1", 1, early, early + 1000, is_annotation=True)
    writer.operator("ProfilerStep#2", 1, early + 1000, early + 10 * len(launches), is_annotation=True)
    writer.write(with_dump, 5, anchor_ticks=1, anchor_ns=WALL)
    shutil.copy(DATABASE, with_dump / "ASCEND_PROFILER_OUTPUT")  # FRAMEWORK/ comes first

    ours = msprof_py.parse(with_dump).database
    times = [launch[3] for launch in launches]
    found = {time.name: time.self_ns for time in msprof_py.summary(ours, steps=1).jobs[0].detail.framework_operators}
    assert found == {"aten::div": sum(times[0:100:2]), "aten::true_divide": sum(times[1:100:2])}
    assert rows(ours, "SELECT index_id, compute_ns FROM step_breakdown") == [
        (1, sum(times[:100])),
        (2, sum(times[100:])),
    ]
    assert rows(ours, "SELECT * FROM run_breakdown") == rows(plain, "SELECT * FROM run_breakdown")
    assert rows(ours, "SELECT rank_id FROM capture") == [(5,)]


@needs_corpus
@pytest.mark.parametrize("source", [DATABASE, TIMELINE], ids=["database", "timeline"])
def test_beside_a_dump_only_the_layer_is_read(source, with_dump):
    plain = msprof_py.parse(with_dump, with_dump.parent / "plain.db").database
    copy = copy_of(source, with_dump / "ASCEND_PROFILER_OUTPUT")
    ours = msprof_py.parse(with_dump).database
    alone = msprof_py.parse(copy, with_dump.parent / "alone.db").database
    for table in ("tasks", "api_calls", "counter_samples", "communication_ops"):
        assert rows(ours, f"SELECT count(*) FROM {table}") == rows(plain, f"SELECT count(*) FROM {table}")
    layer = """SELECT name, layer, thread_id, start_ns, end_ns, sequence_number FROM spans
               WHERE kind IN ('cpu_op', 'python_function', 'enqueue', 'dequeue') ORDER BY 4, 1"""
    assert rows(ours, layer) == rows(alone, layer)
    assert rows(ours, "SELECT count(*), index_id FROM span_causes, host_steps") == [(159, 50)]

    copy.write_bytes(copy.read_bytes()[:20_000])
    ours = msprof_py.parse(with_dump).database
    assert {"framework_unread", "damaged_timeline"} & diagnostics(ours).keys()
    assert rows(ours, "SELECT count(*) FROM tasks") == rows(plain, "SELECT count(*) FROM tasks")


@needs_corpus
def test_a_folder_with_only_a_timeline(tmp_path):
    (tmp_path / "ASCEND_PROFILER_OUTPUT").mkdir()
    (tmp_path / "ASCEND_PROFILER_OUTPUT/trace_view.json").write_bytes(gzip.decompress(TIMELINE.read_bytes()))
    (tmp_path / "profiler_info_6.json").write_text('{"rank_id": 6}')
    ours = msprof_py.parse(tmp_path).database
    with next(CORPUS.glob("torch-npu/timeline*.csv")).open() as file:
        [expected] = csv.DictReader(file)
    found = rows(ours, "SELECT rank_id, index_id, compute_ns / 1e3 FROM capture, step_breakdown")
    assert found == [(6, 50, pytest.approx(float(expected["Computing"]), rel=1e-4))]
    assert rows(ours, "SELECT count(*) FROM task_origins WHERE category = 'compute' AND operator LIKE '%::%'") == rows(
        ours, "SELECT count(*) FROM tasks WHERE category = 'compute'"
    )
