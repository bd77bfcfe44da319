"""One device's labels: what the spans say, and what its sequence of kernels says of the rest."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, group_by, pick, run_starts
from msprof_py.calculators.layers.evidence import Evidence
from msprof_py.calculators.layers.passes import passes_of
from msprof_py.calculators.layers.roles import OTHER
from msprof_py.calculators.layers.structure import Structure, structure_of
from msprof_py.calculators.layers.work import Sort
from msprof_py.vocabulary.model_parts import NO_LAYER, Block, Labels, Pass

_LAST_OF_AN_UPDATE = re.compile(rb"o(?=[^oA-Z]*[an][^oA-Z]*[A-Z])")
_LAYER_BLOCKS = (Block.ATTENTION, Block.MLP, Block.MOE)
_MOST_BETWEEN = 4
"""A function's weight and bias each take a kernel or two to accumulate."""


class Labelled(NamedTuple):
    ids: Ints
    layers: int
    micro_batches: int | None
    networks: int
    evidence: str


def label(work: Frame, spans: Evidence | None, *, has_marks: bool) -> Labelled:
    rows = np.flatnonzero(work.letter)
    sequence = work.only("letter", "step_id", *(["span"] if spans else [])).take(rows)
    known = spans.passes(sequence.span).astype(np.int8) if spans else np.zeros(len(rows), np.int8)
    annotated = spans.of_annotations(sequence.span, sequence.step_id, known) if spans else None
    is_interleaved = annotated is not None and bool((annotated.layer != NULL).any())
    labels, shapes = _by_sequence(sequence, known, has_marks, is_interleaved)
    evidence = []
    if spans and annotated:
        if known.any():
            evidence.append("autograd" if spans.has_autograd else "annotations")
            times = spans.forward_times(sequence.span), pick(spans.end_ns, sequence.span)
            _mirror(labels, *times, is_light=sequence.letter == ord(OTHER))
        if _take_over(labels, annotated):
            evidence.append("annotations")
        if _take_over(labels, spans.of_modules(sequence.span)):
            evidence.append("modules")
    labels.block[np.isin(sequence.letter, list(b"mgcMGC")) & (labels.block == Block.NORM)] = Block.OTHER
    layers = int(labels.layer.max(initial=NO_LAYER)) + 1
    networks = max([int(layers > 0), *(shape.networks for shape in shapes)])
    counts = Counter((shape.micro_batches, shape.networks) for shape in shapes if shape.layers == layers)
    usual = counts.most_common(1)[0][0] if counts and layers else (1 if is_interleaved else None, networks)
    ids = np.zeros(work.length, np.int64)
    ids[rows] = labels.ids
    _label_ops(ids, work.sort)
    return Labelled(ids, layers, *usual, ",".join(dict.fromkeys([*reversed(evidence), "kernels"])))


def _by_sequence(
    sequence: Frame, known: Array, has_marks: bool, is_interleaved: bool
) -> tuple[Labels, list[Structure]]:
    """Steps that were only found may begin anywhere in the model, so then the optimizer's updates part the sequence."""
    letters, length = sequence.letter.tobytes(), sequence.length
    cuts = np.flatnonzero(run_starts(sequence.step_id)).tolist() if has_marks else _after_updates(letters)
    labels = Labels(np.zeros(length, np.int64), np.zeros(length, np.int64), np.zeros(length, np.int64))
    seen: dict[tuple[bytes, bytes, bool], tuple[Array, Structure]] = {}
    shapes = []
    for start, end in pairwise([*cuts, length]):
        is_whole = bool(sequence.step_id[start] != NULL if has_marks else start > 0 and end < length)
        key = letters[start:end], known[start:end].tobytes(), is_whole
        if key not in seen:
            passes = _passes(key[0], known[start:end])
            seen[key] = passes, structure_of(key[0], passes, is_whole=is_whole, is_interleaved=is_interleaved)
        passes, structure = seen[key]
        labels.model_pass[start:end], labels.layer[start:end], labels.block[start:end] = passes, *structure[:2]
        shapes.append(structure)
    return labels, shapes if has_marks else shapes[1:-1] or [each._replace(micro_batches=1) for each in shapes]


def _after_updates(letters: bytes) -> list[int]:
    ends = [found.end() for found in re.finditer(rb"o(?:[^anmgcA-Z]*o)?", letters)]
    return [0, *(end for end in ends if _LAST_OF_AN_UPDATE.match(letters, end - 1))] if letters else []


def _passes(letters: bytes, known: Array) -> Array:
    if known.all():
        # An optimizer that the program calls by hand has no span, and comes after the last backward function.
        tail = len(known) - int(np.argmax(known[::-1] == Pass.BACKWARD)) if Pass.BACKWARD in known else len(known)
        has_update = b"o" in letters[tail:] and not re.search(rb"[amgc]", letters[tail:])
        return np.where(has_update & (np.arange(len(known)) >= tail), Pass.OPTIMIZER, known)
    return np.where(known == Pass.OTHER, passes_of(letters), known)


def _mirror(labels: Labels, forward_ns: Ints, launch_ns: Ints, *, is_light: Mask) -> None:
    """Work of the backward pass is where the first kernel of the forward operator that it differentiates is.

    `launch_ns` is when each launch ends: with no device, that operator may lie within the one that stands for a kernel.
    """
    forward = np.flatnonzero(np.isin(labels.model_pass, (Pass.FORWARD, Pass.RECOMPUTE)) & (launch_ns != NULL))
    rows = np.flatnonzero((forward_ns != NULL) & (labels.model_pass == Pass.BACKWARD))
    if not len(forward) or not len(rows):
        return
    forward = forward[np.argsort(launch_ns[forward], kind="stable")]
    origin = forward[np.searchsorted(launch_ns[forward], forward_ns[rows]).clip(max=len(forward) - 1)]
    guessed = labels.layer.copy()
    labels.layer[rows], labels.block[rows] = labels.layer[origin], labels.block[origin]
    # Recomputed layers were numbered by the backward work that follows them, so they move with it.
    anchors = rows[(guessed[rows] != NO_LAYER) & np.isin(labels.block[rows], _LAYER_BLOCKS)]
    again = np.flatnonzero((labels.model_pass == Pass.RECOMPUTE) & (guessed != NO_LAYER))
    following = pick(np.append(anchors, NULL), np.searchsorted(anchors, again))
    labels.layer[again] = (guessed[again] + pick(labels.layer - guessed, following, 0)).clip(0)
    # Light work with no forward operator, such as AccumulateGrad, belongs with the function before it.
    others = np.flatnonzero((forward_ns == NULL) & (labels.model_pass == Pass.BACKWARD) & is_light)
    before = rows[(np.searchsorted(rows, others) - 1).clip(0)]
    is_next = (before < others) & (others <= before + _MOST_BETWEEN)
    others, before = others[is_next], before[is_next]
    labels.layer[others], labels.block[others] = labels.layer[before], labels.block[before]


def _take_over(labels: Labels, named: Frame) -> bool:
    """Put what spans name in the place of what the sequence gave. Returns whether they named anything."""
    is_named, has_layer = (named.block != Block.OTHER) & (labels.model_pass != Pass.OPTIMIZER), named.layer != NULL
    # A module called MLP may hold experts, and a loss function may hold the head.
    is_finer: Mask = (named.block == Block.MLP) & (labels.block == Block.MOE)
    is_finer |= (named.block == Block.LOSS) & (labels.block == Block.HEAD)
    labels.block[is_named & ~is_finer] = named.block[is_named & ~is_finer]
    if has_layer.any():
        is_in_block = np.isin(labels.block, _LAYER_BLOCKS)
        _renumber(labels.layer, named.layer, is_in_block)
        labels.block[has_layer & ~is_named & ~is_in_block] = Block.NORM
    labels.layer[np.isin(labels.block, (Block.EMBEDDING, Block.HEAD, Block.LOSS, Block.SAMPLING))] = NO_LAYER
    labels.model_pass[is_named & (labels.model_pass == Pass.OTHER)] = Pass.FORWARD
    return bool(is_named.any())


def _renumber(layer: Ints, named: Ints, is_in_block: Mask) -> None:
    """Spans may name only some layers: none of a compiled network, nor those with no attention. The rest go in between.

    Only the blocks tell which layer a span names, since its last residual add is found as the start of the next.
    """
    has_name, count = named != NULL, int(named.max()) + 1
    name_of, tells = np.full(layer.max() + 1, NULL), has_name & is_in_block & (layer != NO_LAYER)
    name_of[layer[tells]] = named[tells]
    named = np.where(has_name, named, pick(name_of, layer))
    is_apart = (layer != NO_LAYER) & (named == NULL)
    layer[named != NULL] = named[named != NULL]
    if (layer[is_apart] < count).any():
        layer[is_apart] += count
        rows = np.flatnonzero(layer != NO_LAYER)
        alike = group_by(layer[rows])
        layer[rows] = np.argsort(np.argsort(alike.first))[alike.of_row]


def _label_ops(ids: Ints, sort: Array) -> None:
    """Each communication op takes the labels of a kernel beside it. A hand-over between stages is in no layer."""
    kernels, ops = np.flatnonzero(sort < Sort.AFTER), np.flatnonzero(sort >= Sort.AFTER)
    if not len(kernels):
        return
    place = np.searchsorted(kernels, ops)
    before, after = ids[kernels[(place - 1).clip(0)]], ids[kernels[place.clip(max=len(kernels) - 1)]]
    feeds_experts = (
        (sort[ops] == Sort.EXCHANGE) & (Labels.of(after).block == Block.MOE) & (Labels.of(before).block != Block.MOE)
    )
    ids[ops] = np.where((sort[ops] == Sort.BEFORE) | feeds_experts, after, before)
    apart = ops[sort[ops] == Sort.HAND_OVER]
    ids[apart] = Labels(Labels.of(ids[apart]).model_pass, np.full(len(apart), NO_LAYER), np.zeros_like(apart)).ids
