"""What the last run read from the ranks of large jobs. Losing it costs only time.

Opening a small database takes longer than all its queries, so one late rank need not reopen a thousand others.
"""

import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from msprof_py import __version__
from msprof_py.cluster.jobs import digest
from msprof_py.cluster.numbering import Rank
from msprof_py.cluster.rank_rows import QUERIES, OwnRows, parameters_of
from msprof_py.store.database import side_files
from msprof_py.store.files import replacing, sweep

_NAME = ".msprof-py-batch.rows"
_MOST_CELLS, _MOST_BYTES = 50_000, 64 * 2**20
"""Of one rank, and of all."""
_FORMAT = digest(__version__, QUERIES)


class RememberedRows:
    def __init__(self, folder: Path) -> None:
        self._path, self._room = folder / _NAME, _MOST_BYTES
        self._for_next_run: dict[str, bytes] = {}

    @cached_property
    def _before(self) -> dict[str, bytes]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._path.read_bytes(), type=dict[str, bytes])
        return {}

    def __contains__(self, key: str | None) -> bool:
        return key in self._before

    def recall(self, key: str) -> OwnRows | None:
        """None if it is damaged."""
        with suppress(zlib.error):
            own = msgspec.msgpack.decode(zlib.decompress(self._before[key]), type=OwnRows)
            self._keep(key, self._before[key])
            return own
        return None

    def remember(self, key: str, own: OwnRows) -> None:
        if self._room > 0 and sum(map(len, own.cells.values())) <= _MOST_CELLS:
            self._keep(key, zlib.compress(msgspec.msgpack.encode(own), 1))

    def _keep(self, key: str, packed: bytes) -> None:
        self._for_next_run[key] = packed
        self._room -= len(packed)

    def save(self) -> None:
        if self._for_next_run:
            sweep(self._path)
            with replacing(self._path) as draft:
                draft.write_bytes(msgspec.msgpack.encode(self._for_next_run))


def key_of(rank: Rank, with_operators: bool) -> str | None:
    """Changes with anything that the rank's rows follow from. None while another program has its database open."""
    database = rank.entry.database
    with suppress(OSError):
        status, asked = database.stat(), (parameters_of(rank, with_operators), rank.device.has_kernels)
        state = rank.entry.fingerprint, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None if side_files(database) else digest(_FORMAT, str(rank.entry.project), state, asked)
    return None
