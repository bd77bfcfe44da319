"""The layers and blocks of a sequence of kernels whose passes are known. Attention kernels anchor the layers."""

import re
from collections import Counter
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array
from msprof_py.calculators.layers import blocks
from msprof_py.calculators.layers.blocks import LayerEnd, Projections
from msprof_py.calculators.layers.mixers import find_mixers
from msprof_py.vocabulary.model_parts import NO_LAYER, Block, Pass

_ATTENTION = rb"a(?:[^mgv]*a)?"
_WRITTEN_OUT = {
    False: rb"m[xf]{0,16}s[xf]{0,12}m",
    True: rb"m[xf]{0,3}m[xf]{0,16}s[xf]{0,16}m[xf]{0,3}m",
}
"""Attention as a softmax between matmuls, by whether it is the backward pass."""
_MIXER = b"t"
"""The letter that the kernels between a mixer's first and last projection get."""
_MANY_IN_A_ROW = re.compile(rb"\x01{4,}")
_EXPERTS = re.compile(rb"[rg](?:[^m]*[rg])?")
_LEAST_MIRRORED = 0.8
"""Of a hybrid's mixers, in its backward pass. A sequence that begins or ends within the model has not quite all."""


class Structure(NamedTuple):
    layer: Array
    block: Array
    layers: int
    micro_batches: int
    networks: int


class _Chunk(NamedTuple):
    """One run through the layers. `layer` counts from 0 within it."""

    rows: Array
    layer: Array
    block: Array
    layers: int
    has_cross_attention: bool = False

    @property
    def kind(self) -> tuple[int, bool]:
        """An encoder and its decoder often have equally many layers."""
        return self.layers, self.has_cross_attention


def structure_of(letters: bytes, passes: Array, *, is_whole: bool, is_interleaved: bool) -> Structure:
    """`is_whole` is false where the sequence may begin and end in the middle of the model.

    With `is_interleaved`, a pass that another interrupts goes on where it stopped.
    """
    codes, in_bytes = np.frombuffer(letters.lower(), np.uint8).copy(), passes.astype(np.uint8).tobytes()
    is_training = Pass.BACKWARD in in_bytes
    forward_runs, backward_runs = (_runs(in_bytes, each, is_interleaved) for each in (Pass.FORWARD, Pass.BACKWARD))
    usual = _usual_projections([codes[rows].tobytes() for rows in forward_runs])
    twice = usual and Projections(*(2 * count for count in usual))
    if mixers := _mark_mixers(codes, np.flatnonzero(np.isin(passes, (Pass.FORWARD, Pass.RECOMPUTE))), usual, False):
        mirrored = _mark_mixers(codes, np.flatnonzero(passes == Pass.BACKWARD)[::-1], twice, True)
        if mirrored < _LEAST_MIRRORED * mixers:
            backward_runs = []  # it would get other layers than the forward pass has
    forward = [chunk for rows in forward_runs for chunk in _chunks(codes, rows, usual, is_training, False)]
    backward = [chunk for rows in backward_runs for chunk in _chunks(codes, rows[::-1], twice, True, True)[::-1]]
    layer, block = np.full(len(codes), NO_LAYER), np.zeros(len(codes), np.int8)
    for chunk in (*forward, *backward):
        block[chunk.rows] = chunk.block
    forward, backward = ([chunk for chunk in chunks if chunk.layers] for chunks in (forward, backward))
    layers, *counts = _number(layer, forward, backward, is_whole)
    if not layers or Pass.RECOMPUTE not in in_bytes:
        return Structure(layer, block, layers, *counts)
    following = np.flatnonzero((passes == Pass.BACKWARD) & (layer != NO_LAYER) & np.isin(codes, list(b"amg")))
    for rows in _runs(in_bytes, Pass.RECOMPUTE, False):
        [chunk, *_] = _chunks(codes, rows, usual, False, False, splits=False)
        fallback = Block.OTHER
        if len(following):
            mirror = following[min(np.searchsorted(following, rows[-1]), len(following) - 1)]
            layer[rows] = np.maximum(layer[mirror] - (chunk.layers - 1 - chunk.layer.clip(0)) * (chunk.layer >= 0), 0)
            fallback = block[mirror]
        block[rows] = chunk.block if chunk.layers else fallback
    return Structure(layer, block, layers, *counts)


def _runs(passes: bytes, wanted: Pass, is_interleaved: bool) -> list[Array]:
    """The rows of each stretch of a pass. Recomputation, and work of no pass, do not end one."""
    within = b"%c%c%c" % (wanted, Pass.OTHER, Pass.RECOMPUTE)
    stretches = re.finditer(b"%c.*" % wanted if is_interleaved else b"%c[%b]*" % (wanted, within), passes, re.DOTALL)
    return [found.start() + np.flatnonzero(np.frombuffer(found[0], np.uint8) == int(wanted)) for found in stretches]


def _anchors(letters: bytes, is_backward: bool) -> list[tuple[int, int]]:
    pattern = _ATTENTION if b"a" in letters else _WRITTEN_OUT[is_backward]
    return [found.span() for found in re.finditer(b"%b|%b+" % (pattern, _MIXER), letters)]


def _gaps(letters: bytes, anchors: list[tuple[int, int]]) -> list[bytes]:
    """What follows each anchor."""
    return [letters[end:start] for (_, end), (start, _) in pairwise([*anchors, (len(letters), 0)])]


def _mark_mixers(codes: Array, rows: Array, usual: Projections | None, is_backward: bool) -> float:
    """Let the layers with no attention kernel be anchored too. Returns how many there are for each that has one."""
    letters = codes[rows].tobytes()
    anchors, plain = _anchors(letters, is_backward), bytearray(letters)
    for start, end in anchors:
        plain[start:end] = b"a" * (end - start)
    ends = [(gap, blocks.layer_end(gap, usual, False)) for gap, _ in Counter(_gaps(letters, anchors)).most_common(3)]
    if not (feeds := [gap[end.feed_start : end.feed_end] for gap, end in ends if end.feed_end > end.feed_start]):
        return 0
    mixers = find_mixers(bytes(plain), feeds, 1 + is_backward)
    for start, end in mixers:
        codes[rows[start:end]] = ord(_MIXER)
    return len(mixers) / len(anchors)


def _usual_projections(runs: list[bytes]) -> Projections | None:
    gaps = Counter(gap for run in runs for gap in _gaps(run, _anchors(run, False))[:-1])
    for gap, _ in gaps.most_common(3):
        found = blocks.layer_end(gap, None, False)
        if found.feed_end > found.feed_start:
            edges = (0, found.feed_start, found.feed_end, len(gap))
            return Projections(*(len(blocks.matmuls(gap, *pair)) for pair in pairwise(edges)))
    return None


def _chunks(
    codes: Array, rows: Array, usual: Projections | None, is_training: bool, is_backward: bool, splits: bool = True
) -> list[_Chunk]:
    letters = codes[rows].tobytes()
    anchors = _anchors(letters, is_backward)
    if not anchors or not re.search(rb"[mg]", letters):
        return [_without_attention(letters, rows)]
    gaps = _gaps(letters, anchors)
    ends = [blocks.layer_end(gap, usual, at == len(gaps) - 1) for at, gap in enumerate(gaps)]
    last_fed = max((at for at, end in enumerate(ends) if end.feed_end > end.feed_start), default=-1)
    ends = _with_unknown_layers(gaps, ends)
    rests = [gap[end.feed_end :] for gap, end in zip(gaps, ends, strict=True)]
    is_boundary = [*(_boundaries(letters[: anchors[0][0]], rests[:-1]) if splits else [False] * (len(gaps) - 1)), True]
    # An image decoder may follow the last layer, with an attention kernel of its own.
    is_boundary[last_fed] |= splits and blocks.has_residual_convolutions(rests[last_fed])
    inputs = Counter(
        blocks.input_count(rest)
        for rest, ends_it, (start, _) in zip(rests, is_boundary, anchors[1:], strict=False)
        if not ends_it and not letters.startswith(_MIXER, start)
    )
    usual_inputs = inputs.most_common(1)[0][0] if inputs else usual and usual.inputs
    painted, changes = bytearray(), dict[int, int]()  # each kernel's block, and the layer from each position on
    chunks, begun, number = [], 0, 0
    for at, ((start, stop), end) in enumerate(zip(anchors, ends, strict=True)):
        if not (is_first := at == 0 or is_boundary[at - 1]):
            painted += blocks.before_a_layer(letters[len(painted) : start])
        lead_from = len(painted)
        lead = letters[lead_from:start]
        own_inputs = 1 + is_backward if letters.startswith(_MIXER, start) else usual_inputs
        norm, first = blocks.layer_start(lead, own_inputs if is_first else blocks.matmul_count(lead))
        if is_first:
            cut = _model_start(lead[:norm]) if at else 0
            painted += blocks.model_end(lead[:cut], is_training) + blocks.model_start(lead[cut:norm])
            if at:
                chunks.append((begun, lead_from + cut, number + 1))
            begun, number, changes[lead_from] = lead_from + cut, 0, NO_LAYER
        else:
            number += ends[at - 1].feed_end > ends[at - 1].feed_start  # cross-attention is in the same layer
        changes[lead_from + norm] = number
        painted += blocks.of_a_layer(first - norm if is_first else first, stop - lead_from - first, end)
    changes[len(painted)] = NO_LAYER
    layer = np.repeat(list(changes.values()), np.diff([*changes, len(rows)]))
    block = np.frombuffer(painted + blocks.model_end(letters[len(painted) :], is_training), np.int8)
    if last_fed < 0:  # attention alone, as in a benchmark, is no model
        return [_Chunk(rows, np.full(len(rows), NO_LAYER), np.where(block == Block.ATTENTION, block, Block.OTHER), 0)]
    chunks.append((begun, len(rows), number + 1))
    attentions = np.diff(np.searchsorted([start for start, _ in anchors], [0, *(high for _, high, _ in chunks)]))
    return [
        _Chunk(rows[low:high], layer[low:high], block[low:high], count, has_cross_attention=own >= max(2 * count, 3))
        for (low, high, count), own in zip(chunks, attentions.tolist(), strict=True)
    ]


def _with_unknown_layers(gaps: list[bytes], ends: list[LayerEnd]) -> list[LayerEnd]:
    """Many gaps in a row that hold more than projections, and no feed-forward block that we know, are layers too.

    What lies in them gets no block, where it would else count as attention.
    """
    is_unknown = bytes(
        end.feed_end == end.feed_start and blocks.has_more_than_projections(gap)
        for gap, end in zip(gaps, ends, strict=True)
    )
    ends = list(ends)
    for found in _MANY_IN_A_ROW.finditer(is_unknown):
        for at in range(*found.span()):
            ends[at] = ends[at]._replace(feed_end=len(gaps[at]), block=Block.OTHER)
    return ends


def _boundaries(start: bytes, rests: list[bytes]) -> list[bool]:
    """Which layers end the model: they are among few that an embedding, a loss, a head or the like follows.

    A model whose `start` embeds would begin so again. Mere projections then only join two stages, as in Swin, or lead
    to a layer of another kind.
    """
    counts, repeated = Counter(rests), {rest for rest, following in pairwise(rests) if rest == following}
    fewest, signs_of = min((len(blocks.stretches(rest)) for rest in counts), default=0), {}
    inputs, is_embedded = min(map(blocks.matmul_count, counts), default=0), bool(re.search(rb"[ec]", start))
    for rest in counts:
        head = rest[: rest.rfind(b"m") + 1]
        only_projects = b"c" not in head and (b"v" not in head or blocks.matmul_count(rest) <= inputs + 1)
        goes_on = rest in repeated or (is_embedded and only_projects)
        has_more = head.count(b"c") > 1 or (len(blocks.stretches(rest)) > fewest and not goes_on)
        if blocks.has_residual_convolutions(rest):  # within a U-Net, which begins with the MLP for its time step
            has_more = blocks.has_feed_forward(rest)
        signs_of[rest] = [*(letter in head for letter in b"elzp"), has_more]
    is_rare = [2 * sum(counts[rest] for rest in counts if signs_of[rest][at]) <= len(rests) for at in range(5)]
    ends_it = {rest: any(compress(signs, is_rare)) for rest, signs in signs_of.items()}
    return [ends_it[rest] for rest in rests]


def _model_start(between: bytes) -> int:
    """Where one run through the model ends, and the next begins."""
    after_head = max(between.rfind(b"l"), between.rfind(b"z"), between.find(b"m"), 0)
    starts = [at for letter in (b"e", b"c", b"p") if (at := between.find(letter, after_head)) >= 0]
    return min(starts, default=len(between))


def _without_attention(letters: bytes, rows: Array) -> _Chunk:
    """Only groups of experts, and a loss, can be told."""
    layer, block = np.full(len(rows), NO_LAYER), np.zeros(len(rows), np.int8)
    block[np.frombuffer(letters, np.uint8) == ord("l")] = Block.LOSS
    experts = [found.span() for found in _EXPERTS.finditer(letters) if b"g" in found[0]]
    for number, (start, end) in enumerate(experts):
        layer[start:end], block[start:end] = number if len(experts) > 1 else NO_LAYER, Block.MOE
    return _Chunk(rows, layer, block, len(experts) if len(experts) > 1 else 0)


def _number(layer: Array, forward: list[_Chunk], backward: list[_Chunk], is_whole: bool) -> tuple[int, int, int]:
    """Fill in `layer`, and return the numbers of layers, of micro-batches and of networks."""
    known = forward or backward
    if not known:
        return 0, 0, 0
    whole = known if is_whole else known[1:-1] or [max(known, key=lambda chunk: chunk.layers)]
    shortest = min(chunk.layers for chunk in whole)
    # A pipeline's warm-up runs several micro-batches with nothing in between.
    kinds = list(dict.fromkeys(chunk.kind for chunk in whole))
    has_cross = whole[0].has_cross_attention
    if backward and shortest > 1 and all(count % shortest == 0 and cross == has_cross for count, cross in kinds):
        kinds = [(shortest, has_cross)]
    # Several kinds are several models in a row, as an encoder and a decoder.
    *offsets, size = np.cumsum([0, *(count for count, _ in kinds)]).tolist()
    sizes = dict(zip(kinds, offsets, strict=True))
    turn, stages = _virtual_stages(forward) if len(sizes) == 1 and backward else (1, 1)
    for chunks in (forward, backward):
        for at, chunk in enumerate(chunks):
            stage = at // turn % stages
            is_cut_short = not is_whole and chunk.layers < size and at == (0 if chunks is forward else len(chunks) - 1)
            offset = sizes.get(chunk.kind, size - chunk.layers if is_cut_short and len(chunks) > 1 else 0)
            offset += size * (stage if chunks is forward else stages - 1 - stage)
            layer[chunk.rows] = np.where(chunk.layer == NO_LAYER, NO_LAYER, chunk.layer % size + offset)
    return size * stages, max(round(sum(chunk.layers for chunk in known) / (size * stages)), 1), len(kinds)


def _virtual_stages(forward: list[_Chunk]) -> tuple[int, int]:
    """An interleaved pipeline runs some micro-batches through one group of its layers, then through the next.

    Returns how many at a time, and how many groups. That shows only where one group has the embedding or the head.
    """
    for block, is_last in ((Block.EMBEDDING, False), (Block.HEAD, True)):
        has_it = np.array([block in chunk.block for chunk in forward])
        if has_it.any() and not has_it.all() and len(has_it) % has_it.sum() == 0:
            stages, turn = len(has_it) // int(has_it.sum()), int(np.append(has_it[has_it.argmax() :], False).argmin())
            if (has_it == (np.arange(len(has_it)) // turn % stages == (stages - 1 if is_last else 0))).all():
                return turn, stages
    return 1, 1
