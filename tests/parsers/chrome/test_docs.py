import re
import shlex

from typer.testing import CliRunner

from msprof_py.cli import app
from msprof_py.kernel_names import COMMUNICATION_KERNELS
from msprof_py.synthetic.kineto import write_kineto_trace
from tests.parsers.chrome.traces import kineto, parsed, served
from tests.support import ROOT, rows

PAGES = "".join((ROOT / "docs" / name).read_text() for name in ("traces.md", "tracing.md"))


def blocks(language, text=PAGES):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kineto_trace(tmp_path / "trace.json", 0.1)
    for line in "".join(blocks("sh")).splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    collectives, primitives = blocks("sql")
    assert rows("trace.json.msprof-py.db", collectives)[0][:2] == ("allreduce", 2)
    log = parsed(tmp_path, "dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_f32,,,2x2:2x2,1\n", "log")
    assert rows(log, primitives) == [("matmul", "gemm:jit", "undef", 1, 10**6)]


def test_the_communication_rules_are_shown_as_they_are():
    for library, pattern in COMMUNICATION_KERNELS.items():
        assert f"| {library} | `{pattern}` |" in PAGES.replace(r"\|", "|")


def test_the_serving_guide_is_true(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "serving.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profile").mkdir()
    database = parsed(tmp_path / "profile", kineto(served(), distributedInfo={"rank": 0}))
    assert rows(database, blocks("sql", page)[0])[0] == ("decode", 4, 3, 5.0)
    printed = ""
    for line in "".join(blocks("sh", page)).splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed += result.output
    assert blocks("text", page)[0] in printed
