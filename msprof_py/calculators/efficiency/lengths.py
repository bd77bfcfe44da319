"""The FLOPs and bytes of paged attention, from the lengths that vLLM and SGLang write into each step's annotation."""

import re
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, find, pick
from msprof_py.calculators.efficiency.formulas import BY_LENGTHS
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel

TABLES = (analysed.steps, common.span_kinds, common.span_records)
_N = r"(\d{1,18})"
_SUMS = rf"\d+\(sq{_N}sk{_N}sqsq{_N}sqsk{_N}\)"
_VLLM = re.compile(rf"execute_\d+_context_{_SUMS}_generation_{_SUMS}")
_SGLANG_FIELD = re.compile(rf"\b([cg]_(?:sq|sk|sqsq|sqsk))={_N}")


class Lengths(NamedTuple):
    """Sums over the requests of one step."""

    queries: float
    keys: float
    scores: float
    """Of one head. A prompt's own tokens are under a causal mask."""


def lengths_in(name: str) -> Lengths | None:
    """Both engines give the sums of q, k, q x q and q x k, for the prompts (c) and for what is generated (g)."""
    names = [f"{phase}_{what}" for phase in "cg" for what in ("sq", "sk", "sqsq", "sqsk")]
    if found := _VLLM.fullmatch(name):
        given = dict(zip(names, found.groups(), strict=True))
    else:
        given = dict(_SGLANG_FIELD.findall(name)) if name.startswith("step[") else {}
    c_sq, c_sk, c_sqsq, c_sqsk, g_sq, g_sk, _, g_sqsk = (float(given.get(name, 0)) for name in names)
    return Lengths(c_sq + g_sq, c_sk + g_sk, c_sqsk - c_sqsq / 2 + g_sqsk) if c_sqsk + g_sqsk else None


class StepLengths:
    def __init__(self, view: ViewModel) -> None:
        self._view = view

    def apply(self, work: Frame) -> None:
        """Gives the rows of paged attention their FLOPs and bytes, or NaN where their step's lengths are not known."""
        rows = np.flatnonzero(work.certainty == BY_LENGTHS)
        if not len(rows):
            return
        steps = self._by_step()
        step = find(steps.id, work.step_id[rows])
        queries, keys, scores = (pick(steps[name], step, np.nan) for name in Lengths._fields)
        work.flops[rows] *= scores
        work.bytes[rows] = (queries * work.query_bytes[rows] + keys * work.key_bytes[rows]) * work["count"][rows]

    def _by_step(self) -> Frame:
        """Each step's `id` and lengths. A step that holds annotations with different lengths has none."""
        view = self._view
        kinds = view.columns(common.span_kinds, "id", "name", mask=view.column(common.span_kinds, "layer") == "model")
        stated = [lengths_in(name) for name in kinds.name.tolist()]
        kind = find(kinds.id[np.array([*map(bool, stated)], bool)], view.column(common.span_records, "kind_id"))
        spans = view.columns(common.span_records, "start_ns", "end_ns", mask=kind != NULL)
        middle_ns = spans.start_ns + (spans.end_ns - spans.start_ns) // 2
        order = np.argsort(middle_ns)
        values = np.array([*filter(None, stated)], float).reshape(-1, len(Lengths._fields))[kind[kind != NULL][order]]
        steps = view.columns(analysed.steps, "id", "host_start_ns", "host_end_ns")
        first, end = (np.searchsorted(middle_ns[order], edge) for edge in (steps.host_start_ns, steps.host_end_ns))
        changes = np.append(0, np.cumsum((values[1:] != values[:-1]).any(axis=1)))
        own = np.where((end > first) & (changes[np.minimum(first, len(changes) - 1)] == changes[end - 1]), first, NULL)
        columns = {name: pick(values[:, at], own, np.nan) for at, name in enumerate(Lengths._fields)}
        return Frame(columns, id=steps.id)
