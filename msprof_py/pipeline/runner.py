"""Runs a plan. Stages work side by side; SQLite has one writer at a time, so their rows are saved in turns."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table
from tqdm import tqdm

from msprof_py.errors import ProfileError
from msprof_py.pipeline.plan import Plan, make_plan
from msprof_py.pipeline.workers import Workers
from msprof_py.stages import Stage
from msprof_py.store.cache import CacheWriter, Chunk
from msprof_py.store.columns import insert
from msprof_py.store.database import writing
from msprof_py.store.schema import PROJECT, common
from msprof_py.store.view_model import CachedView
from msprof_py.store.writer import Diagnostic, Writer

tqdm.monitor_interval = 0  # its watchdog thread must not be alive when workers are forked
_SAVING = "Saving"


class Outcome(NamedTuple):
    seconds: float
    chunks: dict[str, list[Chunk]]
    diagnostics: list[Diagnostic]


def run_stages(stages: Sequence[Stage], database: Path, workers: int, progress: bool) -> dict[str, float]:
    """Fill a new database, which lies in a scratch folder. Return the seconds that each kind of stage took."""
    plan = make_plan(stages)
    waiting, unsaved = list(plan.order), list(range(len(stages)))
    saving: list[int] = []
    outcomes: dict[int, Outcome] = {}
    seconds = dict.fromkeys([*(stage.name for stage in stages), _SAVING], 0.0)
    bar = tqdm(total=2 * len(stages), unit="stage", leave=False, disable=None if progress else True)
    with Workers[int | None, Outcome](workers) as pool, bar:
        while unsaved:
            # Saving is the longest chain of all, so it goes first; but one process alone may as well save once.
            if not saving and (workers > 1 or not waiting) and (saving := _ready_to_save(plan, unsaved, outcomes)):
                pool.start(None, str(database), partial(_save, database, [outcomes[index] for index in saving]))
            for index in [index for index in waiting if plan.needs[index] <= outcomes.keys()]:
                if pool.has_room:
                    waiting.remove(index)
                    bar.set_description(stages[index].name)
                    job = partial(_run_stage, plan, index, _chunks_for(stages[index], outcomes), database.parent)
                    pool.start(index, stages[index].subject, job)
            finished, answer = pool.next_answer()
            if isinstance(answer, ProfileError):
                raise answer
            seconds[_SAVING if finished is None else stages[finished].name] += answer.seconds
            bar.update(len(saving) if finished is None else 1)
            if finished is None:
                unsaved, saving = [index for index in unsaved if index not in saving], []
            else:
                outcomes[finished] = answer
    _save_diagnostics(database, [(stage.name, outcomes[index].diagnostics) for index, stage in enumerate(stages)])
    return seconds


def _chunks_for(stage: Stage, outcomes: dict[int, Outcome]) -> dict[str, list[Chunk]]:
    finished = [outcomes[index] for index in sorted(outcomes)]
    return {
        table.name: [chunk for outcome in finished for chunk in outcome.chunks.get(table.name, ())]
        for table in stage.reads
    }


def _run_stage(plan: Plan, index: int, chunks: dict[str, list[Chunk]], scratch: Path) -> Outcome:
    began = time.perf_counter()
    cache = CacheWriter(scratch / f"{index}.columns")
    out = Writer(cache.append, plan.slots(index))
    plan.stages[index].run(CachedView(chunks), out)
    diagnostics = out.finish()
    return Outcome(time.perf_counter() - began, dict(cache.chunks), diagnostics)


def _ready_to_save(plan: Plan, unsaved: list[int], outcomes: dict[int, Outcome]) -> list[int]:
    """Rows go in by the order of the stages, so that the result does not depend on who finished first."""
    ready = []
    held_up: set[Table] = set()
    for index in unsaved:
        tables = {table for table in plan.stages[index].writes if table.info["ids"] != "content"}
        if index in outcomes and tables.isdisjoint(held_up):
            ready.append(index)
        else:
            held_up.update(tables)
    return ready


def _save(database: Path, outcomes: list[Outcome]) -> Outcome:
    began = time.perf_counter()
    with writing(database) as connection:
        for outcome in outcomes:
            for name, chunks in outcome.chunks.items():
                for chunk in chunks:
                    insert(connection, PROJECT.metadata.tables[name], chunk.load_all(), chunk.length)
    return Outcome(time.perf_counter() - began, {}, [])


def _save_diagnostics(database: Path, found: list[tuple[str, list[Diagnostic]]]) -> None:
    counts: dict[tuple[str, ...], int] = {}
    for stage, notes in found:
        for note in notes:
            key = (note.severity, note.code, note.source, note.message, stage)
            counts[key] = counts.get(key, 0) + note.amount
    names = ("severity", "code", "source", "message", "stage")
    rows = [{**dict(zip(names, key, strict=True)), "count": count} for key, count in counts.items()]
    if rows:
        with writing(database) as connection:
            connection.execute(common.diagnostics.insert(), rows)
