import json
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

import msprof_py
from msprof_py import ProfileError, UsageError
from msprof_py.exporters.tracing import spans
from tests.parsers.chrome.traces import BASE_NS, T0_NS, parsed

CHAIN = ["ProfilerStep#1", "net.py(3): forward", "nn.Module: Net_0", "aten::cat", "cudaLaunchKernel", "cat_kernel"]
SHAPE = json.dumps([[1000, 1000]] * 20, separators=(",", ":"))


@contextmanager
def receiver(*answers):
    """A server on loopback that gives these answers, and then accepts everything. Yields its URL and the requests."""
    requests, answers = [], iter(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            status, body = next(answers, (200, b""))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def decoded(data):
    request = ExportTraceServiceRequest.FromString(data)
    return [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(spans, "BATCH_SPANS", 4)


def test_otlp_over_http_keeps_tree_times_and_attributes(database, tmp_path):
    with receiver() as (url, requests):
        msprof_py.export(database, "otlp", tmp_path / "spans.pb", endpoint=url)
    assert [path for path, _ in requests] == ["/v1/traces"] * 2
    received = decoded(b"".join(body for _, body in requests))
    assert received == decoded((tmp_path / "spans.pb").read_bytes())
    assert [span.name for span in received] == CHAIN
    assert [span.parent_span_id for span in received] == [b"", *(span.span_id for span in received[:-1])]
    assert len({span.trace_id for span in received}) == 1
    operator = received[3]
    assert (operator.start_time_unix_nano, operator.end_time_unix_nano) == (T0_NS + 20_000, T0_NS + 70_004)
    facts = {item.key: item.value.string_value or item.value.int_value for item in operator.attributes}
    assert {"phase": "X", "process_id": 10, "thread_id": 11, "shape": SHAPE}.items() <= facts.items()


@pytest.mark.parametrize(
    ("level", "names"),
    [("model", CHAIN[0:3:2]), ("framework", CHAIN[:4]), ("library", CHAIN[:5]), ("hardware", CHAIN)],
)
def test_a_level_keeps_the_nearest_ancestor_as_parent(database, tmp_path, level, names):
    [path] = msprof_py.export(database, "otlp", tmp_path / "spans.json", level=level)
    found = [span for part in json.loads(path.read_text())["resourceSpans"] for span in part["scopeSpans"][0]["spans"]]
    assert [span["name"] for span in found] == names
    assert [span.get("parentSpanId") for span in found] == [None, *(span["spanId"] for span in found[:-1])]
    assert len(bytes.fromhex(found[0]["traceId"])) == 16


def test_zipkin_file_equals_what_is_sent_and_cuts_no_tag(database, tmp_path):
    with receiver() as (url, requests):
        [path] = msprof_py.export(database, "zipkin", tmp_path / "spans.json", endpoint=f"{url}/custom")
    found = json.loads(path.read_text())
    assert found == [span for where, body in requests if where == "/custom" for span in json.loads(body)]
    assert (found[3]["timestamp"], found[3]["duration"], found[3]["tags"]["shape"]) == (T0_NS // 1000 + 20, 50, SHAPE)


def test_layer_index_memory_and_phase_are_attributes(tmp_path):
    event = {"name": "mm", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU Functions", "tid": 0}
    figures = {"layer_sequence_index": 3, "allocated_memory": 64, "peak_memory": 128}
    instant = {"name": "mark", "cat": "glow", "ph": "I", "ts": 5, "pid": 0, "tid": 0}
    for events, expected in (([event | figures], figures), ([instant], {"phase": "I"})):
        [path] = msprof_py.export(parsed(tmp_path, events, start_time=BASE_NS), "zipkin", tmp_path / "spans.json")
        assert {key: str(value) for key, value in expected.items()}.items() <= json.loads(path.read_text())[0][
            "tags"
        ].items()


@pytest.mark.parametrize("format", ["otlp", "zipkin"])
@pytest.mark.parametrize("status", [400, 302])
def test_a_refused_batch_says_how_much_was_sent(database, format, status):
    expected = pytest.raises(ProfileError, match=f"sent 4 of 6 spans.*HTTP {status} too large")
    with receiver((200, b""), (status, b"too large")) as (url, requests), expected:
        msprof_py.export(database, format, endpoint=url)
    assert len(requests) == 2


@pytest.mark.parametrize("format", ["otlp", "zipkin"])
def test_a_web_page_is_no_receipt(database, format):
    with (
        receiver((200, b"\n<!doctype html><title>Jaeger UI")) as (url, _),
        pytest.raises(ProfileError, match=r"0 of 6.*web page"),
    ):
        msprof_py.export(database, format, endpoint=url)


def test_otlp_tries_again_when_the_collector_is_busy(database):
    with receiver((429, b"")) as (url, requests):
        msprof_py.export(database, "otlp", endpoint=url)
    assert [span.name for span in decoded(b"".join(body for _, body in requests[1:]))] == CHAIN


def test_the_resource_takes_attributes_from_the_environment(database, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=vision,service.name=nightly")
    [path] = msprof_py.export(database, "otlp", tmp_path / "spans.json")
    resource = json.loads(path.read_text())["resourceSpans"][0]["resource"]["attributes"]
    found = {item["key"]: next(iter(item["value"].values())) for item in resource}
    assert {"team": "vision", "service.name": "nightly", "rank": "2"}.items() <= found.items()


def test_spans_that_otlp_accepts_and_drops_are_an_error(database):
    answer = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "too old"})
    with receiver((200, answer.SerializeToString())) as (url, _), pytest.raises(ProfileError, match=r"3 of 6.*too old"):
        msprof_py.export(database, "otlp", endpoint=url)


@pytest.mark.parametrize("format", ["otlp", "zipkin"])
def test_a_closed_port_is_an_error(database, monkeypatch, format):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    with socket.socket() as ours, pytest.raises(ProfileError, match="sent 0 of 6 spans"):
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        msprof_py.export(database, format, endpoint=f"http://127.0.0.1:{ours.getsockname()[1]}")


def test_wrong_usage(database, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="--output or --endpoint"):
        msprof_py.export(database, "otlp")
    for endpoint in ("", "collector", "file:///spans", "http://:x"):
        with pytest.raises(UsageError, match="not an HTTP address"):
            msprof_py.export(database, "zipkin", endpoint=endpoint)
    with pytest.raises(UsageError, match="no level 'deep'"):
        msprof_py.export(database, "otlp", tmp_path / "out", level="deep")
    for name in [name for name in sys.modules if name.startswith("msprof_py.exporters.tracing")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(UsageError, match=r"\[tracing\]"):
        msprof_py.export(database, "otlp", tmp_path / "out")
