"""Rules on kernels that need not run at all: pieces of a fused operator, and conversions."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from msprof_py.advisor import Case, Claim, rule
from msprof_py.advisor.kernels import Kernels, faster
from msprof_py.advisor.remedies import kernels as remedies
from msprof_py.analysis.replay.columns import named
from msprof_py.arrays import NULL, Array, Ints, Mask, encode, group_by, run_starts
from msprof_py.units import listed
from msprof_py.vocabulary.model_parts import Pass

_LETTERS = {
    "*": "muls?",
    "+": "adds?|addv2|axpy",
    "-": "subs?",
    "/": "(real)?div",
    "c": "cast|copy|tensormove|(strided)?sliced?|splitv?d?",
    "e": "erf",
    "g": "sigmoid",
    "j": "cat|concat(v2)?d?",
    "m": "(reduce)?meand?",
    "n": "neg",
    "p": "pows?|square",
    "q": "r?sqrt",
    "s": "silu|swish",
    "t": "tanh",
    "A": r"\w*attention\w*",
    "E": "expand|broadcastto",
    "L": "layernorm(v\\d)?",
    "N": "rmsnorm",
    "X": "(add|b)?mm|(batch)?matmul(v\\d)?|linear",
}
"""A letter for each operator, under its PyTorch and its CANN names, so that a sequence is a regular expression."""


class Fusion(NamedTuple):
    name: str
    pattern: str
    on_ascend: str
    elsewhere: str | None
    has_derivative: bool = True
    """By op-plugin's derivatives.yaml. In training, an operator without one drops the gradients in silence."""


FUSIONS = (
    Fusion("layer norm", r"m-[p*]m-?\+q[/*]\*?\+?", "torch.nn.LayerNorm", "torch.nn.LayerNorm"),
    Fusion("RMS norm", r"c?[p*]m\+q[/*]c?\*?", "torch_npu.npu_rms_norm", "torch.nn.RMSNorm"),
    Fusion("rotary embedding", r"\*?c*nc?jc?\*\*?\+|cncj", "torch_npu.npu_rotary_mul", "torch.compile"),
    Fusion("GELU", r"\*?p\*\+\*t\+\*\*?|\*?[/*]e\+\*\*?", "torch.nn.functional.gelu", "torch.nn.functional.gelu"),
    Fusion("SwiGLU", r"c*(s|g\*)[Xc]?\*c?", "torch_npu.npu_swiglu", "torch.compile"),
    Fusion("residual add and RMS norm", r"\+N", "torch_npu.npu_add_rms_norm", None, has_derivative=False),
    Fusion("residual add and layer norm", r"\+L", "torch_npu.npu_add_layer_norm", None),
    Fusion("repeat_kv", r"E(?=[^X]{0,4}[XA])", "the grouped-query attention of torch_npu's fused kernels", None),
)
_GROUPED_HEADS = r"^\d+,\d+,1,\d+,\d+(?:;|$)|^\d+,\d+,\d+,1,\d+(?:;|$)"
"""`repeat_kv` gives keys and values a fifth dimension of length 1, and expands that."""
_SHORTEST_CHAIN = 3
"""Fusing only two kernels is seldom worth a kernel of one's own."""
_AT_MOST = "The saving is that of removing them all."
_COPIES = (
    r"^aten::(?:copy_|clone|contiguous|cat|stack|repeat)$|^(?:TensorMove|ViewCopy|AsStrided|Concat(?:V2)?D?|Pack)$"
)
_MANY_COPIES = 0.1
"""Of the step. Every model has some, such as those that join the heads after attention."""
_LAYOUT_KERNELS = r"TransData|nchwToNhwc|nhwcToNchw|batched_transpose|transpose_NCHW2CNHW|transpose_CNHW2NCHW"


@cache
def _letter(name: str) -> str:
    plain = name.removeprefix("aten::").strip("_").lower()
    return next((letter for letter, pattern in _LETTERS.items() if re.fullmatch(pattern, plain)), ".")


@rule()
def unfused_operators(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls, is_ascend = kernels.calls, case.platform == "ascend"
    letters = np.frombuffer("".join(map(_letter, calls.name.tolist())).encode(), np.uint8).copy()
    letters[kernels.explained & ~kernels.is_matrix | kernels.in_optimizer] = ord(".")
    chain, fusion_of = np.full(calls.length, NULL), np.full(calls.length, NULL)
    letters[(letters == ord("E")) & ~named(calls.shapes, _GROUPED_HEADS)] = ord(".")
    lanes = [*np.flatnonzero(run_starts(calls.rank, calls.stream_id, calls.step)).tolist(), calls.length]
    for number, fusion in enumerate(FUSIONS):
        if (is_ascend or fusion.elsewhere) and (fusion.has_derivative or not _may_train(case)):
            search, text = re.compile(fusion.pattern.encode()).finditer, letters.tobytes()
            for found in (found for lane in pairwise(lanes) for found in search(text, *lane)):
                chain[slice(*found.span())], fusion_of[slice(*found.span())] = found.start(), number
        letters[(chain != NULL) & ~kernels.is_matrix] = ord(".")
    chosen = (chain != NULL) & ~kernels.is_matrix
    new_ns, is_kept = _fused(calls.total_ns, chain, chosen)
    is_needless = chosen & kernels.named("(?i)^(?:expand|broadcastto)$")
    new_ns[is_needless], is_kept[is_needless] = 0, False

    def describe(_: Mask) -> tuple[str, str]:
        gains = np.bincount(fusion_of[chosen], (calls.total_ns - new_ns)[chosen])
        found = [FUSIONS[at] for at in np.argsort(-gains) if gains[at] > gains.sum() / 20]
        text = (
            f"The program computes {listed([fusion.name for fusion in found], 6)} in separate kernels, which take "
            f"{kernels.time_of(chosen)}."
        )
        text += " The backward pass, which is not counted here, would gain too." * case.has_backward
        uses = [f"{fusion.on_ascend if is_ascend else fusion.elsewhere} for {fusion.name}" for fusion in found]
        return text, f"Use {listed(uses, 6)}."

    yield from faster(case, "unfused_operators", chosen, new_ns, describe, unlaunched=chosen & ~is_kept)


def _may_train(case: Case) -> bool:
    return case.has_backward or bool(np.isin(case.replay.tasks.model_pass, (Pass.BACKWARD, Pass.OPTIMIZER)).any())


def _fused(total_ns: Array, chain: Ints, chosen: Mask) -> tuple[Array, Mask]:
    """One kernel that reads and writes once takes about as long as the longest of the chain. That one is `kept`."""
    groups = group_by(np.where(chosen, chain, NULL))
    longest, whole = groups.max(total_ns)[groups.of_row], groups.sum(total_ns)[groups.of_row]
    return total_ns * longest / np.maximum(whole, 1), total_ns == longest


@rule()
def fusible_kernels(case: Case) -> Iterator[Claim]:
    """Kernels that follow each other over tensors of one size, for which there is no ready-made operator."""
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    is_simple = np.isin(calls.kind, ("elementwise", "reduction")) | calls.is_cast | kernels.named("^Cast$")
    is_simple &= ~kernels.explained & ~kernels.in_optimizer & (calls.size > 1) & ~kernels.named("^triton")
    run = np.cumsum(run_starts(calls.rank, calls.stream_id, calls.step) | kernels.is_matrix | (calls.kind == "norm"))
    chains = group_by(run, np.where(is_simple, calls.size, NULL).astype(np.int64))
    # Where each operator comes several times there are probably several tensors, and each needs a pass of its own.
    operators = np.bincount(chains.of_row[group_by(chains.of_row, encode(calls.name)).first])
    tensors = chains.sizes() / operators
    chosen = is_simple & ((chains.sizes() >= _SHORTEST_CHAIN) & (operators > 1))[chains.of_row]
    # A reduction must end before what uses it begins, which takes a second pass over the data.
    passes = (tensors * (1 + chains.max(calls.kind == "reduction")))[chains.of_row]
    new_ns = _fused(calls.total_ns, chains.of_row, chosen)[0] * passes

    def describe(chosen: Mask) -> tuple[str, str]:
        worst = chosen & (chains.of_row == chains.sum((calls.total_ns - new_ns) * chosen).argmax())
        text = (
            f"Runs of simple kernels over tensors of one size take {kernels.time_of(chosen)}, and each "
            f"kernel reads and writes memory anew. The costliest run is {listed(calls.name[worst].tolist(), 6)}, over "
            f"{calls.size[worst][0]:,.0f} elements."
        )
        return text, case.remedy(remedies.FUSE_RUNS)

    yield from faster(case, "fusible_kernels", chosen, new_ns, describe)


@rule()
def layout_conversions(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls, tasks = kernels.calls, case.replay.tasks
    is_conversion = named(tasks.name, _LAYOUT_KERNELS) & (kernels.call_of_task != NULL)
    inside_ns = np.bincount(kernels.call_of_task[is_conversion], tasks.work_ns[is_conversion], calls.length)
    converting_ns = np.where(kernels.named("^Transpose") & ~kernels.explained, calls.total_ns, inside_ns)

    def describe(chosen: Mask) -> tuple[str, str]:
        time = kernels.time_of(chosen, converting_ns)
        if case.platform != "ascend":
            text = f"Kernels inside {kernels.names_of(chosen)} only convert between NCHW and NHWC, for {time}."
            return text, case.remedy(remedies.CHANNELS_LAST)
        names = "Transpose"
        remedy = remedies.AVOID_TRANSPOSES
        if inside_ns.sum() > converting_ns.sum() / 2:
            names = "mostly TransData" if inside_ns.sum() < converting_ns.sum() else "TransData"
            remedy = remedies.KEEP_INTERNAL_FORMAT
        return f"Changes of layout ({names}) compute nothing and take {time}. {_AT_MOST}", case.remedy(remedy)

    yield from faster(case, "layout_conversions", converting_ns > 0, calls.total_ns - converting_ns, describe)


@rule()
def type_conversions(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = (kernels.named("^Cast$") | calls.is_cast) & ~kernels.explained & (calls.core != "ai_cpu")

    def describe(chosen: Mask) -> tuple[str, str]:
        text = f"Conversions between data types take {kernels.time_of(chosen)}. {_AT_MOST}"
        return text, case.remedy(remedies.KEEP_ONE_TYPE)

    yield from faster(case, "type_conversions", chosen, np.zeros(calls.length), describe)


@rule()
def tensor_copies(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)) or case.is_one_shot:
        return
    chosen = kernels.named(_COPIES) & ~kernels.calls.is_cast & ~kernels.explained & ~kernels.in_optimizer
    if kernels.per_step(chosen) < _MANY_COPIES * case.step_ns or not kernels.is_matrix.any():
        return

    def describe(chosen: Mask) -> tuple[str, str]:
        text = f"Copies within the device ({kernels.names_of(chosen)}) take {kernels.time_of(chosen)}. {_AT_MOST}"
        return text, case.remedy(remedies.COPY_LESS)

    yield from faster(case, "tensor_copies", chosen, np.zeros(len(chosen)), describe)
