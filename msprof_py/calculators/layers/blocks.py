"""The blocks between one attention kernel and the next. A backward pass is read from its end, as a forward one."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from msprof_py.vocabulary.model_parts import Block

_MATMUL, _HEAVY = re.compile(rb"[mg]"), re.compile(rb"[mgr]")
_MOST_AT_AN_END = 8
"""With more matmuls than this, what precedes the layers is another network, and no embedding."""
_BETWEEN_NORMS = re.compile(rb"[mgr](?:[^n]*[mgr])?")
_FEED_FORWARD = re.compile(rb"m[xf]{0,3}v[xf]{0,3}m")
_WRITTEN_OUT_ACTIVATION = re.compile(rb"m[xf]{3,}m")
_RESIDUAL_CONVOLUTION = re.compile(rb"n[xf]{0,4}v[xf]{0,4}c")
_SECOND_FEED_FORWARD = re.compile(rb"[xfn]{0,8}m?" + _FEED_FORWARD.pattern)


class Projections(NamedTuple):
    """How many matmuls a layer has after its attention kernel, in its feed-forward block, and before that kernel."""

    output: int
    feed_forward: int
    inputs: int


class LayerEnd(NamedTuple):
    """Positions after an attention kernel. With no feed-forward block, all three are equal."""

    attention_end: int
    feed_start: int
    feed_end: int
    block: Block


def _attention_only(end: int) -> LayerEnd:
    return LayerEnd(end, end, end, Block.MLP)


def matmuls(letters: bytes, start: int = 0, end: int | None = None) -> list[int]:
    return [found.start() for found in _MATMUL.finditer(letters, start, len(letters) if end is None else end)]


@lru_cache(maxsize=4096)
def matmul_count(letters: bytes) -> int:
    return letters.count(b"m") + letters.count(b"g")


def run(block: Block, length: int) -> bytes:
    return bytes([block]) * length


@lru_cache(maxsize=4096)
def of_a_layer(norm: int, attention: int, end: LayerEnd) -> bytes:
    """The block of each kernel, given how many the first norm has, and the attention block up to its own kernel."""
    before_feed = run(Block.NORM, norm) + run(Block.ATTENTION, attention + end.attention_end)
    return (
        before_feed
        + run(Block.NORM, end.feed_start - end.attention_end)
        + run(end.block, end.feed_end - end.feed_start)
    )


def stretches(letters: bytes, start: int = 0) -> list[tuple[int, int]]:
    """From the first to the last projection between two norms."""
    return [found.span() for found in _BETWEEN_NORMS.finditer(letters, start) if _MATMUL.search(found[0])]


@lru_cache(maxsize=4096)
def has_more_than_projections(gap: bytes) -> bool:
    """Than those out of one attention kernel, and those into the next."""
    return len(stretches(gap)) > 2


@lru_cache(maxsize=4096)
def layer_end(gap: bytes, usual: Projections | None, is_last: bool) -> LayerEnd:
    """Norms part the blocks. Where they have no telling names, the activation or the count of matmuls does."""
    parts, products = stretches(gap), matmuls(gap)
    if not parts:
        return _attention_only(0)
    core = re.compile(rb"[vgr]").search(gap, products[0] + (gap[products[0]] in b"m"))
    if len(parts) > 1 and not (core and core.start() < parts[0][1]) and not _is_parallel(gap, parts, usual):
        start, end = parts[1]
        has_feed = (core and start <= core.start() < end) or (
            len(matmuls(gap, start, end)) > 1 and (is_last or len(parts) > 2)
        )
        if both := _of_two_streams(gap, parts):
            return both
        if not has_feed:
            return _attention_only(parts[0][1])
        attention_end, is_bounded = parts[0][1], b"n" in gap[end:]
    else:
        output = min(usual.output if usual else 1, len(products))
        attention_end, (_, end), is_bounded = products[output - 1] + 1, parts[0], b"n" in gap[parts[0][1] :]
        following = _HEAVY.search(gap, attention_end, end)
        if not following or not (core or len(products) > 3):
            return _attention_only(attention_end)
        start = following.start()
    if not is_bounded:
        end = _end_without_a_norm(gap[:end], start, usual)
    return LayerEnd(attention_end, start, end, _feed_block(gap[start:end]))


def _feed_block(letters: bytes) -> Block:
    return Block.MOE if re.search(rb"[gr]", letters) else Block.MLP


def _is_parallel(gap: bytes, parts: list[tuple[int, int]], usual: Projections | None) -> bool:
    """A feed-forward block may share the attention's norm, and then follows its projection with no norm between."""
    first = gap[parts[0][0] : parts[0][1]]
    has_room = matmul_count(first) >= 3 * (usual.output if usual else 1)
    return has_room and len(parts) == 2 and b"v" not in gap and bool(_WRITTEN_OUT_ACTIVATION.search(first, 1))


def _of_two_streams(gap: bytes, parts: list[tuple[int, int]]) -> LayerEnd | None:
    """Image and text may share an attention kernel, and each have an output projection and a feed-forward block."""
    for (_, attention_end), (start, end) in pairwise(parts[:3]):
        if first := _FEED_FORWARD.search(gap, start, end):
            second = _SECOND_FEED_FORWARD.match(gap, first.end())
            if second and matmul_count(gap[:attention_end]) == 2:
                return LayerEnd(attention_end, start, second.end(), Block.MLP)
            break
    return None


def _end_without_a_norm(gap: bytes, start: int, usual: Projections | None) -> int:
    own, routed = matmuls(gap, start), max(gap.rfind(b"g"), gap.rfind(b"r"))
    if routed >= start:
        return routed + 1
    after_activation = [at for at in own if at > gap.rfind(b"v") >= start]
    count = len(own) - len(after_activation) + 1 if after_activation else 2
    if usual and usual.feed_forward:
        count = usual.feed_forward
    return own[min(count, len(own)) - 1] + 1


def has_residual_convolutions(letters: bytes) -> bool:
    """As a U-Net has between its attention layers."""
    return bool(_RESIDUAL_CONVOLUTION.search(letters))


def has_feed_forward(letters: bytes) -> bool:
    return bool(_FEED_FORWARD.search(letters))


@lru_cache(maxsize=4096)
def before_a_layer(lead: bytes) -> bytes:
    """The blocks of what is no attention, at the start of the kernels that lead to an attention kernel.

    That may be convolutions, a second feed-forward block, or a whole layer that mixes tokens in a way we do not know.
    """
    feeds = [
        (start, end) for start, end in stretches(lead)[:-1] if b"v" in lead[start:end] and b"c" not in lead[start:end]
    ]
    convolutions = lead.rfind(b"c") + 1 if has_residual_convolutions(lead) else 0
    painted = bytearray(run(Block.OTHER, max([convolutions, *(end for _, end in feeds)])))
    for start, end in feeds:
        painted[start:end] = run(_feed_block(lead[start:end]), end - start)
    return bytes(painted)


@lru_cache(maxsize=4096)
def input_count(lead: bytes) -> int:
    """The projections into an attention kernel."""
    return matmul_count(lead[len(before_a_layer(lead)) :])


@lru_cache(maxsize=4096)
def layer_start(gap: bytes, inputs: int | None) -> tuple[int, int]:
    """Where the norm before an attention block begins, and where its first projection does."""
    products = matmuls(gap)
    if not products:
        return len(gap), len(gap)
    first = products[-min(inputs, len(products))] if inputs else stretches(gap)[-1][0]
    floor = max(gap.rfind(letter, 0, first) for letter in (b"m", b"g", b"r", b"e", b"c", b"p", b"l", b"z")) + 1
    norm = gap.rfind(b"n", floor, first)
    return (first if norm < 0 else max(_norm_start(gap, norm), floor)), first


def _norm_start(gap: bytes, norm: int) -> int:
    """A norm that is written out has its square and its mean before the root, and a product after it."""
    is_written_out = gap[norm + 1 : norm + 3] == b"xx"
    return norm - 3 if is_written_out else norm


@lru_cache(maxsize=4096)
def model_end(rest: bytes, is_training: bool) -> bytes:
    """The blocks after the last layer: the final norm, the head, and the loss or the sampling."""
    loss = rest.find(b"l")
    products = matmuls(rest, 0, None if loss < 0 else loss)
    if (
        len(products) > 4 * _MOST_AT_AN_END or rest.count(b"c") > _MOST_AT_AN_END or has_residual_convolutions(rest)
    ) and loss < 0:
        return run(Block.OTHER, len(rest))
    if not products:
        norm = loss if loss >= 0 else len(rest) if b"n" not in rest else min(rest.rfind(b"n") + 4, len(rest))
        return run(Block.NORM, norm) + run(Block.LOSS if loss >= 0 else Block.OTHER, len(rest) - norm)
    start = (
        min(rest.rfind(b"n", 0, products[0]) + 1, products[0])
        if is_training and b"n" in rest[: products[0]]
        else products[0]
    )
    after = Block.LOSS if is_training or loss >= 0 else Block.SAMPLING
    return run(Block.NORM, start) + run(Block.HEAD, products[-1] + 1 - start) + run(after, len(rest) - products[-1] - 1)


def model_start(lead: bytes) -> bytes:
    """The embedding is a lookup or, in a vision transformer, the convolution that makes the patches."""
    embedding = next((lead.index(letter) for letter in (b"e", b"c") if letter in lead), len(lead))
    heavy = [found.start() for found in re.finditer(rb"[mgc]", lead)]
    holds_more = len(heavy) > _MOST_AT_AN_END or has_residual_convolutions(lead) or has_feed_forward(lead[embedding:])
    end = max(heavy[0], embedding) if holds_more else len(lead)
    return run(Block.OTHER, embedding) + run(Block.EMBEDDING, end - embedding) + run(Block.OTHER, len(lead) - end)
