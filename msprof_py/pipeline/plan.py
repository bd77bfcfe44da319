"""The order of stages, derived from the tables that they declare."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from sqlalchemy import Table

from msprof_py.stages import Parser, Stage


@dataclass(frozen=True)
class Plan:
    stages: Sequence[Stage]
    needs: list[set[int]]
    """For each stage, the stages that write what it reads."""
    order: list[int]
    """Stages with the longest chain waiting behind them come first."""

    def slots(self, index: int) -> dict[Table, int]:
        """For each table that the stage writes, how many stages write it before this one."""
        earlier = self.stages[:index]
        return {table: sum(table in stage.writes for stage in earlier) for table in self.stages[index].writes}


def make_plan(stages: Sequence[Stage]) -> Plan:
    needs = [
        {other for other, writer in enumerate(stages) if other != index and _feeds(writer, stage)}
        for index, stage in enumerate(stages)
    ]
    height = dict.fromkeys(range(len(stages)), 0)
    for index in reversed(list(TopologicalSorter(dict(enumerate(needs))).static_order())):
        for needed in needs[index]:
            height[needed] = max(height[needed], height[index] + 1)
    return Plan(stages, needs, sorted(height, key=lambda index: -height[index]))


def _feeds(writer: Stage, reader: Stage) -> bool:
    # A content-addressed table is only looked up, by ids from other tables. So of the calculators that add to it,
    # only those that write such a table matter.
    return any(
        table in writer.writes and (table.info["ids"] != "content" or isinstance(writer, Parser))
        for table in reader.reads
    )
