"""Which operators, modules and annotations of the framework cost the most device time."""

import msgspec

from msprof_py.selection import StepRange, condition
from msprof_py.store.schema.framework import STATISTICS
from msprof_py.store.view_model import DatabaseView


class FrameworkTime(msgspec.Struct):
    """Sums over the device work that one name asked for. `share` is of all work, the unnamed included."""

    name: str
    count: int
    self_ns: int
    compute_ns: int
    communication_ns: int
    memory_ns: int
    backward_ns: int
    total_ns: int
    share: float


def framework_times(
    view: DatabaseView, steps: StepRange | None, top: int, role: str = "operator"
) -> list[FrameworkTime]:
    """By self time. `role` is `operator`, `module` or `annotation`."""
    figures = ", ".join(f"{field.expression} AS {field.name}" for field in STATISTICS)
    rows = view.query(
        f"""SELECT * FROM (
                SELECT t.name, {figures}, ifnull(sum(t.self_ns) / sum(total(t.self_ns)) OVER (), 0.0) AS share
                FROM framework_times t LEFT JOIN steps s ON s.id = t.step_id
                WHERE t.role = :role AND {condition(steps)} GROUP BY t.name)
            WHERE name IS NOT NULL AND count > 0 ORDER BY self_ns DESC, name LIMIT :top""",
        role=role,
        top=top,
    )
    return [FrameworkTime(**row) for row in rows]
