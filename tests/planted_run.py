"""A small training run whose every figure can be worked out on paper. Times in the arguments are microseconds.

    0      300   400       600   700          900    950    1000
    MatMul..........              Add   idle   Unique  gap
            allReduce.........

Each task is launched at the step's start, except Unique, which the host launches 50 before it runs.
"""

from msprof_py.store.schema import common, hardware, resources
from tests.support import plant_steps, planted_database

EPOCH_NS = 1_767_225_600_000_000_123


def planted_run(path, *, steps=4, matmul=400, reduce=300, gap=50, first_matmul=None, name=str, typed=True, more=None):
    """`name` turns each name into what the profile says."""

    def plant(out):
        time, windows = 0, []
        for step in range(steps):
            length = _plant_step(out, time, matmul if step else first_matmul or matmul, reduce, name, typed)
            windows.append((at(time), at(time + length)))
            time += length + gap
        plant_steps(out, windows)
        samples = {"time_ns": [at(10), at(20), at(30)], "bytes": [10**6, 5 * 10**6, 2 * 10**6]}
        out.write(resources.memory, device_id=0, kind="allocated", **samples)
        blocks = {"start_ns": [at(20), at(40)], "end_ns": [at(30), None], "bytes": [3 * 10**6, 10**6]}
        out.write(resources.allocations, device_id=0, owner=[name("aten::mm"), "later"], **blocks)
        kind_id = out.intern(resources.counter_kinds, component="HBM", name=name("read"), unit="GB/s")
        out.write(resources.counter_samples, device_id=0, kind_id=kind_id, time_ns=[at(5), at(1500)], value=[1.5, 7.25])
        if more:
            more(out)

    return planted_database(path, plant)


def at(microseconds):
    return EPOCH_NS + 1000 * microseconds


def _plant_step(out, start, matmul, reduce, name, typed):
    reduced = start + matmul - 100 + reduce
    added = max(reduced, start + matmul) + 100
    for op_type, task_type, asker, launch, begin, end, ratios in (
        ("MatMul", "AI_CORE", "aten::mm", start - 9, start, start + matmul, (0.4, 0.9)),
        ("Add", "AI_VECTOR_CORE", "aten::add", start - 3, added - 100, added, (0.8, 0.2)),
        ("Unique", "AI_CPU", "aten::unique", added + 150, added + 200, added + 250, None),
    ):
        facts = {"task_type": task_type, "category": "compute", "is_operator": 1, "bounds_run": 1}
        operator_id = out.intern(
            common.operators, name=name(f"net/{op_type}"), op_type=name(op_type) if typed else None, **facts
        )
        ids = {"device_id": 0, "stream_id": 2, "task_id": 1, "span_id": _launch(out, name(asker), launch)}
        out.write(common.task_records, **ids, start_ns=at(begin), end_ns=at(end), operator_id=operator_id)
        if ratios and not start:
            metrics = (
                ["aic_mte2_ratio", "aic_mac_ratio"] if op_type == "MatMul" else ["aiv_mte2_ratio", "aiv_vec_ratio"]
            )
            out.write(
                hardware.operator_metrics, device_id=0, operator_id=operator_id, metric=metrics, value=list(ratios)
            )
    op = {"name": name("reduce_0"), "op_type": name("allReduce"), "group_id": "18446744073709551615", "bytes": 4096}
    times = {"start_ns": at(start + matmul - 100), "end_ns": at(reduced)}
    out.write(common.communication_ops, device_id=0, **op, **times, span_id=_launch(out, "c10d::allreduce_", start - 6))
    return added + 250 - start


def _launch(out, asker, time):
    kinds = [
        out.intern(common.span_kinds, name=asker, layer="framework", kind="cpu_op"),
        out.intern(common.span_kinds, name="launch", layer="library", kind="node"),
    ]
    edges = {"start_ns": [at(time - 1), at(time)], "end_ns": [at(time + 2), at(time + 1)]}
    return int(out.write(common.span_records, thread_id=77, kind_id=kinds, **edges)[1])
