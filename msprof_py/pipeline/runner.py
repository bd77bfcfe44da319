"""Runs a plan. Stages work side by side. SQLite has one writer at a time, so finished tables are saved in turns."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msprof_py.pipeline.plan import Plan, make_plan
from msprof_py.stages import PASSING, Stage
from msprof_py.stages.windowed import WindowedCalculator
from msprof_py.stages.workers import Workers
from msprof_py.store.cache import CacheWriter, Chunk
from msprof_py.store.database import create_database
from msprof_py.store.files import sync
from msprof_py.store.saving import save_tables
from msprof_py.store.schema import PROJECT, common
from msprof_py.store.view_model import CachedView, windows
from msprof_py.store.writer import Diagnostic, Writer
from msprof_py.vocabulary.errors import ProfileError
from msprof_py.vocabulary.progress import progress_bar

SAVING = "Saving"
_BYTES_PER_SYNC = 32 * 2**20
_ROWS_WORTH_A_TURN = 1_000_000
_HUGE_TABLE_ROWS = 8_000_000
"""Calculators that read such a table, and are not windowed, run one at a time to bound the memory."""
Chunks = dict[str, list[Chunk]]


class Job(NamedTuple):
    stage: int | None
    """The stage to run on the chunks; None to save them."""
    chunks: Chunks
    window: int = 0
    rows: slice | None = None


class Outcome(NamedTuple):
    seconds: float
    chunks: Chunks
    diagnostics: list[Diagnostic]


def run_stages(
    stages: Sequence[Stage],
    database: Path,
    page_size: int,
    workers: int,
    progress: bool,
    meanwhile: Callable[[], object] | None = None,
) -> dict[str, float]:
    """Make and fill a database, in a scratch folder. Return the seconds that each kind of stage took.

    `meanwhile` is called at most once, when a worker first has nothing to do, so that it uses a core that would idle.
    """
    run, synced = _Run(make_plan(stages), saves_early=workers > 1), 0
    seconds = dict.fromkeys([*(stage.name for stage in stages), SAVING], 0.0)
    with (
        Workers(workers, partial(_perform, run.plan, database)) as pool,
        progress_bar(len(stages) + 1, progress, unit="stage", mininterval=0, miniters=0) as show,
    ):

        def start_jobs() -> None:
            while pool.has_room and (job := run.next_job()):
                show(len(run.done), SAVING if job.stage is None else stages[job.stage].name)
                pool.start(job, str(database) if job.stage is None else stages[job.stage].subject)

        start_jobs()
        create_database(database, PROJECT, page_size)  # while the first parsers run, which have nothing to save yet
        while pool.busy:
            if meanwhile and pool.has_room:
                meanwhile()
                meanwhile = None
            if workers > 1 and database.stat().st_size > synced + _BYTES_PER_SYNC:
                synced = database.stat().st_size
                sync(database)  # while the workers are busy, so that little is left for the end
            job, answer = pool.next_answer()
            if isinstance(answer, ProfileError):
                raise answer
            run.finish(job, answer)
            seconds[SAVING if job.stage is None else stages[job.stage].name] += answer.seconds
            start_jobs()
    return seconds


class _Run:
    """What has been done so far, and what can be done next."""

    def __init__(self, plan: Plan, saves_early: bool) -> None:
        self.plan, self._saves_early = plan, saves_early
        self.done: set[int] = set()
        self._unstarted = list(plan.order)
        self._queued: dict[int, list[Job]] = {}
        self._outcomes: dict[int, list[Outcome | None]] = {}
        self._unsaved = {
            table: set(writers) for table, writers in plan.writers.items() if table not in PASSING.metadata.tables
        }
        self._unsaved[common.diagnostics.name] = set(plan.order)
        self._is_saving = False
        self._huge_stage: int | None = None

    def next_job(self) -> Job | None:
        """Saving cannot be shared out, so much of it goes first. A little waits until a worker is spare."""
        return self._next_saving(_ROWS_WORTH_A_TURN) or self._next_stage() or self._next_saving(0)

    def _next_saving(self, least_rows: int) -> Job | None:
        """One process alone may as well save once, at the end."""
        if self._is_saving or not (self._saves_early or len(self.done) == len(self.plan.stages)):
            return None
        whole = [table for table, writers in self._unsaved.items() if writers <= self.done]
        chunks = {table: self._chunks(table, self._unsaved[table]) for table in whole}
        if sum(map(_length, chunks.values())) < least_rows:
            return None
        self._unsaved = {table: writers for table, writers in self._unsaved.items() if table not in chunks}
        if common.diagnostics.name in whole:
            chunks[common.diagnostics.name] += self._diagnostics()
        self._is_saving = any(chunks.values())
        return Job(None, {name: found for name, found in chunks.items() if found}) if self._is_saving else None

    def _next_stage(self) -> Job | None:
        for index in self._unstarted:
            if self.plan.needs[index] <= self.done:
                if index not in self._queued:
                    self._queued[index] = self._jobs(index)
                    self._outcomes[index] = [None] * len(self._queued[index])
                job = self._queued[index][0]
                if job.rows is None and any(_length(chunks) > _HUGE_TABLE_ROWS for chunks in job.chunks.values()):
                    if self._huge_stage is not None and self._huge_stage not in self.done:
                        continue
                    self._huge_stage = index
                if len(self._queued[index]) == 1:
                    self._unstarted.remove(index)
                return self._queued[index].pop(0)
        return None

    def finish(self, job: Job, outcome: Outcome) -> None:
        if job.stage is None:
            self._is_saving = False
            return
        self._outcomes[job.stage][job.window] = outcome
        if all(self._outcomes[job.stage]):
            self.done.add(job.stage)

    def _jobs(self, index: int) -> list[Job]:
        stage = self.plan.stages[index]
        chunks = {table.name: self._chunks(table.name, self.plan.needs[index]) for table in stage.reads}
        if not isinstance(stage, WindowedCalculator):
            return [Job(index, chunks)]
        return [Job(index, chunks, *window) for window in enumerate(windows(CachedView(chunks).length(stage.windowed)))]

    def _finished(self, stages: Iterable[int]) -> list[tuple[int, Outcome]]:
        """In the order of the stages, so that the result does not depend on who finished first."""
        return [(index, outcome) for index in sorted(stages) for outcome in self._outcomes[index] if outcome]

    def _chunks(self, table: str, stages: set[int]) -> list[Chunk]:
        writers = stages.intersection(self.plan.writers.get(table, ()))
        return [chunk for _, outcome in self._finished(writers) for chunk in outcome.chunks.get(table, ())]

    def _diagnostics(self) -> list[Chunk]:
        counts: Counter[tuple[str, ...]] = Counter()
        for index, outcome in self._finished(self.done):
            for note in outcome.diagnostics:
                counts[note.severity, note.code, note.source, note.message, self.plan.stages[index].name] += note.amount
        names = ("severity", "code", "source", "message", "stage")
        rows = [{**dict(zip(names, key, strict=True)), "count": count} for key, count in counts.items()]
        cache = CacheWriter(None)
        Writer(cache.append, {common.diagnostics: 0}).write_rows(common.diagnostics, rows)
        return cache.chunks[common.diagnostics.name]


def _length(chunks: list[Chunk]) -> int:
    return sum(chunk.length for chunk in chunks)


def _perform(plan: Plan, database: Path, job: Job) -> Outcome:
    began = time.perf_counter()
    if job.stage is None:
        save_tables(database, {PROJECT.metadata.tables[name]: chunks for name, chunks in job.chunks.items()})
        return Outcome(time.perf_counter() - began, {}, [])
    stage, cache = plan.stages[job.stage], CacheWriter(database.parent / f"{job.stage}.{job.window}.columns")
    out = Writer(cache.append, plan.slots(job.stage))
    if isinstance(stage, WindowedCalculator) and job.rows is not None:
        stage.calculate_window(CachedView(job.chunks), job.rows, out)
    else:
        stage.run(CachedView(job.chunks), out)
    diagnostics = out.finish()
    return Outcome(time.perf_counter() - began, cache.chunks, diagnostics)
