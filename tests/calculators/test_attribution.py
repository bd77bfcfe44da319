import gzip
import json
import random
import re
from collections import Counter

import pytest

import msprof_py
from msprof_py.store.schema import common
from tests.support import CORPUS, ROOT, copy_of, diagnostics, needs_corpus, plant_tasks, planted_database, rows

STATISTICS = "SELECT name, self_ns, total_ns, backward_ns FROM framework_statistics WHERE role = ? ORDER BY name"


def span(out, name, layer, start, end, thread=1, sequence_number=None, cause=None):
    kind_id = out.intern(common.span_kinds, name=name, layer=layer, kind="test")
    [span_id] = out.write(common.span_records, thread_id=thread, kind_id=kind_id, start_ns=start, end_ns=end)
    if sequence_number is not None:
        out.write(common.span_details, id=span_id, sequence_number=sequence_number)
    if cause is not None:
        out.write(common.span_causes, id=span_id, cause_id=cause)
    return int(span_id)


def launch(out, time, duration, thread=1, category="compute"):
    span_id = span(out, "launch", "library", time, time + 1, thread)
    plant_tasks(out, category, [(10_000 + 100 * time, 10_000 + 100 * time + duration)], span_id=span_id)


def training(out):
    out.write(common.host_steps, index_id=[1, 2], start_ns=[0, 100], end_ns=[100, 300])
    span(out, "ProfilerStep#1", "model", 0, 100)
    span(out, "forward", "model", 1, 99)
    span(out, "nn.Module: Net_0", "model", 2, 98)
    span(out, "nn.Module: Linear_0", "model", 10, 50)
    span(out, "aten::linear", "framework", 11, 49, sequence_number=4)
    span(out, "aten::addmm", "framework", 12, 48, sequence_number=5)
    span(out, "aclnnAddmm", "framework", 13, 47)
    enqueue = span(out, "Enqueue", "library", 14, 15)
    span(out, "Dequeue@aclnnAddmm", "library", 110, 120, thread=2, cause=enqueue)  # while the host is in step 2
    launch(out, 111, 70, thread=2)
    span(out, "triton_fused", "framework", 60, 70)
    launch(out, 61, 9)
    span(out, "autograd::engine::evaluate_function: AddmmBackward0", "framework", 200, 250, thread=3, sequence_number=5)
    span(out, "backward", "model", 190, 255)
    span(out, "over by then", "model", 191, 195)
    span(out, "aten::mm", "framework", 210, 220, thread=3)
    launch(out, 211, 30, thread=3)
    span(out, "c10d::allreduce_", "framework", 260, 270, thread=3)
    call = span(out, "launch", "library", 261, 262, thread=3)
    out.write(common.communication_ops, device_id=0, name="sum", start_ns=40_000, end_ns=40_500, span_id=call)
    plant_tasks(out, "communication", [(40_000, 40_500)], span_id=call)
    launch(out, 280, 3, category="memory")


def test_a_planted_training_step(tmp_path):
    ours = planted_database(tmp_path / "planted.db", training)
    assert rows(ours, STATISTICS, "operator") == [
        (None, 3, 3, 0),
        ("aclnnAddmm", 0, 70, 0),
        ("aten::addmm", 70, 70, 0),
        ("aten::linear", 0, 70, 0),
        ("aten::mm", 30, 30, 30),
        ("autograd::engine::evaluate_function: AddmmBackward0", 0, 30, 0),
        ("c10d::allreduce_", 500, 500, 0),
        ("triton_fused", 9, 9, 0),
    ]
    modules = [(None, 503, 503, 0), ("nn.Module: Linear_0", 100, 100, 30), ("nn.Module: Net_0", 9, 109, 0)]
    assert rows(ours, STATISTICS, "module") == modules
    assert rows(ours, STATISTICS, "annotation") == [
        (None, 503, 503, 0),
        ("backward", 30, 30, 30),
        ("forward", 79, 79, 0),
    ]
    first_step = msprof_py.summary(ours, steps=1)
    assert [(time.name, time.share) for time in first_step.jobs[0].detail.framework_operators] == [
        ("aten::addmm", 70 / 79),
        ("triton_fused", 9 / 79),
    ]
    assert rows(ours, "SELECT index_id, compute_ns FROM step_breakdown") == [(1, 79), (2, 30)]
    text = [line.split() for line in str(msprof_py.summary(ours)).splitlines()]
    assert ["Linear_0", "1", "2", "100", "ns", "16.3%", "-", "30", "ns", "100", "ns"] in text


@pytest.mark.parametrize("seed", range(5))
def test_random_trees_against_a_walk(seed, tmp_path):
    generator, own, total = random.Random(seed), Counter(), Counter()

    def grow(out, start, end, above):
        if end - start < 12 or generator.random() < 0.1:
            launch(out, start + 1, duration := generator.randrange(1, 90))
            namespaced = [name for name in above if "::" in name]
            own[(namespaced or above or [None])[-1]] += duration
            total.update(dict.fromkeys(above or [None], duration))
            return
        name = generator.choice(["aten::a", "aten::b", "c", "d", "frame"])
        span(out, name, "python" if name == "frame" else "framework", start, end)
        middle = generator.randrange(start + 5, end - 4)
        for low, high in ((start + 1, middle), (middle + 1, end - 1)):
            grow(out, low, high, above + [name] * (name != "frame"))

    ours = planted_database(tmp_path / "t.db", lambda out: [grow(out, t, t + 300, []) for t in range(0, 1500, 500)])
    assert {row[0]: row[1:3] for row in rows(ours, STATISTICS, "operator")} == {n: (own[n], total[n]) for n in total}


def test_causes_that_form_a_loop_end(tmp_path):
    def plant(out):
        span(out, "aten::a", "framework", 0, 10, cause=2)
        span(out, "aten::b", "framework", 0, 10, thread=2, cause=1)
        launch(out, 1, 5)

    ours = planted_database(tmp_path / "loop.db", plant)
    assert rows(ours, "SELECT operator FROM task_origins") == [("aten::a",)] and "deep_nesting" in diagnostics(ours)


def test_nothing_is_written_without_a_framework(tmp_path):
    ours = planted_database(tmp_path / "bare.db", lambda out: launch(out, 1, 5))
    assert rows(ours, "SELECT * FROM span_origins") == rows(ours, "SELECT * FROM framework_times") == []


def test_the_queries_in_the_manual(tmp_path):
    ours = planted_database(tmp_path / "planted.db", training)
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "ascend-output.md").read_text(), re.DOTALL)
    assert [rows(ours, query)[0] for query in queries] == [
        ("c10d::allreduce_", 1, 500, 500),
        ("Linear", 1, 100, 30),
        ("aten::addmm", "op", 1, 70),
        ("aten::mm", 30),
    ]


@needs_corpus
def test_kineto_against_its_own_external_ids(tmp_path):
    """Kineto stamps each kernel with the id of the operator that launched it, which the calculator never sees."""
    traces = sorted(CORPUS.glob("kineto/tl-h100-bert/*.json.gz"))
    events = json.loads(gzip.decompress(traces[0].read_bytes()))["traceEvents"]
    operators = {e["args"]["External id"]: e["name"] for e in events if e.get("cat") == "cpu_op"}
    kernels = (event["args"] for event in events if event.get("cat") == "kernel")
    expected = {args["correlation"]: operators.get(args["External id"], "") for args in kernels}
    expected = {task: name for task, name in expected.items() if name.startswith("aten::")}
    ours = msprof_py.parse(copy_of(traces[0], tmp_path)).database
    found = dict(rows(ours, "SELECT task_id, operator FROM tasks JOIN task_origins USING (id)"))
    assert len(expected) > 50 and {task: found.get(task) for task in expected} == expected
