"""Small traces with planted values."""

import json

import msprof_py

BASE_NS = 1_700_000_000_000_000_000
T0_US = 5_000_000_000
T0_NS = BASE_NS + T0_US * 1000


def host(name, ts, dur, cat="cpu_op", tid=11, args=None):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 10,
        "tid": tid,
        "ts": T0_US + ts,
        "dur": dur,
        "args": args or {},
    }


def launch(ts, correlation, tid=11):
    return host("cudaLaunchKernel", ts, 2, "cuda_runtime", tid, {"correlation": correlation})


def kernel(name, ts, dur, correlation=0, stream=7, cat="kernel", args=None):
    args = {"device": 1, "stream": stream, "correlation": correlation} | (args or {})
    return host(name, ts, dur, cat, stream, args) | {"pid": 1}


def kineto(events, **header):
    return {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, **header, "traceEvents": events}


def parsed(folder, content, name="trace.json", **options):
    """The database of a file with these bytes, this text or this JSON."""
    content = json.dumps(content, indent=1) if isinstance(content, dict | list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return msprof_py.parse(folder / name, force=True, **options).database


def served():
    """A prefill of 20 ms; after a second with no requests, another; then three decodes of 5 ms from a graph."""
    events, ts = [], 0
    for step, name in enumerate(["step[EXTEND bs=2 toks=4000]"] * 2 + ["step[DECODE bs=4]"] * 3):
        ts, length = ts + 10**6 * (step == 1), 20_000 if step < 2 else 5000
        call = launch(ts + 1, step) | ({"name": "cudaGraphLaunch"} if step >= 2 else {})
        events += [host(name, ts, length, "user_annotation"), call, kernel("k", ts + 10, length // 2, step)]
        ts += length
    return events
