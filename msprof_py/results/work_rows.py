"""The rows that all sums of work are made of, narrowed by the selection. Each function gives SQL for one rank.

The sums for whole steps are stored. A window is cut from the records: work that crosses its edge counts in part.
"""

from msprof_py.results.model import Rank
from msprof_py.vocabulary.selection import FOREVER, Window, condition

CHOSEN_STEPS = "SELECT id FROM steps WHERE own_device(device_id) AND chosen_step(index_id)"


def _inside(window: Window, alias: str = "") -> tuple[str, str]:
    """The condition for a row that reaches into the window, and its length there."""
    start, end = f"{alias}start_ns", f"{alias}end_ns"
    reaches = f"{start} < {window.end_ns:d} AND ({end} > {window.start_ns:d} OR {start} = {window.start_ns:d})"
    return reaches, f"(min({end}, {window.end_ns:d}) - max({start}, {window.start_ns:d}))"


def _in_steps(rank: Rank) -> str:
    return f"step_id IN ({CHOSEN_STEPS})" if rank.job.step_range else "1"


def _cut_tasks(rank: Rank, window: Window) -> str:
    reaches, length = _inside(window, "t.")
    return f"""SELECT r.step_id, t.operator_id, t.span_id, 1 AS count, {length} AS total_ns, {length} AS max_ns
        FROM task_steps r CROSS JOIN task_records t ON t.id BETWEEN r.first_id AND r.id
        WHERE own_device(r.device_id) AND {condition(rank.job.asked_steps, "r.index_id")} AND {reaches}"""


def tasks(rank: Rank, *, by_shape: bool = False) -> str:
    """step_id, operator_id, count, total_ns and max_ns."""
    if window := rank.job.window:
        return _cut_tasks(rank, window)
    table = "operator_times" if by_shape else "name_times"
    return f"SELECT * FROM {table} WHERE own_device(device_id) AND {_in_steps(rank)}"


def single_tasks(rank: Rank) -> str:
    """As `tasks`, with a row for each, which has its span_id."""
    if window := rank.job.window:
        return _cut_tasks(rank, window)
    return _cut_tasks(rank, Window(-FOREVER, FOREVER))


def collectives(rank: Rank) -> str:
    """The columns of the view `collectives`. At level 0, Ascend gives no type: the name is the type and counters."""
    reaches, length = _inside(rank.job.window) if rank.job.window else ("1", "duration_ns")
    steps = condition(rank.job.asked_steps) if rank.job.window else "chosen_step(index_id)"
    times = ", ".join(f"min({name}, {length}) AS {name}" for name in ("duration_ns", "wait_ns", "transit_ns"))
    times += f", {_exposed(rank, rank.job.window) if rank.job.window else 'exposed_ns'} AS exposed_ns"
    return f"""SELECT device_id, index_id, span_id, ifnull(op_type, rtrim(name, '_0123456789')) AS op_type, bytes,
            ifnull(group_name, group_id) AS group_name, {times}
        FROM collectives WHERE own_device(device_id) AND {steps} AND {reaches}"""


def _exposed(rank: Rank, window: Window) -> str:
    """For an op that crosses an edge of the window, it is worked out again for the part inside."""
    cut = rank.frame(
        f"""SELECT id, device_id, max(start_ns, :start_ns) AS start_ns, min(end_ns, :end_ns) AS end_ns
            FROM communication_ops WHERE {_inside(window)[0]} AND (start_ns < :start_ns OR end_ns > :end_ns)""",
        start_ns=window.start_ns,
        end_ns=window.end_ns,
    )
    cases = []
    for device in rank.devices:
        if (own := cut.take(cut.device_id == device.device_id)).length:
            exposed_ns = device.breakdown(own.start_ns, own.end_ns).exposed_communication_ns
            cases += [f"WHEN {op_id:d} THEN {time_ns:d}" for op_id, time_ns in zip(own.id, exposed_ns, strict=True)]
    return f"CASE id {' '.join(cases)} ELSE exposed_ns END" if cases else "exposed_ns"


def framework(rank: Rank, role: str) -> str:
    """The columns of `framework_times`. Within a window, `total_ns` leaves out what children launched."""
    if not rank.job.window:
        return f"SELECT * FROM framework_times WHERE role = '{role}' AND own_device(device_id) AND {_in_steps(rank)}"
    return f"""SELECT w.step_id, k.name, w.category, ifnull(is_backward, 0) AS is_backward, count(*) AS count,
            count(DISTINCT s.id) AS calls, sum(w.total_ns) AS self_ns, sum(w.total_ns) AS total_ns
        FROM (SELECT step_id, span_id, category, total_ns FROM ({single_tasks(rank)}) t
              JOIN operators o ON o.id = t.operator_id WHERE category IN ('compute', 'memory')
              UNION ALL SELECT NULL, span_id, 'communication', duration_ns FROM ({collectives(rank)})) w
        LEFT JOIN span_origins g ON g.id = w.span_id LEFT JOIN span_records s ON s.id = g.{role}_span
        LEFT JOIN span_kinds k ON k.id = s.kind_id
        WHERE EXISTS (SELECT 1 FROM framework_times WHERE role = '{role}') GROUP BY 1, 2, 3, 4"""


def host_spans(window: Window | None) -> str:
    """kind_id, count, total_ns and self_ns, of the spans that begin within the window."""
    if window is None:
        return "SELECT * FROM span_times"
    length = _inside(window)[1]
    return f"""SELECT kind_id, count(*) AS count, sum({length}) AS total_ns, sum(min(self_ns, {length})) AS self_ns
        FROM span_records JOIN span_tree USING (id)
        WHERE start_ns >= {window.start_ns:d} AND start_ns < {window.end_ns:d} GROUP BY kind_id"""
