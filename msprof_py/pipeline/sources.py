"""The kinds of input, and the calculators that follow each."""

from pathlib import Path

from msprof_py.calculators.ascend import ASCEND_CALCULATORS
from msprof_py.calculators.checks import CHECK_CALCULATORS
from msprof_py.calculators.common import COMMON_CALCULATORS
from msprof_py.calculators.efficiency import EFFICIENCY_CALCULATORS
from msprof_py.calculators.layers.calculator import ModelLabels
from msprof_py.calculators.layers.graph_calls import GraphCalls
from msprof_py.calculators.memory.calculator import MemoryLabels
from msprof_py.parsers import ascend_output, chrome, msprof_db, msprof_op, onednn, recording, snapshot, torch_npu
from msprof_py.parsers.ascend import source as ascend
from msprof_py.parsers.ascend_output import cluster_analysis
from msprof_py.parsers.msprof_db.finding import framework_databases
from msprof_py.stages import Calculator, Source

SOURCES = (
    *(ascend.SOURCE, msprof_db.SOURCE, ascend_output.FRAMEWORK_TIMELINE, ascend_output.TIMELINE, ascend_output.CSV),
    *(msprof_op.SOURCE, cluster_analysis.SOURCE),
    *(torch_npu.SOURCE, chrome.SOURCE, recording.SOURCE, snapshot.SOURCE, onednn.SOURCE),
)
"""The best evidence first."""
COMPANIONS = (torch_npu.COMPANION, ascend_output.COMPANION, recording.COMPANION)
"""Layers that may lie inside a project of another kind, and are parsed with it."""


def companions_of(source: Source, path: Path) -> list[Source]:
    """Leaves out the layers that the source has itself."""
    lacks_framework = source is ascend.SOURCE or (source is msprof_db.SOURCE and not framework_databases(path))
    applies = {
        torch_npu.COMPANION: lacks_framework and path.is_dir(),
        recording.COMPANION: source is not recording.SOURCE and path.is_dir(),
    }
    return [companion for companion in COMPANIONS if applies.get(companion, True)]


def calculators_for(source: str) -> list[Calculator]:
    specific = ASCEND_CALCULATORS if source == ascend.SOURCE.name else ()
    return [
        calculator()
        for calculator in (
            *specific,
            *COMMON_CALCULATORS,
            *CHECK_CALCULATORS,
            GraphCalls,
            ModelLabels,
            MemoryLabels,
            *EFFICIENCY_CALCULATORS,
        )
    ]
