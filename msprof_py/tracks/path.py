"""The critical path as a track, and as lines under the work that it runs through."""

from collections.abc import Iterable, Mapping

import numpy as np

from msprof_py.analysis.replay import Replay
from msprof_py.arrays import NULL, Frame, encode, group_by, pick
from msprof_py.arrays.intervals import Intervals, merge
from msprof_py.results import Job
from msprof_py.tracks.track import Drawing, Name, Track
from msprof_py.vocabulary.selection import Window

_COLOURS = {"host": "host", "compute": "compute", "transfer": "communication", "copy": "copy"}


def path_drawings(
    job: Job, replay: Replay, steps: Iterable[int], origins: Mapping[int, int], bins: int
) -> dict[str, Drawing]:
    """`path` for the track, and `under 2/stream 0.7` for the lines under that track of rank 2.

    `origins` has, for each rank, the time by its own clock that is drawn at 0.
    """
    path = Frame.concatenate([replay.critical_path(step=step) for step in steps])
    if not (path := path.take(np.isin(path.rank, list(origins)))).length:
        return {}
    origin_ns = np.array([origins[rank] for rank in path.rank.tolist()], np.int64)
    path.update(start_ns=path.start_ns - origin_ns, end_ns=path.end_ns - origin_ns, id=path.rank)
    window, same = (
        Window(int(path.start_ns.min()), int(path.end_ns.max()) + 1),
        group_by(path.rank, encode(path.kind), encode(path.name)),
    )
    names = [
        Name(f"rank {part.rank}: {part.name}" if len(job.ranks) > 1 else part.name, _COLOURS.get(part.kind, "quiet"))
        for part in path.take(same.first).rows()
    ]
    order = np.argsort(path.start_ns, kind="stable")
    track, bars = Track("path", "critical path", "path", names), Frame(path, name=same.of_row).take(order)
    bars.end_ns[:-1] = np.minimum(bars.end_ns[:-1], bars.start_ns[1:])  # clocks are never quite lined up
    track.add(bars)
    drawings = {"path": track.drawing(window, 0, bins, lanes=1)}
    for key, parts in _by_track(job, path, pick(replay.tasks.op_id, path.task) != NULL):
        start_ns, end_ns = merge(Intervals(parts.start_ns, parts.end_ns))
        lines, zeros = Track(key, "", "path", [Name("", "bad")]), np.zeros(len(start_ns), np.int64)
        lines.add(Frame(start_ns=start_ns, end_ns=end_ns, id=zeros, name=zeros))
        drawings[f"under {key}"] = lines.drawing(window, 0, bins // 4)
    return drawings


def _by_track(job: Job, path: Frame, is_op: np.ndarray) -> Iterable[tuple[str, Frame]]:
    devices = {rank.rank_id: rank.device_id for rank in job.ranks}
    is_work = np.isin(path.kind, list(_COLOURS))
    path, is_op = path.take(is_work), is_op[is_work]
    places = group_by(path.rank, is_op, path.stream_id, path.thread_id)
    keys = []
    for part, in_op in zip(path.take(places.first).rows(), is_op[places.first], strict=True):
        on_device = f"exposed {devices[part.rank]}" if in_op else f"stream {devices[part.rank]}.{part.stream_id}"
        keys.append(f"{part.rank}/{f'thread {part.thread_id}' if part.kind == 'host' else on_device}")
    of_row = np.array(keys, object)[places.of_row]
    return ((key, path.take(of_row == key)) for key in dict.fromkeys(keys))
