"""What the last run saw, so that the next opens no database that it need not. Losing it costs only time."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from msprof_py.files import replacing

_NAME = ".msprof-py-batch.json"


class Ledger(msgspec.Struct):
    cluster: str = ""
    """Stamp of the cluster database that `folders` and `notes` describe."""
    notes: str = ""
    folders: dict[str, str] = {}
    """For each job folder, a digest of all that its rows follow from."""
    current: set[str] = set()
    """Stamps of the rank databases that were up to date."""

    @staticmethod
    def load(cluster_database: Path) -> "Ledger":
        with suppress(OSError, ValueError, msgspec.DecodeError):
            ledger = msgspec.json.decode(cluster_database.with_name(_NAME).read_bytes(), type=Ledger)
            return ledger if ledger.cluster == stamp(cluster_database) else Ledger(current=ledger.current)
        return Ledger()

    def save(self, cluster_database: Path) -> None:
        self.cluster = stamp(cluster_database)
        with replacing(cluster_database.with_name(_NAME)) as draft:
            draft.write_bytes(msgspec.json.encode(self))


def digest(*facts: object) -> str:
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).hexdigest()


def stamp(database: Path, fingerprint: str = "") -> str:
    """Changes when the file, or the project that it was made from, does."""
    try:
        status = database.stat()
    except OSError:
        return "absent"
    return digest(fingerprint, status.st_size, status.st_mtime_ns)
