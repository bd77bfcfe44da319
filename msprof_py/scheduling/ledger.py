"""What the last run saw, so that the next opens no database that it need not. Losing it costs only time."""

from contextlib import suppress
from pathlib import Path

import msgspec

from msprof_py.cluster.entries import Identity
from msprof_py.cluster.jobs import digest
from msprof_py.pipeline.known_folders import KnownFolder
from msprof_py.stages import ParseOptions
from msprof_py.store.files import replacing, sweep
from msprof_py.store.schema.cluster import CLUSTER

_NAME = ".msprof-py-batch.json"


class Ledger(msgspec.Struct):
    cluster: str = ""
    """Stamp of the cluster database that `state` describes."""
    state: str = ""
    """A digest of all that the cluster database's rows follow from."""
    identities: dict[str, Identity] = {}
    """What the rank databases that were up to date say about themselves, by their stamps."""
    own_options: dict[str, ParseOptions] = {}
    """Those that differ from the batch's, by the project's encoded path."""
    folders: dict[str, KnownFolder] = {}

    @staticmethod
    def load(cluster_database: Path) -> "Ledger":
        with suppress(OSError, ValueError, msgspec.DecodeError):
            ledger = msgspec.json.decode(cluster_database.with_name(_NAME).read_bytes(), type=Ledger)
            is_whole = ledger.cluster == _cluster_stamp(cluster_database)
            return ledger if is_whole else msgspec.structs.replace(ledger, cluster="", state="")
        return Ledger()

    def is_outdated(self, cluster_database: Path) -> bool:
        """Whether another run has written the cluster database since this was loaded."""
        return self.cluster not in ("", _cluster_stamp(cluster_database))

    @staticmethod
    def sweep(cluster_database: Path) -> None:
        sweep(cluster_database.with_name(_NAME))

    def save(self, cluster_database: Path) -> None:
        self.cluster = _cluster_stamp(cluster_database)
        with replacing(cluster_database.with_name(_NAME)) as draft:
            draft.write_bytes(msgspec.json.encode(self))


def _cluster_stamp(database: Path) -> str:
    return stamp(database, digest([table.c.keys() for table in CLUSTER.metadata.tables.values()]))


def stamp(database: Path, fingerprint: str) -> str:
    """Changes when the file, or the project that it was made from, does."""
    try:
        status = database.stat()
    except OSError:
        return "absent"
    return digest(fingerprint, status.st_size, status.st_mtime_ns)
