"""The kinds of input, and the calculators that follow each."""

from msprof_py.calculators.ascend import ASCEND_CALCULATORS
from msprof_py.calculators.checks import CHECK_CALCULATORS
from msprof_py.calculators.common import COMMON_CALCULATORS
from msprof_py.calculators.efficiency import EFFICIENCY_CALCULATORS
from msprof_py.parsers import chrome, msprof_db, onednn, recording, torch_npu
from msprof_py.parsers.ascend import source as ascend
from msprof_py.stages import Calculator

SOURCES = (ascend.SOURCE, msprof_db.SOURCE, torch_npu.SOURCE, chrome.SOURCE, recording.SOURCE, onednn.SOURCE)
"""The first that finds inputs at a path reads it."""
COMPANIONS = (torch_npu.COMPANION, recording.COMPANION)
"""Layers that may lie inside a project folder of another kind, and are parsed with it."""


def calculators_for(source: str) -> list[Calculator]:
    specific = ASCEND_CALCULATORS if source == ascend.SOURCE.name else ()
    return [
        calculator() for calculator in (*specific, *COMMON_CALCULATORS, *CHECK_CALCULATORS, *EFFICIENCY_CALCULATORS)
    ]
