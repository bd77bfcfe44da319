import json
import shutil

import pytest

import msprof_py
from msprof_py.store.schema import common
from tests.made_up import scenes
from tests.official_tables import read_csv
from tests.planted_scenes import parsed
from tests.support import CORPUS, copy_of, needs_corpus, plant_ops, plant_tasks, planted_database, rows


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in leaves(item, (*path, name)).items()}


@needs_corpus
@pytest.mark.parametrize("rank", range(4))
def test_files_are_the_official_ones(rank, tmp_path):
    dump = sorted(CORPUS.glob("cluster-910b/train-4rank/PROF_*"))[rank]
    written = msprof_py.export(msprof_py.parse(copy_of(dump, tmp_path)), "communication", tmp_path / "new")
    assert [file.name for file in written] == ["communication.json", "communication_matrix.json"]
    for file in written:
        ours = leaves(json.loads(file.read_text()))
        theirs = leaves(json.loads((dump.parent.with_suffix(".expected") / dump.name / file.name).read_text()))
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            # The official durations have fractions of a nanosecond, and its start is a float64 of microseconds.
            slack = (
                0.5 if key[-1] == "Start Timestamp(us)" else max(1e-4, 2e-4 * value) if isinstance(value, float) else 0
            )
            assert ours[key] == (pytest.approx(value, abs=slack * 1.01) if slack else value), key


def vendor_times(rank):
    """Elapsed, transit, wait, synchronization and idle time by op, from whichever file the vendor left."""
    output = rank / "ASCEND_PROFILER_OUTPUT"
    if (output / "analysis.db").exists():
        columns = "hccl_op_name, elapse_time, transit_time, wait_time, synchronization_time, idle_time"
        return {name: times for name, *times in rows(output / "analysis.db", f"SELECT {columns} FROM CommAnalyzerTime")}
    [step] = json.loads((output / "communication.json").read_text()).values()
    return times_in(step["collective"])


def times_in(entries):
    kinds = ("Elapse", "Transit", "Wait", "Synchronization", "Idle")
    return {
        key.partition("@")[0]: [entry["Communication Time Info"][f"{kind} Time(ms)"] for kind in kinds]
        for key, entry in entries.items()
        if not key.startswith("Total")
    }


@needs_corpus
@pytest.mark.parametrize("case", ["db-level1", "text-level1"])
def test_times_of_real_collectives_are_the_vendors(case, tmp_path):
    shutil.unpack_archive(CORPUS / "ascend-exports" / f"{case}.tar.gz", tmp_path)
    for rank in sorted(tmp_path.glob("*/rank*")):
        expected = vendor_times(rank)
        (rank / "ASCEND_PROFILER_OUTPUT" / "communication.json").unlink(missing_ok=True)
        written, _ = msprof_py.export(msprof_py.parse(rank), "communication", tmp_path / "out")
        found = times_in(json.loads(written.read_text()))
        assert len(expected) == 4
        # The vendor's durations have fractions of a nanosecond.
        assert found == {name: pytest.approx(times, abs=5e-6) for name, times in expected.items()}


def test_an_rdma_run_hides_the_waits_inside_it(tmp_path):
    tasks = [
        ("Notify_Wait", None, 0, 0, 1000),
        ("RDMASend", "RDMA_SEND_PAYLOAD", 400_000, 1000, 1010),
        ("RDMASend", "RDMA_SEND_PAYLOAD", 200_000, 1010, 1020),
        ("RDMASend", "RDMA_SEND_NOTIFY", 4, 1020, 1030),
        ("Notify_Wait", None, 0, 1030, 3000),
        ("RDMASend", "RDMA_SEND_NOTIFY", 4, 3000, 3010),
        ("Notify_Wait", None, 0, 3010, 4000),
        ("Notify_Wait", None, 0, 4500, 6500),
    ]

    def plant(out):
        [op_id] = plant_ops(out, [(0, 6500)])
        link = {"local_rank": 0, "remote_rank": 8, "plane_id": 0, "transport_type": "RDMA"}
        kinds = [
            out.intern(common.primitives, name=name, rdma_type=kind, bytes=size, **link)
            for name, kind, size, *_ in tasks
        ]
        ids = plant_tasks(out, "communication", [task[3:] for task in tasks])
        out.write(common.communication_tasks, id=ids, op_id=op_id, primitive_id=kinds, is_master=1)

    _, *files = msprof_py.export(planted_database(tmp_path / "planted.db", plant), "msprof-db", tmp_path / "out.db")
    details, matrix = (json.loads(file.read_text())["allReduce@N/A"] for file in files)
    assert list(details["Communication Time Info"].values()) == [0, 0.0065, 0.003, 0.003, 0.001, 0.0005, 0.5, 0.25]
    transit = {"Transit Size(MB)": 0.6, "Transit Time(ms)": 0.003, "Bandwidth(GB/s)": 200}
    sizes = {"Large Packet Ratio": 1, "Size Distribution": {"0.6": [1, 0.003]}}
    assert details["Communication Bandwidth Info"]["RDMA"] == transit | sizes
    assert matrix == {"0-8": {"Transport Type": "RDMA", **transit}}


def test_with_nothing_to_export_it_says_why(tmp_path):
    ours = planted_database(tmp_path / "planted.db", lambda out: plant_ops(out, [(0, 5)]))
    with pytest.raises(msprof_py.ProfileError, match="no records of the HCCL tasks"):
        msprof_py.export(ours, "communication", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_op_with_no_described_task_has_its_elapsed_time(tmp_path):
    msprof_py.export(parsed(tmp_path, scenes.rdma), "communication", tmp_path)
    entries = json.loads((tmp_path / "communication.json").read_text())
    times = [entry["Communication Time Info"] for key, entry in entries.items() if "allGather" in key]
    assert [(time["Elapse Time(ms)"], time["Transit Time(ms)"]) for time in times] == 3 * [(0.03, 0)]


def test_mc2_ops_are_left_out_of_the_csv_files_as_in_the_official_ones(tmp_path):
    database = parsed(tmp_path, scenes.fused_communication)
    assert msprof_py.query(database, "SELECT 1 FROM collectives WHERE name LIKE '%AicpuKernel%'")
    msprof_py.export(database, "csv", tmp_path)
    assert "COMMUNICATION" not in {row["Task Type"] for row in read_csv(tmp_path / "op_summary.csv")[1]}
    assert not (tmp_path / "communication_statistic.csv").exists()
