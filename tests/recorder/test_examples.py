"""The examples of docs/recorder.md do what the page says."""

import re
import shlex

import pytest

import msprof_py
from tests.support import ROOT, rows, run

PAGE = (ROOT / "docs/recorder.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(heading, language="python"):
    return re.search(rf"### {heading}\n.*?```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def execute(heading):
    exec(example(heading), variables := {})
    return variables


def test_a_training_loop():
    execute("A training loop")
    *_, table = [run(*shlex.split(line)[1:]).stdout for line in example("A training loop", "sh").splitlines()]
    assert re.search(r"forward\W+32, 128\W+3\b", table)


def test_sampled_serving():
    execute("Sampled serving")
    ((count, rate),) = rows(msprof_py.parse("serving"), "SELECT count(*), sample_rate FROM spans")
    assert 40 < count < 170 and rate == 0.01


def test_a_custom_observer():
    assert execute("A custom observer")["cpu_ns"]["sort"] > 0


def test_a_backend(model_file):
    execute("A backend")
    parents = "SELECT p.name FROM spans s JOIN spans p ON p.id = s.parent_id"
    assert rows(msprof_py.parse("inference"), parents) == [("run 1",)] * 2
