from pathlib import Path

import msgspec

from msprof_py.analysis.step_range import StepRange
from msprof_py.store.view_model import DatabaseView


class ClusterSummary(msgspec.Struct, tag_field="kind", tag="cluster"):
    database: str


def summarise_cluster(view: DatabaseView, database: Path, steps: StepRange | None, top: int) -> ClusterSummary:
    raise NotImplementedError
