"""What scripts and people at a terminal get when there is an error, or too much to show."""

import json
import sys

import pytest
from typer.testing import CliRunner

from msprof_py.cli import application, query
from tests.support import run


@pytest.mark.parametrize(
    ("words", "code", "file", "cause"),
    [
        (["summary", "gone", "--json"], "not_a_profile", "gone", "o such"),
        (["query", "gone", "SELECT 1", "--format=json"], "not_a_profile", "gone", "o such"),
        (["advise", "--json"], "usage", None, "Missing argument"),
    ],
)
def test_under_json_an_error_is_json(tmp_path, words, code, file, cause):
    error = json.loads(run(*words, status=2, cwd=tmp_path).stdout)["error"]
    assert (error["code"], error["file"], error["exit_status"]) == (code, file, 2) and cause in error["cause"]


def test_query_stops_at_a_terminal_and_not_in_a_pipe(training_database, monkeypatch, capsys):
    sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500) SELECT i FROM n"
    assert CliRunner().invoke(application(), ["query", str(training_database), sql]).stdout.count("\n") == 501
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    query.command(str(training_database), sql)
    shown = capsys.readouterr()
    assert shown.out.count("\n") == 201 and "first 200 rows" in shown.err
