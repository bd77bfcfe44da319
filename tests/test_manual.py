"""The README and the general pages of the manual say what the product does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import msprof_py
from msprof_py.cli import app
from msprof_py.synthetic.training import TrainingJob
from tests.support import ROOT, copy_of, plant_ops, plant_steps, plant_tasks, planted_database, rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def workplace(training, tmp_path):
    copy_of(training.folder, tmp_path).rename(tmp_path / "PROF_xxx")
    TrainingJob(ranks=2, steps=2, kernels_per_step=10).write(tmp_path / "dumps")
    return tmp_path


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the sqlite3 shell is not installed")
@pytest.mark.parametrize(("name", "shown"), [("README.md", "exposed_ms"), ("docs/cli.md", "op_summary.csv")])
def test_the_commands_run(workplace, name, shown):
    script = "".join(blocks(name, "sh")).replace("pip install .", "")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=workplace, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and shown in done.stdout


def test_the_python_example_runs(workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    names = {}
    exec(*blocks("docs/cli.md", "python"), names)
    assert len(names["slowest"]) == 3 and (workplace / "tables/op_summary.csv").exists()


def test_every_command_option_and_function_is_documented():
    shared = page("docs/cli.md").partition("\n## ")[0]
    for name, command in typer.main.get_command(app).commands.items():
        [section] = re.findall(rf"\n## [^\n]*\b{name}\b.*?(?=\n## )", page("docs/cli.md"), re.DOTALL)
        assert [
            option.opts[0]
            for option in command.params
            if option.opts[0].startswith("--") and option.opts[0] not in shared + section
        ] == []
    assert all(name in page("docs/cli.md") and callable(getattr(msprof_py, name)) for name in msprof_py.__all__)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
    assert path.name == "README.md" or f"docs/{path.name}" in page("README.md")


def test_the_worked_example_has_the_right_figures(tmp_path):
    work = re.findall(r"^\| (\w+)(?: \d)? \| (\d+) \| (\d+) \|$", page("docs/figures.md"), re.MULTILINE)

    def of(kind):
        return [(int(start), int(end)) for name, start, end in work if name == kind]

    def plant(out):
        plant_tasks(out, "compute", of("Kernel"))
        plant_tasks(out, "memory", of("Copy"))
        plant_ops(out, of("Collective"))
        plant_steps(out, of("Step"))

    database = planted_database(tmp_path / "a.db", plant)
    figures = re.findall(r"^\| `(\w+)` \|.*\| (\d+) \| (\d+) \| (\d+) \|$", page("docs/figures.md"), re.MULTILINE)
    assert len(figures) == 8
    for name, *stated in figures:
        found = rows(database, f"SELECT {name} FROM run_breakdown UNION ALL SELECT {name} FROM step_breakdown")
        assert found == [(int(value),) for value in stated], name
    assert rows(database, "SELECT index_id, overlap_time FROM HcclOperatorOverlap") == [(1, 40)]


def test_the_example_parser_and_calculator_work_together(tmp_path):
    (tmp_path / "a.kernels").write_text("0 10\n30 20\n40 45\n")
    wiring = """
from msprof_py.pipeline import sources
sources.SOURCES += (SOURCE,)
sources.COMMON_CALCULATORS += (StreamTimes,)
import msprof_py
msprof_py.parse("a.kernels")
"""
    program = "".join(blocks("docs/architecture.md", "python")[1:]) + wiring
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert rows(tmp_path / "a.kernels.msprof-py.db", "SELECT * FROM stream_times") == [(0, 15)]


def test_the_example_rule_needs_only_its_own_file(training, training_database, tmp_path):
    (tmp_path / "zeroing.py").write_text(blocks("docs/architecture.md", "python")[0])
    program = f"""
import msprof_py, msprof_py.advisor.rules
from typer.testing import CliRunner
from msprof_py.cli import app
msprof_py.advisor.rules.__path__.append({str(tmp_path)!r})
database = {str(training_database)!r}
[finding] = [finding for finding in msprof_py.advise(database).findings if finding.code == "needless_zeroing"]
assert finding.saving_ns > 0
for command in (["advise"], ["advise", "--json"], ["summary"], ["summary", "--json"]):
    assert "needless_zeroing" in CliRunner().invoke(app, [*command, database]).stdout, command
assert "needless_zeroing" in msprof_py.report(database, "report.html").read_text(encoding="utf-8")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
