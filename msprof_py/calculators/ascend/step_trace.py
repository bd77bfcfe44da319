from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, group_by, neighbours, pair_edges, pick
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_MODEL_START, _MODEL_END, _FORWARD_START, _BACKWARD_END, _LOOP_END = range(5)
_FIRST_COMMUNICATION_TAG, _FIRST_GET_NEXT_TAG, _FRAMEWORK_START, _FRAMEWORK_END = 10000, 20000, 60000, 60001


class StepTrace(Calculator):
    """Turns step trace tags into iterations, framework steps, and the intervals of communication ops and GetNext."""

    reads = (hardware.step_marks,)
    writes = (analysed.iterations, hardware.tagged_intervals)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        marks = view.columns(hardware.step_marks)
        distinct = np.sort(group_by(*marks.values()).first)
        out.inform("repeated_mark", "step_marks", marks.length - len(distinct), "These marks were logged twice.")
        marks = marks.take(distinct[np.argsort(marks.time_ns[distinct], kind="stable")])
        tag = marks.tag_id
        _write_tagged(marks.take((tag >= _FIRST_COMMUNICATION_TAG) & (tag < _FRAMEWORK_START)), out)
        _write_framework_steps(marks.take((tag == _FRAMEWORK_START) | (tag == _FRAMEWORK_END)), out)
        marks = marks.take(tag <= _LOOP_END)
        models = group_by(marks.device_id, marks.model_id)
        for model in range(len(models.first)):
            _write_iterations(marks.take(models.of_row == model), out)


def _pair(marks: Frame, keys: list[Ints], what: str, out: Writer) -> tuple[Frame, Ints]:
    """The end marks that have a start, and the times of those starts."""
    starts, ends = pair_edges([marks.device_id, marks.index_id, *keys], marks.time_ns, marks.tag_id % 2 == 1)
    message = f"These marks of {what} have no partner, so they give no interval."
    out.warn("unpaired_mark", "step_marks", marks.length - 2 * len(starts), message)
    return marks.take(ends), marks.time_ns[starts]


def _write_tagged(marks: Frame, out: Writer) -> None:
    ends, start_ns = _pair(marks, [marks.model_id, marks.stream_id, marks.tag_id // 2], "communication or GetNext", out)
    out.write(
        hardware.tagged_intervals,
        **ends.only("device_id", "stream_id", "task_id", "model_id"),
        kind=np.where(ends.tag_id < _FIRST_GET_NEXT_TAG, "communication", "get_next").astype(object),
        start_ns=start_ns,
        end_ns=ends.time_ns,
    )


def _write_framework_steps(marks: Frame, out: Writer) -> None:
    ends, start_ns = _pair(marks, [], "framework steps", out)
    ids = ends.only("device_id", "model_id", "index_id")
    out.write(analysed.iterations, **ids, kind="framework", start_ns=start_ns, end_ns=ends.time_ns)


def _write_iterations(marks: Frame, out: Writer) -> None:
    """For the marks of one model on one device."""
    edges = marks.take(np.isin(marks.tag_id, (_MODEL_START, _MODEL_END, _LOOP_END)))
    windows = list(_iterations(edges))
    message = "These starts or ends of iterations have no partner, so they give no step."
    out.warn("unpaired_mark", "step_marks", windows.count(None), message)
    start_ns, end_ns = np.array(sorted(filter(None, windows)), np.int64).reshape(-1, 2).T

    def last_within(tag: int) -> Ints:
        times = marks.time_ns[marks.tag_id == tag]
        found = pick(times, neighbours([times * 0], times, [end_ns * 0], end_ns)[0])
        return np.where(found >= start_ns, found, NULL)

    out.write(
        analysed.iterations,
        device_id=marks.device_id[0],
        kind="model",
        model_id=marks.model_id[0],
        index_id=np.arange(1, len(start_ns) + 1),
        start_ns=start_ns,
        end_ns=end_ns,
        forward_start_ns=last_within(_FORWARD_START),
        backward_end_ns=last_within(_BACKWARD_END),
    )


def _iterations(edges: Frame) -> Iterator[tuple[int, int] | None]:
    """Each iteration's start and end, and None for each mark that has no partner.

    Launches of one model may overlap, and marks may be lost. Where starts and ends carry the same iteration numbers,
    those settle which belong together; else the oldest launch ends first.
    """
    is_start = edges.tag_id == _MODEL_START
    numbered = not set(edges.index_id[is_start]).isdisjoint(edges.index_id[~is_start])
    launches: dict[int, list[int]] = defaultdict(list)
    loop: tuple[int, int] | None = None  # the number and time of the last loop end
    for tag, index, time in zip(edges.tag_id.tolist(), edges.index_id.tolist(), edges.time_ns.tolist(), strict=True):
        waiting = launches[index if numbered else 0]
        if tag == _MODEL_START:
            if numbered and waiting:
                waiting.pop()
                yield None
            waiting.append(time)
            loop = None
            continue
        if waiting:
            yield waiting.pop(0), time
        elif tag == _LOOP_END:
            yield (loop[1], time) if loop and not (numbered and index > loop[0] + 1) else None
        elif not loop:
            yield None
        if tag == _LOOP_END:
            loop = index, time
    yield from (None for waiting in launches.values() for _ in waiting)
