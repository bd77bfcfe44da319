"""Putting a job's records into the history: beside the others, or in the place of earlier records of the same job."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, RowMapping

from msprof_py.cluster.together import DRIFT_NS
from msprof_py.history import database
from msprof_py.history.database import Origin
from msprof_py.history.record import Record
from msprof_py.history.variants import folder_pattern
from msprof_py.results.identity import Capture
from msprof_py.store.database import driver
from msprof_py.store.schema import history as tables
from msprof_py.store.view_model import DatabaseView

_STORED = len(tables.captures.c) - 1


class Measured(NamedTuple):
    records: list[Record]
    origin: Origin
    captures: list[Capture]


class _Old(NamedTuple):
    row: RowMapping
    captures: list[Capture]
    is_present: bool
    """True if the job that it was made from still lies under the root, unchanged, as another job."""


def keep(connection: Connection, new: Measured, others: Collection[str]) -> None:
    """`others` are the digests of the other jobs under the root."""
    same, taken = [], set[Capture]()
    for old in _candidates(connection, new, others):
        pairs = _shared_captures(old, new)
        if (pairs or _completes(old, new)) and not _has_other_ranks(old, new, pairs):
            same.append((old, pairs))
        else:
            taken |= {*pairs.values()}  # a capture belongs to the job that had it first
    own = [capture for capture in new.captures if capture not in taken]
    own += dict.fromkeys(capture for old, pairs in same for capture in old.captures if capture not in pairs)
    rank_count = new.records[0].rank_count
    if better := [old for old, _ in same if old.row["rank_count"] > rank_count - old.is_present]:
        # This is a copy, its dumps are being deleted, or only some ranks were asked for.
        for old in better:
            connection.execute(tables.aliases.insert(), {"job_id": old.row["id"], "digest": new.origin.digest})
            if not old.is_present:
                database.put_rows(connection, tables.captures, old.row["id"], [each[:_STORED] for each in own])
        return
    rows, origin = [old.row for old, _ in same], new.origin
    if rows:
        origin = origin._replace(
            recorded_ns=rows[0]["recorded_ns"], first_folder=rows[0]["first_folder"] or rows[0]["folder"]
        )
    if rows and not new.captures[0].has_clock:  # moving a file must not move its job in time
        origin = origin._replace(start_ns=rows[0]["start_ns"], end_ns=rows[0]["end_ns"])
    kept = set()
    for record in new.records:
        job_id = next((row["id"] for row in rows if row["phase"] == record.phase), None)
        job_id = database.save(connection, job_id, record, origin)
        database.put_rows(connection, tables.captures, job_id, [each[:_STORED] for each in own])
        kept.add(job_id)
    database.forget(connection, {row["id"] for row in rows} - kept)


def _candidates(connection: Connection, new: Measured, others: Collection[str]) -> list[_Old]:
    """The records from about that time and, for captures with no clock, those that have the same work."""
    rows = DatabaseView(connection).query(
        """SELECT * FROM jobs WHERE start_ns <= :end_ns + :drift AND end_ns >= :start_ns - :drift OR digest = :digest
           OR :no_clock AND id IN (
              SELECT job_id FROM job_captures WHERE signature IN (SELECT value FROM json_each(:signatures)))
           ORDER BY id""",
        start_ns=new.origin.start_ns,
        end_ns=new.origin.end_ns,
        drift=DRIFT_NS,
        no_clock=not new.captures[0].has_clock,
        digest=new.origin.digest,
        signatures=json.dumps([capture.signature for capture in new.captures]),
    )
    sql = f"SELECT {', '.join(Capture._fields[:_STORED])} FROM job_captures WHERE job_id = ?"
    return [
        _Old(row, [Capture(*each) for each in driver(connection).execute(sql, [row["id"]])], row["digest"] in others)
        for row in rows
    ]


def _shared_captures(old: _Old, new: Measured) -> dict[Capture, Capture]:
    """The old record's captures that the new job has too, each with what it is now."""
    by_project = {(capture.project, capture.rank_id): capture for capture in new.captures}
    by_project |= {(capture.project, None): capture for capture in new.captures}
    by_signature = {(capture.signature, capture.rank_id): capture for capture in new.captures}
    pairs = {}
    for before in old.captures:
        in_place = by_project.get((before.project, before.rank_id))
        alike = by_signature.get((before.signature, before.rank_id))
        if in_place and in_place.start_ns <= before.end_ns and before.start_ns <= in_place.end_ns:
            pairs[before] = in_place  # it was parsed again, or has arrived in full
        elif alike and (alike.has_clock or alike.start_ns == before.start_ns or not (in_place or old.is_present)):
            pairs[before] = alike  # it was moved, copied or packed
        elif before.signature is None and (before.start_ns, before.end_ns) == (new.origin.start_ns, new.origin.end_ns):
            pairs[before] = new.captures[0]
    return pairs


def _completes(old: _Old, new: Measured) -> bool:
    """Whether these are other ranks of the job, which came after the first had gone."""
    row, record = old.row, new.records[0]
    folders = row["folder"], new.origin.folder
    is_at_once = row["start_ns"] <= new.origin.end_ns and new.origin.start_ns <= row["end_ns"]
    is_near = folders[0] == folders[1] or (is_at_once and folder_pattern(folders[0]) == folder_pattern(folders[1]))
    is_numbered = all(capture.rank_id is not None or capture.signature is None for capture in old.captures)
    is_part = row["world_size"] == record.world_size > record.rank_count and new.captures[0].rank_id is not None
    return bool(is_near and is_numbered and is_part and not old.is_present)


def _has_other_ranks(old: _Old, new: Measured, pairs: dict[Capture, Capture]) -> bool:
    """Whether the two have different captures for one rank. Then they are two jobs, whatever they share."""
    return not _numbers(old.captures, pairs).isdisjoint(_numbers(new.captures, set(pairs.values())))


def _numbers(captures: Sequence[Capture], but_for: Collection[Capture]) -> set[int]:
    return {capture.rank_id for capture in captures if capture.rank_id is not None and capture not in but_for}
