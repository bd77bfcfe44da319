"""What the time went on: operators, collectives, framework operators and host spans, on a rank or over a job."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec

from msprof_py.results import work_rows
from msprof_py.results.model import Job, Rank
from msprof_py.store.schema.framework import STATISTICS
from msprof_py.units import stable_name
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import Window

UNATTRIBUTED = "(none)"
"""The name of the row for the device work that no operator, module or annotation of the framework launched."""


class Spread(msgspec.Struct):
    """One figure over the ranks that have it."""

    ranks: int
    least: int
    mean: int
    most: int
    most_rank: int

    @staticmethod
    def of(by_rank: dict[int, int]) -> "Spread":
        values, top = by_rank.values(), max(by_rank, key=by_rank.__getitem__)
        return Spread(len(values), min(values), sum(values) // len(values), by_rank[top], top)


class Work(msgspec.Struct, kw_only=True):
    """A row of sums. For a job they are over all its ranks, and `spread` says how the ranks differ."""

    KEYS: ClassVar[tuple[str, ...]] = ("name",)
    MEASURE: ClassVar[str]
    """The figure by which rows are ordered, and of which `share` and `spread` speak."""
    spread: Spread | None = None


class CollectiveTime(Work):
    """The ops of one type and group. Ops that run at the same time each count."""

    KEYS, MEASURE = ("op_type", "group"), "exposed_ns"
    op_type: str
    group: str | None
    count: int
    total_ns: int
    exposed_ns: int
    wait_ns: int | None
    """Time inside the ops with no data in flight, where their tasks are known."""
    transit_ns: int | None
    bytes: int | None


class OperatorTime(Work):
    """The compute tasks of one operator type, or of one name where the source gives no types."""

    KEYS, MEASURE = ("name", "task_type"), "total_ns"
    name: str
    task_type: str
    count: int
    total_ns: int
    max_ns: int
    share: float = 0.0


class FrameworkTime(Work):
    """The device work that one operator, module or annotation asked for. `share` is of all device work."""

    MEASURE = "self_ns"
    name: str
    calls: int
    """How many of its calls launched work."""
    count: int
    """How many kernels, copies and communication ops they launched."""
    self_ns: int
    compute_ns: int
    communication_ns: int
    memory_ns: int
    backward_ns: int
    total_ns: int
    share: float = 0.0


class HostTime(Work):
    """The host spans of one name. Sampled spans are scaled up by their rate."""

    KEYS, MEASURE = ("name", "kind"), "self_ns"
    name: str
    kind: str
    count: int
    total_ns: int
    self_ns: int
    share: float = 0.0
    sample_rate: float | None = None
    idle_ns: int | None = None
    """How long the device stood idle in one step while the host was in such a span itself; None if not known."""


Row = TypeVar("Row", bound=Work)


def collective_times(scope: Job | Rank, top: int = -1, *, by_group: bool = True) -> Rows[CollectiveTime]:
    """By exposed time."""

    def sql(rank: Rank) -> str:
        return f"""SELECT op_type, {"group_name" if by_group else "NULL"} AS "group", count(*) AS count,
                sum(duration_ns) AS total_ns, sum(exposed_ns) AS exposed_ns, sum(wait_ns) AS wait_ns,
                sum(transit_ns) AS transit_ns, sum(bytes) AS bytes
            FROM ({work_rows.collectives(rank)}) GROUP BY 1, 2"""

    return _over_ranks(scope, CollectiveTime, sql, top)


def operator_times(scope: Job | Rank, top: int = -1) -> Rows[OperatorTime]:
    """By total time."""

    def sql(rank: Rank) -> str:
        return f"""SELECT ifnull(o.op_type, o.name) AS name, o.task_type, sum(t.count) AS count,
                sum(t.total_ns) AS total_ns, max(t.max_ns) AS max_ns
            FROM ({work_rows.tasks(rank)}) t JOIN operators o ON o.id = t.operator_id
            WHERE o.category = 'compute' GROUP BY 1, 2"""

    return _over_ranks(scope, OperatorTime, sql, top)


def framework_times(scope: Job | Rank, role: str = "operator", top: int = -1) -> Rows[FrameworkTime]:
    """By self time. `role` is `operator`, `module` or `annotation`. One row holds the work that has none."""
    figures = ", ".join(f"{field.expression} AS {field.name}" for field in STATISTICS)

    def sql(rank: Rank) -> str:
        return f"""SELECT ifnull(t.name, :none) AS name, {figures} FROM ({work_rows.framework(rank, role)}) t
            GROUP BY t.name HAVING sum(t.count) > 0"""

    return _over_ranks(scope, FrameworkTime, sql, top, none=UNATTRIBUTED)


def host_times(
    scope: Job | Rank, idle: Mapping[tuple[str, str], int] | None = None, top: int = -1, window: Window | None = None
) -> Rows[HostTime]:
    """By the `idle` time of each name and kind, then by self time. With a selection, the spans that begin in it."""

    def sql(rank: Rank) -> str:
        source = f"({work_rows.host_spans(window or rank.host_window)})"
        count, total, own = (f"sum(t.{name} / ifnull(k.sample_rate, 1))" for name in ("count", "total_ns", "self_ns"))
        is_first = rank is next(mate for mate in rank.housemates if mate in rank.job.ranks or mate is rank)
        return f"""SELECT k.name, k.kind, CAST(round({count}) AS INTEGER) AS count,
                CAST({total} AS INTEGER) AS total_ns, CAST({own} AS INTEGER) AS self_ns,
                min(k.sample_rate) AS sample_rate
            FROM {source} t JOIN span_kinds k ON k.id = t.kind_id WHERE {is_first or scope is rank:d} GROUP BY 1, 2"""

    idlest = json.dumps([name for name, _ in list(idle or ())[: max(top, 0)]])
    also = "name GLOB '*#[0-9]*' OR name GLOB '* at 0x*' OR name IN (SELECT value FROM json_each(:idlest))"
    rows = _over_ranks(scope, HostTime, sql, top, also, idlest=idlest)
    for row in rows:
        row.idle_ns = idle.get((row.name, row.kind), 0) if idle else None
    return Rows(sorted(rows, key=lambda row: -(row.idle_ns or 0))[: top if top >= 0 else None])


def readable(scope: Job | Rank) -> Sequence[Rank]:
    return [scope] if isinstance(scope, Rank) else scope.readable_ranks


def _over_ranks(
    scope: Job | Rank, row_type: type[Row], sql: Callable[[Rank], str], top: int, also: str = "", **parameters: Any
) -> Rows[Row]:
    """The `top` largest rows, or all if it is negative. With the SQL condition `also`, there may be more."""
    ranks, measure, total = readable(scope), row_type.MEASURE, 0
    sums: dict[tuple[object, ...], Any] = {}
    by_rank: dict[tuple[object, ...], dict[int, int]] = defaultdict(dict)
    for rank in ranks:
        # A trace may have 100,000 names. Of a lone rank, only those that will be shown need leave SQLite.
        wanted = f"place <= {top:d} OR {also or 0}" if top >= 0 and len(ranks) == 1 else "1"
        rows = rank.query(
            f"""SELECT * FROM (SELECT *, row_number() OVER rows_ AS place, sum({measure}) OVER rows_ AS whole
                    FROM ({sql(rank)}) WINDOW rows_ AS (ORDER BY {measure} DESC, "{row_type.KEYS[0]}"
                    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) WHERE {wanted} OR place = 1""",
            **parameters,
        )
        total += rows[0]["whole"] if rows else 0
        for row in map(dict, rows):
            del row["place"], row["whole"]
            if row_type is HostTime:
                row["name"] = stable_name(row["name"])
            key = tuple(row[name] for name in row_type.KEYS)
            by_rank[key][rank.rank_id] = by_rank[key].get(rank.rank_id, 0) + row[measure]
            sums[key] = _added(sums[key], row, row_type.KEYS) if key in sums else row
    found = Rows[Row]()
    for key in sorted(sums, key=lambda key: (-sums[key][measure], str(key)))[: None if also or top < 0 else top]:
        share = {"share": sums[key][measure] / (total or 1)} if "share" in row_type.__struct_fields__ else {}
        found.append(row_type(**sums[key], **share, spread=Spread.of(by_rank[key]) if len(ranks) > 1 else None))
    return found


def _added(first: Any, second: Any, keys: Sequence[str]) -> dict[str, Any]:
    def add(name: str) -> Any:
        known = [row[name] for row in (first, second) if row[name] is not None]
        return {"max_ns": max, "sample_rate": min}.get(name, sum)(known) if known else None

    return {name: first[name] if name in keys else add(name) for name in first}
