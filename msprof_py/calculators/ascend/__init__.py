"""Calculators that turn the raw tables of an Ascend dump into the common ones."""

from msprof_py.calculators.ascend.ai_cpu import AiCpuFromTs
from msprof_py.calculators.ascend.batches import Batches
from msprof_py.calculators.ascend.collectives import Collectives
from msprof_py.calculators.ascend.fusions import FusionModels
from msprof_py.calculators.ascend.gaps import Gaps
from msprof_py.calculators.ascend.launches import Launches
from msprof_py.calculators.ascend.pmu import TaskPmu
from msprof_py.calculators.ascend.step_trace import StepTrace
from msprof_py.calculators.ascend.task_join import TaskJoin

ASCEND_CALCULATORS = (Batches, Launches, AiCpuFromTs, StepTrace, TaskJoin, Collectives, FusionModels, TaskPmu, Gaps)
