"""What the parsers of a dump's data files share."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.dictionary import Dictionary
from msprof_py.parsers.ascend.dump import Side
from msprof_py.stages import Parser
from msprof_py.store.writer import Writer


class StreamParser(Parser):
    """Reads one family of files in the host folder, or in one device's folder."""

    kinds: ClassVar[tuple[str, ...]]
    """The files that it reads, named without aging flag, device number and slice number."""

    def __init__(self, side: Side, host: Side | None) -> None:
        self.side, self.host = side, host
        self.clock = side.metadata.clock
        self.streams = side.of(*self.kinds)
        self.names = Dictionary(host)

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list["StreamParser"]:
        """The stages that read this folder's files of the family; none if it has no such files."""
        parser = cls(side, host)
        return [parser] if parser.streams else []

    @property
    def subject(self) -> str:
        return str(self.streams[0].slices[0].path)

    def parse(self, out: Writer) -> None:
        self.decode(out)
        self.names.report_misses(out)

    @abstractmethod
    def decode(self, out: Writer) -> None: ...

    def records(self, layout: layouts.Layout, out: Writer | None) -> Iterator[Array]:
        for stream in self.streams:
            yield from stream.records(layout, out)

    def stamps(self, records: Array) -> Frame:
        """The columns that tie host records to the calls around them."""
        return Frame(thread_id=records["thread"], time_ns=self.clock.ns(records["time"]))


def or_null(values: Array) -> Ints:
    """A 32-bit field, with NULL where it does not apply."""
    return np.where(values == layouts.NONE, NULL, values.astype(np.int64))
