"""Where in the user's code something happens: the operator, the module and the line."""

import re
from functools import cache

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.analysis.replay import Replay
from msprof_py.analysis.replay.columns import enclosing, named, outermost
from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, encode, pick
from msprof_py.units import listed, shortened
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, NO_LAYER, PASS_NAMES
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.stack_frames import as_place, is_user_frame

OPERATORS = r"^\w+::[\w.]+$"
_PYTORCHS_OWN = r"^ProfilerStep|^enumerate\(DataLoader|^Optimizer\.|DataParallel\.forward$"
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


def called_operators(replay: Replay) -> Ints:
    """For each span, the outermost operator that it lies in, which is the one that the program called; else -1."""
    return enclosing(replay.spans.parent, outermost(replay.spans.parent, replay.spans_named(OPERATORS)))


def _place(case: Case, rows: Array, weights: Array) -> str | None:
    if not len(rows):
        return None
    spans, parts = case.replay.spans, []
    for role, found in case.once(_owners).items():
        names = pick(spans.name, found[rows], None)
        if role == "module":  # Block_0 and Block_7 are one place in the code
            names = np.array([name and re.sub(r"^nn\.Module: |_\d+$", "", name) for name in names], object)
        codes = encode(names)
        sums = np.bincount(codes, (weights + 1.0) * names.astype(bool))
        if (name := names[np.argmax(codes == sums.argmax())]) and sums.max() >= _MOSTLY * (weights + 1.0).sum():
            parts.append(as_place(name))
    if not (spans.layer == "python").any():
        case.cannot_see("To see the line of code behind a finding, capture Python stacks (with_stack=True).")
    return ", in ".join(shortened(part, 100) for part in parts) or None


def _owners(case: Case) -> dict[str, Array]:
    """For each span, the row of the operator that the user called, of its module and of the user's own frame.

    With no stacks, an annotation stands for the frame.
    """
    spans = case.replay.spans
    is_operator = (spans.layer == "framework") & named(spans.name, OPERATORS)
    is_called = is_operator & (pick(enclosing(spans.parent, is_operator), spans.parent) == NULL)
    is_module, is_frame = named(spans.name, "^nn.Module: "), _is_user_frame(spans)
    chosen = {"operator": is_called, "module": is_module, "line": is_frame}
    if not is_frame.any():
        chosen["line"] = (spans.layer == "model") & ~is_module & ~spans.is_mark & ~named(spans.name, _PYTORCHS_OWN)
    return {role: enclosing(spans.parent, mask) for role, mask in chosen.items()}


def _is_user_frame(spans: Frame) -> Mask:
    is_user: Mask = spans.layer == "python"
    is_user[is_user] = list(map(cache(is_user_frame), spans.name[is_user]))
    return is_user


def in_model(case: Case, tasks: Mask) -> str | None:
    """The passes, blocks and layers in which most of the time of these tasks lies."""
    own = case.replay.tasks.only("model_pass", "block", "layer", "work_ns").take(tasks)
    if not own.length:
        return None

    def most(labels: Array, names: tuple[str, ...]) -> list[str]:
        totals = np.bincount(labels, own.work_ns + 1.0, len(names))
        return [names[at] for at in np.argsort(-totals) if at and totals[at] >= _MOSTLY / 2 * totals.sum()]

    passes, blocks = most(own.model_pass, PASS_NAMES), most(own.block, BLOCK_NAMES)
    layers, every = (np.unique(column[column != NO_LAYER]) for column in (own.layer, case.replay.tasks.layer))
    parts = [passes and f"{listed(passes)} pass{'es' if passes[1:] else ''}", blocks and listed(blocks)]
    if own.work_ns[own.layer != NO_LAYER].sum() > own.work_ns.sum() / 2:
        some = f"layer{'s' if len(layers) > 1 else ''} {shortened(str(RankList.of(layers.tolist())), 40)}"
        parts.append("every layer" if len(layers) == len(every) > 1 else some)
    return "; ".join(part for part in parts if part) or None
