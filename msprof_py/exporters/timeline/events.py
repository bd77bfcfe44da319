"""Chrome trace events, written as they come."""

import json
from collections.abc import Iterable, Mapping
from itertools import count
from typing import IO, Any

import numpy as np

from msprof_py.arrays import Array, Ints
from msprof_py.exporters.timeline.lanes import Lanes

_TIME = "%d.%03d"
"""Microseconds, from whole nanoseconds without passing through a float."""


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def slice_template(name: str, cat: str, numbers: Iterable[str] = (), **facts: Any) -> str:
    """What slices of one kind share, as a format. `numbers` names the arguments that each slice fills in."""
    known = (f"{compact(key)}:{compact(value)}" for key, value in facts.items() if value is not None)
    args = ",".join([*(fact.replace("%", "%%") for fact in known), *(f'"{number}":%d' for number in numbers)])
    names = f'"name":{compact(name)},"cat":{compact(cat)}'.replace("%", "%%")
    return f',\n{{"ph":"X",{names},"pid":%d,"tid":%d,"ts":{_TIME},"dur":{_TIME},"args":{{{args}}}}}'


def slice_templates(rows: Iterable[Mapping[Any, Any]], cat: str, numbers: list[str]) -> dict[int, str]:
    """A template for each row, by its `id`. The columns besides that and `name` become arguments."""
    return {row.pop("id"): slice_template(row.pop("name"), cat, numbers, **row) for row in map(dict, rows)}


class EventFile:
    """The inside of `traceEvents`, which must begin with a `process`. It hands out small ids."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ids = count(1)  # shared, since viewers take a thread whose id is a process's for its main thread
        self._arrows = self._spans = 0
        self._separator = ""

    def event(self, **fields: Any) -> None:
        self._file.write(f"{self._separator}{compact(fields)}".encode())
        self._separator = ",\n"

    def process(self, name: str, **facts: Any) -> int:
        pid = next(self._ids)
        self.event(ph="M", name="process_name", pid=pid, tid=0, args={"name": name, **facts})
        self.event(ph="M", name="process_sort_index", pid=pid, tid=0, args={"sort_index": pid})
        return pid

    def thread(self, pid: int, name: str, **facts: Any) -> int:
        tid = next(self._ids)
        self.event(ph="M", name="thread_name", pid=pid, tid=tid, args={"name": name, **facts})
        self.event(ph="M", name="thread_sort_index", pid=pid, tid=tid, args={"sort_index": tid})
        return tid

    def reserve_spans(self, amount: int) -> int:
        """Set aside span numbers, and return the one before the first."""
        self._spans += amount
        return self._spans - amount

    def slices(self, templates: Iterable[str], pid: int, tid: Ints, start: Ints, end: Ints, *numbers: Array) -> None:
        self._fill("".join(templates), np.full(len(tid), pid), tid, *_split(start), *_split(end - start), *numbers)

    def arrows(self, source: tuple[int, Ints, Ints], target: tuple[int, Ints, Ints]) -> None:
        """Each end is a process, threads and times."""
        ids = np.arange(len(source[1])) + self._arrows + 1
        self._arrows += len(ids)
        rest = f'"name":"launch","cat":"launch","id":%d,"tid":%d,"ts":{_TIME}}}'
        template = f',\n{{"ph":"s","pid":{source[0]},{rest},\n{{"ph":"f","bp":"e","pid":{target[0]},{rest}'
        self._fill(template * len(ids), ids, source[1], *_split(source[2]), ids, target[1], *_split(target[2]))

    def _fill(self, template: str, *columns: Array) -> None:
        self._file.write((template % tuple(np.column_stack(columns).ravel().tolist())).encode())


def _split(nanoseconds: Ints) -> tuple[Ints, Ints]:
    return nanoseconds // 1000, nanoseconds % 1000


class Track:
    """A thread, stream or group, with as many lanes as its slices need."""

    def __init__(self, out: EventFile, pid: int, name: str, *, nests: bool = False, **facts: Any) -> None:
        self._out, self._pid, self._name, self._facts = out, pid, name, facts
        self._lanes = Lanes(nests)
        self.tids: list[int] = []

    def place(self, start: Ints, end: Ints) -> Ints:
        """The thread id of each slice. They must come by start, and then the longer first."""
        lanes = np.array(self._lanes.place(start.tolist(), end.tolist()), np.int64)
        for lane in range(len(self.tids), lanes.max(initial=-1) + 1):
            name, more = (f"{self._name} (lane {lane + 1})", {"lane_of": self.tids[0]}) if lane else (self._name, {})
            self.tids.append(self._out.thread(self._pid, name, **self._facts, **more))
        return np.array(self.tids, np.int64)[lanes]

    def write(self, templates: Iterable[str], start: Ints, end: Ints, *numbers: Array) -> Ints:
        tid = self.place(start, end)
        self._out.slices(templates, self._pid, tid, start, end, *numbers)
        return tid
