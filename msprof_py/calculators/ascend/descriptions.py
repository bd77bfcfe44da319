"""The rules that turn what the host said about a task into a row of `operators`."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from msprof_py.arrays import NULL

Row = SimpleNamespace
CORE_OF_KERNEL = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_SIMT": "AI_VECTOR_CORE",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
}
_CORE_IN_COLLECTIVE = {"KERNEL_AICPU": "HCCL_AI_CPU", "KERNEL_AICORE": "COMMUNICATION"}
_COMMUNICATION_KERNELS = ("AivKernel", "AicpuKernel")
_PROFILER_TASKS = ("PROFILING_ENABLE", "PROFILING_DISABLE")
_COPIES = ("MEMCPY", "SDMA", "PCIE_DMA")

CORE_ENTRIES = ("AI_CORE", "AIV_SQE", "AIC", "AIV", "MIX_AIC", "MIX_AIV")
"""What a device's log calls the tasks that run on its cores. They are compute even with no host record."""


class Evidence(NamedTuple):
    """Everything that the host recorded around one task."""

    task: Row
    node: Row | None
    """The kind of the `launch` call around it."""
    hccl: Row | None
    """The kind of the HCCL call around it."""
    info: Row | None
    attributes: Row | None
    context_name: Row | None


def is_operator_launch(evidence: Evidence) -> bool:
    node, runtime_type = evidence.node, evidence.task.runtime_type
    if node is None or node.name == "step_info" or (node.item or "").startswith("Lccl"):
        return False
    return (
        runtime_type.startswith("KERNEL")
        or runtime_type == "STARS_COMMON"
        or (runtime_type == "FFTS_PLUS" and not evidence.hccl)
    )


def describe_launch(evidence: Evidence, has_details: bool) -> dict[str, Any]:
    """The columns of the task's row, but for the tensors: `has_tensors` says whether those of its launch apply.

    `has_details` is false at profiling level 0, where the official tables show names alone.
    """
    task, info = evidence.task, evidence.info
    row = undescribed(task.runtime_type) | {"runtime_type": task.runtime_type, "kernel_name": task.kernel_name}
    if is_operator_launch(evidence):
        assert evidence.node
        context_name = evidence.context_name and evidence.context_name.text
        name = info.op_name if info else context_name or evidence.node.item or task.kernel_name or task.runtime_type
    elif evidence.hccl:
        return row | {"name": evidence.hccl.name, "category": "communication"}
    elif task.runtime_type not in CORE_OF_KERNEL:
        return row
    elif info or task.kernel_name:
        name = info.op_name if info else task.kernel_name
    else:  # the runtime's own AI CPU tasks have no name; a nameless kernel on the cores is still the program's work
        return row if task.runtime_type == "KERNEL_AICPU" else row | {"category": "compute"}

    row |= {"name": name, "category": "compute", "is_operator": 1, "block_num": 0, "mix_block_num": 0}
    if has_details:
        row |= _details(evidence, name)
    if evidence.hccl:
        row["name"] = evidence.hccl.name
        row["core_type"] = _CORE_IN_COLLECTIVE.get(task.runtime_type, row.get("core_type")) if has_details else None
    if task.block_num != NULL:
        row |= {"block_num": task.block_num, "mix_block_num": task.mix_block_num}
    if row["name"].endswith(_COMMUNICATION_KERNELS):
        row["category"] = "communication"
    if row.get("core_type") == "FFTS_PLUS":
        row |= {"is_operator": 0, "core_type": None}
    return row | {"task_type": row.get("core_type") or task.runtime_type}


def _details(evidence: Evidence, name: str) -> dict[str, Any]:
    info, runtime_type = evidence.info, evidence.task.runtime_type
    if info is None:
        return {"op_type": None if evidence.node else name, "core_type": CORE_OF_KERNEL.get(runtime_type)}
    is_plain_ai_cpu = info.task_type == "COMMUNICATION" and runtime_type == "KERNEL_AICPU"
    return {
        **{column: getattr(info, column) for column in ("op_type", "op_state", "block_num", "mix_block_num", "hf32")},
        "has_tensors": True,
        "core_type": "AI_CPU" if is_plain_ai_cpu else info.task_type,
        "attributes": evidence.attributes and evidence.attributes.text,
    }


def undescribed(task_type: str) -> dict[str, Any]:
    """A task of which only the type is known."""
    return {
        "name": task_type,
        "task_type": task_type,
        "category": "memory" if task_type.startswith(_COPIES) else "other",
        "is_operator": 0,
        "bounds_run": task_type not in _PROFILER_TASKS,
    }
