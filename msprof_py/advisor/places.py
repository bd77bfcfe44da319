"""Where in the user's code something happens: the operator, the module and the line."""

import re
import sys
from functools import cache

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.analysis.replay.columns import enclosing, named
from msprof_py.arrays import NULL, Array, Frame, Mask, encode, pick
from msprof_py.units import shortened

_FRAME = re.compile(r"(?P<file>.+\.py)\((?P<line>\d+)\): (?P<function>.*)")
_LIBRARIES = {"torch", "torch_npu", "mindspore", "numpy", "triton", "apex", *sys.stdlib_module_names}
_MOSTLY = 0.3
"""A place is named only if it has this share of what is asked about."""


def place_of(case: Case, spans: Mask, weights: Array | None = None) -> str | None:
    """Where most of these host spans lie, by `weights` (a column of the spans) or else by their time."""
    every = case.replay.spans
    return _place(case, np.flatnonzero(spans), (every.end_ns - every.start_ns if weights is None else weights)[spans])


def place_of_tasks(case: Case, tasks: Mask) -> str | None:
    """Where most of the time of these tasks was launched."""
    every = case.replay.tasks
    tasks = tasks & (every.span != NULL)
    return _place(case, every.span[tasks], every.work_ns[tasks])


def _place(case: Case, rows: Array, weights: Array) -> str | None:
    if not len(rows):
        return None
    spans, parts = case.replay.spans, []
    for role, found in _owners(case).items():
        names = pick(spans.name, found[rows], None)
        if role == "module":  # Block_0 and Block_7 are one place in the code
            names = np.array([name and re.sub(r"^nn\.Module: |_\d+$", "", name) for name in names], object)
        codes = encode(names)
        sums = np.bincount(codes, (weights + 1.0) * names.astype(bool))
        if (name := names[np.argmax(codes == sums.argmax())]) and sums.max() >= _MOSTLY * (weights + 1.0).sum():
            frame = _FRAME.fullmatch(name)
            parts.append(f"{frame['file']}:{frame['line']} ({frame['function']})" if frame else name)
    if len(parts) < 3 and not (spans.layer == "python").any():
        case.cannot_see("To see the line of code behind a finding, capture Python stacks (with_stack=True).")
    return ", in ".join(shortened(part, 100) for part in parts) or None


def _owners(case: Case) -> dict[str, Array]:
    """For each span, the row of the operator that the user called, of its module and of the user's own frame."""
    if not case.owners:
        spans = case.replay.spans
        is_operator = (spans.layer == "framework") & named(spans.name, r"^\w+::[\w.]+$")
        is_called = is_operator & (pick(enclosing(spans.parent, is_operator), spans.parent) == NULL)
        chosen = {"operator": is_called, "module": named(spans.name, "^nn.Module: "), "line": _is_user_frame(spans)}
        case.owners = {role: enclosing(spans.parent, mask) for role, mask in chosen.items()}
    return case.owners


def _is_user_frame(spans: Frame) -> Mask:
    is_user: Mask = spans.layer == "python"
    is_user[is_user] = list(map(cache(_is_outside_libraries), spans.name[is_user]))
    return is_user


def _is_outside_libraries(name: str) -> bool:
    frame = _FRAME.fullmatch(name)
    path = re.split(r"(?:site|dist)-packages/|lib/python[\d.]+/", frame["file"])[-1] if frame else "<"
    return not path.startswith("<") and path.split("/")[0].removesuffix(".py") not in _LIBRARIES
