"""The bytes of one rank's `PROF_` folder. Times are nanoseconds from the start of the capture."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints, occurrence
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.chips import CHIPS
from msprof_py.parsers.ascend.slices import select
from msprof_py.parsers.hccl_names import name_hash

EPOCH_NS = 1_780_000_000 * 10**9
"""The wall clock at time 0."""
HOST_TICK_NS, DEVICE_TICK_NS = 10, 20
TASK_IDS = 65_000
"""A stream's ids run from 1 to here and begin again."""
_UPTIME_NS = 7 * 86_400 * 10**9
_HOST_ANCHOR, _DEVICE_ANCHOR = 60_480_000_000_000, 30_240_000_000_000
_STAMPS = ("time", "begin", "start", "end", "submitted", "finished")
_FIRST_WIDE_ID = 0x2FFF0
DEVICE_UPTIME_NS = 86_400 * 10**9
"""The device's own monotonic clock at time 0."""
_RUNTIME_TASKS = {name: number for number, name in enums.USUAL_RUNTIME_TASKS.items()}
_KNOWN_TYPES = {(level, name): number for (level, number), name in enums.USUAL_TYPES.items()} | {
    **{(enums.RUNTIME, name): number for name, number in _RUNTIME_TASKS.items()},
    (enums.NODE, "launch"): 5,
}


class Task(NamedTuple):
    """Host tasks that were queued together, one for each repetition. Their ids are settled when the dump is written."""

    stream: int
    serial: Ints


@dataclass
class Records:
    rank: int = 0
    device: int = 0
    hostname: str = "node0"
    platform: int = 5
    level: int = 1
    expanded_streams: bool = True
    first_task_ids: dict[int, int] = field(default_factory=dict)
    """For streams that have a past, so that their ids wrap early."""
    info: dict[str, Any] = field(default_factory=dict)
    sample: dict[str, Any] = field(default_factory=dict)
    """Like `info`, entries that add to the usual metadata or replace it."""
    texts: dict[str, bytes] = field(default_factory=dict)
    """Device files that are not made of records, by stem."""

    def __post_init__(self) -> None:
        self.pid = 5000 + self.rank
        self._files: dict[tuple[bool, str], list[tuple[layouts.Layout, dict[str, Any]]]] = defaultdict(list)
        self._hashes: dict[str, int] = {}
        self._types: dict[tuple[int, str], int] = {}
        self._queued: list[tuple[Ints, Ints]] = []
        self._task_count = 0
        self._end_ns = 0

    @property
    def has_wide_ids(self) -> bool:
        return CHIPS[self.platform].has_wide_ids

    def hash(self, text: str | None) -> int:
        if text and text not in self._hashes:
            self._hashes[text] = name_hash(text)
        return self._hashes[text] if text else 0

    def type(self, level: int, name: str, number: int | None = None) -> int:
        """The number of a call, record or task type, which the type dictionary will list."""
        fresh = (0x50000 if level == enums.ACL else 1000) + len(self._types)
        return self._types.setdefault(
            (level, name), _KNOWN_TYPES.get((level, name), fresh if number is None else number)
        )

    def on_host(self, stem: str, layout: layouts.Layout, /, **fields: Any) -> None:
        """Add records. Fields are arrays over the repetitions, or single values; `task` may be a Task."""
        self._files[True, stem].append((layout, {"thread": self.pid, **fields}))

    def on_device(self, stem: str, layout: layouts.Layout, /, **fields: Any) -> None:
        """As `on_host`. With `swap`, a Task's ids change places, as they do for FFTS+ tasks."""
        self._files[False, stem].append((layout, fields))

    def device_ticks(self, time: Ints | int) -> Ints:
        return np.asarray(_DEVICE_ANCHOR + time // DEVICE_TICK_NS, np.int64)

    def samples(self, stem: str, layout: layouts.Layout, time: Ints, /, **fields: Any) -> None:
        """Add sampled records to a device's file, stamped by whichever clock the layout has."""
        stamps = {"elapsed": time // 1000, "uptime": DEVICE_UPTIME_NS + time, "wall": EPOCH_NS + time}
        stamps |= {"time": self.device_ticks(time), "host_time": _HOST_ANCHOR + time // HOST_TICK_NS}
        records = np.zeros(len(time), layout.dtype)
        for name in layout.dtype.names or ():
            records[name] = stamps.get(name, fields.get(name, 0))
        self.texts[stem] = self.texts.get(stem, b"") + records.tobytes()

    def new_task(self, stream: int, time: Ints) -> Task:
        self._queued.append((np.full(len(time), stream), time))
        self._task_count += len(time)
        return Task(stream, np.arange(self._task_count - len(time), self._task_count))

    def write(self, folder: Path, slice_bytes: int = 2 * 2**20) -> Path:
        host, device = folder / "host", folder / f"device_{self.device}"
        position = self._positions()
        for (is_host, stem), blocks in self._flips(position).items():
            records = self._pack(blocks, is_host, position)
            path = host / "data" / stem if is_host else device / "data" / f"{stem}.{self.device}"
            _write_slices(path, records.view(np.uint8).data, max(slice_bytes // records.itemsize, 1) * records.itemsize)
        for stem, content in self.texts.items():
            _write_slices(device / "data" / f"{stem}.{self.device}", memoryview(content), slice_bytes)
        hashes = "".join(f"{key}:{text}\n" for text, key in self._hashes.items())
        types = "".join(f"{level}_{number}:{name}\n" for (level, name), number in self._types.items())
        for name, text in (("hash_dic", hashes), ("type_info_dic", types)):
            _write_slices(host / "data" / f"unaging.additional.{name}", memoryview(text.encode()), 2**40)
        for side, suffix in ((host, ""), (device, f".{self.device}")):
            for name, content in self._metadata(is_host=side is host).items():
                _write(side / (name if name == "sample.json" else name + suffix), content)
        return folder

    def _positions(self) -> Ints:
        """For each task, how many its stream saw before it."""
        stream, time = np.concatenate([np.zeros((2, 0), np.int64), *self._queued], axis=1)
        if self.has_wide_ids:  # these count over all streams, and never wrap
            return _FIRST_WIDE_ID + occurrence([stream * 0], time)
        position = occurrence([stream], time)
        for stream_id, first in self.first_task_ids.items():
            position[stream == stream_id] += first - 1
        return position

    def _flips(self, position: Ints) -> dict[tuple[bool, str], list[tuple[layouts.Layout, dict[str, Any]]]]:
        """The files, with a flip record just ahead of each task that begins its stream's ids again."""
        files = {key: list(blocks) for key, blocks in self._files.items()}
        wraps = (position % TASK_IDS == 0) & (position > 0) & (not self.has_wide_ids)
        for (is_host, stem), blocks in self._files.items() if wraps.any() else ():
            for layout, fields in blocks:
                task = fields.get("task")
                if not isinstance(task, Task) or not (chosen := wraps[task.serial]).any():
                    continue
                time = np.broadcast_to(fields.get("time", 0), chosen.shape)[chosen] - DEVICE_TICK_NS
                flip = {"time": time, "stream": task.stream, "task": 0}
                number = position[task.serial][chosen] // TASK_IDS
                if layout is layouts.TASK_TRACK:
                    kind = self.type(enums.RUNTIME, "FLIP_TASK")
                    files[is_host, stem].append(
                        (layout, fields | flip | {"batch": number, "task_type": kind, "kernel": 0})
                    )
                elif layout in (layouts.STARS_LOG, layouts.HWTS_LOG) and fields["head"] & 0x3F == 0:
                    record = flip | {"mode": 1, "tag": 14, "flip": number}
                    files.setdefault((False, "ts_track.data"), []).append((layouts.TASK_FLIP, record))
        return files

    def _pack(self, blocks: list[tuple[layouts.Layout, dict[str, Any]]], is_host: bool, position: Ints) -> Array:
        """The records of one file, in the order of their last stamps."""
        anchor, tick = (_HOST_ANCHOR, HOST_TICK_NS) if is_host else (_DEVICE_ANCHOR, DEVICE_TICK_NS)
        counts = [
            max((len(fields[name]) for name in _STAMPS if np.ndim(fields.get(name, 0))), default=1)
            for _, fields in blocks
        ]
        raw, logged = np.zeros(sum(counts), f"V{blocks[0][0].dtype.itemsize}"), np.zeros(sum(counts), np.int64)
        for (layout, fields), high, count in zip(blocks, np.cumsum(counts), counts, strict=True):
            records = raw[high - count : high].view(layout.dtype)
            if layout.magic is not None:
                records["magic"] = layout.magic
            for name, value in fields.items():
                if isinstance(value, Task):
                    self._set_ids(records, name, value, position, fields.get("swap", False))
                elif name in _STAMPS and not (name == "end" and np.ndim(value) == 0 and value == layouts.EVENT_END):
                    records[name] = anchor + np.asarray(value) // tick
                    logged[high - count : high] = np.maximum(logged[high - count : high], value)
                elif name != "swap":
                    records[name] = value
        self._end_ns = max(self._end_ns, int(logged.max(initial=0)))
        return select(raw, np.argsort(logged, kind="stable"))

    def _set_ids(self, records: Array, name: str, task: Task, position: Ints, swap: bool) -> None:
        batch, index = np.divmod(position[task.serial], TASK_IDS)
        stream, number = np.full(len(index), task.stream), index + 1
        if self.has_wide_ids:
            batch, number = np.divmod(position[task.serial], 2**16)
            if records.dtype[name].itemsize == 4:
                number = position[task.serial]
            elif "batch" not in (records.dtype.names or ()):
                stream, number = number, batch
        elif swap and self.expanded_streams:
            stream, number = number | 0x8000, (number & 0x8000) | stream
        elif swap:
            stream, number = (number & 0x0FFF) | 0x2000, (number & 0xF000) | stream
        records[name.replace("task", "stream")], records[name] = stream, number
        if "batch" in (records.dtype.names or ()):
            records["batch"] = batch

    def _metadata(self, is_host: bool) -> dict[str, bytes]:
        chip = {"id": self.device, "ai_core_num": 24, "aiv_num": 48, "aic_frequency": "1800", "aiv_frequency": "1800"}
        chip |= {"hwts_frequency": str(1000 // DEVICE_TICK_NS), "ai_cpu_core_num": 6, "ctrl_cpu_core_num": 1}
        devices = "64" if is_host else str(self.device)
        info = {"version": "1.0", "jobInfo": "NA", "platform_version": str(self.platform), "drvVersion": 467992}
        info |= {"hostname": self.hostname, "pid": str(self.pid), "pid_name": "python", "rank_id": self.rank}
        info |= {"devices": devices, "memoryTotal": 2**28, "netCard": [], "DeviceInfo": [] if is_host else [chip]}
        info["CPU"] = [{"Id": 0, "Frequency": f"{1000 / HOST_TICK_NS:.6f}"}]
        sample: dict[str, Any] = {
            "devices": devices,
            "prof_level": f"level{self.level}",
            "llc_profiling": "",
            "taskBlock": "",
        }
        sample |= {
            "ai_core_profiling": "on",
            "ai_core_profiling_mode": "task-based",
            "aiv_profiling_mode": "task-based",
        }
        sample |= {"ai_core_metrics": "PipeUtilizationExct", "aiv_metrics": "PipeUtilization", "aiv_profiling": "on"}
        sample |= {"aicore_sampling_interval": 10, "aiv_sampling_interval": 10}
        sample["ai_core_profiling_events"] = "0x416,0x417,0x9,0x302,0xc,0x303,0x54,0x55"
        sample["aiv_profiling_events"] = "0x8,0xa,0x9,0xb,0xc,0xd,0x54,0x55"
        if self.has_wide_ids:
            events = "0x501,0x301,0x1,0x701,0x202,0x203,0x34,0x35,0x714"
            sample |= {
                "ai_core_metrics": "PipeUtilization",
                "ai_core_profiling_events": events,
                "aiv_profiling_events": events,
            }

        def moment(which: str, time: int) -> str:
            stamps = {f"collectionTime{which}": (EPOCH_NS + time) // 1000, "clockMonotonicRaw": _UPTIME_NS + time}
            return json.dumps({f"collectionDate{which}": "", **{key: str(value) for key, value in stamps.items()}})

        anchor = "clock_monotonic_raw: {}\ncntvct: {}\ncntvct_diff: 0\n"
        files = {
            "info.json": json.dumps(info | self.info),
            "sample.json": json.dumps(sample | self.sample),
            "start_info": moment("Begin", 0),
            "end_info": moment("End", (self._end_ns // 10**6 + 1) * 10**6),
            "host_start.log": f"[{'Host' if is_host else f'Device{self.device}'}]\n"
            + anchor.format(_UPTIME_NS, _HOST_ANCHOR),
        }
        if not is_host:
            files["dev_start.log"] = anchor.format(DEVICE_UPTIME_NS, _DEVICE_ANCHOR)
        return {name: text.encode() for name, text in files.items()}


def _write(path: Path, content: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.with_name(path.name + ".done").write_text(f"filesize:{len(content)}\n")


def _write_slices(stem: Path, content: memoryview, slice_bytes: int) -> None:
    for number, low in enumerate(range(0, len(content), slice_bytes)):
        _write(stem.with_name(f"{stem.name}.slice_{number}"), content[low : low + slice_bytes])
