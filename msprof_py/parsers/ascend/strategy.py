"""The parallel strategy that MindSpore leaves in each device's folder."""

from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.text_files import LARGEST_METADATA_BYTES, json_object, whole_number
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer, storable
from msprof_py.vocabulary.errors import ProfileError


class StrategyParser(StreamParser):
    kinds = ("Framework.parallel_strategy",)
    writes = (common.parallel_strategy,)

    def decode(self, out: Writer) -> None:
        stream = self.streams[0]
        try:
            text = stream.read().decode("utf-8-sig", errors="replace") if stream.size <= LARGEST_METADATA_BYTES else ""
            config = json_object(text, stream.label).get("config")
        except ProfileError:
            config = None
        if not config or not isinstance(config, dict):
            out.warn("bad_metadata", stream.label, 1, "The file holds no readable strategy, so the mode is unknown.")
            return
        stages, kind = whole_number(config.get("stage_num")), config.get("parallelType")
        texts = {"ai_frame_type": "ai_framework_type", "paralleltype": "parallelType", "stagedevices": "stageDevices"}
        out.write(
            common.parallel_strategy,
            device_id=self.side.device_id,
            stage_num=stages,
            rankid=whole_number(config.get("rankId")),
            stageid=whole_number(config.get("stageId")),
            parallel_mode=_mode(kind, stages or 1),
            **{column: storable(str(config[key])) for column, key in texts.items() if config.get(key) is not None},
        )


def _mode(kind: object, stages: int) -> str:
    if kind == "stand_alone":
        return "stand_alone"
    if stages > 1:
        return "pipeline_parallel"
    return "data_parallel" if not kind or kind == "data_parallel" else "model_parallel"
