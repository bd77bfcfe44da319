"""The README and the general pages of the manual say what the product does."""

import re
import subprocess
import sys

import pytest
import typer

import msprof_py
from msprof_py.cli import application
from msprof_py.vocabulary.kernel_names import COMMUNICATION_KERNELS
from tests.manual.pages import PAGES, blocks, page
from tests.support import ROOT, plant_ops, plant_steps, plant_tasks, planted_database, rows


def test_every_command_option_and_function_is_documented():
    shared = page("docs/cli.md").partition("\n## ")[0]
    for name, command in typer.main.get_command(application()).commands.items():
        [section] = re.findall(rf"\n## [^\n]*\b{name}\b.*?(?=\n## )", page("docs/cli.md"), re.DOTALL)
        assert [
            option.opts[0]
            for option in command.params
            if option.opts[0].startswith("--") and option.opts[0] not in shared + section
        ] == []
    assert all(name in page("docs/cli.md") and callable(getattr(msprof_py, name)) for name in msprof_py.__all__)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page(name)):
        path = (ROOT / name).parent / target if target else ROOT / name
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
    assert name == "README.md" or name in page("README.md")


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
    program = "".join(blocks("docs/architecture.md", "python")[2:]) + wiring
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert rows(tmp_path / "a.kernels.msprof-py.db", "SELECT * FROM stream_times") == [(0, 15)]


@pytest.mark.heavy
def test_the_example_rule_needs_only_its_own_file(training, training_database, tmp_path):
    (tmp_path / "zeroing.py").write_text(blocks("docs/architecture.md", "python")[1])
    program = f"""
import msprof_py, msprof_py.advisor.rules
from typer.testing import CliRunner
from msprof_py.cli import application
msprof_py.advisor.rules.__path__.append({str(tmp_path)!r})
database = {str(training_database)!r}
[finding] = [finding for finding in msprof_py.advise(database).findings if finding.code == "needless_zeroing"]
assert finding.saving_ns > 0
for command in (["advise"], ["advise", "--json"], ["summary"], ["summary", "--json"]):
    assert "needless_zeroing" in CliRunner().invoke(application(), [*command, database]).stdout, command
assert "needless_zeroing" in msprof_py.report(database, "report.html").read_text(encoding="utf-8")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.heavy
def test_the_example_analysis_needs_only_its_own_file(training_database, tmp_path):
    (tmp_path / "longest.py").write_text(blocks("docs/architecture.md", "python")[0])
    [(longest_ns,)] = rows(training_database, "SELECT max(period_ns) FROM steps")
    program = f"""
import msprof_py, msprof_py.analyses
msprof_py.analyses.__path__.append({str(tmp_path)!r})
from typer.testing import CliRunner
from msprof_py.agents.tools import all_tools
from msprof_py.cli import application
database = {str(training_database)!r}
assert msprof_py.longest(database).jobs[0].longest_ns == {longest_ns}
assert "The longest step" in CliRunner().invoke(application(), ["longest", database]).stdout
assert "The longest step" in msprof_py.report(database, "report.html").read_text(encoding="utf-8")
assert "longest" in all_tools()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_libraries_whose_kernels_are_communication_are_named():
    text = " ".join(page("docs/traces.md").split())
    assert [library for library in COMMUNICATION_KERNELS if library not in text] == []
