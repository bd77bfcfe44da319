"""Rules on how a model's matmuls are written."""

import json
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from msprof_py.advisor import PROBLEM_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.kernels import Kernels, faster
from msprof_py.advisor.remedies import kernels as remedies
from msprof_py.analysis.replay.columns import named
from msprof_py.arrays import NULL, Array, Frame, Mask, group_by, match, pick
from msprof_py.calculators.efficiency.calculator import TF32_KERNEL
from msprof_py.calculators.efficiency.tensors import DATA_TYPES
from msprof_py.results.efficiency import compute_ns, reachable_ns
from msprof_py.results.program import has_16_bit_units
from msprof_py.store.schema.efficiency import SHORTEST_KERNEL_NS
from msprof_py.units import duration, listed

_SHORTEST_PRODUCT_NS = 5000
"""Even the smallest matmul takes about this long to start and to end."""
_BATCHED = r"bmm|BatchMatMul|^aten::matmul$"
_SOFTMAX = r"(?i)^(?!.*(log_?softmax|entropy)).*softmax"
_MOST_KERNELS_BETWEEN = 8
"""Between attention's two matmuls lie a scale, a mask, the softmax, dropout and a few casts."""
_NOTABLE_SHARE = 0.01
"""Of the kernel time. A smaller softmax between two matmuls is seldom attention."""
_FP32_KERNEL = r"sgemm|scudnn|f32f32_f32|_SB_|(?:dgrad|wgrad\w*)_engine<float|gemv\w*<int, int, float"
_IN_16_BITS = {"fp32": 0.25, "tf32": 0.6, "hf32": 0.6, "fp64": 0.125}
"""What a product takes in 16 bits, as a share of its time, where its shapes and the chip's peaks are not known."""
_LESS_EFFICIENT = 1.5
"""With the peaks alone, a 16-bit product is taken to stay this much further below its peak."""
_HALF_THE_BYTES = 0.6
"""The same for the operators around the products, some of which stay in fp32."""
_MEMORY_BOUND_BELOW = 50
"""In FLOPs a byte. Such a product gains only by moving half the bytes."""
_FAST_ROW_BYTES = {"ascend": 256, "other": 16}
"""Rows must be a multiple of this long for the fast kernels."""
_CLEARLY_SLOW = 1.5
"""Alignment is blamed only where a matmul takes this many times its estimated time, since that estimate is rough."""
_MOST_PADDING = 1.125
"""Padding that adds more work than this may well cost what it gains."""
_TILE = 64
"""A GPU multiplies whole tiles of about this side, however little of the last one is used."""


@rule()
def unfused_attention(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls, is_softmax = kernels.calls, kernels.named(_SOFTMAX)
    is_product = (calls.kind == "matmul") & kernels.named(_BATCHED)
    chosen = _on_scores(calls, is_softmax, is_product) | _between_products(calls, is_softmax, is_product)
    products = chosen & is_product
    # A fused backward pass works the scores out again, which makes seven products of six.
    work = 7 / 6 if (chosen & is_softmax & kernels.named("(?i)backward|grad")).any() else 1
    is_square = calls.matrix[:, 1] == calls.matrix[:, 2]
    work *= 0.5 if (chosen & is_square & kernels.named("(?i)masked_?fill|where|Select|Masked")).any() else 1
    fused_ns = kernels.by_rank(compute_ns, kind=np.full(calls.length, "attention", object), flops=calls.flops * work)
    # Small products are far from any peak, and so is the fused kernel that replaces them.
    fused_ns = np.clip(np.where(np.isnan(fused_ns), calls.total_ns, fused_ns), calls.total_ns / 2, None)
    # No call may get slower, so what the fused kernel takes beyond the products is charged to the calls around them.
    around_ns, extra_ns = calls.total_ns[chosen & ~products].sum(), np.maximum(fused_ns - calls.total_ns, 0)
    new_ns = np.where(products, fused_ns, calls.total_ns * extra_ns[products].sum() / max(around_ns, 1))

    def describe(_: Mask) -> tuple[str, str]:
        text = (
            f"Attention is written out as matmuls and a softmax, which take {kernels.time_of(chosen)}. "
            "Each of these operators moves the whole matrix of scores through memory; a fused kernel "
            "never stores it."
        )
        return text, case.remedy(remedies.FUSED_ATTENTION)

    # With `always`, the products that would not gain are listed too.
    if around_ns > _NOTABLE_SHARE * calls.total_ns.sum():
        yield from faster(
            case, "unfused_attention", chosen, new_ns, describe, unlaunched=chosen & ~products, always=True
        )


def _on_scores(calls: Frame, is_softmax: Mask, is_product: Mask) -> Mask:
    """Scores are a batch of matrices that one product makes, a softmax takes and another product uses."""

    def keys(matrices: Array) -> list[Array]:
        known = np.nan_to_num(matrices, nan=NULL).clip(None, 2**62).astype(np.int64)
        return [known[:, 0], known[:, 1:].min(axis=1), known[:, 1:].max(axis=1)]

    def among(matrices: Array, others: Array) -> Mask:
        is_among: Mask = (match(keys(others), keys(matrices)) != NULL) & ~np.isnan(matrices[:, 0])
        return is_among

    scores = calls.matrix[is_softmax]
    scores = scores[among(scores, calls.result[is_product]) & among(scores, calls.a[is_product])]
    if not len(scores):
        return np.zeros(calls.length, bool)
    multiplies = among(calls.a, scores) | among(calls.b, scores) | among(calls.result, scores)
    return np.where(np.isin(calls.kind, ("matmul", "attention")), is_product & multiplies, among(calls.matrix, scores))


def _between_products(calls: Frame, is_softmax: Mask, is_product: Mask) -> Mask:
    """Without shapes: everything from the batched product before a softmax to the one after it."""
    products, softmax = np.flatnonzero(calls.kind == "matmul"), np.flatnonzero(is_softmax & np.isnan(calls.size))
    place = np.searchsorted(products, softmax)
    before, after = pick(products, place - 1), np.append(products, NULL)[place]
    is_close = (
        pick(is_product, before, False) & pick(is_product, after, False) & (after - before <= _MOST_KERNELS_BETWEEN)
    )
    edges = np.bincount(before[is_close], minlength=calls.length + 1)
    is_between: Mask = np.cumsum(edges - np.bincount(after[is_close] + 1, minlength=calls.length + 1))[:-1] > 0
    return is_between


@rule()
def full_precision(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)) or not has_16_bit_units(case.rank):
        return
    calls, types = kernels.calls, kernels.calls.data_type.copy()
    for name, pattern in (("tf32", TF32_KERNEL), ("fp32", _FP32_KERNEL)):
        types[~types.astype(bool) & named(calls.kernel, pattern)] = name
    products = kernels.is_matrix & np.isin(types, list(_IN_16_BITS))
    if not products.any():
        return
    narrow = {"data_type": np.full(calls.length, "fp16", object), "bytes": calls.bytes / 2}
    ratio = kernels.by_rank(reachable_ns, **narrow) / kernels.reachable_ns
    ratio[np.isnan(ratio) & (calls.flops < _MEMORY_BOUND_BELOW * calls.bytes)] = 0.5
    ratio[np.isnan(ratio) & named(calls.kernel, "gemv")] = 0.5
    tflops = next(iter(kernels.limits.values())).tflops
    for name, share in _IN_16_BITS.items():
        by_peaks = _LESS_EFFICIENT * tflops[name] / tflops["fp16"] if {name, "fp16"} <= tflops.keys() else share
        ratio[(types == name) & np.isnan(ratio)] = min(share, by_peaks)
    new_ns = np.where(products, np.maximum(calls.total_ns * ratio, _SHORTEST_PRODUCT_NS), calls.total_ns)
    share = calls.total_ns[products].sum() / max(calls.total_ns[kernels.is_matrix].sum(), 1)
    around = kernels.is_streaming & ~kernels.in_optimizer & (types == "fp32") & (share > 0.5)
    # Autocast narrows only what follows from a product. Where products are a trifle, most of these do not.
    around &= calls.total_ns[products].sum() > calls.total_ns[around].sum() / 10
    new_ns[around] = np.maximum(calls.total_ns[around] * _HALF_THE_BYTES, SHORTEST_KERNEL_NS)

    def describe(_: Mask) -> tuple[str, str]:
        used = sorted(set(types[products]), key=lambda name: -calls.total_ns[products & (types == name)].sum())
        text = f"Matmuls in {listed(used)} take {kernels.time_of(products)}: {kernels.names_of(products)}."
        if around.any():
            text += f" The fp32 operators around them take another {duration(kernels.per_step(around))}."
        if {used[0], "fp16"} <= tflops.keys():
            text += f" This chip's peak in 16 bits is {tflops['fp16'] / tflops[used[0]]:.0f} times that in {used[0]}."
        is_old = "bf16" not in tflops if tflops else named(calls.kernel, "^(volta|turing)_").any()
        dtype = "float16" if is_old else "bfloat16"
        remedy = case.remedy(remedies.AUTOCAST if share > 0.5 else remedies.NARROW_THE_REST, dtype=dtype)
        if "fp32" in used and tflops.keys() & {"tf32", "hf32"}:
            remedy += f" {case.remedy(remedies.FAST_FP32)}"
        return text, remedy

    # The operators around the matmuls may have faults of their own.
    yield from faster(case, "full_precision", products | around, new_ns, describe, explains=products)


@rule()
def unaligned_shapes(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls, is_ascend = kernels.calls, case.platform == "ascend"
    is_product = (calls.kind == "matmul") & ~calls.is_tiled & ~np.isnan(calls.result[:, 0])
    # A GPU's fp32 kernels do not use the matrix units, and do not mind.
    is_product &= np.isin(calls.data_type, ("fp16", "bf16", "fp8", "int8", "tf32", *("fp32", "hf32") * is_ascend))
    width = np.ones(calls.length)
    for name in set(calls.data_type[is_product]):
        width[calls.data_type == name] = DATA_TYPES.get(name, DATA_TYPES["fp32"])[0]
    lengths, multiple = _row_lengths(calls, is_product), _FAST_ROW_BYTES.get(case.platform, 16) / width[:, None]
    is_odd = is_product[:, None] & (lengths > 1) & (lengths % multiple > 0)
    # Padding a short row to 256 bytes would add more work than it saves.
    is_odd &= (lengths * width[:, None] % 32 > 0) | (_padded(lengths, multiple) <= _MOST_PADDING * lengths)

    sides = np.stack([*calls.result[:, 1:].T, calls.flops / 2 / calls.result[:, 0]], axis=1).round().clip(1)
    in_tiles = calls.flops * (_padded(sides, 16 if is_ascend else _TILE) / sides).prod(axis=1)
    new_ns = kernels.by_rank(reachable_ns, flops=in_tiles) + _SHORTEST_PRODUCT_NS
    chosen = is_odd.any(axis=1) & (calls.total_ns > _CLEARLY_SLOW * new_ns)

    def describe(chosen: Mask) -> tuple[str, str]:
        rows, columns = np.nonzero(is_odd & chosen[:, None])
        groups = group_by(lengths[rows, columns].astype(np.int64))
        first = groups.first[np.argsort(-groups.sum(calls.total_ns[rows]))]
        odd, needed = lengths[rows, columns][first], multiple[rows[first], 0]
        best = _padded(odd, needed * (2 if is_ascend else 8))
        best = np.where(best <= _MOST_PADDING * odd, best, _padded(odd, needed))
        text = (
            f"Matmuls with unaligned rows (of length {listed([f'{length:.0f}' for length in odd])}) take "
            f"{kernels.time_of(chosen)}, at {kernels.peak_share(chosen)} of the peak. The fast kernels need "
            f"rows that are a multiple of {needed[0]:.0f} elements."
        )
        pads = listed([f"{old:.0f} to {new:.0f}" for old, new in zip(odd, best, strict=True)])
        return text, case.remedy(remedies.PAD_TOKENS if _counts_tokens(kernels, odd[0]) else remedies.PAD, pads=pads)

    yield from faster(case, "unaligned_shapes", chosen, new_ns, describe)


@rule()
def unaligned_kernels(case: Case) -> Iterator[Finding]:
    """Without shapes, CUTLASS's names still tell that it had to use a kernel for unaligned rows."""
    if not (kernels := Kernels.of(case)):
        return
    chosen = np.isnan(kernels.calls.flops) & named(kernels.calls.kernel, r"(?:tensorop|wmma)\w*_align[12](?!\d)")
    if chosen.any() and kernels.per_step(chosen) > PROBLEM_SHARE * case.step_ns:
        yield Finding(
            "unaligned_shapes",
            f"Matmuls take {kernels.time_of(chosen)} in kernels for unaligned rows, which are often several "
            "times slower. Their matrices' sizes are not on record, so the gain cannot be told.",
            case.remedy(remedies.PAD_UNKNOWN_SIZE)
            + " To see which, capture with record_shapes=True." * (not any(kernels.calls.shapes[chosen])),
            severity="problem",
            evidence={"operators": kernels.table(chosen)},
            section="operators",
        )


def _counts_tokens(kernels: Kernels, length: float) -> bool:
    """A weight's side is a row length somewhere in the forward pass. The tokens are the rows of the activations."""
    calls = kernels.calls
    is_forward = (calls.kind == "matmul") & ~kernels.calls_with(kernels.is_backward)
    is_batched = calls.b[:, 0] > calls.b[:, 1] * calls.b[:, 2]
    in_weights = (is_forward & ~is_batched & (calls.b[:, 1:] == length).any(axis=1)).any()
    return bool(not in_weights and (is_forward & ((calls.result[:, 1] == length) | is_batched)).any())


def _row_lengths(calls: Frame, is_product: Mask) -> Array:
    """Of both matrices and the result, as they lie in memory. PyTorch's shapes hide a transpose; its strides do not."""
    lengths = np.stack([calls[name][:, 2] for name in ("a", "b", "result")], axis=1)
    rows = np.flatnonzero(is_product & calls.attributes.astype(bool))
    transposed = {text: _transposed(text) for text in set(calls.attributes[rows])}
    flags = np.array([transposed[text] for text in calls.attributes[rows]], bool).reshape(-1, 2)
    for side, name in enumerate("ab"):
        lengths[rows[flags[:, side]], side] = calls[name][rows[flags[:, side]], 1]
    return lengths


def _transposed(attributes: str) -> list[bool]:
    """For the two matrices, which come last among a product's tensors."""
    with suppress(ValueError, TypeError, LookupError):
        *_, a, b = (strides for strides in json.loads(attributes)["Input Strides"][:3] if len(strides) > 1)
        return [a[-1] != 1, b[-1] != 1]
    return [False, False]


def _padded(lengths: Array, multiple: Array | int) -> Array:
    padded: Array = np.ceil(lengths / multiple) * multiple
    return padded
