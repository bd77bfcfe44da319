"""Runs a plan. Stages work side by side; SQLite has one writer at a time, so their rows are saved in turns."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table
from tqdm import tqdm

from msprof_py.errors import ProfileError
from msprof_py.files import sync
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
_BYTES_PER_SYNC = 32 * 2**20


class Job(NamedTuple):
    stage: int | None
    """The stage to run on the chunks; None to save them."""
    chunks: dict[str, list[Chunk]]


class Outcome(NamedTuple):
    seconds: float
    chunks: dict[str, list[Chunk]]
    diagnostics: list[Diagnostic]


def run_stages(stages: Sequence[Stage], database: Path, workers: int, progress: bool) -> dict[str, float]:
    """Fill a new database, which lies in a scratch folder. Return the seconds that each kind of stage took."""
    plan = make_plan(stages)
    waiting, unsaved = list(plan.order), list(range(len(stages)))
    saving: list[int] = []
    synced = 0
    outcomes: dict[int, Outcome] = {}
    seconds = dict.fromkeys([*(stage.name for stage in stages), _SAVING], 0.0)
    bar = tqdm(total=2 * len(stages), unit="stage", leave=False, disable=None if progress else True)
    with Workers(workers, partial(_perform, plan, database)) as pool, bar:
        while unsaved:
            # Saving is the longest chain of all, so it goes first; but one process alone may as well save once.
            if not saving and (workers > 1 or not waiting) and (saving := _ready_to_save(plan, unsaved, outcomes)):
                pool.start(Job(None, _chunks_of([outcomes[index] for index in saving])), str(database))
            for index in [index for index in waiting if plan.needs[index] <= outcomes.keys()]:
                if pool.has_room:
                    waiting.remove(index)
                    bar.set_description(stages[index].name)
                    flushed = _chunks_of([outcomes[earlier] for earlier in sorted(plan.needs[index])])
                    needed = {table.name: flushed[table.name] for table in stages[index].reads}
                    pool.start(Job(index, needed), stages[index].subject)
            if saving and workers > 1 and database.stat().st_size > synced + _BYTES_PER_SYNC:
                synced = database.stat().st_size
                sync(database)  # while the workers are busy, so that little is left for the end
            (finished, _), answer = pool.next_answer()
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


def _chunks_of(outcomes: list[Outcome]) -> dict[str, list[Chunk]]:
    by_table: dict[str, list[Chunk]] = defaultdict(list)
    for outcome in outcomes:
        for name, chunks in outcome.chunks.items():
            by_table[name] += chunks
    return by_table


def _perform(plan: Plan, database: Path, job: Job) -> Outcome:
    began = time.perf_counter()
    if job.stage is None:
        _save(database, job.chunks)
        return Outcome(time.perf_counter() - began, {}, [])
    cache = CacheWriter(database.parent / f"{job.stage}.columns")
    out = Writer(cache.append, plan.slots(job.stage))
    plan.stages[job.stage].run(CachedView(job.chunks), out)
    diagnostics = out.finish()
    return Outcome(time.perf_counter() - began, cache.chunks, diagnostics)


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


def _save(database: Path, chunks_by_table: dict[str, list[Chunk]]) -> None:
    if chunks_by_table:
        with writing(database) as connection:
            for name, chunks in chunks_by_table.items():
                for chunk in chunks:
                    insert(connection, PROJECT.metadata.tables[name], chunk.load_all(), chunk.length)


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
