"""Who was profiled, and which tables go unread."""

import re
from pathlib import Path

from msprof_py.parsers.ascend.chips import CHIPS
from msprof_py.parsers.ascend_output.settings import write_metadata
from msprof_py.parsers.msprof_db import pytorch, resources, tasks
from msprof_py.parsers.msprof_db.finding import side_files
from msprof_py.parsers.msprof_db.tables import DatabaseParser, Tables, optional
from msprof_py.parsers.torch_npu.spans import plausible
from msprof_py.parsers.torch_npu_folder import (
    METADATA_NAME,
    TORCH_NPU_OUTPUT,
    capture_folder,
    profiler_info,
    world_size,
)
from msprof_py.store.schema import common, reported
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError

_PLATFORMS = {chip.name: platform for platform, chip in CHIPS.items()}
UNFINISHED_SESSION_NS = 30 * 60 * 10**9
"""The length that the official tool gives a capture with no recorded end."""
_RANK_IN_NAME = re.compile(r"ascend_\w+_profiler_(\d{1,9})\.db")
_NEWEST_MINOR = 2
_METADATA = ("META_DATA", "STRING_IDS", "SESSION_TIME_INFO", "NPU_INFO", "HOST_INFO", "RANK_DEVICE_MAP")
_READ = {*_METADATA, *tasks.TABLES, *pytorch.TABLES, *resources.TABLES}
_WORKED_OUT_AGAIN = {"OVERLAP_ANALYSIS"}


class DatabaseCapture(DatabaseParser):
    writes = (common.capture, common.devices, reported.settings, reported.parallel_groups)

    def __init__(self, database: Path, project: Path, others: list[Path]) -> None:
        super().__init__(database)
        self._project, self._others = project, others

    def read(self, tables: Tables, out: Writer) -> None:
        if not tables.stored & _READ:
            cause = "holds none of the official tables" if self.database.stat().st_size else "is empty (0 bytes)"
            raise NotAProfileError(f"{self.database}: the database {cause}, so it holds no profile.")
        version = self._version(tables, out)
        session = tables.read("SESSION_TIME_INFO", "startTimeNs", "endTimeNs")
        starts = session.startTimeNs[plausible(session.startTimeNs, session.startTimeNs)]
        has_end = session.endTimeNs - session.startTimeNs != UNFINISHED_SESSION_NS
        ends = session.endTimeNs[plausible(session.startTimeNs, session.endTimeNs) & has_end]
        start_ns = starts.min() if len(starts) else None
        mapped = tables.read("RANK_DEVICE_MAP", "deviceId", "rankId")
        rank_of = dict(zip(mapped.deviceId.tolist(), optional(mapped.rankId).tolist(), strict=True))
        ranks = {rank for rank in rank_of.values() if rank >= 0}
        info, named = profiler_info(capture_folder(self._project)), _RANK_IN_NAME.match(self.database.name)
        candidates = (info.rank_id, min(ranks) if len(ranks) == 1 else None, int(named[1]) if named else None)
        rank_id = next((rank for rank in candidates if rank is not None), None)
        writer = "torch_npu" if "PYTORCH_API" in tables.stored or self.database.parent.name == TORCH_NPU_OUTPUT else ""
        writer = "MindSpore" if "mindspore" in self.database.name else writer
        out.write(
            common.capture,
            producer=f"{writer or 'msprof'} database{f' (schema {version})' if version else ''}",
            hostname=next((name for (name,) in tables.rows("HOST_INFO", "hostName")), None),
            process_id=_process_id(tables),
            rank_id=rank_id,
            world_size=info.world_size or world_size(tables.metadata),
            start_ns=start_ns,
            end_ns=ends.max() if len(ends) else None,
            wall_clock=1,
            partial=int(len(starts) > len(ends)),
        )
        names = [name for (name,) in tables.rows("NPU_INFO", "name")]
        for device_id, name in dict(
            zip(optional(tables.read("NPU_INFO", "id").id).tolist(), names, strict=True)
        ).items():
            if device_id >= 0:
                rank, platform = (
                    max(rank_of.get(device_id, -1), -1) if len(ranks) > 1 else rank_id,
                    _PLATFORMS.get(name or ""),
                )
                out.write(
                    common.devices, device_id=device_id, name=name, rank_id=rank, start_ns=start_ns, platform=platform
                )
        if not (capture_folder(self._project) / METADATA_NAME).is_file():
            write_metadata(tables.metadata, out)
        self._name_what_is_unread(tables, out)

    def _version(self, tables: Tables, out: Writer) -> str | None:
        version = next((v for name, v in tables.rows("META_DATA", "name", "value") if name == "SCHEMA_VERSION"), None)
        major, minor = (*(version or "1").split("."), "0")[:2]
        if major.isdecimal() and major != "1":
            raise ProfileError(f"{self.database}: has schema version {version}; versions 1.0 to 1.2 can be read.")
        is_known = major == "1" and minor in map(str, range(_NEWEST_MINOR + 1))
        message = f"Schema version {version} is not one of 1.0 to 1.{_NEWEST_MINOR}. It was read as if it were."
        out.warn("unknown_schema_version", tables.source("META_DATA"), not is_known, message)
        return version

    def _name_what_is_unread(self, tables: Tables, out: Writer) -> None:
        for table in sorted(tables.stored - _READ - _WORKED_OUT_AGAIN):
            if not table.startswith(("ENUM_", "sqlite_")):
                out.inform("unread_table", tables.source(table), tables.count(table), "This table is not read.")
        for table in sorted(tables.computed):
            note = out.warn if table in _READ else out.inform
            note("not_a_table", tables.source(table), 1, "This is a view or a virtual table, and those are not read.")
        for other in self._others:
            message = f"The folder has several databases, and only {self.database.name} was read."
            out.warn("unread_database", other.relative_to(self._project), 1, message)
        for file in side_files(self.database):
            out.inform(
                "database_log", file.name, 1, "The database was still open when it was left. Its log was applied."
            )


def _process_id(tables: Tables) -> int | None:
    for table in ("CANN_API", "PYTORCH_API"):
        for global_tid in tables.first(table, "globalTid"):
            return global_tid >> 32 if global_tid > 0 else None
    return None
