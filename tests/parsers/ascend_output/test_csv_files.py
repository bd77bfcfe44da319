import csv
import gzip

import pytest

import msprof_py
from tests.made_up_output import BREAKDOWN, GROUP_ID, KERNELS, START_US, kernel_rows, write_csv, write_json, write_rank
from tests.official_tables import read_csv
from tests.support import diagnostics, rows

WORK = """SELECT t.device_id, stream_id, task_id, t.name, t.op_type, t.task_type, t.input_shapes, start_ns, end_ns,
          (SELECT sum(value) FROM task_metrics WHERE task = t.id) FROM tasks t ORDER BY start_ns"""
TOTALS = "SELECT compute_ns, communication_ns, overlap_ns FROM run_breakdown"
START, DURATION = 8, 9


def parsed(path):
    return msprof_py.parse(path).database


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return parsed(write_csv(tmp_path_factory.mktemp("clean") / "kernel_details.csv", kernel_rows()))


def test_kernels_ops_steps_and_metrics(clean):
    assert rows(clean, TOTALS) == [BREAKDOWN]
    start_ns = START_US * 1000
    first = (3, 2, 1, "MatMul1", "MatMulV2", "AI_CORE", "8,16;16,4", start_ns + 1001, start_ns + 101_501, 1000.9)
    assert rows(clean, WORK)[0] == first
    assert rows(clean, "SELECT op_type, group_id, sequence, index_id FROM collectives") == [
        ("hcom_allReduce_", "691", 0, 1)
    ]
    assert rows(clean, "SELECT index_id, end_ns - start_ns FROM steps") == [(1, 170_002), (2, 141_252)]
    metrics = "SELECT op_type || ' ' || metric, value FROM operator_metrics JOIN operators ON id = operator_id"
    assert dict(rows(clean, metrics)) == {
        "MatMulV2 aic_total_cycles": 4000,
        "MatMulV2 aic_mac_ratio": pytest.approx((0.9 * 1000 + 0.5 * 3000) / 4000),
        "TransData aiv_total_cycles": 800,
        "TransData aiv_vec_ratio": 0.5,
    }
    assert diagnostics(clean) == {}


def each_cell(change):
    return lambda table: [table[0], *([change(cell) for cell in row] for row in table[1:])]


def decimal_comma(cell):
    return cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell


SAVED = {
    "byte order mark": (list, {"encoding": "utf-8-sig"}),
    "semicolons and decimal commas": (each_cell(decimal_comma), {"delimiter": ";"}),
    "tabs as separators": (list, {"delimiter": "\t"}),
    "Unicode text": (list, {"delimiter": "\t", "encoding": "utf-16"}),
    "stripped tabs": (each_cell(str.strip), {"quoting": csv.QUOTE_ALL}),
    "empty rows and a title": (lambda table: [["my run"], [], *table[:3], [""] * 16, [], *table[3:]], {}),
    "sorted by duration, columns reversed": (lambda table: [row[::-1] for row in [table[0], *table[:0:-1]]], {}),
    "through pandas": (each_cell(lambda cell: "" if cell == "N/A" else cell + ".0" * cell.isdigit()), {}),
    "headings retyped": (lambda table: [[f" {name.upper()} ".replace("(", " (") for name in table[0]], *table[1:]], {}),
    "header again, and totals": (lambda table: [*table[:2], table[0], *table[2:], ["Total", *[""] * 15]], {}),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_that_went_through_a_spreadsheet_gives_the_same(way, clean, tmp_path):
    change, dialect = SAVED[way]
    found = parsed(write_csv(tmp_path / "copy (1).csv", change(kernel_rows()), **dialect))
    assert (rows(found, WORK), rows(found, TOTALS), diagnostics(found)) == (rows(clean, WORK), [BREAKDOWN], {})


@pytest.mark.parametrize(
    "rounded", [lambda us: f"{us:.5E}", lambda us: f"{float(f'{us:.14E}'):.2f}", lambda us: f"{us:.0f}"]
)
def test_rounded_starts_are_refused(rounded, tmp_path):
    table = kernel_rows()
    for row in table[1:]:
        row[START] = rounded(float(row[START]))
    with pytest.raises(msprof_py.ProfileError, match=r"kernel_details\.csv: its start times were rounded"):
        parsed(write_csv(tmp_path / "kernel_details.csv", table))


def test_a_bad_cell_and_a_missing_column_are_named(tmp_path):
    table = kernel_rows()
    table[2][DURATION] = "1,020.250"
    with pytest.raises(msprof_py.ProfileError, match=r"line 3: '1,020.250' in the column 'Duration\(us\)'"):
        parsed(write_csv(tmp_path / "a.csv", table))
    table[2][DURATION], table[1][12] = "20.250", "1,000"
    with pytest.raises(msprof_py.ProfileError, match="line 2: '1,000' in the column 'aic_total_cycles'"):
        parsed(write_csv(tmp_path / "a.csv", table, delimiter="\t"))
    with pytest.raises(msprof_py.NotAProfileError, match="has no column 'Start Time'"):
        parsed(write_csv(tmp_path / "b.csv", [row[:START] + row[DURATION:] for row in table]))


def test_the_ratio_of_an_unknown_pipe_is_kept(tmp_path):
    table = kernel_rows()
    table[0][13] = "aic_mte5_ratio"
    database = parsed(write_csv(tmp_path / "a.csv", table))
    assert ("aic_mte5_ratio",) in rows(database, "SELECT metric FROM reported_metric_names")


def test_cut_and_repeated_rows_are_reported(tmp_path):
    table = kernel_rows()
    found = parsed(write_csv(tmp_path / "kernel_details.csv", [*table, table[1], table[2][:DURATION]]))
    assert rows(found, TOTALS) == [BREAKDOWN]
    assert diagnostics(found) == {"repeated_rows": 1, "unreadable_kernel_row": 1}


def test_slices_of_the_latest_export_and_task_time_are_one_capture(clean, tmp_path):
    folder = tmp_path / "PROF_1" / "mindstudio_profiler_output"
    header, *table = kernel_rows()
    header[5:10] = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]
    write_csv(folder / "op_summary_20250101000000.csv", [header, table[0]])
    write_csv(folder / "op_summary_slice_0_20260101000000.csv", [header, *table[:2]])
    second = write_csv(folder / "op_summary_slice_1_20260101000001.csv", [header, *table[2:]])
    tasks = [
        ["Device_id", "kernel_name", "kernel_type", "stream_id", "task_id", "task_time(us)", "task_start(us)"],
        [3, "MatMul1", "AI_CORE", 2, 1, table[0][DURATION], table[0][START]],
        [3, "N/A", "MEMCPY_ASYNC", 5, 1, "2.000", f"{START_US + 105}.000"],
    ]
    write_csv(folder / "task_time_20260101000000.csv", tasks)
    found = parsed(folder.parent)
    assert rows(found, "SELECT compute_ns, memory_ns FROM run_breakdown") == [(BREAKDOWN[0], 2000)]
    assert rows(found, "SELECT count(*) FROM tasks") == [(5,)]
    assert diagnostics(found) == {"unread_output": 1}
    assert rows(parsed(second), WORK) == rows(clean, WORK)
    second.rename(folder / "op_summary_slice_2_20260101000001.csv")
    assert "missing_output_slice" in diagnostics(parsed(folder.parent))


def test_the_export_keeps_the_pmu_columns_and_reads_back(clean, tmp_path):
    msprof_py.export(clean, "csv", tmp_path)
    exported = read_csv(tmp_path / "op_summary.csv")[1]
    assert [(row["aic_mac_ratio"], row["aiv_total_cycles"]) for row in exported[:3]] == [
        ("0.900", "0"),
        ("0.000", "400"),
        ("N/A", "N/A"),
    ]
    packed = tmp_path / "sent.csv.gz"
    packed.write_bytes(gzip.compress((tmp_path / "op_summary.csv").read_bytes()))
    assert rows(parsed(packed), WORK) == rows(clean, WORK)
    [database] = msprof_py.export(clean, "msprof-db", tmp_path / "official.db")
    assert rows(parsed(database), WORK) == rows(clean, WORK)


def write_reports(folder):
    output = folder / "ASCEND_PROFILER_OUTPUT"
    group = {"group_name": "dp", "group_rank": 1, "global_ranks": [2, 3]}
    metadata = {"parallel_group_info": {"group_name_7": group}, "ENV_VARIABLES": {"ASCEND_LAUNCH_BLOCKING": "1"}}
    write_json(folder / "profiler_metadata.json", metadata | {"distributed_args": {"world_size": 4, "rank": 3}})
    steps = [
        ["Step", "Computing", "Overlapped", "Communication", "Free", "Stage", "Bubble"],
        [1, 9.5, 1, 4, 2, 12, 2.5],
    ]
    write_csv(output / "step_trace_time.csv", steps)
    times = {"Start Timestamp(us)": START_US + 121.25, "Elapse Time(ms)": 0.05, "Transit Time(ms)": 0.02}
    sizes = {way: {"Transit Size(MB)": 1.5} for way in ("HCCS", "SDMA")}
    op = {"Communication Time Info": times, "Communication Bandwidth Info": sizes}
    ops = {f"hcom_allReduce__691_0_1@{GROUP_ID}": op, "Total Op Info": op}
    write_json(output / "communication.json", {"step1": {"p2p": {}, "collective": ops}})
    link = {"1-0": {"Transport Type": "HCCS", "Transit Size(MB)": 1.5, "Transit Time(ms)": 0.02}}
    links = {f"allreduce-{sample}@{GROUP_ID}": link for sample in ("top1", "middle", "total")}
    write_json(output / "communication_matrix.json", {"step1": {"collective": links}})
    return folder


def test_metadata_reports_and_memory_beside_the_kernels(tmp_path):
    folder = write_reports(write_rank(tmp_path / "a_ascend_ms", rank=3))
    output = folder / "ASCEND_PROFILER_OUTPUT"
    use = [["Component", "Timestamp(us)", "Total Allocated(MB)", "Total Reserved(MB)", "Device Type"]]
    use += [[component, f"{START_US}.250\t", 1.5, 2, "NPU:0"] for component in ("MindSpore", "MindSpore+GE")]
    write_csv(output / "memory_record.csv", use)
    blocks = [["Name", "Size(KB)", "Allocation Time(us)", "Release Time(us)"], ["mm", 0.5, f"{START_US}.250", ""]]
    write_csv(output / "operator_memory.csv", blocks)
    found = parsed(folder)
    assert rows(found, "SELECT rank_id, world_size FROM capture") == [(3, 4)]
    assert rows(found, "SELECT * FROM parallel_groups") == [(GROUP_ID, "group_name_7", "dp", 1, 2, "[2, 3]")]
    assert rows(found, "SELECT group_id, group_size, group_rank FROM communication_ops") == [(GROUP_ID, 2, 1)]
    assert ("environment", "ASCEND_LAUNCH_BLOCKING", "1") in rows(found, "SELECT * FROM settings")
    assert rows(found, "SELECT * FROM reported_steps") == [(3, 1, 14500, 9500, 4000, 1000, 3000, 2000, 2500, None)]
    assert rows(found, "SELECT start_ns % 1000000, transit_ns, sent_bytes FROM reported_ops") == [
        (121_250, 20_000, 1_500_000)
    ]
    assert rows(found, "SELECT * FROM reported_links") == [
        (3, 1, GROUP_ID, "allreduce", 1, 0, "HCCS", 1_500_000, 20_000)
    ]
    assert rows(found, "SELECT device_id, kind, bytes FROM memory") == [
        (3, "allocated", 3 << 19),
        (3, "reserved", 2 << 20),
    ]
    assert rows(found, "SELECT owner, bytes, end_ns FROM allocations") == [("mm", 512, None)]
    assert diagnostics(found) == {}

    (output / "communication.json").write_text('{"step1": {')
    assert (rows(parsed(folder), TOTALS), diagnostics(found)) == ([BREAKDOWN], {"side_file_unread": 1})


def test_totals_alone_make_up_no_kernels(tmp_path):
    found = parsed(write_reports(tmp_path / "b_ascend_pt"))
    assert rows(found, "SELECT rank_id, compute_ns FROM capture, reported_steps") == [(3, 9500)]
    assert rows(found, "SELECT * FROM run_breakdown") == []
    assert "totals_without_kernels" in diagnostics(found)


def test_a_kernel_that_carries_out_a_collective_is_not_a_second_op(tmp_path):
    inner = (1, 9, "allreduceAivKernel", "allreduce", "COMMUNICATION", 121_003, 50_000, None, 0, 0, 0, 0)
    found = parsed(write_csv(tmp_path / "kernel_details.csv", kernel_rows([*KERNELS, inner])))
    assert rows(found, "SELECT count(*), category FROM communication_ops, tasks WHERE task_id = 9") == [
        (1, "communication")
    ]
    assert rows(found, TOTALS) == [BREAKDOWN]
