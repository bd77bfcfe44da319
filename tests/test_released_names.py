"""What the last release offered is still there. A name leaves released_names.json only with a line in the changelog."""

import inspect
import json
import re
from collections import ChainMap
from importlib import import_module

import pytest
import typer

import msprof_py
from msprof_py.cli import application
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.schema.history import HISTORY
from tests.support import ROOT

RELEASED = json.loads((ROOT / "tests/released_names.json").read_text())
FUNCTIONS = [name for name in [*msprof_py.__all__, "open"] if inspect.isfunction(getattr(msprof_py, name))]


@pytest.mark.parametrize(("name", "arguments"), RELEASED["functions"].items())
def test_functions_take_the_calls_that_they_took(name, arguments):
    """`*` marks a keyword-only argument, and `=` one with a default."""
    assert name in [*msprof_py.__all__, "open"]
    if name in FUNCTIONS:
        signature, old = inspect.signature(getattr(msprof_py, name)), arguments.split()
        positional = [argument.rstrip("=") for argument in old if not argument.startswith("*")]
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(*positional, **{argument.strip("*="): None for argument in old if argument.startswith("*")})
        signature.bind(*(argument for argument in old if not argument.endswith("=")))


def test_commands_and_their_flags():
    commands = typer.main.get_command(application()).commands
    for name, flags in RELEASED["commands"].items():
        assert set(flags.split()) <= {flag for option in commands[name].params for flag in option.opts}


def test_names_in_modules_and_classes():
    for module, names in RELEASED["modules"].items():
        assert set(names.split()) <= set(import_module(module).__all__)
    for record, names in RELEASED["members"].items():
        assert set(names.split()) <= set(dir(getattr(msprof_py, record)))


def properties(schema, records):
    """Of a record, through lists, mappings and alternatives."""
    if "$ref" in schema:
        return properties(records[schema["$ref"].rpartition("/")[2]], records)
    inner = [
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]
    found = [properties(each, records) for each in inner if isinstance(each, dict)]
    return ChainMap(schema.get("properties", {}), *found)


def test_json_keys():
    for path, keys in RELEASED["json"].items():
        command, *steps = path.split(".")
        schema = whole = json.loads((ROOT / f"schemas/{command}.schema.json").read_text())
        for step in steps:
            schema = properties(schema, whole["$defs"])[step]
        assert set(keys.split()) <= set(properties(schema, whole["$defs"])), path


@pytest.mark.parametrize("schema", [PROJECT, CLUSTER, HISTORY], ids=lambda schema: schema.name)
def test_tables_views_and_their_columns(schema):
    today = {(name, column) for name, column, *_ in schema.help_rows()}
    assert {
        (name, column) for name, columns in RELEASED["tables"][schema.name].items() for column in columns.split()
    } <= today


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_has_a_sentence(name):
    function = getattr(msprof_py, name)
    explained = re.findall(r"^ +\*?(\w+): \S", inspect.getdoc(function), re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= set(explained)
