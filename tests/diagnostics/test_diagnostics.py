"""Every code that the source can emit is declared once, and no declared code is dead."""

import ast
from collections import Counter
from importlib import import_module
from pkgutil import iter_modules

from msprof_py import diagnostics
from tests.support import ROOT

SOURCES = [path for path in (ROOT / "msprof_py").rglob("*.py") if path.parent.name != "diagnostics"]
NODES = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def texts(node):
    """A literal, or either side of a choice between literals."""
    if isinstance(node, ast.IfExp):
        return [*texts(node.body), *texts(node.orelse)]
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def emitted():
    for call in (node for node in NODES if isinstance(node, ast.Call) and node.args):
        if getattr(call.func, "attr", None) in ("warn", "inform"):
            yield from texts(call.args[0])
        elif set(texts(call.args[0])) & {"warning", "info"} and len(call.args) > 2:
            yield from texts(call.args[1])


def test_codes_are_declared_once_and_used():
    modules = [import_module(f"{diagnostics.__name__}.{module.name}") for module in iter_modules(diagnostics.__path__)]
    declared = Counter(name for module in modules for name in module.CODES)
    assert [name for name, count in declared.items() if count > 1] == []
    assert len(set(emitted())) > 100 and sorted(set(emitted()) - set(declared)) == []
    assert sorted(set(declared) - {text for node in NODES for text in texts(node)}) == []
    assert all(code.meaning.endswith(".") and code.remedy.endswith(".") for code in diagnostics.catalogue().values())
