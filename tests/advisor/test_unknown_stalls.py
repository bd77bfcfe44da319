"""A stall of a kind that no rule knows, put into real traces while the device is idle, must lead under its own name."""

import gzip
import json
import random
import string

import numpy as np
import pytest

import msprof_py
from tests.support import CAPTURES, CORPUS

pytestmark = pytest.mark.heavy

WORK = ("kernel", "gpu_memcpy", "gpu_memset")
TRACES = sorted(
    {path.parent.name: path for root in (CORPUS / "mended", CAPTURES) for path in root.glob("*/before.json.gz")}.items()
)


def idle_moments(events, mark):
    """Starts of host calls in this step at which all launched work has ended, and no launch or wait is under way."""
    launched = {e["args"]["correlation"]: e["ts"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")}
    busy = [
        (launched.get(e["args"]["correlation"], e["ts"]), e["ts"] + e["dur"]) for e in events if e.get("cat") in WORK
    ]
    busy += [(e["ts"], e["ts"] + e["dur"]) for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]
    busy += [(e["ts"], e["ts"] + e["dur"]) for e in events if "DataLoader" in e.get("name", "") and "dur" in e]
    start, end = np.array(busy).T
    calls = (e for e in events if e.get("cat") == "cpu_op" and e["tid"] == mark["tid"])
    times = sorted(e["ts"] - 0.01 for e in calls if mark["ts"] < e["ts"] < mark["ts"] + mark["dur"])
    return [time for time in times if not ((start <= time) & (time < end)).any()]


def with_stall(events, at, length, stall):
    for event in events:
        if "ts" in event and event["ts"] > at:
            event["ts"] += length
        elif "dur" in event and event["ts"] + event["dur"] > at:
            event["dur"] += length
    events.append(stall | {"ph": "X", "ts": at, "dur": length, "args": {}})


@pytest.mark.parametrize("is_rare", [False, True])
@pytest.mark.parametrize(("case", "path"), TRACES, ids=[case for case, _ in TRACES])
def test_the_stall_leads_with_its_name_and_its_cost(tmp_path, case, path, is_rare):
    chance = random.Random(f"{case}{is_rare}")
    trace = json.loads(gzip.decompress(path.read_bytes()))
    events = trace["traceEvents"]
    marks = [e for e in events if e.get("name", "").startswith("ProfilerStep") and e["cat"] == "user_annotation"]
    moments = [idle_moments(events, mark) for mark in marks]
    if not all(moments[1:]):
        pytest.skip("this program's device is never idle")
    word = "".join(chance.choices(string.ascii_lowercase, k=9))
    name, category = chance.choice(
        [(word, "user_annotation"), (f"mine::{word}", "cpu_op"), (f"{word}.py(7): run", "python_function")]
    )
    step_us, place = float(np.median([mark["dur"] for mark in marks])), chance.random()
    mean_us = step_us * chance.uniform(1.1, 3)
    hit = [chance.choice(moments[1:])] if is_rare else [own for own in moments if own]
    length = mean_us * (len(marks) if is_rare else 1)
    for at in sorted((own[int(place * len(own))] for own in hit), reverse=True):
        with_stall(events, at, length, {"name": name, "cat": category, "pid": marks[0]["pid"], "tid": marks[0]["tid"]})
    (tmp_path / "trace.json").write_text(json.dumps(trace))

    first = msprof_py.advise(tmp_path / "trace.json").findings[0]
    assert word in first.text and "graph" not in first.remedy
    assert first.saving_ns == pytest.approx(1000 * mean_us, abs=100 * (step_us + mean_us))
    assert bool(first.mean_step_ns) == is_rare
