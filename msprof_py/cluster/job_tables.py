"""One job's rows in the cluster database."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Table

from msprof_py.arrays import NULL, Array, split_by
from msprof_py.cluster import working
from msprof_py.cluster.bandwidth import Bandwidth
from msprof_py.cluster.blame import Blame
from msprof_py.cluster.groups import Groups
from msprof_py.cluster.hangs import Hangs
from msprof_py.cluster.jobs import Job
from msprof_py.cluster.lateness import Lateness
from msprof_py.cluster.links import Links
from msprof_py.cluster.matches import SaveMatches
from msprof_py.cluster.matching import Matching
from msprof_py.cluster.numbering import Rank
from msprof_py.cluster.pairing import Pairing
from msprof_py.cluster.paths import encoded
from msprof_py.cluster.reading import ReadRanks
from msprof_py.cluster.remembered_rows import RememberedRows
from msprof_py.cluster.stage import JobView, run_job_stages
from msprof_py.cluster.stragglers import find_stragglers
from msprof_py.cluster.topology import Topology
from msprof_py.store.columns import insert
from msprof_py.store.schema import cluster
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Diagnostic, Writer, storable
from msprof_py.units import listed
from msprof_py.vocabulary.op_types import ASCEND_PRODUCER, Pattern
from msprof_py.vocabulary.ranks import RankList

JOB_CALCULATORS = (Matching, Pairing, SaveMatches, Topology, Lateness, Links, Blame)


def write_job(
    connection: Connection,
    job_id: int,
    job: Job,
    folder: Path,
    remembered: RememberedRows,
    with_operators: bool = True,
    workers: int = 1,
) -> None:
    """`folder` is where the database will lie."""

    def save(table: Table, columns: Mapping[str, Array], count: int) -> None:
        insert(connection, table, {**columns, "job_id": np.array(job_id)}, count)

    usable = [rank for rank in job.ranks if rank.status == "ok"]
    stages = [
        ReadRanks(usable, with_operators, workers, remembered),
        Groups(job.ranks),
        Hangs(usable),
        *(new() for new in JOB_CALCULATORS),
    ]
    is_hccl = any(re.search(ASCEND_PRODUCER, rank.identity.producer or "") for rank in usable)
    view, notes = run_job_stages([*stages, Bandwidth(is_hccl=is_hccl)], save)
    read = [rank for rank in usable if rank.status == "ok"]
    connection.execute(cluster.ranks.insert(), _rank_rows(job_id, job, read, view, folder))  # device -1 is not NULL

    out = Writer(save, dict.fromkeys((cluster.jobs, cluster.stragglers, cluster.project_warnings), 0))
    stragglers = find_stragglers(DatabaseView(connection), job_id) if len(read) > 1 else []
    out.write_rows(cluster.stragglers, [msgspec.structs.asdict(straggler) for straggler in stragglers])
    entries = {rank.entry.project: rank.entry.identity for rank in job.ranks if rank.status != "ignored"}
    warnings = [
        {"project": storable(project.as_posix()), **msgspec.structs.asdict(warning)}
        for project, identity in entries.items()
        for warning in (identity.warnings if identity else ())
    ]
    out.write_rows(cluster.project_warnings, warnings)
    _note_ranks(job, read, out)
    _write_job_row(job, read, view, out)
    write_notes(connection, job_id, [*notes, *out.finish()])


def _rank_rows(job_id: int, job: Job, read: list[Rank], view: JobView, folder: Path) -> list[dict[str, Any]]:
    places = dict(zip(read, view.columns(working.places).rows(), strict=True))
    rows = []
    for rank in job.ranks:
        identity, place = rank.entry.identity, places.get(rank)
        database = identity and os.path.relpath(rank.entry.database, folder)
        rows.append(
            {
                "job_id": job_id,
                "rank_id": rank.rank_id,
                "device_id": rank.device.device_id,
                "hostname": identity and identity.hostname,
                "project": storable(rank.entry.project.as_posix()),
                "encoded_project": encoded(rank.entry.project),
                "database": database and storable(database),
                "encoded_database": database and encoded(database),
                "status": rank.status,
                "message": rank.message and storable(rank.message),
                "rank_source": rank.rank_source,
                "source": identity and identity.source,
                "warnings": identity and len(identity.warnings),
                "peer_set": place and read[place.peer_set].rank_id,
                "stage": place.stage if place and place.stage != NULL else None,
                "has_kernels": identity and rank.device.has_kernels,
            }
        )
    return rows


def _note_ranks(job: Job, read: list[Rank], out: Writer) -> None:
    for rank in job.ranks:
        out.warn("rank_conflict", rank.entry.project, rank.status == "conflict", rank.message or "")
        out.inform("not_a_rank", rank.entry.project, rank.status == "ignored", rank.message or "")
        message = "It works on a further device or, with Gloo, on the host. Only the busiest is in the cluster tables."
        out.warn("devices_without_rank", rank.entry.project, rank.spare_devices, message)

    def ranks_that(chosen: list[Rank]) -> tuple[str, int]:
        return RankList.of(rank.rank_id or 0 for rank in chosen).in_words(), len(chosen)

    message = "These projects name no rank, so each has its device's number or else the lowest that was free."
    unnamed = [rank for rank in job.ranks if rank.rank_source == "default"]
    names = defaultdict(set)  # projects whose names differ only in their numbers are meant as ranks
    for rank in read:
        names[_times(rank)].add(re.sub(r"\d+", "0", rank.entry.project.name))
    twins = [rank.entry.project.name for rank in unnamed if rank.uses_device and len(names[_times(rank)]) > 1]
    message += f" Another project has the very same times as {listed(twins)}. If it is a copy, delete it." * bool(twins)
    (out.warn if twins else out.inform)("default_rank", *ranks_that(unnamed), message)
    message = (
        "Each replica numbers its ranks from 0, so the replicas in the file names were numbered one after another."
    )
    out.inform("replicas_renumbered", *ranks_that([rank for rank in job.ranks if rank.offset]), message)
    message = "These ranks have step totals but no kernels. They count in the breakdowns, but in no table of operators."
    out.inform("ranks_without_kernels", *ranks_that([rank for rank in read if not rank.device.has_kernels]), message)
    message = "These folders hold different ranks that ran together, so they are taken as one job."
    out.inform("folders_joined", listed(job.parts), len(job.parts), message)
    message = "None of the job's projects could be used, so it has no figures."
    is_lost = not read and any(rank.status in ("failed", "conflict") for rank in job.ranks)
    out.warn("no_usable_rank", "all ranks", is_lost, message)


def _times(rank: Rank) -> tuple[int | None, ...]:
    return rank.device.device_id, rank.device.start_ns, rank.device.end_ns, rank.device.compute_ns


def _write_job_row(job: Job, read: list[Rank], view: JobView, out: Writer) -> None:
    [world] = view.columns(working.world).rows()
    missing = RankList.of(rank.rank_id for rank in job.ranks if rank.rank_id is not None).absent(world.size, job.wanted)
    size = f"{world.size:,}" if world.is_stated else f"{world.size:,} or more"
    message = f"The job has {size} ranks, and these have no profile here, so they are in no figure."
    out.warn("missing_ranks", missing.in_words(), len(missing), message)

    modes = [rank.device.parallel_mode for rank in read if rank.device.parallel_mode]
    message = "The ranks state different parallel modes. The lowest rank's is taken for the job."
    out.warn("mixed_parallel_modes", "ParallelStrategy", len(set(modes)) > 1, message)
    patterns = view.column(working.hand_overs, "pattern")
    communicates = len(patterns) or len(view.column(working.lanes, "member"))
    in_totals_alone = not communicates and any(r.device.communication_ns and not r.device.has_kernels for r in read)
    is_fused = any(rank.identity.warns_of("fused_communication") for rank in read)
    message = (
        "The job has several ranks, but its profiles show no communication, so nobody can be named as late. "
        "If some of its kernels do communicate, name them with --communication."
    )
    out.warn(
        "job_without_communication",
        "all ranks",
        len(read) * (max(len(read), world.size) > 1 and not (communicates or in_totals_alone or is_fused)),
        message,
    )
    out.write(
        cluster.jobs,
        name=job.name,
        folder=job.folder,
        start_ns=min((rank.device.start_ns for rank in read), default=None),
        rank_count=len(read),
        world_size=world.size or None,
        world_size_stated=world.is_stated,
        missing_ranks=str(missing) or None,
        parallel_mode=modes[0] if modes else "unknown" if in_totals_alone else _apparent_mode(view, patterns),
        mode_stated=bool(modes),
        collectives=len(view.column(working.last_arrivals, "op")),
        digest=job.digest,
    )


def _apparent_mode(view: JobView, patterns: Array) -> str:
    if (patterns == Pattern.RECEIVE).any():
        return "pipeline_parallel"
    if view.column(working.hand_overs, "is_mutual").any():  # a ring
        return "model_parallel"
    if not len(view.column(working.lanes, "member")):
        return "stand_alone"
    lanes = view.columns(working.matched_lanes)
    circles = {lanes.member[rows].tobytes() for rows in split_by(lanes.group)}
    return "model_parallel" if len(circles) > 1 else "data_parallel"


def write_notes(connection: Connection, job_id: int | None, notes: Sequence[Diagnostic]) -> None:
    names = ("severity", "code", "source", "count", "message")
    if notes:
        rows = [{"job_id": job_id, **dict(zip(names, note, strict=True))} for note in notes]
        connection.execute(cluster.diagnostics.insert(), rows)
