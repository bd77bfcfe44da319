"""Every shell command of the manual runs. The recorder's are run with its examples, and the crontab line with
`trend`."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest
from typer.testing import CliRunner

import msprof_py
from msprof_py.cli import application
from tests.made_up.hybrid import HybridJob
from tests.made_up.kineto import write_kineto_trace
from tests.manual.pages import PAGES, blocks
from tests.parsers.chrome.traces import kineto, parsed, served
from tests.support import CAPTURES, COMMAND, CORPUS, copy_of, needs_corpus, rows

pytestmark = pytest.mark.heavy
SET_UP = ("pip install .", "scripts/test")  # what the tests themselves are installed and run by
OWN_INPUTS = ("docs/recorder.md", "docs/guides/kernel.md")


@pytest.fixture(scope="module")
def inputs(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    copy_of(training.folder, folder).rename(folder / "PROF_xxx")
    HybridJob(1, 2, 2, layers=1, slow_ranks=[3]).write(folder / "dumps")
    write_kineto_trace(folder / "trace.json", 0.1)
    (folder / "profile").mkdir()
    parsed(folder / "profile", kineto(served(), distributedInfo={"rank": 0})).unlink()
    for name, side in {"before": "before", "after": "after", "gpu": "before"}.items():
        (folder / name).mkdir()
        copy_of(CAPTURES / f"loader/{side}.json.gz", folder / name)
    shutil.copytree(folder / "PROF_xxx", folder / "npu")
    return folder


@pytest.fixture
def workplace(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


def run_page(name):
    printed = ""
    for block in blocks(name, "sh"):
        for command in block.replace("\\\n", "").replace("\n   ", " ").splitlines():
            if (words := shlex.split(command, comments=True)) and not command.startswith(SET_UP):
                printed += run_command(words)
    return printed


def run_command(words):
    if words[0] == "sqlite3":
        return (
            subprocess.run(words, check=True, capture_output=True, text=True).stdout if shutil.which("sqlite3") else ""
        )
    assert words[0] == "msprof-py"
    if words[1] == "view":
        with subprocess.Popen([*COMMAND, *words[1:], "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            try:
                with urlopen(server.stdout.readline().strip()) as answer:
                    return answer.read().decode()
            finally:
                server.terminate()
    result = CliRunner().invoke(
        application(), words[1 : words.index(">") if ">" in words else None], catch_exceptions=False
    )
    assert result.exit_code == 0, (words, result.output)
    return result.stdout


def assert_shown(name, printed, block=0):
    assert " ".join(blocks(name, "text")[block].split()) in " ".join(printed.split())


@pytest.mark.parametrize(
    "name", [name for name in PAGES if blocks(name, "sh") and name not in (*OWN_INPUTS, "README.zh-CN.md")]
)
def test_the_commands_run(workplace, name):
    printed = run_page(name)
    assert printed
    if name == "docs/guides/serving.md":
        assert_shown(name, printed, 1)
    if name == "docs/guides/slow-step.md":
        assert_shown(name, printed, 1)
        assert blocks(name, "text")[0].splitlines()[0] in printed


def test_the_chinese_readme_has_the_same_commands():
    english, chinese = (
        shlex.split("".join(blocks(name, "sh")), comments=True) for name in ("README.md", "README.zh-CN.md")
    )
    assert english == chinese


@needs_corpus
def test_the_kernel_guide_follows_the_real_rounds(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_of(CORPUS / "kernels/msprof-op", tmp_path))
    printed = run_page("docs/guides/kernel.md")
    assert all(line in printed for line in blocks("docs/guides/kernel.md", "text")[1].splitlines())


def test_the_queries_on_ranks(workplace):
    queries = [*blocks("docs/guides/slow-rank.md", "sql"), *blocks("docs/batch.md", "sql")]
    stragglers, collectives, links, receiving = (msprof_py.query("dumps", sql) for sql in queries)
    assert (stragglers[0]["rank_id"], stragglers[0]["cause"], len(receiving)) == (3, "kernels", 4)
    assert any(row["bus_gbps"] for row in collectives) and not any(link["slow"] for link in links)


def test_the_queries_on_traces(workplace, tmp_path):
    collectives, primitives = blocks("docs/traces.md", "sql")
    assert rows(msprof_py.parse("trace.json"), collectives)[0][:2] == ("allreduce", 2)
    log = parsed(tmp_path, "dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_f32,,,2x2:2x2,1\n", "log")
    assert rows(log, primitives) == [("matmul", "gemm:jit", "undef", 1, 10**6)]
    [phases] = blocks("docs/guides/serving.md", "sql")
    assert tuple(msprof_py.query("profile", phases)[0].values()) == ("decode", 4, 3, 5.0)


def test_the_python_example_runs(workplace):
    names = {}
    exec(*blocks("docs/cli.md", "python"), names)
    assert len(names["slowest"]) == 3 and Path("tables/op_summary.csv").exists()


def test_the_agents_configuration_names_the_command():
    [server] = json.loads(*blocks("docs/cli.md", "json"))["mcpServers"].values()
    assert "Model Context" in run_command([server["command"], *server["args"], "--help"])
