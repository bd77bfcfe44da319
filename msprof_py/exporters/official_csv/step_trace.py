"""step_trace.csv."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, neighbours, occurrence, pick
from msprof_py.exporters.official_csv.sheet import Cells, Sheet, integers, microseconds, moments, side_by_side
from msprof_py.store.schema import analysed, common, hardware, serving
from msprof_py.store.view_model import DatabaseView

_PLATFORM_THAT_PRINTS_ZEROS = 5


def step_trace(view: DatabaseView) -> Sheet:
    steps = view.columns(analysed.iterations)
    if not steps.length and not view.length(serving.repetitions):  # found steps are our own reading
        steps = view.columns(analysed.steps, where=analysed.steps.c.host_start_ns.is_not(None))
        steps.update(dict.fromkeys(("forward_start_ns", "backward_end_ns"), np.full(steps.length, NULL)))
    steps = steps.take(np.lexsort((steps.end_ns, steps.device_id)))
    prints_zeros = (view.column(common.devices, "platform") == _PLATFORM_THAT_PRINTS_ZEROS).any()

    def known(value: Ints, *needed: Ints) -> tuple[Ints, Mask]:
        missing = np.any([column == NULL for column in needed], axis=0)
        return value * ~missing, missing & ~prints_zeros

    forward, backward = steps.forward_start_ns, steps.backward_end_ns
    last_end = pick(steps.end_ns, neighbours([steps.device_id], steps.end_ns, [steps.device_id], forward, "left")[0])
    columns = {
        "Device_id": integers(steps.device_id),
        "Iteration ID": integers(steps.index_id),
        "FP Start(us)": moments(*known(forward, forward)),
        "BP End(us)": moments(*known(backward, backward)),
        "Iteration End(us)": moments(steps.end_ns),
        "Iteration Time(us)": microseconds(steps.end_ns - steps.start_ns),
        "FP to BP Time(us)": microseconds(*known(backward - forward, forward, backward)),
        "Iteration Refresh(us)": microseconds(*known(steps.end_ns - backward, backward)),
        "Data Aug Bound(us)": microseconds(*known(forward - last_end, forward, last_end)),
        "Model ID": integers(steps.model_id),
    }
    return Sheet(steps.length, columns | _reduce_columns(view, steps))


def _reduce_columns(view: DatabaseView, steps: Frame) -> dict[str, Cells]:
    """A start and a duration for each tagged op of an iteration, under headings that repeat."""
    ops = view.columns(hardware.tagged_intervals, where=hardware.tagged_intervals.c.kind == "communication")
    step, _ = neighbours([steps.device_id, steps.model_id], steps.start_ns, [ops.device_id, ops.model_id], ops.start_ns)
    inside = ops.start_ns <= pick(steps.end_ns, step)
    if not inside.any():
        return {}
    ops, step = ops.take(inside), step[inside]
    place = occurrence([step], ops.start_ns)
    start, duration = np.full((2, place.max() + 1, steps.length), NULL)
    start[place, step], duration[place, step] = ops.start_ns, ops.end_ns - ops.start_ns
    pairs = [
        (moments(at, at == NULL), microseconds(length, at == NULL)) for at, length in zip(start, duration, strict=True)
    ]
    heading = ",".join(["Reduce Start(us),Reduce Duration(us)"] * len(pairs))
    return {heading: side_by_side([cells for pair in pairs for cells in pair])}
