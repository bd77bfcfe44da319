import json

import msprof_py
from tests.made_up.kineto import STEPS, write_kineto_trace
from tests.support import rows


def test_the_trace_is_valid_json_and_parses_to_what_was_planted(tmp_path):
    trace = tmp_path / "trace.json"
    planted = write_kineto_trace(trace, 5)
    assert 5e6 <= trace.stat().st_size < 5.01e6
    events = json.loads(trace.read_bytes())["traceEvents"]
    database = msprof_py.parse(trace, workers=2).database
    sql = "SELECT (SELECT count(*) FROM steps), compute_ns, communication_ns, overlap_ns FROM run_breakdown"
    assert rows(database, sql) == [(STEPS, *planted)]
    kept = rows(database, "SELECT (SELECT count(*) FROM spans) + count(span_id) FROM tasks")
    assert kept == [(sum(event["ph"] == "X" for event in events),)]
