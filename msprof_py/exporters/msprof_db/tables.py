"""The official tables, and the way into them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sqlalchemy import Column, Connection, MetaData, Table

from msprof_py.arrays import Ints
from msprof_py.store.columns import insert

_ENUM = "id:key name:text"
_COLUMNS = {
    "STRING_IDS": "id:key value:text",
    "META_DATA": "name:text value:text",
    "SESSION_TIME_INFO": "startTimeNs endTimeNs",
    "NPU_INFO": "id name:text",
    "HOST_INFO": "hostUid:text hostName:text",
    "RANK_DEVICE_MAP": "rankId deviceId",
    "STEP_TIME": "id startNs endNs",
    "AICORE_FREQ": "deviceId timestampNs:numeric freq dieId:numeric",
    "CANN_API": "startNs endNs type globalTid connectionId:key name",
    "TASK": "startNs endNs deviceId connectionId globalTaskId globalPid taskType contextId streamId taskId modelId",
    "COMPUTE_TASK_INFO": "name globalTaskId:key blockNum mixBlockNum taskType opType inputFormats inputDataTypes "
    "inputShapes outputFormats outputDataTypes outputShapes attrInfo opState hf32Eligible gridDim blockDim",
    "COMMUNICATION_SCHEDULE_TASK_INFO": "name globalTaskId:key taskType opType",
    "TASK_PMU_INFO": "globalTaskId name value:numeric",
    "COMMUNICATION_OP": "opName startNs endNs connectionId groupName opId:key relay retry dataType algType "
    "count:numeric opType deviceId rankSize",
    "COMMUNICATION_TASK_INFO": "name globalTaskId taskType planeId groupName notifyId rdmaType srcRank dstRank "
    "transportType size dataType linkType opId isMaster bandwidth:numeric",
    "OVERLAP_ANALYSIS": "id:key deviceId startNs:numeric endNs:numeric type",
}
"""A column is an integer unless it says otherwise."""
_TYPES = {"": "INTEGER", "key": "INTEGER PRIMARY KEY", "text": "TEXT", "numeric": "NUMERIC"}
_INDEXES = {
    "TASK": "TaskIndex ON TASK (startNs,globalTaskId)",
    "COMMUNICATION_TASK_INFO": "CommunicationTaskIndex ON COMMUNICATION_TASK_INFO (globalTaskId)",
}


class Output:
    """As in the official file, a table exists only if it has rows."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tables: dict[str, Table] = {}
        self._strings: dict[str, int] = {}

    def strings(self, texts: Iterable[str | None], absent: str = "N/A") -> Ints:
        known = self._strings
        return np.fromiter((known.setdefault(absent if text is None else text, len(known)) for text in texts), np.int64)

    def write(self, table: str, **columns: Any) -> None:
        """A column is an array, a list of texts or numbers, or one value."""
        arrays = {name: _as_array(values) for name, values in columns.items()}
        if count := next((len(values) for values in arrays.values() if values.ndim), 1):
            insert(self._connection, self._table(table), arrays, count)

    def finish(self) -> None:
        self._table("STRING_IDS")
        self.write("STRING_IDS", id=list(self._strings.values()), value=list(self._strings))
        for table in self._tables.keys() & _INDEXES.keys():
            self._connection.exec_driver_sql(f"CREATE INDEX {_INDEXES[table]}")

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            columns = [column.partition(":") for column in _COLUMNS.get(name, _ENUM).split()]
            definitions = ", ".join(f"{column} {_TYPES[kind]}" for column, _, kind in columns)
            self._connection.exec_driver_sql(f"CREATE TABLE {name} ({definitions})")
            # Declared as not nullable, so that -1 is written as it is.
            self._tables[name] = Table(name, MetaData(), *(Column(column, nullable=False) for column, _, _ in columns))
        return self._tables[name]


def _as_array(values: Any) -> Any:
    is_text = isinstance(values, str) or (isinstance(values, list) and any(isinstance(v, str) for v in values[:1]))
    array = np.asarray(values, object if is_text else None)
    return array.astype(np.int64, copy=False) if array.dtype.kind in "iub" else array
