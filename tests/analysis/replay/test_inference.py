"""Waits that are inferred with the `cuda_sync` events hidden, scored against what those events say."""

import gzip
import json

import pytest

from msprof_py import results
from msprof_py.analysis.replay import Replay
from msprof_py.analysis.replay.rank_model import Edge
from tests.support import CAPTURES, CORPUS, needs_corpus

WORK = ("kernel", "gpu_memcpy", "gpu_memset")


def stated_waits(events):
    """From the JSON alone: pairs of the awaited task and the waiting task or host call, by their correlation ids."""
    called = {e["args"]["correlation"]: e["ts"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")}
    tasks = [e["args"] for e in events if e.get("cat") in WORK]
    launches = sorted(
        (called[t["correlation"]], t["stream"], t["correlation"]) for t in tasks if t["correlation"] in called
    )

    def last_before(time, stream):
        return [task for at, own, task in launches if own == stream and at < time][-1:]

    # A query does not wait, and what the host does after the last step is not replayed.
    queries = {e["args"]["correlation"] for e in events if e.get("name") == "cudaEventQuery"}
    marks = [e for e in events if e.get("name", "").startswith("ProfilerStep")]
    end = max(e["ts"] + e["dur"] for e in marks or events if marks or e.get("cat") in WORK)
    pairs = set()
    for sync in (e for e in events if e.get("cat") == "cuda_sync" and e["ts"] < end):
        if sync["args"]["correlation"] in queries:
            continue
        args, at = sync["args"], called[sync["args"]["correlation"]]
        waiters = [args["correlation"]]
        awaited = last_before(called.get(args.get("wait_on_cuda_event_record_corr_id"), 0), args.get("wait_on_stream"))
        if sync["name"] == "Stream Wait Event":
            waiters = [task for time, own, task in launches if own == args["stream"] and time > at][:1]
            if args["wait_on_stream"] == args["stream"]:
                continue
        elif sync["name"] == "Stream Sync":
            awaited = last_before(at, args["stream"])
        elif sync["name"] == "Context Sync":
            awaited = [task for stream in {own for _, own, _ in launches} for task in last_before(at, stream)]
        pairs |= {(first, second) for first in awaited for second in waiters}
    return pairs


def modelled_waits(events, path):
    """The same pairs from the model."""
    path.write_text(json.dumps({"traceEvents": events}))
    with results.open(path) as result:
        replay, rank = Replay.of(result.jobs[0]), result.ranks[0]
        correlation = {row["id"]: row["task_id"] for row in rank.query("SELECT id, task_id FROM tasks")}
    calls = {round(e["ts"] * 1000): e["args"]["correlation"] for e in events if e.get("cat") == "cuda_runtime"}
    tasks, edges = replay.tasks, replay._model.edges
    ended = {moment: correlation[task] for moment, task in zip(tasks.ended, tasks.id, strict=True)}
    streams = {(ended[e.source], correlation[tasks.id[e.task]]) for e in edges.take(edges.kind == Edge.EVENT).rows()}
    host = {(ended[e.source], e.span) for e in edges.take(edges.kind == Edge.SYNC).rows() if e.span >= 0}
    nearest = {span: calls[min(calls, key=lambda at: abs(at - replay.spans.start_ns[span]))] for _, span in host}
    return streams, {(task, nearest[span]) for task, span in host}


def events_of(path):
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return events, [event for event in events if event.get("cat") != "cuda_sync"]


@needs_corpus
@pytest.mark.parametrize(
    ("trace", "stated", "missed_when_hidden", "most_extra"),
    [
        ("critical-path/alexnet.json.gz", 29, 0, 1),
        ("critical-path/cuda_event_sync.json.gz", 3, 0, 0),
        # Its wait is for an old event, did not block, and has two streams to choose from.
        ("kineto/hta-event-sync/*", 4, 1, 1),
    ],
)
def test_the_stated_waits_are_found(tmp_path, trace, stated, missed_when_hidden, most_extra):
    events, hidden = events_of(min(CORPUS.glob(trace)))
    truth = stated_waits(events)
    assert len(truth) == stated
    for name, given, missed in (("stated", events, 0), ("hidden", hidden, missed_when_hidden)):
        of_streams, of_host = modelled_waits(given, tmp_path / f"{name}.json")
        assert len(truth - of_streams - of_host) == missed
        assert len(of_streams - truth) <= most_extra


def test_every_fork_and_join_is_found_whether_or_not_it_blocked(tmp_path):
    events, hidden = events_of(CAPTURES / "branches" / "before-with-syncs.json.gz")
    # The program forks before each lookup, and joins before the addition that follows it.
    tasks = sorted((e["args"]["correlation"], e["name"], e["args"]["stream"]) for e in events if e.get("cat") in WORK)
    lookups = [row for row, (_, name, _) in enumerate(tasks) if name == "lookup_kernel"]
    forks = {(tasks[row - 1][0], tasks[row][0]) for row in lookups[1:]}
    joins = {(tasks[row][0], tasks[row + 2][0]) for row in lookups}
    assert len(forks | joins) == 35
    for name, given in (("stated", events), ("hidden", hidden)):
        of_streams, of_host = modelled_waits(given, tmp_path / f"{name}.json")
        assert of_streams == forks | joins
        assert stated_waits(events) <= of_host
