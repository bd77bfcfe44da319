"""Spans sent to a real Jaeger come back from its query API."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
import requests

from tests.support import rows, run

JAEGER = shutil.which("jaeger-all-in-one")
LISTENERS = (
    *("admin.http.", "collector.grpc-server.", "collector.http-server.", "collector.zipkin.", "http-server."),
    *("processor.jaeger-binary.server-", "processor.jaeger-compact.server-", "processor.zipkin-compact.server-"),
    *("query.grpc-server.", "query.http-server."),
)

pytestmark = pytest.mark.skipif(JAEGER is None, reason="jaeger-all-in-one is not on PATH")


def until(ask):
    for _ in range(600):
        with suppress(requests.ConnectionError):
            if answer := ask():
                return answer
        time.sleep(0.1)
    raise TimeoutError


@pytest.fixture
def jaeger():
    with ExitStack() as stack:
        free = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in LISTENERS}
        addresses = {name: f"127.0.0.1:{held.getsockname()[1]}" for name, held in free.items()}
    flags = [f"--{name}host-port={address}" for name, address in addresses.items()]
    flags.append(f"--reporter.grpc.host-port={addresses['collector.grpc-server.']}")
    # Jaeger traces its own queries, and would send those spans to the agent's default port.
    agent_port = addresses["processor.jaeger-compact.server-"].rpartition(":")[2]
    environment = {"JAEGER_DISABLED": "true", "JAEGER_AGENT_HOST": "127.0.0.1", "JAEGER_AGENT_PORT": agent_port}
    with subprocess.Popen([JAEGER, *flags], env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: requests.get(f"http://{addresses['admin.http.']}").ok)
            sockets = psutil.Process(server.pid).net_connections()
            assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
            yield f"http://{addresses['collector.zipkin.']}", f"http://{addresses['query.http-server.']}"
        finally:
            server.kill()


def test_jaeger_returns_the_tree_and_the_times(database, jaeger):
    collector, query = jaeger
    run("export", database, "--format", "zipkin", "--endpoint", collector)

    def arrived():
        traces = requests.get(f"{query}/api/traces", {"service": "msprof-py", "start": 1}).json()["data"]
        return [trace["spans"] for trace in traces or () if len(trace["spans"]) == 6]

    [spans] = until(arrived)
    names = {span["spanID"]: span["operationName"] for span in spans}
    parents = [next((names[link["spanID"]] for link in span["references"]), None) for span in spans]
    found = {
        (s["operationName"], parent, s["startTime"], s["duration"]) for s, parent in zip(spans, parents, strict=True)
    }
    sql = "SELECT c.name, p.name, c.start_ns / 1000, c.duration_ns / 1000 FROM {} c LEFT JOIN spans p ON p.id = c.{}"
    assert found == {*rows(database, sql.format("spans", "parent_id")), *rows(database, sql.format("tasks", "span_id"))}
