"""The layers of a hybrid model that mix tokens with no attention kernel: by a convolution, a scan or a recurrence.

Their kernels have no telling names. They are what repeats between one feed-forward block and the next.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from msprof_py.calculators.layers.blocks import matmuls

_EXPERTS = rb"[^na]*g[^na]*"
_CONVOLUTION_OR_GATE = re.compile(rb"[cv]")


def find_mixers(letters: bytes, feed_forwards: Iterable[bytes], per_projection: int) -> list[tuple[int, int]]:
    """Where each mixer lies, from the end of its first projection to the start of its last.

    In `letters`, all attention is `a`. `feed_forwards` are the letters of blocks that follow attention. A projection is
    `per_projection` matmuls.
    """
    feeds = [found.span() for found in _feed_forward(feed_forwards, per_projection).finditer(letters)]
    outlines = {
        (start, end): letters[start:end].translate(None, b"xf").strip(b"n")
        for (_, start), (end, _) in pairwise([(0, 0), *feeds])
        if b"a" not in letters[start:end]
    }
    counts = Counter(outline for (start, _), outline in outlines.items() if start and _can_mix(outline, per_projection))
    if not counts:
        return []
    [(mixer, _)] = counts.most_common(1)
    # The first layer's mixer has the embedding before it.
    own = [matmuls(letters, *span)[-mixer.count(b"m") :] for span, each in outlines.items() if each.endswith(mixer)]
    return [(each[per_projection - 1] + 1, each[-per_projection]) for each in own] if len(own) > 1 else []


def _feed_forward(known: Iterable[bytes], per_projection: int) -> re.Pattern[bytes]:
    """An MLP or experts between two norms or, since norms may have no telling names, one of the `known` blocks."""
    projections = rb"(?:m[xf]*){%d,%d}" % (per_projection, 2 * per_projection)
    between_norms = rb"(?<=n)(?:[xf]*%bv[xf]*%b(?=n)|%b)" % (projections, projections, _EXPERTS)
    return re.compile(b"|".join([between_norms, *sorted(known, key=len)]))


def _can_mix(outline: bytes, per_projection: int) -> bool:
    projection = b"m" * per_projection
    has_projections = outline.startswith(projection) and outline.endswith(projection)
    return has_projections and b"g" not in outline and bool(_CONVOLUTION_OR_GATE.search(outline))
