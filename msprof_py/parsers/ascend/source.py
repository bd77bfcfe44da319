"""Which parsers read a dump."""

from pathlib import Path

from msprof_py.parsers.ascend import (
    ai_cpu,
    api,
    counters,
    graphs,
    hccl,
    host_tasks,
    marks,
    memory,
    nodes,
    pmu,
    strategy,
    task_log,
    tensors,
    ts_track,
)
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import data_files, metadata_files, raw_folders, read_side, side_folders
from msprof_py.parsers.ascend.inventory import Inventory
from msprof_py.parsers.torch_npu_folder import profiler_info_files
from msprof_py.stages import ParseOptions, Parser, Source
from msprof_py.vocabulary.errors import ProfileError

PARSERS: tuple[type[StreamParser], ...] = (
    api.ApiParser,
    host_tasks.TaskTrackParser,
    host_tasks.CapturedStreamParser,
    nodes.NodeParser,
    nodes.AttributeParser,
    nodes.ContextParser,
    nodes.CapturedOpParser,
    tensors.TensorParser,
    hccl.HcclOpParser,
    hccl.HcclTaskParser,
    task_log.HwtsParser,
    task_log.StarsParser,
    ts_track.TsTrackParser,
    pmu.AiCorePmuParser,
    pmu.FftsPmuParser,
    pmu.WidePmuParser,
    pmu.FrequencyParser,
    *(host_tasks.CopyParser, hccl.AiCpuStreamParser, graphs.ModelNameParser, graphs.FusionParser),
    *(ai_cpu.AiCpuParser, ai_cpu.OldKernelParser, ai_cpu.OldMarkParser, marks.HostMarkParser, marks.DeviceMarkParser),
    *(memory.DeviceMemoryParser, memory.ModuleMemoryParser, memory.OperatorMemoryParser),
    *(counters.HbmParser, counters.DdrParser, counters.LlcParser, counters.L2CacheParser, counters.CoreSampleParser),
    *(counters.PcieParser, counters.HccsParser, counters.NicParser, counters.RoceParser),
    strategy.StrategyParser,
)


def _inputs(project: Path) -> list[Path]:
    sides = [side for dump in raw_folders(project) for side in side_folders(dump)]
    data = [path for side in sides for path in data_files(side)]
    if not sides:
        return []
    return [*data, *(path for side in sides for path in metadata_files(side)), *profiler_info_files(project)]


def _parsers(project: Path, _: ParseOptions) -> list[Parser]:
    *older, dump = raw_folders(project)
    skipped = {
        folder.name: "The folder holds several dumps. This one was not read; parse it by itself." for folder in older
    }
    sides, folders = [], side_folders(dump)
    for folder in folders:
        try:
            sides.append(read_side(folder, project))
        except ProfileError:
            if data_files(folder) or not any(map(data_files, folders)):
                raise
            skipped[folder.name] = "The folder has no usable metadata, and no data."
    host = next((side for side in sides if side.device_id is None), None)
    parsers = [parser for kind in PARSERS for side in sides for parser in kind.partitions(side, host)]
    if not parsers:
        raise ProfileError(f"{dump}: has metadata but no records: its data/ folders hold no file that can be parsed.")
    return [
        Inventory(project, sides, {stream.label for parser in parsers for stream in parser.streams}, skipped),
        *parsers,
    ]


SOURCE = Source("ascend", "an Ascend dump: a folder with host/ or device_N/ and their info.json", _inputs, _parsers)
