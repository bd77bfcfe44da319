"""Runs a plan. SQLite has one writer at a time, so each stage fills a scratch database that is then copied over."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection
from tqdm import tqdm

from msprof_py.errors import ProfileError
from msprof_py.pipeline.plan import Plan, make_plan
from msprof_py.pipeline.workers import Workers
from msprof_py.stages import Stage
from msprof_py.store.cache import CacheWriter, Chunk
from msprof_py.store.database import writing
from msprof_py.store.schema import common
from msprof_py.store.view_model import CachedView
from msprof_py.store.writer import Diagnostic, Writer

tqdm.monitor_interval = 0  # its watchdog thread must not be alive when workers are forked
_PART_PAGE_SIZE = 16384


class Outcome(NamedTuple):
    tables: set[str]
    chunks: dict[str, list[Chunk]]
    diagnostics: list[Diagnostic]
    seconds: float


def run_stages(
    stages: Sequence[Stage], connection: Connection, scratch: Path, workers: int, progress: bool
) -> dict[str, float]:
    """Fill the database behind `connection`, and return the seconds that each kind of stage took."""
    plan = make_plan(stages)
    waiting, unmerged = list(plan.order), list(range(len(stages)))
    outcomes: dict[int, Outcome] = {}
    bar = tqdm(total=len(stages), unit="stage", leave=False, disable=None if progress else True)
    with Workers[int, Outcome](workers) as pool, bar:
        while unmerged:
            for index in [index for index in waiting if plan.needs[index] <= outcomes.keys()]:
                if pool.has_room:
                    waiting.remove(index)
                    bar.set_description(stages[index].name)
                    job = partial(_run_stage, plan, index, _chunks_for(stages[index], outcomes), scratch)
                    pool.start(index, stages[index].subject, job)
            for index in list(unmerged):
                if index in outcomes and not _must_follow(plan, index, unmerged):
                    _merge(connection, scratch / f"{index}.db", stages[index], outcomes[index])
                    unmerged.remove(index)
            if pool.busy:
                index, answer = pool.next_answer()
                if isinstance(answer, ProfileError):
                    raise answer
                outcomes[index] = answer
                bar.update()
    seconds = dict.fromkeys((stage.name for stage in stages), 0.0)
    for index, stage in enumerate(stages):
        seconds[stage.name] += outcomes[index].seconds
    _write_diagnostics(connection, [(stage.name, outcomes[index].diagnostics) for index, stage in enumerate(stages)])
    return seconds


def _chunks_for(stage: Stage, outcomes: dict[int, Outcome]) -> dict[str, list[Chunk]]:
    finished = [outcomes[index] for index in sorted(outcomes)]
    return {
        table.name: [chunk for outcome in finished for chunk in outcome.chunks.get(table.name, ())]
        for table in stage.reads
    }


def _run_stage(plan: Plan, index: int, chunks: dict[str, list[Chunk]], scratch: Path) -> Outcome:
    began = time.perf_counter()
    cache = CacheWriter(scratch / f"{index}.columns", {table.name for stage in plan.stages for table in stage.reads})
    with writing(scratch / f"{index}.db", _PART_PAGE_SIZE) as connection:
        out = Writer(connection, plan.slots(index), cache)
        plan.stages[index].run(CachedView(chunks), out)
        diagnostics = out.finish()
    return Outcome({table.name for table in out.written}, dict(cache.chunks), diagnostics, time.perf_counter() - began)


def _must_follow(plan: Plan, index: int, unmerged: list[int]) -> bool:
    """Rows go in by the order of the stages, so that the result does not depend on who finished first."""
    tables = {table for table in plan.stages[index].writes if table.info["ids"] != "content"}
    return any(other < index and not tables.isdisjoint(plan.stages[other].writes) for other in unmerged)


def _merge(connection: Connection, part: Path, stage: Stage, outcome: Outcome) -> None:
    if outcome.tables:
        connection.exec_driver_sql("ATTACH ? AS part", (part.absolute().as_uri(),))
        for table in stage.writes:
            if table.name in outcome.tables:
                # In this plain form SQLite copies the rows without decoding them.
                verb = "INSERT OR IGNORE" if table.info["ids"] == "content" else "INSERT"
                connection.exec_driver_sql(f'{verb} INTO main."{table.name}" SELECT * FROM part."{table.name}"')
        connection.commit()
        connection.exec_driver_sql("DETACH part")
    part.unlink(missing_ok=True)


def _write_diagnostics(connection: Connection, found: list[tuple[str, list[Diagnostic]]]) -> None:
    counts: dict[tuple[str, ...], int] = {}
    for stage, notes in found:
        for note in notes:
            key = (note.severity, note.code, note.source, note.message, stage)
            counts[key] = counts.get(key, 0) + note.amount
    names = ("severity", "code", "source", "message", "stage")
    rows = [{**dict(zip(names, key, strict=True)), "count": count} for key, count in counts.items()]
    if rows:
        connection.execute(common.diagnostics.insert(), rows)
