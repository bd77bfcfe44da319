"""The 950, AI CPU records, memory, marks and counters, against what the scenes plant."""

import json
import random
import re
import struct

import pytest

import msprof_py
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.source import PARSERS
from msprof_py.synthetic.dump import Dump
from msprof_py.synthetic.records import EPOCH_NS
from tests.made_up import scenes
from tests.made_up.scenes import MS
from tests.planted_scenes import FIRST_STEP, US, in_first_step, parsed, warnings
from tests.support import ROOT, rows

VERSIONS = pytest.mark.parametrize("version", ["1.0", "2.0"])


def metrics(database, op_type):
    sql = "SELECT metric, value FROM task_metrics WHERE task = (SELECT min(id) FROM tasks WHERE op_type = ?)"
    return dict(rows(database, sql, op_type))


@pytest.mark.parametrize("platform", [15, 16])
def test_the_950_has_wide_ids_and_measured_core_times(tmp_path, platform):
    database = parsed(tmp_path, scenes.kernels, platform=platform)
    assert in_first_step(database, "tasks WHERE category = 'compute'", "op_type", "stream_id", "task_id") == [
        (op_type, 2, 0x2FFF1 + index, 1 + 100 * index, 51 + 100 * index)
        for index, op_type in enumerate(("MatMul", "Add", "Attention", "Unique"))
    ]
    assert rows(database, "SELECT max(task_id) FROM tasks") == [(0x30001,)]
    assert rows(database, "SELECT index_id, end_ns - start_ns FROM steps") == [(index, 5 * MS) for index in (1, 2, 3)]
    expected = {"aicore_time(us)": 50, "aiv_time(us)": 49.8, "aic_mac_time(us)": 35, "aiv_vec_ratio": 0.3}
    expected |= {"aic_fixpipe_ratio": 0.15, "aiv_icache_miss_rate": 0.05, "aiv_total_cycles": 49_800 * 1.6 * 8}
    found = metrics(database, "Attention")
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert warnings(database) == {}


@pytest.mark.parametrize(
    ("platform", "group", "event", "metric", "bytes_per_count"),
    [
        (5, "Memory", "0x32", "aic_l1_write_bw", 128),
        (7, "Memory", "0x32", "l1_write_bw", 256),
        (5, "MemoryL0", "0x28", "aic_l0c_read_bw_cube", 1024),
        (15, "MemoryL0", "0x30a", "aic_l0c_read_bw_cube", 256),
    ],
)
def test_bandwidths_follow_the_chips_widths(tmp_path, platform, group, event, metric, bytes_per_count):
    sample = {"ai_core_metrics": group, "ai_core_profiling_events": event}
    database = parsed(tmp_path, scenes.one_kind_of_core, platform=platform, sample=sample, shares=(0.5,) * 10)
    assert metrics(database, "MatMul")[f"{metric}(GB/s)"] == pytest.approx(0.5 * bytes_per_count * 1.8e9 / 2**30)


@pytest.mark.parametrize("scene", [scenes.ai_cpu_records, scenes.old_ai_cpu_records])
def test_the_ai_cpu_logs_kernels_and_iterations(tmp_path, scene):
    database = parsed(tmp_path, scene)
    columns = ("stream_id", "task_id", "compute_ns", "copy_ns", "dispatch_ns", "total_ns")
    assert in_first_step(database, "ai_cpu_kernels", *columns) == [(2, 1, 30 * US, 12 * US, 3 * US, 50 * US, 2, 50)]
    assert in_first_step(database, "steps", "model_id", "index_id") == [(5, 1, 0, 1000)]
    flips = [("ai_cpu", 9, 1)] if scene is scenes.ai_cpu_records else []
    assert rows(database, "SELECT side, stream_id, flip_num FROM task_flips") == flips


@VERSIONS
def test_memory_and_copies(tmp_path, version):
    database = parsed(tmp_path, scenes.memory, info={"version": version})
    sampled = f"SELECT kind, bytes FROM memory WHERE time_ns = {FIRST_STEP + 10 * MS} ORDER BY kind"
    assert rows(database, sampled) == [
        ("app", 2**32 + 1000),
        ("device", 2**33),
        ("module APP", 2**30),
        ("module HCCL", 8192),
    ]
    assert rows(database, "SELECT bytes FROM memory WHERE kind = 'GE allocated'") == 3 * [(512,), (768,), (256,)]
    blocks = rows(database, "SELECT owner, bytes, end_ns - start_ns, kind FROM allocations")
    assert blocks == 3 * [("Conv", 512, 20, "GE allocated"), ("Relu", 256, None, "GE allocated")]
    copies = rows(database, "SELECT attributes FROM tasks WHERE category = 'memory' ORDER BY start_ns")
    expected = [{"bytes": size, "direction": "host to device"} for size in (1000, 1000, 500)]
    assert [json.loads(text) for (text,) in copies] == 3 * expected
    assert warnings(database) == {}


@pytest.mark.parametrize("settings", [{}, {"info": {"cannVersion": "9.1.0"}}, {"platform": 15}])
def test_marks_and_fusions(tmp_path, settings):
    database = parsed(tmp_path, scenes.user_marks, **settings)
    long_name = "x" * 155 + "y"
    assert in_first_step(database, "spans WHERE layer = 'model'", "kind", "name", "item") == [
        ("mstx", "forward", None, -1000, -500),
        ("mstx", long_name, "serving", 1000, 2000),
        ("mstx", "token", "default", 3000, 3000),
        ("mstx_device", long_name, "serving", 6000, 7000),
        ("mstx_device", "token", "default", 8000, 8000),
    ]
    lanes = "SELECT DISTINCT t.name FROM spans JOIN threads t USING (thread_id) WHERE kind = 'mstx_device'"
    assert rows(database, lanes) == [("marks on device 0, stream 2",)]
    assert rows(database, "SELECT * FROM fusions") == [
        (5, "resnet", "ConvRelu", "Conv;Relu", 1024, 2048, 3072, 0, 6144)
    ]
    assert warnings(database) == {}


def counters_at_20_ms(database):
    sql = "SELECT component || ' ' || name || ' in ' || unit, value FROM counters WHERE time_ns = ?"
    return dict(rows(database, sql, EPOCH_NS + 20 * MS))


@VERSIONS
def test_system_counters(tmp_path, version):
    database = parsed(tmp_path, scenes.system_counters, info={"version": version})
    expected = {
        "HBM bandwidth read 0 in B/s": 1000 * 32 * 100,
        "HBM bandwidth write 3 in B/s": 8000 * 32 * 100,
        "DDR write in B/s": 4 * 1000 * 16 * 100,
        "LLC hitRate read 0 in %": 25,
        "LLC throughput read 0 in B/s": 100 * 4096 * 100,
        "PCIe txPostMax in B/s": 3e6,
        "PCIe txNonpostLatencyAvg in ns": 32,
        "HCCS txThroughput in B/s": 500_000,
        "NIC bandwidth 1 in B/s": 200 * 2**20,
        "RoCE txDropped 1 in packets": 12,
    }
    found = counters_at_20_ms(database)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert rows(database, f"SELECT time_ns - {EPOCH_NS}, value FROM counters WHERE name = 'freq'") == [(15 * MS, 1200)]
    assert rows(database, "SELECT * FROM l2_cache_records") == [(0, 2, 2, 100, 75, 10)]
    assert warnings(database) == {}


@pytest.mark.parametrize(("platform", "event"), [(5, "r8"), (15, "r501")])
def test_sample_based_counters(tmp_path, platform, event):
    database = parsed(tmp_path, scenes.sampled_cores, platform=platform)
    found = counters_at_20_ms(database)
    assert (found["AI Core usage AIC 0 in %"], found["AI Core usage AIV 40 in %"]) == pytest.approx((50, 25))
    assert found[f"AI Core {event} AIV 40 in events"] == 100
    assert rows(database, "SELECT count(*) FROM pmu_records") == [(0,)]


def test_text_counters_may_have_a_bom_and_crlf_and_a_cut_line(tmp_path):
    def resave(dump):
        dump.texts["nic.data"] = b"\xef\xbb\xbf" + dump.texts["nic.data"].replace(b"\n", b"\r\n")[:-9]

    database = parsed(tmp_path, scenes.system_counters, resave)
    assert rows(database, "SELECT value FROM counters WHERE component = 'NIC' AND name = 'txDropped 1'") == [
        (12,),
        (12,),
    ]
    assert warnings(database) == {"bad_record": 1}


def test_unread_files_are_named_with_a_warning_where_figures_suffer(tmp_path):
    database = parsed(tmp_path, scenes.kernels, texts={"ccu0.instr": b"1234", "qos.data": b"1234"})
    notes = rows(database, "SELECT severity, source FROM diagnostics WHERE code = 'not_parsed' ORDER BY 1")
    assert notes == [("info", "device_0/data/qos.data.0"), ("warning", "device_0/data/ccu0.instr.0")]


def test_the_950s_fusion_tasks_are_reported(tmp_path):
    def fusion_tasks(dump):
        dump.on_device("stars_soc.data", layouts.WIDE_STARS_LOG, head=22, time=scenes.STEPS)

    assert warnings(parsed(tmp_path, scenes.kernels, fusion_tasks, platform=15)) == {"not_parsed": 3}


def test_the_manuals_query_adds_up_copies(tmp_path):
    [sql] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "ascend.md").read_text(), re.DOTALL)
    assert rows(parsed(tmp_path, scenes.memory), sql) == [("host to device", 9, 7500, 45 * US)]


def test_hccl_op_records_of_2024_are_told_by_their_length(dump):
    [path] = dump.glob("host/data/*hccl_op_info.slice_0")
    records = bytearray(path.read_bytes())
    for at in range(0, len(records), 64):
        count, group = struct.unpack_from("<QQ", records, at + 34)
        struct.pack_into("<I", records, at + 12, 20)
        struct.pack_into("<HQQ6x", records, at + 26, 0x21, count, group)
    sql = "SELECT element_count, bytes, group_name, algorithm FROM communication_ops"
    expected = [(*row[:3], "RING-MESH") for row in rows(msprof_py.parse(dump).database, sql)]
    path.write_bytes(records)
    assert rows(msprof_py.parse(dump, force=True).database, sql) == expected != []


def test_kernels_with_no_host_record_are_compute(dump):
    sql = "SELECT count(*), sum(duration_ns) FROM tasks WHERE category = 'compute' AND task_type != 'AI_CPU'"
    expected = rows(msprof_py.parse(dump).database, sql)
    for path in dump.glob("host/data/*task_track*"):
        path.unlink()
    assert rows(msprof_py.parse(dump).database, sql) == expected


def test_the_manual_lists_every_kind_that_is_parsed():
    page = (ROOT / "docs" / "ascend.md").read_text()
    kinds = {kind.removeprefix("compact.").removeprefix("additional.") for parser in PARSERS for kind in parser.kinds}
    assert {kind for kind in kinds if f"`{kind}`" not in page} == set()


def _zeros(content, generator):
    low = generator.randrange(len(content))
    return content[:low] + bytes(len(content[low : low + 300])) + content[low + 300 :]


def _mutated(content, generator):
    changed = bytearray(content)
    for _ in range(1 + len(content) // 25):
        changed[generator.randrange(len(content))] = generator.choice(
            [0, 1, 0x7F, 0x80, 0xFF, generator.randrange(256)]
        )
    return bytes(changed)


DAMAGE = {
    "absent": None,
    "empty": lambda content, generator: b"",
    "cut": lambda content, generator: content[: generator.randrange(len(content))],
    "zeros": _zeros,
    "mutated": _mutated,
}
NOTICED_AS = {
    "absent": {"missing_slice"},
    "empty": {"size_mismatch"},
    "cut": {"size_mismatch"},
    "zeros": {"bad_record"},
    "mutated": {"bad_record"},
}
FAMILIES = (
    (scenes.ai_cpu_collectives, scenes.memory, scenes.old_ai_cpu_records),
    (scenes.fused_communication, scenes.user_marks, scenes.system_counters, scenes.ai_cpu_records),
    (scenes.sampled_cores,),
)
_CORE_FILES = ("_dic", "api_event", "task_track", "stars_soc", "node_basic_info", "expand_stream_spec")


@pytest.mark.parametrize("family", range(len(FAMILIES)))
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.heavy
def test_damage_to_these_files_leaves_the_kernels(tmp_path, damage, family):
    generator = random.Random(f"{damage} {family}")
    dump = Dump(platform=generator.choice([5, 15]))
    for scene in FAMILIES[family]:
        scene(dump)
    folder = dump.write(tmp_path / "PROF")
    kernels = "SELECT start_ns, end_ns FROM tasks WHERE op_type = 'Unique'"
    sound = msprof_py.parse(folder, tmp_path / "sound.db", workers=1).database
    for path in sorted(folder.glob("*/data/*.slice_0")):
        if not any(word in path.name for word in _CORE_FILES):
            content = path.read_bytes()
            path.unlink()
            if DAMAGE[damage]:
                path.write_bytes(DAMAGE[damage](content, generator))
    database = msprof_py.parse(folder, workers=1).database
    assert rows(database, kernels) == rows(sound, kernels) and len(rows(sound, kernels)) >= 3
    assert warnings(database).keys() - warnings(sound).keys() & NOTICED_AS[damage]
