"""Writes the FRAMEWORK/ folder and the profiler_info file of a torch_npu capture.

The bytes are packed here, apart from the parser's layouts, so that the two can check each other.
"""

import json
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

_PROCESS_ID = 4000
_NPU = 20


def _tagged(tag: int, content: bytes) -> bytes:
    return struct.pack("<HI", tag, len(content)) + content


@dataclass
class FrameworkWriter:
    """Times are stamps of the host's counter, as in the files."""

    _files: dict[str, bytearray] = field(default_factory=lambda: defaultdict(bytearray))
    _frames: list[tuple[int, int, int, int]] = field(default_factory=list)
    _keys: dict[str, int] = field(default_factory=dict)
    _correlation: int = 0
    _allocated: int = 0

    def operator(
        self,
        name: str,
        thread: int,
        start: int,
        end: int,
        *,
        sequence_number: int = -1,
        shapes: str = "",
        data_types: str = "",
        stack: str = "",
        is_annotation: bool = False,
    ) -> None:
        ids = (sequence_number, _PROCESS_ID, thread, thread, 0)
        fixed = struct.pack("<3q4QB?", start, end, *ids, 7 if is_annotation else 0, False)
        texts = ((2, name), (3, data_types), (4, shapes), (8, stack))
        self._files["op_range"] += _tagged(1, fixed + b"".join(_tagged(tag, t.encode()) for tag, t in texts if t))

    def hand_over(self, name: str, enqueue: tuple[int, int, int], dequeue: tuple[int, int, int]) -> None:
        """Work that goes through the task queue. Each side is a thread, a start and an end."""
        self._correlation += 1
        for first_category, (thread, *times) in ((0, enqueue), (2, dequeue)):
            for category, time in enumerate(times, first_category):
                correlation = self._correlation if category else 0  # it is drawn during the enqueue
                fixed = struct.pack("<q4Q", time, category, correlation, thread, _PROCESS_ID)
                self._files["op_mark"] += _tagged(2, fixed + _tagged(1, name.encode()))

    def python_call(self, name: str, thread: int, start: int, end: int | None) -> None:
        """With no end, the frame is still running when the capture stops."""
        key = self._keys.setdefault(name, 2**63 + len(self._keys))
        self._frames += [(start, thread, key, 0), *([] if end is None else [(end, thread, 0, 1)])]

    def module_call(self, class_name: str, address: int, thread: int, start: int, end: int) -> None:
        self.python_call(f"{class_name}######{address}", thread, start, end)

    def memory_change(self, thread: int, time: int, address: int, size: int, device: int = 0) -> None:
        """An allocation, or with a negative size a release. They must be added in the order of their times."""
        self._allocated += size
        for action in (0,) if size > 0 else (2, 1):
            totals = (self._allocated, 2**30, self._allocated)
            record = struct.pack(
                "<7q2b3B2Q", address, time, size, *totals, 1, _NPU, device, 0, action, 0, thread, _PROCESS_ID
            )
            self._files["memory_usage"] += _tagged(3, record)

    def collection(self, start: int, end: int) -> None:
        self._files["gc_record"] += struct.pack("<3Q", _PROCESS_ID, start, end)

    def write(self, folder: Path, rank: int, *, anchor_ticks: int, anchor_ns: int, megahertz: int = 100) -> None:
        """The anchor is one moment as a stamp and as wall-clock time. A dump in the folder overrides it."""
        files = dict(self._files)
        if self._frames:
            events = (
                struct.pack("<4QB", time, thread, _PROCESS_ID, *rest) for time, thread, *rest in sorted(self._frames)
            )
            files["python_tracer_func"] = bytearray().join(events)
            names = (_tagged(4, struct.pack("<Q", key) + _tagged(1, name.encode())) for name, key in self._keys.items())
            files["python_tracer_hash"] = bytearray().join(names)
        (folder / "FRAMEWORK").mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / "FRAMEWORK" / f"torch.{name}").write_bytes(content)
        monotonic = 10**12
        info = {
            "config": {"common_config": {"activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]}},
            "start_info": {
                "syscnt_enable": True,
                "freq": megahertz,
                "start_cnt": anchor_ticks,
                "start_monotonic": monotonic,
            },
            "end_info": {"collectionTimeEnd": anchor_ns + 10**9, "MonotonicTimeEnd": monotonic + 10**9},
            "rank_id": rank,
        }
        (folder / f"profiler_info_{rank}.json").write_text(json.dumps(info, indent=4))
