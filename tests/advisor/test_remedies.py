"""A remedy that names a function, a flag or a variable says where that was checked, and none is known to raise."""

import re
from importlib import import_module
from pkgutil import iter_modules

from msprof_py.advisor import remedies
from msprof_py.advisor.remedies import Remedy

NAMES_SOMETHING = re.compile(r"(?<!`)\b\w+\.\w+[.(]|(?<![\w`] )--[a-z]|\b[A-Z]+_[A-Z_]+\b|\w=True")


def wordings():
    modules = [import_module(f"{remedies.__name__}.{each.name}") for each in iter_modules(remedies.__path__)]
    values = [value for module in modules for value in vars(module).values()]
    values += [each for value in values if isinstance(value, dict) for each in value.values()]
    found = [value for value in values if isinstance(value, Remedy)]
    return [(remedy, remedy.on(platform)) for remedy in found for platform in ("ascend", "cuda", "rocm", "other")]


def test_what_can_be_pasted_has_a_source():
    assert len(wordings()) > 200
    assert {text for remedy, text in wordings() if NAMES_SOMETHING.search(text) and not remedy.source} == set()


def test_nothing_is_advised_that_raises():
    for _, text in wordings():
        assert "NpuFused" not in text and "TASK_QUEUE_ENABLE=2" not in text
        assert "max_split_size_mb" in text or "PYTORCH_NPU_ALLOC_CONF" not in text
        assert "with_stack=True" in text or "record_python_gc_info" not in text
