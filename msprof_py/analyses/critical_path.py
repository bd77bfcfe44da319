"""`critical-path`: what sets the length of a step."""

from typing import Annotated

import msgspec
import numpy as np

from msprof_py.analyses._answer import ByJob, about
from msprof_py.analyses._declare import analysis
from msprof_py.analyses._replayed import Replayed, path_section, replay_each, trust_section
from msprof_py.analysis.replay import Replay
from msprof_py.arrays import NULL, Frame, encode, group_by
from msprof_py.present.document import Section
from msprof_py.results import Result
from msprof_py.vocabulary.options import Option
from msprof_py.vocabulary.rows import Rows


class Part(msgspec.Struct):
    """A stretch of the critical path."""

    rank: int
    kind: str
    """`compute`, `transfer`, `copy`, `other` (device work), `host`, `wait`, `margin` or `unexplained`."""
    name: str
    ns: int
    start_ns: int
    """When it ran in the capture, by its rank's clock."""
    end_ns: int
    stream_id: int | None
    thread_id: int | None


class JobPath(Replayed, kw_only=True):
    path: list[Part] = []
    """In order. The `ns` add up to `step_ns`."""
    merged_parts: int = 0
    """If not 0, the path had so many parts more. Those of one name, or else of one kind, stand where the first was."""

    def sections(self) -> list[Section | None]:
        return [path_section(self, f"What sets the length of {self.a_step}"), trust_section(self)]


class CriticalPath(ByJob, kw_only=True):
    jobs: list[JobPath]


@analysis(examples=["./PROF_xxx", "./dumps --steps 12 --json"], report=False)
def critical_path(
    result: Result,
    *,
    top: Annotated[
        int,
        Option(
            "How many parts the path in the JSON keeps. The shorter ones are merged.", "N", in_python="All if negative."
        ),
    ] = 80,
) -> CriticalPath:
    """Find the chain of work that sets the length of a step, across all ranks."""

    def follow(replay: Replay, answer: JobPath) -> Frame:
        path = replay.critical_path()
        shown = _merged(path, top) if 0 <= top < path.length else path
        answer.merged_parts = path.length - shown.length
        lanes = ([None if lane == NULL else lane for lane in shown[key].tolist()] for key in ("stream_id", "thread_id"))
        columns = (shown[key].tolist() for key in ("rank", "kind", "name", "ns", "start_ns", "end_ns"))
        answer.path = Rows(map(Part, *columns, *lanes))
        return path

    return CriticalPath(**about(result), jobs=replay_each(result, JobPath, follow))


def _merged(path: Frame, most: int) -> Frame:
    """Parts of one rank, kind and name become one. Beyond `most`, so do the shortest names of each rank and kind."""
    kind, name = encode(path.kind), encode(path.name)
    names = group_by(path.rank, kind, name)
    room = max(most - len(group_by(path.rank, kind).first), 0) if len(names.first) > most else most
    is_kept = np.isin(names.of_row, np.argsort(-names.sum(path.ns), kind="stable")[:room])
    groups = group_by(path.rank, kind, np.where(is_kept, name, NULL))
    merged = Frame(path.take(groups.first), ns=groups.sum(path.ns), end_ns=groups.max(path.end_ns))
    merged["name"] = np.where(is_kept[groups.first], merged.name, "(shorter parts)")
    return merged.take(np.argsort(groups.first))
