"""What the host's spans say of the work that they launch: autograd's functions, modules and annotations."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, encode, find, group_by, occurrence, pick
from msprof_py.calculators.common.span_roles import SpanRoles, innermost
from msprof_py.calculators.layers.roles import OTHER, letter_of
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel
from msprof_py.vocabulary.model_parts import Block, Pass
from msprof_py.vocabulary.selection import FOREVER

_MODULES = {
    Block.OTHER: r"Rotary|DecoderLayer|EncoderLayer|TransformerLayer|AttentionBlock|Block[123]D|ForCausalLM|Model_",
    Block.MOE: r"(?i:moe(?!\w*(?:attention|norm|mlp_)))|Experts|Router",
    Block.ATTENTION: r"Attention|Attn|MHA|MLA|DeltaNet",
    Block.MLP: r"(?i:mlp)|FeedForward|FFN|Dense\w*Dense",
    Block.EMBEDDING: r"Embedding",
    Block.HEAD: r"LMHead|LogitsProcessor",
    Block.LOSS: r"Loss|CrossEntropy",
    Block.SAMPLING: r"Sampler",
}
_ANNOTATED_BLOCKS = {
    Block.ATTENTION: r"attn|attention",
    Block.MOE: r"moe|experts?|dispatch|combine|router",
    Block.MLP: r"mlp|ffn|feed.?forward",
    Block.LOSS: r"loss",
    Block.SAMPLING: r"sampler?|sampling",
}
_ANNOTATED_PASSES = {
    Pass.OPTIMIZER: r"^optimizer(?!\.zero_grad)",
    Pass.RECOMPUTE: r"recomput",
    Pass.OTHER: r"forward.?backward|fwd.?bwd",
    Pass.BACKWARD: r"(?<![a-z])(backward|bwd)(?![a-z])|\([bw]\)$",
    Pass.FORWARD: r"(?<![a-z])(forward|fwd)(?![a-z])|\(f\)$",
}
_LARGEST_RECOMPUTED_SHARE = 0.75
"""Older releases of PyTorch number the backward pass's own operators too, which would make nearly all look so."""


class Evidence:
    """Columns here have a row for each span."""

    def __init__(self, view: ViewModel, roles: SpanRoles) -> None:
        self._roles, self._view = roles, view
        self.start_ns, self.end_ns = view.columns(common.span_records, "start_ns", "end_ns").values()
        self.has_autograd = bool(roles.kinds.backward.any())

    def _by_name(self, patterns: Mapping[Any, str], among: Mask, whole_word: bool = False) -> Ints:
        """For each span, the key of the first pattern that is found in its name; 0 for none."""
        kinds = self._roles.kinds
        form = "(?i)(?<![a-z])(?:{})(?![a-z])" if whole_word else "{}"
        compiled = {key: re.compile(form.format(pattern)) for key, pattern in patterns.items()}
        codes = np.zeros(kinds.length, np.int64)
        codes[among] = [
            next((key for key, each in compiled.items() if each.search(name)), 0) for name in kinds.name[among]
        ]
        return codes[self._roles.kind]

    def operator_letters(self, spans: Ints) -> Array:
        roles = self._roles
        operator = pick(innermost(roles.is_a("namespaced"), roles.above), spans)
        kinds = group_by(pick(roles.kind, operator))
        names = pick(roles.kinds.name, pick(roles.kind, operator[kinds.first]), OTHER)
        return np.array([ord(letter_of(name)) for name in names], np.uint8)[kinds.of_row]

    def passes(self, spans: Ints) -> Ints:
        """OTHER where the spans do not tell. Under autograd's spans, all else is the forward pass."""
        roles = self._roles
        patterns = {key: f"(?i){pattern}" for key, pattern in _ANNOTATED_PASSES.items()}
        named = self._by_name(patterns, roles.kinds.annotation)
        passes = pick(named, pick(innermost(named > 0, roles.above), spans), Pass.OTHER)
        function = pick(roles.backward_function, spans)
        is_checkpoint = self._by_name({1: "(?i)checkpoint|recompute"}, roles.kinds.backward) > 0
        is_rerun = pick(is_checkpoint, function, False)
        for is_forward_work in (roles.is_a("module"), roles.is_a("operator") & (roles.sequence_numbers != NULL)):
            nearest = pick(innermost(is_forward_work | roles.is_a("backward"), roles.above), spans)
            is_inside = (function != NULL) & (nearest != function)
            if is_inside.sum() <= _LARGEST_RECOMPUTED_SHARE * np.count_nonzero(function != NULL):
                is_rerun |= is_inside
        # Operators that need no gradient have no number, and are known by lying between those that have one.
        calls, start_ns = group_by(function), pick(self.start_ns, spans)
        first = calls.min(np.where(is_rerun, start_ns, FOREVER))[calls.of_row]
        is_rerun = (first <= start_ns) & (start_ns <= calls.max(np.where(is_rerun, start_ns, NULL))[calls.of_row])
        passes = np.where(function == NULL, passes, np.where(is_rerun, Pass.RECOMPUTE, Pass.BACKWARD))
        if (function != NULL).any():
            passes[(passes == Pass.OTHER) & (spans != NULL)] = Pass.FORWARD
        return passes

    def forward_times(self, spans: Ints) -> Ints:
        """For a launch in the backward pass, when the forward operator that it differentiates began; else -1."""
        roles = self._roles
        origin = np.where(roles.is_a("backward") & (roles.through_forward != roles.above), roles.through_forward, NULL)
        nearest = pick(innermost(origin != NULL, roles.above), spans)
        return pick(self.start_ns, pick(origin, nearest))

    def of_modules(self, spans: Ints) -> Frame:
        """The block of the outermost module that names one, and the number of the module around each attention."""
        roles, is_module = self._roles, self._roles.is_a("module")
        chain, named = roles.through_forward, self._by_name(_MODULES, roles.kinds.module)
        owner, module = _outermost(named > 0, chain), innermost(is_module, chain)
        holds_experts = np.isin(owner, owner[named == Block.MOE])
        block = np.where(holds_experts & (pick(named, owner) == Block.MLP), Block.MOE, pick(named, owner, 0))
        parents = pick(module, chain[(named == Block.ATTENTION) & (owner == np.arange(len(owner)))])
        parents = parents[(parents != NULL)]
        names = encode(roles.kinds.name)[roles.kind]
        parents = parents[np.argsort(self.start_ns[parents], kind="stable")]
        order = names[parents[np.sort(group_by(names[parents]).first)]] if len(parents) else parents
        number = np.full(names.max(initial=0) + 1, NULL)
        number[order] = np.arange(len(order)) if len(order) > 1 else NULL
        layer = pick(number[names], innermost(number[names] != NULL, chain))
        return Frame(block=pick(block, spans, 0), layer=pick(layer, spans))

    def of_annotations(self, spans: Ints, step: Ints, passes: Array) -> Frame:
        """The block that an annotation names. Where it names the pass too, as `attn(F)` does, each one is a layer."""
        roles = self._roles
        named = self._by_name(_ANNOTATED_BLOCKS, roles.kinds.annotation, whole_word=True)
        owner = pick(innermost(named > 0, roles.through_waiting), spans)
        block, layer = pick(named, owner, 0), np.full(len(spans), NULL)
        rows = np.flatnonzero(pick(self._by_name({1: r"\([FBW]\)$"}, roles.kinds.annotation), owner, 0) > 0)
        calls = group_by(owner[rows])
        first = rows[calls.first]
        keys = [step[first], encode(roles.kinds.name)[roles.kind[owner[first]]]]
        turn, alike = occurrence(keys, self.start_ns[owner[first]]), group_by(*keys)
        layer[rows] = np.where(passes[first] == Pass.BACKWARD, alike.sizes()[alike.of_row] - 1 - turn, turn)[
            calls.of_row
        ]
        if len(rows) and (block == Block.MOE).any():
            block[block == Block.MLP] = Block.MOE
        return Frame(block=block, layer=layer)

    def host_operators(self) -> tuple[Ints, Ints]:
        """With no device, the outermost operators are the kernels. Returns them, and the one around each span."""
        roles = self._roles
        is_operator = roles.is_a("namespaced") & ~roles.is_a("backward")
        owner = _outermost(is_operator, roles.above)
        return np.flatnonzero(owner == np.arange(len(owner))), owner

    def rows_of(self, span_ids: Ints) -> Ints:
        return find(self._roles.ids, span_ids)


def _outermost(is_wanted: Mask, above: Array) -> Array:
    is_top = is_wanted & (pick(innermost(is_wanted, above), above) == NULL)
    return innermost(is_top, above)
