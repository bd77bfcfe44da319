"""Real databases, against torch_npu's step breakdown, their own Overlap Analysis, and our parse of the raw dump."""

import csv
import gzip

import pytest

import msprof_py
from msprof_py.parsers.hccl_names import name_hash
from tests.support import CORPUS, copy_of, needs_corpus, rows

pytestmark = needs_corpus
TORCH_NPU = CORPUS / "torch-npu"
OFFICIAL = sorted([*CORPUS.glob("ascend/*/expected/msprof.db.gz"), *CORPUS.glob("cluster-910b/*/*/msprof.db.gz")])


@pytest.fixture(scope="module", params=[0, 1])
def rank(request, tmp_path_factory):
    folder = copy_of(TORCH_NPU / "db-2rank" / f"rank{request.param}_ascend_pt", tmp_path_factory.mktemp("rank"))
    return request.param, next(folder.glob("*/*.db")), msprof_py.parse(folder).database


def test_step_breakdown_is_torch_npus(rank):
    number, _, ours = rank
    with (TORCH_NPU / "db-2rank.expected.csv").open() as file:
        expected = list(csv.DictReader(file))[number]
    names = ("step", "computing", "communication", "overlapped", "communication_not_overlapped", "free")
    [found] = rows(
        ours,
        """SELECT index_id, compute_ns / 1e3, communication_ns / 1e3, overlap_ns / 1e3, exposed_communication_ns / 1e3,
           (free_ns - margin_ns) / 1e3 FROM step_breakdown""",
    )
    assert found == pytest.approx([float(expected[name]) for name in names], abs=0.001)
    assert rows(ours, "SELECT rank_id, hostname, partial FROM capture") == [(number, "example-host", 0)]
    assert rows(ours, "SELECT * FROM diagnostics WHERE severity = 'warning' OR code = 'unread_table'") == []


def test_every_operator_is_a_span_and_every_kernel_has_one(rank):
    _, theirs, ours = rank
    aten = (
        "SELECT value, startNs + 0, endNs + 0 FROM PYTORCH_API JOIN STRING_IDS ON id = name WHERE value LIKE 'aten::%'"
    )
    found = rows(ours, "SELECT name, start_ns, end_ns FROM spans WHERE name LIKE 'aten::%' AND layer = 'framework'")
    assert sorted(found) == sorted(rows(theirs, aten))
    [(kernels,)] = rows(theirs, "SELECT count(*) FROM COMPUTE_TASK_INFO")
    named = "SELECT count(*) FROM task_origins WHERE category = 'compute' AND operator LIKE '%::%'"
    assert rows(ours, named) == [(kernels,)]


def test_tasks_are_linked_as_torch_npu_links_them(rank):
    """It ties each task to the innermost range, such as aclnnMm. The operator that we name must enclose that."""
    _, theirs, ours = rank
    linked = rows(
        theirs,
        """SELECT t.startNs, a.globalTid & 0xFFFFFFFF, a.startNs + 0, a.endNs + 0 FROM PYTORCH_API a
           JOIN CONNECTION_IDS c ON c.id = a.connectionId JOIN TASK t ON t.connectionId = c.connectionId
           JOIN COMPUTE_TASK_INFO USING (globalTaskId) WHERE a.type = 50001 AND a.sequenceNumber < 0""",
    )
    credited = """SELECT t.start_ns, s.thread_id, s.start_ns, s.end_ns FROM task_origins t
                  JOIN spans s ON s.id = t.operator_span"""
    operators = {row[0]: row[1:] for row in rows(ours, credited)}
    assert len(linked) > 150
    for task, thread, start, end in linked:
        assert operators[task][0] == thread and operators[task][1] <= start and end <= operators[task][2]


def test_memory_and_counters(rank):
    _, theirs, ours = rank
    samples = "SELECT timestampNs, value, hbm + ddr FROM NPU_MEM JOIN STRING_IDS ON id = type"
    assert rows(ours, "SELECT time_ns, kind, bytes FROM memory WHERE kind IN ('app', 'device')") == rows(
        theirs, samples
    )
    blocks = "SELECT allocationTime, releaseTime, size, value FROM OP_MEMORY JOIN STRING_IDS ON id = name ORDER BY 1, 3"
    assert rows(ours, "SELECT start_ns, end_ns, bytes, owner FROM allocations ORDER BY 1, 3") == rows(theirs, blocks)
    reads = "SELECT timestampNs, bandwidth FROM HBM JOIN STRING_IDS ON id = type WHERE hbmId = 2 AND value = 'read'"
    found = rows(ours, "SELECT time_ns, value FROM counters WHERE component = 'HBM' AND name = 'bandwidth read 2'")
    assert found == rows(theirs, reads) != []
    [peak] = msprof_py.summary(ours, top=-1).jobs[0].detail.memory
    allocated = "SELECT max(totalAllocated) FROM MEMORY_RECORD JOIN STRING_IDS ON id = component WHERE value = 'PTA'"
    assert [(peak.bytes,)] == rows(theirs, allocated)
    assert sum(holder.bytes for holder in peak.holders) + peak.untraced_bytes == peak.bytes


@pytest.mark.parametrize("packed", OFFICIAL, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_breakdown_is_the_databases_own(packed, tmp_path):
    theirs = tmp_path / "renamed.sqlite"
    theirs.write_bytes(gzip.decompress(packed.read_bytes()))
    ours = msprof_py.parse(theirs).database
    lost = [("launch_without_kernel",)] * ("lpnorm-no-pmu" in str(packed))  # its one kernel has no row in TASK
    assert rows(ours, "SELECT code FROM diagnostics WHERE severity = 'warning' OR code = 'unread_table'") == lost
    found = rows(ours, "SELECT compute_ns, communication_ns, exposed_communication_ns, free_ns FROM run_breakdown")
    if "host-only" in str(packed):
        assert found == [] and rows(ours, "SELECT count(*) FROM api_calls") == rows(
            theirs, "SELECT count(*) FROM CANN_API"
        )
    else:
        lanes = dict(rows(theirs, "SELECT type, sum(endNs - startNs) FROM OVERLAP_ANALYSIS GROUP BY type"))
        [(tasks,)] = rows(theirs, "SELECT count(*) FROM TASK")  # its lanes cut up to 1 ns off each task that TASK keeps
        assert found == [pytest.approx([lanes.get(lane, 0) for lane in range(4)], abs=tasks, rel=0)]


def test_database_and_raw_dump_give_the_same_tables(tmp_path):
    dump = sorted((CORPUS / "cluster-910b" / "train-4rank").glob("PROF_*"))[1]
    raw = msprof_py.parse(copy_of(dump, tmp_path)).database
    packed = copy_of(dump.parent.with_suffix(".expected") / dump.name / "msprof.db.gz", tmp_path)
    ours = msprof_py.parse(packed).database
    for sql in (
        """SELECT stream_id, task_id, context_id, name, category, op_type, block_num, input_shapes, output_formats
           FROM tasks ORDER BY 1, 2, 3""",
        """SELECT name, op_type, group_name, group_size, group_rank, sequence, data_type, bytes, algorithm
           FROM communication_ops ORDER BY name""",
        "SELECT src_rank, dst_rank, transport, sum(transfers), sum(bytes) FROM links GROUP BY 1, 2, 3",
    ):
        assert rows(ours, sql) == rows(raw, sql) != []
    metrics = """SELECT name || ifnull(input_shapes, '') || metric, sum(value)
                 FROM operator_metrics JOIN operators ON id = operator_id WHERE value > 0 GROUP BY 1"""
    expected = dict(rows(raw, metrics))
    found = dict(rows(ours, metrics))
    assert len(expected) > 100
    for name, value in expected.items():  # without its counters, a miss rate can only be weighted by cycles
        assert found[name] == pytest.approx(value, rel=1e-2 if name.endswith("rate") else 1e-6), name
    by_task = """SELECT stream_id || ' ' || task_id || metric, value FROM task_metrics JOIN tasks ON id = task
                 WHERE value > 0"""
    assert dict(rows(ours, by_task)) == pytest.approx(dict(rows(raw, by_task)), rel=1e-6)


def test_hash_is_that_of_real_dictionaries():
    files = CORPUS.glob("ascend/*/PROF_*/host/data/*hash_dic.slice_0")
    entries = [line.split(":", 1) for file in files for line in file.read_text().splitlines()]
    assert len(entries) > 10 and all(int(key) == name_hash(text) for key, text in entries)
