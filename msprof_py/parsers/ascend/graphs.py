"""What the graph compiler says about a model: its name, and the operators that it fused."""

import numpy as np

from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.fields import map_distinct
from msprof_py.store.schema import ascend
from msprof_py.store.writer import Writer


class ModelNameParser(StreamParser):
    kinds = ("additional.graph_id_map",)
    writes = (ascend.model_names,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.MODEL_NAME, out):
            named = records[records["name"] != 0]
            out.write(ascend.model_names, model_id=named["model"], name=map_distinct(self.names.text, named["name"]))


class FusionParser(StreamParser):
    kinds = ("additional.fusion_op_info",)
    writes = (ascend.fusion_records,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.FUSION, out):
            too_many = np.count_nonzero(records["count"] > records["originals"].shape[1])
            message = "These records claim more operators than they have room for. Only those present were read."
            out.warn("bad_record", self.streams[0].label, too_many, message)
            listed = zip(records["originals"].tolist(), records["count"].tolist(), strict=True)
            out.write(
                ascend.fusion_records,
                **self.stamps(records),
                op_name=map_distinct(self.names.text, records["op_name"]),
                original_ops=[";".join(map(self.names.text, keys[:count])) for keys, count in listed],
                **dict(zip(ascend.FUSION_SIZES, records["sizes"].T, strict=True)),
            )
