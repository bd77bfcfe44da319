"""Real output of the Ascend tools, against the vendor's own figures in it."""

import json
import shutil
from collections import Counter

import pytest

import msprof_py
from tests.official_tables import read_csv
from tests.support import CORPUS, copy_of, diagnostics, needs_corpus, rows

pytestmark = needs_corpus
EXPORTS = CORPUS / "ascend-exports"
CASES = sorted(path.name.removesuffix(".tar.gz") for path in EXPORTS.glob("*.tar.gz"))
WARNINGS = "SELECT code FROM diagnostics WHERE severity = 'warning'"
TOTALS = "SELECT sum(compute_ns), sum(communication_ns), sum(overlap_ns) FROM run_breakdown"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Every case unpacked, with a database in each project."""
    folder = tmp_path_factory.mktemp("exports")
    for case in CASES:
        shutil.unpack_archive(EXPORTS / f"{case}.tar.gz", folder)
    assert msprof_py.batch(folder, workers=1).failed == 0
    return folder


def databases(folder):
    return sorted(folder.rglob("*msprof-py.db"))


def vendor_totals(project):
    """Compute, communication and overlap in microseconds, or None if the vendor gives none."""
    output = project / "ASCEND_PROFILER_OUTPUT"
    if (output / "step_trace_time.csv").exists():
        steps = read_csv(output / "step_trace_time.csv")[1]
        return [sum(float(step[name]) for step in steps) for name in ("Computing", "Communication", "Overlapped")]
    if (output / "analysis.db").exists():
        return rows(output / "analysis.db", "SELECT computing, communication, overlapped FROM StepTraceTime")[0]
    lanes = Counter()
    for timeline in (*project.rglob("msprof_*.json"), *project.glob("trace_view.json")):
        for event in json.loads(timeline.read_text()):
            lanes[event["name"]] += event.get("dur", 0)
    overlap = lanes["Communication"] - lanes["Communication(Not Overlapped)"]
    return [lanes["Computing"], lanes["Communication"], overlap] if lanes else None


@pytest.mark.parametrize("case", CASES)
def test_totals_and_operator_types_are_the_vendors(case, root):
    compared = 0
    for database in databases(root / case):
        if "totals_without_kernels" in diagnostics(database):
            continue
        if expected := vendor_totals(database.parent):  # it adds up durations with fractions of a nanosecond
            assert [ns / 1000 for ns in rows(database, TOTALS)[0]] == pytest.approx(expected, abs=0.05)
            compared += 1
        for file in sorted(database.parent.glob("*/op_statistic*.csv"))[:1]:
            listed = read_csv(file)[1]
            ours = """SELECT op_type || task_type, sum(total_ns) / 1e3 FROM operator_statistics
                      WHERE category = 'compute' GROUP BY 1"""
            totals = {row["OP Type"] + row["Core Type"]: float(row["Total Time(us)"]) for row in listed}
            assert dict(rows(database, ours)) == pytest.approx(totals, rel=1e-7, abs=0.05)
            compared += 1
        assert rows(database, WARNINGS) == [("unread_output",)] * (case == "small-2026")
    assert compared


@pytest.mark.parametrize("case", CASES)
def test_an_archive_gives_what_its_content_does(case, root, tmp_path):
    archive = copy_of(EXPORTS / f"{case}.tar.gz", tmp_path)
    expected = [rows(database, TOTALS) for database in databases(root / case)]
    (msprof_py.parse if len(expected) == 1 else msprof_py.batch)(archive, workers=1)
    assert [rows(database, TOTALS) for database in databases(tmp_path)] == expected


def test_llm_4rank_is_two_stages_by_two_replicas_of_which_two_have_no_kernels(root):
    places = []
    for database in databases(root / "llm-4rank"):
        place = dict(rows(database, "SELECT role, group_rank FROM parallel_groups"))
        [(rank, step_ms)] = rows(database, "SELECT rank_id, round(span_ns / 1e7) * 10 FROM capture, reported_steps")
        places.append((rank, place["pp"], place["dp_cp"], step_ms, "totals_without_kernels" in diagnostics(database)))
    assert places == [(0, 0, 0, 810, False), (1, 0, 1, 810, True), (2, 1, 0, 810, False), (3, 1, 1, 810, True)]
    assert rows(
        root / "cluster.db", "SELECT count(DISTINCT job_id), count(*) FROM ranks WHERE project LIKE 'llm%'"
    ) == [(1, 4)]


def test_a_real_file_of_2023_whose_starts_are_floats(tmp_path):
    database = msprof_py.parse(CORPUS / "flops/cube-fops/kernel_details.csv.gz", tmp_path / "a.db").database
    listed = read_csv(CORPUS / "flops/cube-fops/kernel_details.csv.gz")[1]
    flops = sum(float(row["aic_cube_fops"].replace("N/A", "0")) for row in listed)
    assert rows(database, "SELECT sum(value) FROM task_metrics WHERE metric = 'aic_cube_fops'") == [(flops,)]
    assert rows(database, WARNINGS) == []


def test_text_output_gives_the_same_kinds_of_answer_as_a_database(root):
    text, database = (databases(root / case)[0] for case in ("text-level1", "db-level1"))
    for sql in (  # two runs of one program: the times differ, and nothing else does
        """SELECT t.op_type, t.task_type, t.input_shapes, t.output_formats, o.operator, count(*)
           FROM tasks t JOIN task_origins o USING (id) WHERE t.category = 'compute' GROUP BY 1, 2, 3, 4, 5""",
        "SELECT count(*) FROM task_metrics WHERE metric IN ('aic_mac_ratio', 'aiv_vec_ratio')",
        "SELECT kind, max(bytes) FROM memory WHERE kind IN ('allocated', 'reserved', 'GE allocated') GROUP BY 1",
        "SELECT DISTINCT remote_rank FROM primitives WHERE name = 'Notify_Wait' ORDER BY 1",
    ):
        assert rows(text, sql) == rows(database, sql) != []
    top = "SELECT op_type FROM operator_statistics WHERE category = 'compute' GROUP BY 1 ORDER BY sum(total_ns) DESC"
    assert rows(text, top)[1] == ("TransData",)


def test_level_0_has_its_step_and_the_vendors_device_time_by_operator(root):
    database = databases(root / "text-level0")[0]
    expected = Counter()
    for row in read_csv(database.parent / "ASCEND_PROFILER_OUTPUT/operator_details.csv")[1]:
        expected[row["Name"]] += float(row["Device Total Duration(us)"])
    ours = dict(rows(database, "SELECT name, total_ns / 1e3 FROM framework_statistics WHERE role = 'operator'"))
    for name in ("aten::conv2d", "aten::linear", "aten::threshold_backward", "aten::relu_"):
        assert ours[name] == pytest.approx(expected[name], abs=0.05)
    assert None not in ours
    assert rows(database, "SELECT index_id FROM steps") == [(50,)]


@pytest.mark.parametrize("case", ["text-level1", "db-level1"])
def test_the_export_keeps_the_pmu_columns(case, root, tmp_path):
    msprof_py.export(databases(root / case)[0], "csv", tmp_path)
    header, ours = read_csv(tmp_path / "op_summary.csv")
    listed, theirs = read_csv(databases(root / "text-level1")[0].parent / "ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    metrics = listed[listed.index("aicore_time(us)") :]
    assert set(metrics) - set(header) <= {"cube_utilization(%)"}  # the database has no such figure
    for name in metrics if case == "text-level1" else ():
        ours_and_theirs = [[float(row[name].replace("N/A", "0")) for row in table] for table in (ours, theirs)]
        assert ours_and_theirs[0] == ours_and_theirs[1], name


def test_one_iteration_of_a_910a_and_kernels_with_no_description(root, tmp_path):
    one = msprof_py.parse(next(root.rglob("msprof_0_2_2.json")), tmp_path / "a.db").database
    [figures] = rows(one, "SELECT device_id, compute_ns, exposed_communication_ns, free_ns FROM run_breakdown")
    assert figures == pytest.approx((0, 5.93e6, 9.30e6, 0.11e6), abs=5000)
    graph = msprof_py.parse(CORPUS / "reported/unnamed-graph-kernels/trace_view.json", tmp_path / "b.db").database
    assert rows(graph, "SELECT sum(duration_ns) FROM tasks WHERE category = 'compute' AND model_id = 48") == [
        (8_400_000,)
    ]
