"""One job's rows in the cluster database."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection

from msprof_py.arrays import Frame, pick
from msprof_py.cluster.blame import assign_blame
from msprof_py.cluster.jobs import Rank
from msprof_py.cluster.links import SlowSender, link_matrix
from msprof_py.cluster.matches import pack_matches
from msprof_py.cluster.matching import Matched, count_time_once, match_group
from msprof_py.cluster.pairing import find_stages, pair_hand_overs
from msprof_py.cluster.rank_data import read_rank, write_rank
from msprof_py.cluster.stragglers import find_stragglers
from msprof_py.cluster.topology import find_topology
from msprof_py.cluster.traffic import Traffic
from msprof_py.errors import ProfileError
from msprof_py.ranks import RankList
from msprof_py.store.columns import insert
from msprof_py.store.schema import cluster
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Diagnostic, Writer, storable


class JobWriter:
    """Reads one rank's database at a time, and keeps only what the look across ranks needs."""

    def __init__(self, connection: Connection, job_id: int, ranks: Sequence[Rank]) -> None:
        self._connection, self._job_id, self._ranks = connection, job_id, ranks
        self._out = Writer(partial(insert, connection), dict.fromkeys(CLUSTER.metadata.tables.values(), 0))
        self._traffic = Traffic()
        self._read: list[Rank] = []
        self._rank_ids: list[int] = []
        self._links: list[list[dict[str, Any]]] = []
        self._standings: list[dict[str, Any]] = []
        self._modes: list[str] = []

    def write(self, name: str, folder: str, output: Path, wanted: RankList | None) -> None:
        self._read_ranks()
        links, slow_senders = link_matrix(self._links, self._rank_ids, self._traffic)
        self._write_rows(cluster.links, links)
        if any("first_unfinished" in standing for standing in self._standings):
            self._write_rows(cluster.hangs, self._standings)
        groups = [match_group(key, group, self._out) for key, group in self._traffic.groups.items()]
        matched = [group for group in groups if group]
        if matched:
            self._write_waits(matched, slow_senders)
        self._write_matches(matched)
        self._write_ranks(output)
        stragglers = find_stragglers(DatabaseView(self._connection), self._job_id)
        self._write_rows(cluster.stragglers, [msgspec.structs.asdict(straggler) for straggler in stragglers])
        self._out.write(
            cluster.jobs,
            job_id=self._job_id,
            name=name,
            folder=folder,
            start_ns=min((rank.start_ns for rank in self._read), default=None),
            rank_count=len(self._read),
            **self._count_ranks(wanted),
            parallel_mode=self._modes[0] if self._modes else self._apparent_mode(matched),
            mode_stated=bool(self._modes),
            collectives=sum(np.count_nonzero(group.present > 1) for group in matched),
        )
        write_notes(self._connection, self._job_id, self._out.finish())

    def _write_rows(self, table: Any, rows: Sequence[dict[str, Any]]) -> None:
        self._out.write_rows(table, [{"job_id": self._job_id, **row} for row in rows])

    def _read_ranks(self) -> None:
        operator_ids: dict[tuple[str, str], int] = {}
        for rank in self._ranks:
            if rank.status != "ok" or rank.rank_id is None:
                continue
            try:
                data = read_rank(rank)
            except ProfileError as error:
                rank.fail(error)
                continue
            write_rank(data, self._job_id, rank.rank_id, operator_ids, self._out)
            self._traffic.add(data)
            self._read.append(rank)
            self._rank_ids.append(rank.rank_id)
            self._links.append(data.links)
            self._standings.append({"rank_id": rank.rank_id, **data.standing})
            self._modes += [data.strategy["parallel_mode"]] if data.strategy else []
        rows = [{"operator_id": number, "name": key[0], "task_type": key[1]} for key, number in operator_ids.items()]
        self._write_rows(cluster.operators, rows)
        message = "The ranks state different parallel modes. The lowest rank's is taken for the job."
        self._out.warn("mixed_parallel_modes", "ParallelStrategy", len(set(self._modes)) > 1, message)

    def _write_waits(self, groups: list[Matched], slow_senders: dict[int, SlowSender]) -> None:
        rank_ids, topology = np.array(self._rank_ids), find_topology(self._traffic, groups)
        for rank, peer_set in zip(self._read, rank_ids[topology.peer_set].tolist(), strict=True):
            rank.peer_set = peer_set
        for group in groups:
            self._out.write(
                cluster.group_waits,
                job_id=self._job_id,
                rank_id=rank_ids[group.ranks],
                group_id=group.key.group_id,
                collectives=[lane.ops.length for lane in group.lanes],
                arrived_last=np.bincount(group.last_lane[group.present > 1], minlength=len(group.lanes)),
                wait_ns=[lane.ops.wait_ns.sum() for lane in group.lanes],
                late_ns=[group.late_ns(lane).sum() for lane in group.lanes],
            )
        count_time_once(topology.within_stage)
        delays = assign_blame(self._traffic, topology, slow_senders)
        delays.update(rank_id=rank_ids[delays.pop("rank")], root_rank=pick(rank_ids, delays.root_rank))
        self._out.write(cluster.step_delays, job_id=self._job_id, **delays)

    def _write_matches(self, groups: list[Matched]) -> None:
        parts, count = defaultdict(list), 0
        for group in groups:
            for lane in group.lanes:
                parts[lane.rank].append(Frame(op_id=lane.ops.op_id, match_id=lane.ops.column.astype(np.int64) + count))
            count += len(group.present)
        pairs = list(pair_hand_overs(self._traffic))
        for sides in pairs:
            for rank, ops in sides:
                parts[rank].append(Frame(op_id=ops.op_id, match_id=np.arange(ops.length) + count))
            count += sides[0][1].length
        for rank, frames in sorted(parts.items()):
            blocks = pack_matches(*Frame.concatenate(frames).values())
            self._out.write(cluster.match_blocks, job_id=self._job_id, rank_id=self._rank_ids[rank], **blocks)
        for rank, stage in zip(self._read, find_stages(self._traffic.stages, pairs), strict=True):
            rank.stage = stage

    def _write_ranks(self, output: Path) -> None:
        plain = ("rank_id", "device_id", "hostname", "status", "rank_source", "source", "warnings", "peer_set", "stage")
        rows = [
            {name: getattr(rank, name) for name in plain}
            | {"job_id": self._job_id, "project": storable(rank.entry.project.as_posix())}
            | {"database": storable(os.path.relpath(rank.entry.database, output)) if rank.source else None}
            | {"message": rank.message and storable(rank.message)}
            for rank in self._ranks
        ]
        self._connection.execute(cluster.ranks.insert(), rows)  # the writer would turn device -1 into NULL
        for rank in self._ranks:
            self._out.warn("rank_conflict", rank.entry.project, rank.status == "conflict", rank.message or "")
            message = "Its other devices have no rank of their own, so only the busiest is in the cluster tables."
            self._out.warn("devices_without_rank", rank.entry.project, rank.spare_devices, message)
        message = "These projects name no rank, so each has its device's number or else the lowest that was free."
        defaults = RankList.of(rank.rank_id or 0 for rank in self._ranks if rank.rank_source == "default")
        self._out.inform("default_rank", defaults.in_words(), len(defaults), message)

    def _count_ranks(self, wanted: RankList | None) -> dict[str, Any]:
        claimed = [rank.rank_id for rank in self._ranks if rank.rank_id is not None]
        stated = [rank.rank_id + 1 for rank in self._ranks if rank.rank_id and rank.rank_source == "metadata"]
        sizes = [*(rank.world_size for rank in self._ranks), *(group.size for group in self._traffic.groups.values())]
        world_size = max(*sizes, *stated, 0)
        missing = RankList.of(claimed).absent(world_size, wanted)
        message = f"No project claims these ranks of the job's {world_size:,}, so they are in no figure."
        self._out.warn("missing_ranks", missing.in_words(), len(missing), message)
        return {"world_size": world_size or None, "missing_ranks": str(missing) or None}

    def _apparent_mode(self, groups: Sequence[Matched]) -> str:
        if self._traffic.has_receives:
            return "pipeline_parallel"
        if not any(group.lanes for group in self._traffic.groups.values()):
            return "stand_alone"
        return "model_parallel" if len({frozenset(group.ranks) for group in groups}) > 1 else "data_parallel"


def write_notes(connection: Connection, job_id: int | None, notes: Sequence[Diagnostic]) -> None:
    names = ("severity", "code", "source", "count", "message")
    if notes:
        rows = [{"job_id": job_id, **dict(zip(names, note, strict=True))} for note in notes]
        connection.execute(cluster.diagnostics.insert(), rows)
