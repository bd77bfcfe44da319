"""Who was profiled, on which devices, and which of the dump's files are missing, cut or left unread."""

from collections.abc import Collection
from pathlib import Path

from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.dictionary import HASHES, TYPES, Dictionary
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.metadata import Metadata, megahertz
from msprof_py.parsers.ascend.stars_ids import STREAM_SPEC
from msprof_py.parsers.text_files import whole_number
from msprof_py.parsers.torch_npu_folder import profiler_info
from msprof_py.stages import Parser
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer, storable

_READ_BY_OTHERS = (HASHES, TYPES, STREAM_SPEC)
_SAMPLE_KEYS = {
    "cube_group": "ai_core_metrics",
    "cube_events": "ai_core_profiling_events",
    "vector_group": "aiv_metrics",
    "vector_events": "aiv_profiling_events",
}
_NEEDED_FOR_FIGURES = {
    "ccu": "Communication that the CCU drives may be missing from the overlap and link figures.",
    "dpu": "Work and communication on the DPU are missing from all figures.",
    "training_trace": "The steps that they mark are missing.",
    "task_desc_info": "The operators that they describe have no names, and do not count as compute.",
}
"""By a word in the kind's name, what follows from leaving it unread."""


class Inventory(Parser):
    writes = (common.capture, common.devices)

    def __init__(self, project: Path, sides: list[Side], parsed: Collection[str], skipped: dict[str, str]) -> None:
        """`parsed` holds the labels of the streams that have a parser; `skipped`, folders and why they have none."""
        self._project, self._sides, self._parsed, self._skipped = project, sides, parsed, skipped

    @property
    def subject(self) -> str:
        return str(self._project)

    def parse(self, out: Writer) -> None:
        devices = [side for side in self._sides if side.device_id is not None]
        host = next((side for side in self._sides if side.device_id is None), None)
        main, torch_npu = (host or devices[0]).metadata, profiler_info(self._project)
        stated = [torch_npu.rank_id, *(_rank(side.metadata) for side in self._sides)]
        rank_id = next((rank for rank in stated if rank is not None), None)
        levels = [side.metadata.sample.get(key) for side in self._sides for key in ("profLevel", "prof_level")]
        level = next((str(level) for level in levels if level), "")
        out.write(
            common.capture,
            producer=main.chip.name,
            hostname=_text(main.info.get("hostname")),
            process_id=whole_number(main.info.get("pid")),
            rank_id=rank_id,
            world_size=torch_npu.world_size,
            start_ns=main.start_ns,
            end_ns=main.end_ns,
            wall_clock=1,
            partial=any(side.metadata.end_ns is None for side in self._sides),
            tick_ns=main.clock.tick_ns if host else None,
            detail_level=whole_number(level.removeprefix("level").removeprefix("l")),
        )
        rows = [_device_row(side, rank_id if len(devices) == 1 else _rank(side.metadata)) for side in devices]
        out.write_rows(common.devices, rows)
        for label, message in self._skipped.items():
            out.warn("skipped_folder", label, 1, message)
        for side in self._sides:
            self._check(side, out)
        Dictionary(host).check(out)

    def _check(self, side: Side, out: Writer) -> None:
        message = "The file is missing or damaged, so the profiling level and the PMU events are unknown."
        out.warn("bad_metadata", f"{side.label}/sample.json", not side.metadata.sample, message)
        message = "The file is missing or damaged. The job may have died, and the capture may be cut short."
        out.warn("partial_capture", f"{side.label}/end_info", side.metadata.end_ns is None, message)
        for name in side.metadata.damaged_logs:
            message = "The file is cut short or damaged, so the times of this folder's records may be shifted."
            out.warn("bad_metadata", f"{side.label}/{name}", 1, message)
        for name in side.strays:
            if name.endswith(".done"):
                out.warn(
                    "missing_slice", name.removesuffix(".done"), 1, "The file is missing; only its .done is there."
                )
            else:
                out.warn("not_parsed", name, 1, "The file is not a slice of a data stream, and was not read.")
        for kind, streams in side.streams.items():
            for stream in streams:
                if stream.label in self._parsed or kind in _READ_BY_OTHERS:
                    stream.check(out)
                else:
                    effect = next((text for word, text in _NEEDED_FOR_FIGURES.items() if word in kind), "")
                    note = out.warn if effect else out.inform
                    message = f"Files of this kind are not parsed. {effect}".strip()
                    note("not_parsed", stream.label, len(stream.slices), message)
        for stream in side.of(STREAM_SPEC):
            for _ in stream.records(layouts.STREAM_SPEC, out):  # several parsers read it, so its damage is noted here
                pass


def _rank(metadata: Metadata) -> int | None:
    return whole_number(metadata.info.get("rank_id"))


def _text(value: object) -> str | None:
    return storable(str(value)) if value else None


def _device_row(side: Side, rank_id: int | None) -> dict[str, object]:
    metadata = side.metadata
    return {
        "device_id": side.device_id,
        "name": metadata.chip.name,
        "rank_id": rank_id,
        "start_ns": metadata.start_ns,
        "tick_ns": metadata.clock.tick_ns,
        "platform": metadata.chip.platform,
        "logs_flips": metadata.chip.logs_flips(whole_number(metadata.info.get("drvVersion")) or 0),
        "cube_cores": whole_number(metadata.device.get("ai_core_num")),
        "vector_cores": whole_number(metadata.device.get("aiv_num")),
        "core_mhz": megahertz(metadata.device.get("aic_frequency")),
        **{column: _text(metadata.sample.get(key)) for column, key in _SAMPLE_KEYS.items()},
    }
