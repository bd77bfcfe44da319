"""The order of stages, derived from the tables that they declare."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Table

from msprof_py.stages import Stage


@dataclass(frozen=True)
class Plan:
    stages: Sequence[Stage]
    needs: list[set[int]]
    """For each stage, the stages that it waits for. It sees their rows and no others, however many workers run."""
    order: list[int]
    """Stages at the head of the longest chains of work come first."""
    writers: dict[str, list[int]]
    """By the table's name."""

    def slots(self, index: int) -> dict[Table, int]:
        """For each table that the stage writes, how many stages write it before this one."""
        return {table: self.writers[table.name].index(index) for table in self.stages[index].writes}


def make_plan(stages: Sequence[Stage]) -> Plan:
    """A stage waits for every other stage that writes a table that it reads.

    Tables of descriptions, such as `operators`, are the one exception, because several stages in a chain read them and
    add to them. A stage does not wait for a writer of such a table that is itself waiting for this stage. If two stages
    could wait for each other, the one that is listed first runs first.
    """
    writers: dict[str, list[int]] = defaultdict(list)
    for index, stage in enumerate(stages):
        for table in dict.fromkeys(stage.writes):
            writers[table.name].append(index)
    links = {
        (table.info["ids"] == "content", writer > reader, reader, writer)
        for reader, stage in enumerate(stages)
        for table in stage.reads
        for writer in writers[table.name]
        if writer != reader
    }
    needs: list[set[int]] = [set() for _ in stages]
    behind = [{index} for index in range(len(stages))]  # each stage, and all that wait for it through any chain
    for may_be_dropped, _, reader, writer in sorted(links):
        if writer not in behind[reader]:
            needs[reader].add(writer)
            for waiting in behind if reader not in behind[writer] else ():
                if writer in waiting:
                    waiting |= behind[reader]
        elif not may_be_dropped:
            raise ValueError(f"{stages[reader].name} and {stages[writer].name} each need a table of the other")
    ahead = [stage.effort for stage in stages]
    for index in sorted(range(len(stages)), key=lambda index: len(behind[index])):
        for needed in needs[index]:
            ahead[needed] = max(ahead[needed], stages[needed].effort + ahead[index])
    return Plan(stages, needs, sorted(range(len(stages)), key=lambda index: -ahead[index]), dict(writers))
