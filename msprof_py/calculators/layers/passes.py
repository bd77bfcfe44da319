"""The pass of each kernel, from the letters of a step alone."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array
from msprof_py.vocabulary.model_parts import Pass

_RUN = re.compile(rb"(?P<forward>[anvsl](?:[^A-Z]*[anvsl])?)|[A-Z](?:[^anvsl]*[A-Z])?")
"""From the first to the last kernel that surely belongs to one pass. Matmuls look the same in both."""
_ANCHORS = (rb"a[^mg]*(?<=a)|a", rb"n", rb"v")
"""What to count layers by: the first of these that the step has."""
_MATMUL = re.compile(rb"[mg]")


class _Run(NamedTuple):
    start: int
    end: int
    is_forward: bool


def passes_of(letters: bytes) -> Array:
    passes = np.full(len(letters), Pass.OTHER, np.int8)
    runs = [_Run(*found.span(), found["forward"] is not None) for found in _RUN.finditer(letters)]
    if all(run.is_forward for run in runs):
        return _without_a_backward_pass(letters, has_runs=bool(runs))
    if len(set(letters) - set(b"xf")) < 2:  # a benchmark of one backward kernel
        return passes
    if not any(run.is_forward for run in runs):  # nothing tells where the forward pass is
        passes[np.frombuffer(letters, np.uint8) <= ord("Z")] = Pass.BACKWARD
        return passes
    edges = [0, *(_turn(letters, first, second) for first, second in pairwise(runs)), len(letters)]
    runs = [run._replace(start=start, end=end) for run, (start, end) in zip(runs, pairwise(edges), strict=True)]
    for run in runs:
        passes[run.start : run.end] = Pass.FORWARD if run.is_forward else Pass.BACKWARD
        if not run.is_forward and (update := re.search(rb"o[^A-Zmgc]*$", letters[run.start : run.end])):
            passes[run.start + update.start() : run.end] = Pass.OPTIMIZER
    for start, end in _recomputed(letters, runs):
        passes[start:end] = Pass.RECOMPUTE
    return passes


def _without_a_backward_pass(letters: bytes, *, has_runs: bool) -> Array:
    """Mere matmuls may be anything. With an optimizer there was a backward pass, and nothing tells where.

    An attention kernel's backward pass would be known by its name, so beside one, `o` is only a copy of many tensors.
    """
    is_model = (has_runs and re.search(rb"[mgc]", letters)) or letters.count(b"mg") > 1
    is_inference = b"a" in letters or (is_model and letters.count(b"o") < 2)
    passes = np.full(len(letters), Pass.FORWARD if is_inference else Pass.OTHER, np.int8)
    last_matmul = max(letters.rfind(b"m"), letters.rfind(b"g"))
    if b"a" not in letters and (update := letters.find(b"o", last_matmul + 1)) >= 0:
        passes[update:] = Pass.OPTIMIZER
    return passes


def _turn(letters: bytes, first: _Run, second: _Run) -> int:
    """Where one pass gives way to the next. A projection is one matmul on the way in, and two on the way back."""
    between = letters[first.end : second.start]
    matmuls = [found.start() for found in _MATMUL.finditer(between)]
    share = -(-len(matmuls) // 3)
    if first.is_forward:
        share = 0 if letters[first.end - 1] in b"l" else len(matmuls) if letters[second.start] in b"LS" else share
        low, high = matmuls[share - 1] + 1 if share else 0, [*matmuls, len(between)][share]
        seed = between.find(b"f", low, high)  # the backward pass begins by filling the loss's gradient with ones
        return first.end + (high if seed < 0 else seed)
    done = max(between.rfind(b"o") + 1, 0)
    if (embedding := between.find(b"e", max(done, matmuls[-1] if matmuls and not done else 0))) >= 0 or done:
        return first.end + (done if embedding < 0 or (done and _MATMUL.search(between, done, embedding)) else embedding)
    return second.start if letters[second.start] in b"n" or not matmuls else first.end + matmuls[-share]


def _recomputed(letters: bytes, runs: list[_Run]) -> list[tuple[int, int]]:
    """Forward work beyond what the backward pass mirrors, where it comes in short runs within the backward pass."""
    anchor = next((each for each in _ANCHORS if re.search(each, letters) and re.search(each.upper(), letters)), None)
    if anchor is None:
        return []
    forward, backward = re.compile(anchor), re.compile(anchor.upper().replace(b"MG", b"mg"))
    found = [
        [at.start() for at in (forward if run.is_forward else backward).finditer(letters, *run[:2])] for run in runs
    ]
    surplus = sum(len(own) if run.is_forward else -len(own) for run, own in zip(runs, found, strict=True))
    inner = [
        at for at, run in enumerate(runs[:-1]) if at and run.is_forward and b"l" not in letters[run.start : run.end]
    ]
    inner = [at for at in inner if b"o" not in letters[runs[at - 1].end - 1 : runs[at].start + 1]]
    longest = max(len(own) for run, own in zip(runs, found, strict=True) if run.is_forward)
    chosen, size = [], 0
    for count in sorted({len(found[at]) for at in inner} - {longest}):
        alike = [at for at in inner if len(found[at]) == count]
        if count * len(alike) > max(surplus, 0):
            break
        chosen += [runs[at][:2] for at in alike]
        surplus, size = surplus - count * len(alike), count
    # With no loss in between, the last layers are recomputed right after their own forward pass.
    for at, run in enumerate(runs[:-1]):
        if size and run.is_forward and len(found[at]) > size == len(found[at + 1]) <= surplus:
            last, before = found[at][-size], found[at][-size - 1]
            if b"l" not in letters[before : run.end]:
                chosen.append(
                    (
                        max(letters.rfind(b"n", before, max(letters.rfind(b"m", before, last), before)), before + 1),
                        run.end,
                    )
                )
                surplus -= size
    return chosen
