"""Our export of each raw dump, against the official tool's."""

import gzip
import sqlite3
from contextlib import closing

import pytest

import msprof_py
from tests.support import CORPUS, copy_of, needs_corpus, plant_ops, plant_tasks, planted_database, rows

CASES = {case.name: (next(case.glob("PROF_*")), case / "expected") for case in sorted(CORPUS.glob("ascend/*"))}
CASES |= {
    f"train-{rank}": (dump, dump.parent.with_suffix(".expected") / dump.name)
    for rank, dump in enumerate(sorted(CORPUS.glob("cluster-910b/train-4rank/PROF_*")))
}
CASES.pop("910b-torch-div", None)  # the largest, and it has nothing that the others lack
TEXTS = {"name", "taskType", "opType", "opName", "groupName", "algType", "attrInfo", "opState", "hf32Eligible"}
TEXTS |= {"gridDim", "blockDim", *(a + b for a in ("input", "output") for b in ("Formats", "DataTypes", "Shapes"))}
COMPARED_APART = {
    "STRING_IDS": "the ids are arbitrary",
    "RANK_DEVICE_MAP": "the official rank is always -1",
    "HOST_INFO": "hostUid is not kept",
    "AICORE_FREQ": "the official table repeats the current frequency at moments of its own",
}


def resolved(path):
    """Every table as columns, with strings and links in place of ids, and its rows in a fixed order."""
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        names = [row[0] for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {name: [dict(row) for row in connection.execute(f"SELECT * FROM {name}")] for name in names}
    strings = {row["id"]: row["value"] for row in tables["STRING_IDS"]}
    calls = sorted(tables.get("CANN_API", ()), key=lambda row: (row["startNs"], row["endNs"], row["type"]))
    tasks = sorted(
        tables.get("TASK", ()), key=lambda row: (row["streamId"], row["taskId"], row["contextId"], row["startNs"])
    )
    links = {
        "connectionId": {row["connectionId"]: index for index, row in enumerate(calls)},
        "globalTaskId": {row["globalTaskId"]: index for index, row in enumerate(tasks)},
        "opId": {row["opId"]: strings[row["opName"]] for row in tables.get("COMMUNICATION_OP", ())},
    }
    result = {}
    for name in tables.keys() - COMPARED_APART.keys():
        found = tables[name]
        for column in list(found[0]):
            lookup = strings if column in TEXTS and isinstance(found[0][column], int) else links.get(column)
            for row in found if lookup is not None else ():
                row[column] = lookup.get(row[column], -1)
        keys = [key for key in ("globalTaskId", "opName", "type", "startNs", "endNs", "name") if key in found[0]]
        found.sort(key=lambda row: [row[key] for key in keys])
        result[name] = {column: [row[column] for row in found] for column in found[0]}
    return result


@needs_corpus
@pytest.mark.parametrize("case", CASES)
def test_rows_are_the_official_ones(case, tmp_path):
    dump, expected = CASES[case]
    (official := tmp_path / "official.db").write_bytes(gzip.decompress((expected / "msprof.db.gz").read_bytes()))
    exported = msprof_py.export(msprof_py.parse(copy_of(dump, tmp_path)), "msprof-db", tmp_path / "ours.db")[0]
    ddl = "SELECT sql FROM sqlite_master ORDER BY name"
    assert rows(exported, ddl) == rows(official, ddl)
    ours, theirs = resolved(exported), resolved(official)
    for table, columns in theirs.items():
        for column, values in columns.items():
            found, tolerance = ours[table][column], 0
            if (table, column) == ("OVERLAP_ANALYSIS", "id"):
                continue
            if table == "TASK_PMU_INFO" and case.startswith("310b"):
                if column == "globalTaskId":  # the official metrics name a task that does not exist
                    assert set(values) == {-1} and -1 not in found
                    continue
                tolerance = 2e-3 * (column == "value")  # the official core times are rounded to 10 ns
            elif column in ("value", "bandwidth") and table != "META_DATA":
                tolerance = 3e-3 if column == "bandwidth" else 1e-6  # official durations have fractions of a nanosecond
            if column in ("startNs", "endNs"):  # the official clock passes through a float64
                assert max(abs(a - b) for a, b in zip(found, values, strict=True)) <= 1, (table, column)
            elif tolerance:
                assert all(abs(a - b) <= tolerance * b for a, b in zip(found, values, strict=True)), (table, column)
            else:
                assert found == values, (table, column)
    changes = """SELECT timestampNs / 10, freq FROM (SELECT *, lag(freq) OVER (ORDER BY timestampNs) AS before
                 FROM AICORE_FREQ) WHERE freq IS NOT before"""
    assert rows(exported, changes) == rows(official, changes)
    assert rows(exported, "SELECT hostName FROM HOST_INFO") == rows(official, "SELECT hostName FROM HOST_INFO")
    if case.startswith("train"):
        assert rows(exported, "SELECT rankId FROM RANK_DEVICE_MAP") == [(int(case[-1]),)]


@needs_corpus
@pytest.mark.parametrize("pattern", ["torch-npu/db-2rank/rank1_ascend_pt", "kineto/param-dlrm-8rank/worker3*"])
def test_other_sources_survive_a_round_trip(pattern, tmp_path):
    first = msprof_py.parse(copy_of(sorted(CORPUS.glob(pattern))[0], tmp_path)).database
    second = msprof_py.parse(msprof_py.export(first, "msprof-db", tmp_path / "out.db")[0]).database
    breakdown = "SELECT device_id, compute_ns, communication_ns, overlap_ns, free_ns FROM run_breakdown"
    assert rows(second, breakdown) == rows(first, breakdown) != []
    assert rows(second, "SELECT rank_id FROM capture") == rows(first, "SELECT rank_id FROM capture")


def test_in_a_folder_it_gets_the_official_name_and_never_replaces_its_input(tmp_path):
    def plant(out):
        plant_tasks(out, "compute", [(10, 20)], name="'; DROP TABLE TASK")
        plant_ops(out, [(15, 40)])

    (folder := tmp_path / "PROF_1").mkdir()
    written = msprof_py.export(planted_database(tmp_path / "planted.db", plant), "msprof-db", folder)
    assert written == [folder / "msprof_19700101000000.db"]
    again = msprof_py.parse(folder).database
    assert rows(again, "SELECT name, overlap_ns FROM tasks, run_breakdown") == [("'; DROP TABLE TASK", 5)]
    with pytest.raises(msprof_py.UsageError, match="is the input itself"):
        msprof_py.export(folder, "msprof-db", written[0])
