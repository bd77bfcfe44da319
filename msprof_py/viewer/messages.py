"""What the page and the server send each other. Times count from the origin of the axis, in nanoseconds."""

from typing import Annotated, NamedTuple

import msgspec

from msprof_py.tracks.job_tracks import RankHeading

Time = Annotated[int, msgspec.Meta(ge=-(2**61), le=2**61)]


class Asking(msgspec.Struct, kw_only=True):
    own_clocks: bool = False
    """If false, the ranks are lined up by their collectives."""


class Outline(msgspec.Struct):
    ranks: list[RankHeading]
    start: int
    end: int
    step_ns: int | None


class RankWanted(Asking):
    rank: int


class Viewport(Asking):
    start: Time
    end: Time
    bins: Annotated[int, msgspec.Meta(ge=1, le=4000)]
    tracks: Annotated[list[tuple[int, str, int]], msgspec.Meta(max_length=500)]
    """The rank, the key and the number of lanes of each track on the screen."""


class Moment(Asking):
    time: Time


class Spot(Asking):
    """A place in a lane. With `until`, a range of a rank's time."""

    rank: int
    time: Time
    track: str = "steps"
    lane: Annotated[int, msgspec.Meta(ge=0)] = 0
    until: Time | None = None


class Record(Asking):
    """A row of a rank's database, which runs at that time."""

    rank: int
    kind: str
    id: str
    time: Time


class Search(Asking):
    text: str
    after: Spot
    backwards: bool = False


class Hits(msgspec.Struct):
    count: int
    ranks: int
    """How many were searched: those that have been opened."""
    spot: Spot | None


class WhatIf(msgspec.Struct):
    spot: Spot
    factor: float


class Sql(msgspec.Struct):
    sql: str


class Picked(msgspec.Struct):
    start: int
    end: int
    is_gap: bool
    launch: Spot | None
    """The host call from which an arrow leads to it."""
    facts: str = ""
    """HTML, as is `calls`."""
    calls: str = ""


class Subject(NamedTuple):
    """What a spot stands for, by its rank's own clock."""

    rank_id: int
    kind: str
    """`task`, `op`, `span`, `gap` or `range`."""
    name: str
    start_ns: int
    end_ns: int
    id: int | None = None
    """Its row. Of a gap in a stream, the task that follows it."""
