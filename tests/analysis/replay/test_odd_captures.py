"""Work that overlaps, starts before its launch or lasts no time must still give a path that adds up."""

import random

import pytest

from msprof_py import results
from msprof_py.analysis.replay import (
    Balance,
    MendRank,
    Network,
    NoHost,
    Prefetch,
    Replay,
    ScaleSpans,
    ScaleTasks,
    Unblock,
)
from msprof_py.store.schema import common
from tests.cluster.planted import plant_group, planted_cluster
from tests.support import plant_steps

CALLS = ("launch", "cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaStreamWaitEvent", "cudaEventRecord")
TASKS = (("gemm", "compute"), ("Memcpy (Pageable)", "memory"), ("EVENT_WAIT", "other"), ("EVENT_RECORD", "other"))
UNIT = 10_000


def plant_rank(out, chance, marks):
    def times(count):
        starts = [UNIT * chance.randrange(3000) for _ in range(count)]
        return {"start_ns": starts, "end_ns": [start + UNIT * chance.choice([0, 1, 40, 300]) for start in starts]}

    spans = []
    for name in CALLS:
        kind_id = out.intern(common.span_kinds, name=name, layer="library", kind="call")
        threads = [chance.randrange(3) for _ in range(8)]
        spans += out.write(common.span_records, thread_id=threads, kind_id=kind_id, **times(8)).tolist()
    out.write(common.span_causes, id=sorted(chance.sample(spans, 2)), cause_id=chance.sample(spans, 2))
    for name, category in TASKS:
        operator = {"name": name, "task_type": name, "category": category, "is_operator": 1, "bounds_run": 1}
        ids = {"device_id": 0, "task_id": 0, "operator_id": out.intern(common.operators, **operator)}
        streams, launches = [chance.randrange(3) for _ in range(10)], chance.choices([*spans, None], k=10)
        out.write(common.task_records, **ids, stream_id=streams, span_id=launches, **times(10))
    for group in ("g", "h"):
        plant_group(out, *times(5).values(), group_id=group)
    edges = [(UNIT * start, UNIT * (start + 900)) for start in (100, 1000, 2000)]
    if marks == "host":
        start, end = map(list, zip(*edges, strict=True))
        out.write(common.host_steps, index_id=[1, 2, 3], start_ns=start, end_ns=end)
    elif marks == "device":
        plant_steps(out, edges)


@pytest.mark.parametrize("seed", range(1, 7))
def test_paths_add_up_and_a_speed_up_is_never_a_loss(tmp_path, seed):
    chance, marks = random.Random(seed), ("host", "device", None)[seed % 3]
    with results.open(planted_cluster(tmp_path, 2, lambda out, rank: plant_rank(out, chance, marks))) as result:
        replay = Replay.of(result.jobs[0])
    faster = [ScaleTasks("", 0), ScaleSpans("launch", 0), Unblock(), NoHost(), Network(0.5)]
    for changes in ([], *([change] for change in faster), faster, [Prefetch("Memcpy")], [MendRank(1), Balance()]):
        path = replay.critical_path(*changes)
        assert path.ns.sum() == replay.predict(*changes) and all(path.name)
    assert replay.predict() == replay.step_ns
    assert all(replay.saving(change) >= 0 for change in faster)
