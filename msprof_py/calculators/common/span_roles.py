"""What each host span is to the framework, and which span it runs on behalf of."""

import re
from functools import cached_property

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find, group_by, neighbours, pick
from msprof_py.store.schema import analysed, common, framework
from msprof_py.store.view_model import ViewModel

ROLE_TABLES = (common.span_records, common.span_kinds, common.span_causes, common.span_details, analysed.span_tree)
DEEPEST = 256
_NAMESPACED = re.compile(r"\w+::[\w.]+")
_BACKWARD = re.compile(r"autograd::engine::evaluate_function: .*|[\w:]+Backward\d*|torch::autograd::CppNode<.*>")


class SpanRoles:
    """Columns have a row for each span, and name others by their rows. False if the framework recorded nothing."""

    def __init__(self, view: ViewModel) -> None:
        self._view, self.kinds = view, _classify(view.columns(common.span_kinds, "id", "name", "layer"))

    def __bool__(self) -> bool:
        return any(self.kinds[role].any() for role in framework.ROLES)

    @cached_property
    def ids(self) -> Ints:
        return self._view.column(common.span_records, "id")

    @cached_property
    def kind(self) -> Array:
        return find(self.kinds.id, self._view.column(common.span_records, "kind_id")).astype(np.int32)

    def is_a(self, role: str) -> Mask:
        """`operator`, `namespaced`, `backward`, `module` or `annotation`."""
        chosen: Mask = self.kinds[role][self.kind]
        return chosen

    @cached_property
    def above(self) -> Array:
        """Its parent or, across a task queue, the span that asked for it."""
        above = find(self.ids, self._view.column(analysed.span_tree, "parent_id")).astype(np.int32)  # a dozen follow
        causes = self._view.columns(common.span_causes)
        above[find(self.ids, causes.id)] = find(self.ids, causes.cause_id)
        return above

    @cached_property
    def backward_function(self) -> Array:
        return innermost(self.is_a("backward"), self.above)

    @cached_property
    def sequence_numbers(self) -> Ints:
        details = self._view.columns(common.span_details, "id", "sequence_number")
        return pick(details.sequence_number, find(details.id, self.ids))

    @cached_property
    def through_forward(self) -> Array:
        """As `above`, with each backward function under the last forward operator before it that has its number."""
        numbers, start_ns = self.sequence_numbers, self._view.column(common.span_records, "start_ns")
        backward, forward = (np.flatnonzero((numbers != NULL) & (self.is_a("backward") == side)) for side in (1, 0))
        origin, _ = neighbours([numbers[forward]], start_ns[forward], [numbers[backward]], start_ns[backward], "left")
        chain = self.above.copy()
        chain[backward[origin != NULL]] = forward[origin[origin != NULL]]
        return chain

    @cached_property
    def through_waiting(self) -> Array:
        """As `above`, with the work of autograd's threads under the annotation in which the program waits for them."""
        above, view = self.above, self._view
        roots = np.flatnonzero(self.is_a("backward") & (above == NULL))
        annotations = np.flatnonzero(self.is_a("annotation") & (self.backward_function == NULL))
        if not len(roots) or not len(annotations):
            return above
        spans = view.columns(common.span_records, "thread_id", "start_ns", "end_ns")
        threads = group_by(spans.thread_id[annotations])
        annotations = annotations[threads.of_row == threads.sizes().argmax()]  # the main thread has the most
        annotations = annotations[np.argsort(spans.start_ns[annotations], kind="stable")]
        found = pick(annotations, np.searchsorted(spans.start_ns[annotations], spans.start_ns[roots], "right") - 1)
        for _ in range(DEEPEST):
            if not (has_ended := (found != NULL) & (spans.end_ns[found] < spans.end_ns[roots])).any():
                break
            found[has_ended] = above[found[has_ended]]
        chain = above.copy()
        chain[roots] = found
        return chain


def _classify(kinds: Frame) -> Frame:
    def named(pattern: str | re.Pattern[str], layer: str) -> Mask:
        chosen: Mask = kinds.layer == layer
        chosen[chosen] = [re.fullmatch(pattern, name) is not None for name in kinds.name[chosen]]
        return chosen

    module = named("nn.Module: .*", "model")
    return Frame(
        kinds,
        operator=kinds.layer == "framework",
        namespaced=named(_NAMESPACED, "framework"),
        backward=named(_BACKWARD, "framework"),
        module=module,
        annotation=(kinds.layer == "model") & ~module & ~named(r"ProfilerStep#\d+", "model"),
    )


def innermost(is_wanted: Mask, above: Array) -> Array:
    """Each span's nearest wanted one, itself included. Every round doubles the distance, and a loop finds nothing."""
    if not is_wanted.any():
        return np.full_like(above, NULL)
    found = np.where(is_wanted, np.arange(len(above), dtype=above.dtype), above)
    is_settled = np.append(is_wanted, True)
    searching = np.flatnonzero(~is_settled[found])
    for _ in range(len(above).bit_length()):
        found[searching] = found[found[searching]]
        searching = searching[~is_settled[found[searching]]]
    found[searching] = NULL
    return found
