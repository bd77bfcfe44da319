"""What a task is, going by the name and the type that the Ascend tools print for it."""

import re
from typing import Any

COMMUNICATION_TYPES = ("HCCL", "COMMUNICATION")
COMMUNICATION_KERNELS = ("AicpuKernel", "AivKernel")
"""The endings of the names of kernels that carry out a collective."""
_KERNEL_TYPE = re.compile(r"AI_?CORE|AI_VECTOR_CORE|AI_?CPU|AIV|MIX_AI|KERNEL_|DSA|DVPP|FFTS_PLUS")
_CORE_KERNEL = re.compile(r"(KERNEL_)?(AI_?CORE|AI_VECTOR_CORE|AIVEC|AIV(_SQE)?|MIX_AI[CV])")
_NO_TYPE = ("Other", "N/A", "UNKNOWN", "")
_RUNTIME_TASK = re.compile(r"[A-Z0-9]+(_[A-Z0-9]+)+|MEMCPY|MEMSET|SDMA|Other|N/A|UNKNOWN|")
_COPY = re.compile(r"MEM(CPY|SET)|(SDMA|PCIE_DMA)_SQE")


def is_core_kernel(task_type: str) -> bool:
    return bool(_CORE_KERNEL.fullmatch(task_type))


def describe_task(name: str, task_type: str) -> dict[str, Any]:
    """Columns of `operators`. A task that the host did not describe is named after its type, as in `KERNEL_AICORE`."""
    if task_type in _NO_TYPE:  # at level 0, some releases know an operator's name and not its type
        is_operator = not _RUNTIME_TASK.fullmatch(name)
    else:
        is_operator = bool(_KERNEL_TYPE.match(task_type)) and name != task_type and not name.startswith("KERNEL_")
    if name.endswith(COMMUNICATION_KERNELS) or task_type in COMMUNICATION_TYPES:
        category = "communication"
    elif is_operator or is_core_kernel(task_type) or is_core_kernel(name):
        category = "compute"
    else:
        category = "memory" if _COPY.match(name) else "other"
    flags = {"is_operator": int(is_operator), "bounds_run": int(is_operator or not name.startswith("PROFILING_"))}
    return {"name": name, "task_type": task_type, "category": category} | flags
