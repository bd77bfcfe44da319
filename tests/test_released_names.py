"""What the first release offered is still there. released_names.json was written from it, and is never regenerated."""

import inspect
import json
import re
import runpy

import pytest
import typer

import msprof_py
from msprof_py import recorder
from msprof_py.cli import app
from tests.support import ROOT

RELEASED = json.loads((ROOT / "tests/released_names.json").read_text())
FUNCTIONS = [name for name in [*msprof_py.__all__, "open"] if inspect.isfunction(getattr(msprof_py, name))]


@pytest.mark.parametrize(("name", "arguments"), RELEASED["functions"].items())
def test_functions_take_the_calls_that_they_took(name, arguments):
    """`*` marks a keyword-only argument, and `=` one with a default."""
    assert name in msprof_py.__all__
    if name in FUNCTIONS:
        signature, old = inspect.signature(getattr(msprof_py, name)), arguments.split()
        positional = [argument.rstrip("=") for argument in old if not argument.startswith("*")]
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(*positional, **{argument.strip("*="): None for argument in old if argument.startswith("*")})
        signature.bind(*(argument for argument in old if not argument.endswith("=")))


def test_commands_flags_and_the_recorder():
    commands = typer.main.get_command(app).commands
    for name, flags in RELEASED["commands"].items():
        assert set(flags.split()) <= {flag for option in commands[name].params for flag in option.opts}
    assert set(RELEASED["recorder"].split()) <= set(recorder.__all__)


def test_json_keys():
    generated = runpy.run_path(str(ROOT / "scripts/generate_reference.py"))["generated_files"]()
    for command, records in RELEASED["json"].items():
        today = json.loads(generated[f"schemas/{command}.schema.json"])["$defs"]
        for record, keys in records.items():
            assert set(keys.split()) <= set(today[record]["properties"]), record


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_has_a_sentence(name):
    function = getattr(msprof_py, name)
    explained = re.findall(r"^ +\*?(\w+): \S", inspect.getdoc(function), re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= set(explained)
