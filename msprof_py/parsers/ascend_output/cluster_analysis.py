"""The output of `msprof-analyze cluster`: the totals of every rank's steps, in one file."""

from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL
from msprof_py.parsers.ascend_output.sheets import is_of_kind
from msprof_py.stages import Parser, Source
from msprof_py.store.schema import common, reported
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError

_NAME = "cluster_step_trace_time.csv"


def _inputs(path: Path) -> list[Path]:
    file = path / _NAME if path.is_dir() else path
    return [file] if file.suffix.lower() == ".csv" and file.is_file() and is_of_kind(file, "cluster steps") else []


class ClusterTotals(Parser):
    """Each rank is stored as a device with the rank's number, since the file names no devices."""

    writes = (common.capture, common.devices, reported.reported_steps)

    def __init__(self, file: Path) -> None:
        self._file = file

    @property
    def subject(self) -> str:
        return str(self._file)

    def parse(self, out: Writer) -> None:
        from msprof_py.parsers.ascend_output.reports import read_steps

        steps = read_steps(self._file, out, "cluster steps")
        if not len(ranks := np.unique(steps.device_id)) or ranks[0] == NULL:
            raise NotAProfileError(f"{self._file}: has a header, but no row of a rank with its number.")
        out.write(reported.reported_steps, **steps)
        out.write(common.devices, device_id=ranks, rank_id=ranks)
        out.write(common.capture, producer="Ascend msprof-analyze", wall_clock=0, partial=0)
        message = "This holds the ranks' step totals but no kernels, and its files on communication are not read. To "
        out.warn("totals_without_kernels", self._file.name, 1, f"{message}see more, name the ranks' own folders.")


SOURCE = Source("ascend-cluster-totals", _NAME, _inputs, lambda path, _: [ClusterTotals(*_inputs(path))])
