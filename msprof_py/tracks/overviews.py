"""The tracks that sum up others: the steps, the place in the model, and when a device does not compute."""

import numpy as np

from msprof_py.arrays import Frame, Ints, run_starts
from msprof_py.arrays.intervals import Intervals, merge, subtract
from msprof_py.tracks.track import Name, Track
from msprof_py.vocabulary.model_parts import Labels
from msprof_py.vocabulary.selection import FOREVER, Window

_PASS_COLOURS = {"forward": "compute", "backward": "copy", "recompute": "bad", "optimizer": "good"}
_BLOCK_COLOURS = {"attention": "host", "mlp": "good", "moe": "good", "head": "copy", "loss": "bad", "embedding": "copy"}


def steps_track(steps: Frame, is_marked: bool) -> Track:
    """From one rank's rows of the step table. The id of a bar is its row."""
    names = [
        Name(f"Step {index_id}{f' ({phase})' if phase else ''}" if is_marked else "The whole run", "idle")
        for index_id, phase in zip(steps.index_id.tolist(), steps.phase, strict=True)
    ]
    shares = np.column_stack([steps.compute_ns, steps.exposed_communication_ns]) / steps.period_ns.clip(1)[:, None]
    track, rows = Track("steps", "steps", "steps", names, shares=shares.clip(0, 1)), np.arange(steps.length)
    track.add(Frame(start_ns=steps.start_ns + steps.waiting_ns, end_ns=steps.end_ns, id=rows, name=rows))
    return track


class ModelPlaces:
    """A bar for each run of kernels in one pass and layer, and below it one for each block."""

    def __init__(self, layers: Track, blocks: Track, names: list[Name], step_starts: Ints) -> None:
        self._tracks, self._names, self._step_starts = (layers, blocks), names, np.sort(step_starts)
        self._known: dict[Name, int] = {}

    def add(self, kernels: Frame) -> None:
        if not kernels.label.any():
            return
        kernels = kernels.take(np.argsort(kernels.start_ns, kind="stable"))
        step, labels = np.searchsorted(self._step_starts, kernels.start_ns, "right"), Labels.of(kernels.label)
        without_block = labels._replace(block=0 * labels.block).ids
        for track, label_ids, name in zip(self._tracks, (without_block, kernels.label), (_layer, _block), strict=True):
            first = np.flatnonzero(run_starts(step, label_ids))
            start_ns, end_ns = kernels.start_ns[first], np.maximum.reduceat(kernels.end_ns, first)
            end_ns[:-1] = np.minimum(end_ns[:-1], start_ns[1:])
            used, of_run = np.unique(label_ids[first], return_inverse=True)
            names = np.array([self._place_of(name(label_id)) for label_id in used.tolist()])[of_run]
            start_ns = start_ns.clip(track.lanes[0].end_ns) if track.lanes else start_ns
            track.add(Frame(start_ns=start_ns, end_ns=end_ns, id=label_ids[first], name=names).take(names >= 0))

    def _place_of(self, name: Name | None) -> int:
        if name and name not in self._known:
            self._known[name] = len(self._names)
            self._names.append(name)
        return self._known[name] if name else -1


def _layer(label_id: int) -> Name | None:
    model_pass, layer, _ = Labels.of(label_id).names()
    text = model_pass if layer is None else f"layer {layer}, {model_pass}"
    return None if text == "other" else Name(text, _PASS_COLOURS.get(model_pass, "quiet"))


def _block(label_id: int) -> Name | None:
    *_, block = Labels.of(label_id).names()
    return None if block == "other" else Name(block, _BLOCK_COLOURS.get(block, "quiet"))


class LostTime:
    """A device's idle time and exposed communication."""

    def __init__(self, idle: Track, exposed: Track, run: Window) -> None:
        """Before its first work and after its last, a device is idle only within the `run`."""
        self._idle, self._exposed, self._run = idle, exposed, run
        self._computes_until = self._communicates_until = -FOREVER

    def add(self, window: Window, kernels: Frame, ops: Frame) -> None:
        """The work that begins in each window, one window after the other."""
        busy_until = max(self._computes_until, self._communicates_until)
        compute = merge(_running(window, self._computes_until), Intervals(kernels.start_ns, kernels.end_ns))
        communication = merge(_running(window, self._communicates_until), Intervals(ops.start_ns, ops.end_ns))
        self._computes_until = int(compute.end.max(initial=self._computes_until))
        self._communicates_until = int(communication.end.max(initial=self._communicates_until))
        exposed, busy = subtract(communication, compute), merge(compute, communication)
        _add(self._exposed, exposed.start, exposed.end.clip(max=window.end_ns))
        since = np.append(busy_until if busy_until > -FOREVER else self._run.start_ns, busy.end)
        is_last = window.end_ns == FOREVER and (busy_until > -FOREVER or len(busy.start))
        _add(self._idle, since, np.append(busy.start, self._run.end_ns if is_last else since[-1]))


def _running(window: Window, until_ns: int) -> Intervals:
    return Intervals(np.array([window.start_ns]), np.array([until_ns]))


def _add(track: Track, start_ns: Ints, end_ns: Ints) -> None:
    zeros = np.zeros(len(start_ns), np.int64)
    track.add(Frame(start_ns=start_ns, end_ns=end_ns, id=zeros, name=zeros).take(end_ns > start_ns))
