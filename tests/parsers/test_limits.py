"""Input past a stated limit is refused within a cap on memory and CPU time that reading it all would break."""

import gzip
import os
import resource

import pytest

from tests.support import diagnostics, run

pytestmark = pytest.mark.heavy

GIGABYTE = 2**30
EVENT = b'{"ph":"X","cat":"cpu_op","name":"aten::mm","pid":1,"tid":1,"ts":5,"dur":1}'
TRACE_HEAD = b'{"traceEvents":[' + EVENT + b","
LOG_HEAD = b"onednn_verbose,primitive,exec,cpu,matmul,jit,undef,,,,2x2:2x2,0.1\n"


def parse_under_caps(project, status):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (GIGABYTE, GIGABYTE))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    complaints = run("parse", "--project", project, "--workers", 1, status=status, preexec_fn=cap).stderr
    assert "out of memory" not in complaints
    return complaints


@pytest.mark.parametrize(
    ("head", "filler", "cause"),
    [
        (TRACE_HEAD + b'{"name":"', b"a", "16 MiB"),
        (TRACE_HEAD, EVENT + b" " * 100_000 + b",", "500 times"),
        (LOG_HEAD + b"onednn_verbose,primitive,exec,", b"x", "1 MiB"),
        (LOG_HEAD, b"\n" + b"x" * 10_000, "500 times"),
    ],
    ids=["one event", "trace expansion", "one line", "log expansion"],
)
def test_gigabytes_behind_gzip(tmp_path, head, filler, cause):
    member = gzip.compress(filler * (2**24 // len(filler)))
    (tmp_path / "big.gz").write_bytes(gzip.compress(head) + member * 500)
    assert cause in parse_under_caps(tmp_path / "big.gz", 1)


def test_deep_nesting(tmp_path):
    nested = b"[" * 10**6 + b"]" * 10**6
    (tmp_path / "deep.json").write_bytes(TRACE_HEAD + EVENT[:-1] + b',"args":{"a":' + nested + b"}}]}")
    assert "nest" in parse_under_caps(tmp_path / "deep.json", 1).rpartition("deep.json")[2]


@pytest.mark.parametrize(("pattern", "cause"), [("host/info.json", "16 MiB"), ("host/data/*hash_dic*_0", "512 MiB")])
def test_huge_text_in_a_dump(dump, pattern, cause):
    [path] = dump.glob(pattern)
    os.truncate(path, 8 * GIGABYTE)
    complaints = parse_under_caps(dump, 1)
    assert str(path) in complaints and cause in complaints


@pytest.mark.parametrize("name", ["tensor_info", "context_id_info"])
def test_a_count_inside_a_record(dump, name):
    with min(dump.glob(f"host/data/*{name}.slice_0")).open("r+b") as file:
        file.seek(32)
        file.write(b"\xff" * 4)
    parse_under_caps(dump, 0)
    assert diagnostics(dump / "msprof-py.db")["bad_record"] == 1
