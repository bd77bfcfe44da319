"""What the ranks' databases say about the operators and spans of some sampled calls."""

import json

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Array, Frame, Ints, find, match
from msprof_py.results.model import Rank
from msprof_py.store.schema import efficiency


def _among(column: str, ids: Array) -> str:
    return f"{column} IN (SELECT value FROM json_each('{json.dumps(np.unique(ids).tolist())}'))"


def described(ranks: list[Rank], table: Table, rank_ids: Array, ids: Array, *names: str) -> tuple[Frame, Ints]:
    """The rows of each rank's table that these ids name, and the position of each id among them."""
    parts = [rank.columns(table, "id", *names, where=_among("id", ids[rank_ids == rank.rank_id])) for rank in ranks]
    owners = np.repeat([rank.rank_id for rank in ranks], [part.length for part in parts])
    rows = Frame.concatenate(parts)
    return rows, match([owners, rows.id], [rank_ids, ids])


def work_of(ranks: list[Rank], calls: Frame, kind_id: Ints) -> Frame:
    """What the calculator found for calls of this operator and shape. FLOPs and bytes are those of one call."""
    operator_id = np.where(kind_id == NULL, calls.operator_id, NULL)
    work = Frame({name: np.full(calls.length, np.nan) for name in ("flops", "bytes", "busiest_ratio")})
    work.update({name: np.full(calls.length, None, object) for name in ("kind", "data_type", "pipe", "core")})
    work.update(cores=np.full(calls.length, NULL), count=np.ones(calls.length))
    for rank in ranks:
        own = np.flatnonzero(calls.rank == rank.rank_id)
        steps = f"SELECT id FROM steps WHERE {_among('index_id', calls.step[own])}"
        wanted = f"{_among('operator_id', operator_id[own])} OR {_among('kind_id', kind_id[own])}"
        records = rank.columns(efficiency.work_records, where=f"step_id IN ({steps}) AND ({wanted})")
        row = match([records.operator_id, records.kind_id], [operator_id[own], kind_id[own]])
        own, records = own[row != NULL], records.take(row[row != NULL])
        work.flops[own], work.bytes[own] = (records[name] / np.maximum(records.count, 1) for name in ("flops", "bytes"))
        work.busiest_ratio[own] = np.where(records.busiest_permille == NULL, np.nan, records.busiest_permille / 1000)
        classes = rank.columns(efficiency.work_classes)
        classes = classes.take(find(classes.id, records.class_id))
        for name in ("kind", "data_type", "pipe", "core", "cores"):
            work[name][own] = classes[name]
    work["bound"] = work.pop("pipe")
    return work
