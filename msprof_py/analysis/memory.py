"""One device's memory around its peak, and replays of its allocations with some of them changed.

A replay keeps the allocator's recorded totals, and adds or takes away the changed blocks at every moment. So it sees a
peak that merely moves elsewhere, and needs no record of what is older than the capture.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, run_starts
from msprof_py.results import Rank, memory_blocks
from msprof_py.results.capture import device_memory
from msprof_py.results.memory import MemoryPeak, memory_peaks
from msprof_py.results.memory_blocks import in_use
from msprof_py.vocabulary.model_parts import NO_LAYER, Block, Hold, Labels, Pass
from msprof_py.vocabulary.selection import FOREVER, Window

LOSS_CHUNKS = 8
_FEWEST_STEPS = 3
"""The first step may fill a cache, so only the later ones count, and one of them is no trend."""
_LEAST_LEAK_BYTES, _LEAST_LEAK_SHARE = 2**16, 0.0001
_SEGMENTS = 8
"""A model with no layers is taken to be checkpointed in this many parts."""
_LARGEST_FACTOR = 1024


class Leak(NamedTuple):
    bytes_per_step: int
    steps: int
    window: Window
    """The steps whose blocks should have been freed by the end of the capture."""


class DeviceMemory:
    """`times` and `totals` are the allocator's samples in the step of the peak, and `blocks` those in use then."""

    def __init__(self, rank: Rank, peak: MemoryPeak, capacity: int | None = None) -> None:
        self.rank, self.peak, self.device_id = rank, peak, peak.device_id
        self.step_ends = memory_blocks.step_ends(rank, peak.device_id)
        step, edges = int(np.searchsorted(self.step_ends, peak.time_ns)), [-FOREVER, *self.step_ends.tolist(), FOREVER]
        # What is left after the last step belongs to it.
        window = Window(edges[max(min(step, len(self.step_ends) - 1), 0)], edges[step + 1]).within(rank.host_window)
        window = memory_blocks.around(rank, peak.device_id, peak.kind, window, peak.time_ns)
        self.times, self.totals = memory_blocks.samples(rank, peak.device_id, peak.kind, window).values()
        self.blocks = memory_blocks.blocks(rank, peak.device_id, window if peak.kind == "allocated" else Window(0, -1))
        self.state, self.failures = (
            memory_blocks.model_state(rank, peak.device_id),
            memory_blocks.failures(rank, peak.device_id),
        )
        self.reserved_bytes = peak.peaks.get("reserved") or None
        known = (
            each.reserved_bytes + each.device_free_bytes for each in self.failures if each.device_free_bytes is not None
        )
        self.capacity = capacity or (device_memory(rank, peak.device_id) or max(known, default=None))

    @staticmethod
    def of(rank: Rank, capacity: int | None = None) -> list["DeviceMemory"]:
        """The host counts only where there is no device."""
        peaks = memory_peaks(rank, 0)
        return [DeviceMemory(rank, peak, capacity) for peak in peaks if peak.device_id >= 0 or peaks[0].device_id < 0]

    @cached_property
    def is_at_peak(self) -> Mask:
        is_live: Mask = (self.blocks.start_ns <= self.peak.time_ns) & (self.blocks.end_ns > self.peak.time_ns)
        return is_live

    @cached_property
    def has_backward_pass(self) -> bool:
        return Pass.BACKWARD in Labels.of(np.unique(self.blocks.label_id)).model_pass

    @property
    def outside_bytes(self) -> int:
        """What the process holds on the device beside the allocator: the runtime, HCCL and the like."""
        return max(self.peak.peaks.get("app", 0) - (self.reserved_bytes or FOREVER), 0)

    def shares(self, times: Ints, totals: Ints) -> Frame:
        """What the totals are made of at these rising times. The columns add up to them."""
        left, parts = totals.copy(), Frame()

        def take(wanted: Ints | int) -> Ints:
            taken: Ints = np.clip(wanted, 0, left)
            left[:] -= taken
            return taken

        for hold in (Hold.ACTIVATIONS, Hold.GRADIENTS, Hold.OPTIMIZER, Hold.TEMPORARY):
            parts[hold.name.lower()] = take(in_use(self._some(self.blocks.holds == hold), times))
        state, kept = self.state, take(in_use(self._some(self._is_leaked), times))
        parts["parameters"] = take(state.parameter_bytes if state else 0)
        parts["optimizer"] += take((state.optimizer_bytes or 0) - parts.optimizer if state else 0)
        parts["gradients"] += take(state.gradient_bytes if state else 0)
        parts["unknown"] = left + kept
        return parts.only("parameters", "optimizer", "gradients", "activations", "temporary", "unknown")

    @cached_property
    def at_peak(self) -> dict[str, int]:
        parts = self.shares(np.array([self.peak.time_ns]), np.array([self.peak.bytes]))
        return {name: int(column[0]) for name, column in parts.items()}

    @property
    def _is_leaked(self) -> Mask:
        is_leaked: Mask = (self.blocks.holds == Hold.KEPT) & (self.leak is not None) & (self.blocks.label_id != 0)
        return is_leaked

    def _some(self, chosen: Mask) -> Frame:
        return self.blocks.only("start_ns", "end_ns", "bytes").take(chosen)

    @property
    def can_see_a_leak(self) -> bool:
        return len(self.step_ends) >= _FEWEST_STEPS and self.peak.kind == "allocated"

    @cached_property
    def leak(self) -> Leak | None:
        if not self.can_see_a_leak:
            return None
        totals = memory_blocks.allocated_at(self.rank, self.device_id, self.step_ends)
        growth = np.diff(totals[totals != NULL])
        least = max(_LEAST_LEAK_BYTES, _LEAST_LEAK_SHARE * self.peak.bytes)
        # A cache that fills has stopped by the end, and the sizes of uneven batches go down as often as up.
        later = growth[len(growth) // 2 :]
        if (
            len(growth) < 2
            or min(np.median(growth), np.median(later)) < least
            or (growth < -least).mean() > 0.1
            or growth[-2:].min() < least / 2
        ):
            return None
        return Leak(int(np.median(growth)), len(growth), Window(int(self.step_ends[0]), int(self.step_ends[-2])))

    def peak_after(self, gone: Frame, added: Frame | None = None) -> int:
        """Both have start_ns, end_ns and bytes."""
        totals = self.totals - in_use(gone, self.times)
        return int((totals if added is None else totals + in_use(added, self.times)).max(initial=0))

    def peak_at_batch(self, factor: float) -> int:
        """All that the forward and backward passes allocate grows with the batch, but for the gradients."""
        return int((self.totals + (factor - 1) * self._grows_with_the_batch).max(initial=0))

    @cached_property
    def _grows_with_the_batch(self) -> Ints:
        made, holds, sizes = Labels.of(self.blocks.label_id), self.blocks.holds, self.blocks.bytes
        grows = np.isin(holds, (Hold.ACTIVATIONS, Hold.TEMPORARY)) & (made.model_pass != Pass.OPTIMIZER)
        # A tied embedding's gradient is the sum of two that are as large.
        is_table = (made.block == Block.EMBEDDING) & np.isin(sizes, sizes[holds == Hold.GRADIENTS])
        return in_use(self._some(grows & ~(is_table & (made.model_pass == Pass.BACKWARD))), self.times)

    @cached_property
    def room_bytes(self) -> int | None:
        """What tensors may take. The allocator's own overhead is taken to stay as it is."""
        overhead = min(max((self.reserved_bytes or 0) - self.peak.bytes, 0), self.peak.bytes // 10)
        return self.capacity and self.capacity - self.outside_bytes - overhead

    def largest_batch(self) -> float | None:
        grows = self._grows_with_the_batch
        if not self.room_bytes or not grows.any():
            return None
        return float(
            np.clip(1 + ((self.room_bytes - self.totals[grows > 0]) / grows[grows > 0]).min(), 0, _LARGEST_FACTOR)
        )

    def peak_with_recomputation(self) -> int:
        """Each layer keeps only its output. Its other activations go, and are back when its backward pass begins."""
        made = Labels.of(self.blocks.label_id)
        chosen = (
            (self.blocks.holds == Hold.ACTIVATIONS)
            & (made.model_pass == Pass.FORWARD)
            & (self.blocks.end_ns != FOREVER)
        )
        has_layers = (made.layer[chosen] != NO_LAYER).any()
        chosen &= made.layer != NO_LAYER if has_layers else ~np.isin(made.block, (Block.HEAD, Block.LOSS))
        own = Frame(self._some(chosen), layer=made.layer[chosen])
        own = own.take(np.argsort(own.start_ns, kind="stable"))
        part = own.layer if has_layers else np.cumsum(own.bytes) * _SEGMENTS // max(own.bytes.sum() + 1, 1)
        visits = group_by(np.cumsum(run_starts(part)))
        is_inner = ~np.roll(run_starts(part), -1)
        dropped = Frame(
            start_ns=visits.max(own.start_ns)[visits.of_row] + 1,
            end_ns=visits.min(np.where(is_inner, own.end_ns, FOREVER))[visits.of_row],
            bytes=own.bytes,
        )
        # The backward pass of a layer is under way before it frees the first of them.
        dropped["end_ns"] = np.maximum(dropped.end_ns - 1, dropped.start_ns)
        return self.peak_after(dropped.take(is_inner))

    @cached_property
    def logits(self) -> Frame:
        """The blocks of the head and the loss that are about as large as the largest of them."""
        at_the_end = np.isin(Labels.of(self.blocks.label_id).block, (Block.HEAD, Block.LOSS))
        at_the_end &= np.isin(self.blocks.holds, (Hold.ACTIVATIONS, Hold.TEMPORARY))
        return self._some(at_the_end & (self.blocks.bytes >= self.blocks.bytes[at_the_end].max(initial=0) / 4))

    def peak_with_chunked_loss(self) -> int:
        return self.peak_after(self.logits, Frame(self.logits, bytes=self.logits.bytes // LOSS_CHUNKS))

    def peak_with_a_lean_update(self) -> int:
        """An optimizer that goes tensor by tensor holds about two temporaries at a time."""
        is_update = Labels.of(self.blocks.label_id).model_pass == Pass.OPTIMIZER
        own = self._some(is_update & (self.blocks.holds == Hold.TEMPORARY))
        excess = np.maximum(in_use(own, self.times) - 2 * own.bytes.max(initial=0), 0)
        return int((self.totals - excess).max(initial=0))

    def recomputed_bytes(self) -> int:
        """What the activations that are made again in a step would take if they were kept."""
        is_recomputed = Labels.of(self.blocks.label_id).model_pass == Pass.RECOMPUTE
        return int(self.blocks.bytes[is_recomputed & (self.blocks.holds == Hold.ACTIVATIONS)].sum())
