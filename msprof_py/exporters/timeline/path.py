"""The critical path, as a track of each rank that it runs through."""

import numpy as np

from msprof_py.analysis.replay import CannotTell, Replay
from msprof_py.arrays import Frame
from msprof_py.exporters.timeline.cut import Cut
from msprof_py.exporters.timeline.events import EventFile, Track, slice_template
from msprof_py.results import Job


def critical_paths(job: Job) -> Frame | None:
    """Of each step that the replay samples."""
    try:
        replay = Replay.of(job)
    except CannotTell:
        return None
    return Frame.concatenate([replay.critical_path(step=step) for step in replay.step_ids])


def write_path(out: EventFile, pid: int, path: Frame, cut: Cut) -> None:
    path = path.take(np.argsort(path.start_ns, kind="stable"))
    start, end = (edge.clip(cut.start_ns, cut.end_ns) - cut.origin_ns for edge in (path.start_ns, path.end_ns))
    # The paths of neighbouring steps may end on different ranks, and then share a stretch.
    start = np.maximum(start, np.append(0, np.maximum.accumulate(end))[:-1])
    shown = end > start
    labels = list(zip(path.name[shown], path.kind[shown], strict=True))
    templates = {(name, kind): slice_template(name, "critical_path", ["step"], kind=kind) for name, kind in set(labels)}
    Track(out, pid, "Critical path").write(
        map(templates.__getitem__, labels), start[shown], end[shown], path.step[shown]
    )
