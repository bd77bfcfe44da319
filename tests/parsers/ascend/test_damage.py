"""Whatever happens to a file, the result is the clean one, or what survives with a warning, or a clear error."""

import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msprof_py
from msprof_py.synthetic.dump import Dump, Op
from tests.support import contents, copy_of, diagnostics, rows

pytestmark = pytest.mark.heavy

FIGURES = (
    "SELECT name, op_type, category, start_ns, end_ns FROM tasks",
    "SELECT name, start_ns, end_ns, bytes, wait_ns, transit_ns FROM collectives",
    "SELECT * FROM step_breakdown",
    "SELECT * FROM run_breakdown",
    "SELECT * FROM links",
    "SELECT metric, sum(value) FROM operator_metrics GROUP BY 1",
)
DATA_FILES = (
    *("api_event", "task_track", "node_basic_info", "tensor_info", "context_id_info", "hccl_op_info", "hccl_info"),
    *("hash_dic", "type_info_dic", "expand_stream_spec", "stars_soc", "ffts_profile", "ts_track"),
)
METADATA_FILES = ("info.json", "sample.json", "start_info", "end_info", "host_start.log")
FILES = (
    *(f"*/data/*{name}*slice_*[0-9]" for name in DATA_FILES),
    *(f"host/{name}" for name in METADATA_FILES),
    *(f"device_0/{name}{'.0' * (name != 'sample.json')}" for name in (*METADATA_FILES, "dev_start.log")),
)


def figures(database):
    return [rows(database, sql) for sql in FIGURES]


def assert_nothing_is_wrong_in_silence(dump, clean):
    try:
        database = msprof_py.parse(dump, force=True).database
    except msprof_py.ProfileError as error:
        assert "internal error" not in str(error) and str(dump) in str(error)
        return
    assert figures(database) == clean or rows(database, "SELECT 1 FROM diagnostics WHERE severity = 'warning'")
    msprof_py.summary(database)


def cut(path, draw):
    path.write_bytes(path.read_bytes()[: draw.randrange(path.stat().st_size)])


def zero(path, draw):
    data = bytearray(path.read_bytes())
    low = draw.randrange(len(data))
    data[low : low + 600] = bytes(len(data[low : low + 600]))
    path.write_bytes(data)


FAULTS = {
    "absent": lambda path, draw: path.unlink(),
    "empty": lambda path, draw: path.write_bytes(b""),
    "cut": cut,
    "zeros": zero,
}


@pytest.mark.parametrize("pattern", FILES)
def test_each_fault_of_each_file(pattern, dump, training_database):
    clean, draw = figures(training_database), random.Random(pattern)
    for fault in FAULTS.values():
        path = draw.choice(sorted(dump.glob(pattern)))
        original = path.read_bytes()
        fault(path, draw)
        assert_nothing_is_wrong_in_silence(dump, clean)
        path.write_bytes(original)


@pytest.mark.parametrize("name", DATA_FILES)
def test_a_stream_that_is_gone_without_trace(name, dump, training_database):
    for path in dump.glob(f"*/data/*{name}*"):
        path.unlink()
    database = msprof_py.parse(dump).database
    assert figures(database) == figures(training_database) or diagnostics(database)


@settings(max_examples=25)
@given(st.data())
def test_random_bytes_never_crash_a_stage(training, tmp_path_factory, data):
    dump = copy_of(training.folder, tmp_path_factory.mktemp("fuzz"))
    for path in data.draw(st.lists(st.sampled_from(sorted(dump.glob("*/data/*[0-9]"))), min_size=1, max_size=6)):
        content = bytearray(path.read_bytes())
        for _ in range(12):
            content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]))
        path.write_bytes(content)
    msprof_py.export(msprof_py.parse(dump), "csv", dump / "csv")
    shutil.rmtree(dump)


def task_log(dump):
    paths = sorted(dump.glob("device_0/data/stars_soc*[0-9]"), key=lambda path: int(path.name.rpartition("_")[2]))
    return paths, b"".join(path.read_bytes() for path in paths)


def reslice(dump, data, size, first=0):
    for path in dump.glob("device_0/data/stars_soc*"):
        path.unlink()
    for number, low in enumerate(range(0, len(data), size), first):
        (dump / f"device_0/data/stars_soc.data.0.slice_{number}").write_bytes(data[low : low + size])


def logged(database):
    return rows(database, "SELECT stream_id, task_id, context_id, start_ns, end_ns FROM device_tasks")


@pytest.mark.parametrize("size", [50, 1001])
def test_records_may_straddle_slices_which_are_read_in_numeric_order(dump, training_database, size):
    reslice(dump, task_log(dump)[1], size)
    database = msprof_py.parse(dump).database
    assert logged(database) == logged(training_database) and diagnostics(database) == {}


@pytest.mark.parametrize(
    ("kept", "first", "codes"),
    [
        (slice(1001, None), 1, {"aged_out", "partial_record"}),
        (slice(None, -10), 0, {"partial_record", "start_without_end"}),
        (slice(1001, -10), 7, {"aged_out", "partial_record", "start_without_end"}),
    ],
)
def test_a_lost_head_or_tail_costs_only_its_own_tasks(dump, training_database, kept, first, codes):
    data = task_log(dump)[1]
    reslice(dump, data[kept], 1001, first)
    database = msprof_py.parse(dump).database
    assert set(logged(database)) < set(logged(training_database))
    assert len(logged(database)) >= len(logged(training_database)) - (len(data) - len(data[kept])) // 64 - 2
    assert codes <= diagnostics(database).keys()


def test_a_missing_or_short_slice_does_not_misalign_the_next(dump, training_database):
    reslice(dump, task_log(dump)[1], 1001)
    paths, _ = task_log(dump)
    paths[3].unlink()
    paths[9].write_bytes(paths[9].read_bytes()[:-10])
    database = msprof_py.parse(dump).database
    assert set(logged(database)) < set(logged(training_database))
    assert len(logged(database)) > len(logged(training_database)) - 20
    assert diagnostics(database)["missing_slice"] == 1 and "bad_record" not in diagnostics(database)


def test_a_hole_in_the_log_joins_no_start_to_the_end_of_a_later_run(tmp_path):
    planted = Dump()
    starts = [100_000, 200_000, 300_000, 400_000]
    planted.kernel(Op("A", "AI_CPU"), starts, [start + 1000 for start in starts])
    dump = planted.write(tmp_path / "PROF", slice_bytes=3 * 64)
    reslice(dump, task_log(dump)[1], 64)
    for number in (3, 4):
        (dump / f"device_0/data/stars_soc.data.0.slice_{number}").unlink()
    assert rows(msprof_py.parse(dump).database, "SELECT duration_ns FROM tasks") == [(1000,), (1000,)]


def test_a_done_file_that_disagrees_is_reported(dump):
    min(dump.glob("device_0/data/stars_soc*slice_0.done")).write_text("filesize:9000\n")
    assert diagnostics(msprof_py.parse(dump).database) == {"size_mismatch": 9000 - 8192}


def test_files_that_are_not_parsed_are_counted(dump):
    (dump / "device_0/data/novelty.data.0.slice_0").write_bytes(b"x" * 64)
    (dump / "host/data/aging.compact.task_track.slice_9.zip").write_bytes(b"PK")
    assert diagnostics(msprof_py.parse(dump).database) == {"not_parsed": 2}


def test_a_missing_dictionary_leaves_numbers_and_the_same_times(dump, training_database):
    for path in dump.glob("host/data/*hash_dic*"):
        path.unlink()
    database = msprof_py.parse(dump).database
    assert rows(database, FIGURES[3]) == rows(training_database, FIGURES[3])
    assert diagnostics(database).keys() == {"missing_dictionary"}


def test_a_trip_through_windows_and_the_official_tool_changes_nothing(dump, training_database, tmp_path):
    for path in [*dump.glob("*/*"), *dump.glob("host/data/*_dic*[0-9]")]:
        if path.is_file() and path.suffix != ".done":
            text = path.read_text()
            text = json.dumps(json.loads(text), indent=4) if text.startswith("{") else text
            path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for path in list(dump.glob("*/data/*[0-9]")):
        path.with_name(path.name + ".complete").touch()
    for name in ("host/sqlite/ge.db", "device_0/data/all_file.complete", "mindstudio_profiler_output/op_summary.csv"):
        (dump / name).parent.mkdir(exist_ok=True)
        (dump / name).write_text("left over")
    moved = dump.rename(tmp_path / "训练 run #1 (50%)?")
    assert contents(msprof_py.parse(moved).database) == contents(training_database)


def test_an_unsupported_chip_is_named(dump):
    path = dump / "host/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"platform_version": "9"}))
    with pytest.raises(msprof_py.NotAProfileError, match=r"info\.json: platform_version 9 is not a supported chip"):
        msprof_py.parse(dump)


def test_a_device_without_a_clock_fails_and_names_the_file(dump):
    (dump / "device_0/dev_start.log.0").write_text("clock_monotonic_raw: 5\n")
    with pytest.raises(msprof_py.ProfileError, match=r"dev_start\.log\.0: has no usable `cntvct`"):
        msprof_py.parse(dump)
    assert not (dump / "msprof-py.db").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "code"),
    [
        ("host/data/unaging.additional.hash_dic.slice_0", b"_kernel\n", b"_ker", "partial_record"),
        ("host/data/unaging.additional.hash_dic.slice_0", b"kernel", b"ke\0\0\0\0", "bad_record"),
        ("device_0/host_start.log.0", b"diff: 0\n", b"diff: 14", "bad_metadata"),
        ("host/host_start.log", b"diff: 0", b"diff:\0\0", "bad_metadata"),
    ],
)
def test_a_damaged_line_that_still_parses_is_reported(tmp_path, file, old, new, code):
    planted = Dump()
    planted.kernel(Op("A"), 100_000, 200_000)
    dump = planted.write(tmp_path / "PROF")
    (dump / f"{file}.done").unlink()
    (dump / file).write_bytes((dump / file).read_bytes().replace(old, new))
    assert code in diagnostics(msprof_py.parse(dump).database)
