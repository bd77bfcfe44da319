"""Every command on the databases that the first release wrote."""

import gzip

import pytest
from typer.testing import CliRunner

from msprof_py.cli import application
from tests.support import ROOT

pytestmark = pytest.mark.heavy

STORED = ROOT / "tests/store/version1"
COMMANDS = [
    ("summary", "A step takes"),
    ("summary --steps 2- --json", '"findings"'),
    ("advise", "a step takes"),
    ("critical-path --json", '"path"'),
    ("whatif --scale MatMul=0.5 --json", '"predicted_step_ns"'),
    ("efficiency", "MatMul"),
    ("diff {target}", "step"),
    ("report --output {out}/page.html", "Wrote"),
    ("export --format timeline --output {out}/timeline.json", "Wrote"),
    ("export --format csv --output {out}/csv", "op_summary.csv"),
    ("export --format msprof-db --output {out}", "Wrote"),
    ("export --format communication --output {out}/json", "communication.json"),
    ("export --format zipkin --ranks 0 --output {out}/spans.json", "Wrote"),
]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version1")
    for packed in STORED.rglob("*.gz"):
        database = folder / packed.relative_to(STORED).with_suffix("")
        database.parent.mkdir(exist_ok=True)
        database.write_bytes(gzip.decompress(packed.read_bytes()))
    return folder


@pytest.mark.parametrize("pattern", ["PROF_000001*", "cluster.db"])
@pytest.mark.parametrize(("command", "shown"), COMMANDS)
def test_it_answers_and_leaves_the_databases_alone(job, tmp_path, pattern, command, shown):
    [target], before = job.glob(pattern), {path: path.read_bytes() for path in job.rglob("*.db")}
    name, *options = command.format(target=target, out=tmp_path).split()
    done = CliRunner().invoke(application(), [name, str(target), *options], catch_exceptions=False)
    assert done.exit_code == 0 and shown in done.stdout
    assert {path: path.read_bytes() for path in job.rglob("*.db")} == before


def test_a_query_reaches_new_columns_and_the_ranks(job):
    sql = "SELECT count(DISTINCT rank_id), min(index_id) FROM tasks"
    assert CliRunner().invoke(application(), ["query", str(job), sql, "--csv"]).stdout.splitlines()[1] == "2,1"
