"""The host side of an Ascend dump."""

from typing import Any

from sqlalchemy import Column

from msprof_py.store.declare import Field, fields_of, given_id, integer, text
from msprof_py.store.schema.common import PROJECT

CANN_LEVELS = ("acl", "model", "node", "communication", "runtime")
"""The kinds of span that are CANN calls."""
LAST_HWTS_PLATFORM = 4
"""Chips up to this `platform_version` have the older task log, no FFTS+, and tags around their collectives."""


def stamp() -> list[Column[Any]]:
    """What ties a side record to the host call that encloses it."""
    return [integer("thread_id", "Thread that wrote the record."), integer("time_ns", "When it was written.")]


def task_ids(null: bool = False) -> list[Column[Any]]:
    return [
        integer("device_id", "The device."),
        integer("stream_id", "The stream.", null=null),
        integer("task_id", "Number of the task on its stream; it wraps and is used again.", null=null),
    ]


names = PROJECT.table("names", "Texts that raw records repeat.", text("text", "The text."), ids="content")
host_task_kinds = PROJECT.table(
    "host_task_kinds",
    "What host tasks have in common, stored once.",
    text("runtime_type", "Such as `KERNEL_AICORE` or `EVENT_WAIT`."),
    text("kernel_name", "Name of the compiled kernel.", null=True),
    integer("block_num", "Blocks, where the runtime reports them.", null=True),
    integer("mix_block_num", "Blocks on the other kind of core.", null=True),
    ids="content",
)
host_tasks = PROJECT.table(
    "host_tasks",
    "Tasks as the runtime queued them (`task_track`).",
    *stamp(),
    *task_ids(),
    integer("batch_id", "The runtime's own count of id wraps."),
    integer("kind_id", "Row of `host_task_kinds`."),
    ids="serial",
)
task_flips = PROJECT.table(
    "task_flips",
    "Moments when a stream's task ids wrapped, or the stream was destroyed.",
    text("side", "`host`, `device` or `ai_cpu`: who logged it."),
    *task_ids(),
    integer("flip_num", "Count of wraps; 65535 for a destroyed stream."),
    integer("time_ns", "When."),
)
batch_starts = PROJECT.table(
    "batch_starts",
    "When a stream's task ids began again. A task's batch is the number of these on its stream up to its time.",
    text("side", "`host` or `device`: whose tasks it applies to."),
    integer("device_id", "The device."),
    integer("stream_id", "The stream."),
    integer("time_ns", "From when."),
)
node_infos = PROJECT.table(
    "node_infos",
    "Operator descriptions, stored once.",
    text("op_name", "Name of the operator."),
    text("op_type", "Its type."),
    text("task_type", "Where it runs."),
    text("op_state", "`static` or `dynamic`."),
    integer("block_num", "Blocks on the leading kind of core."),
    integer("mix_block_num", "Blocks on the other kind."),
    integer("hf32", "1 if it may use HF32."),
    ids="content",
)
node_records = PROJECT.table(
    "node_records", "Each `node_basic_info` record.", *stamp(), integer("info_id", "Row of `node_infos`.")
)
tensor_records = PROJECT.table(
    "tensor_records",
    "The `tensor_info` records of each launch, put together.",
    *stamp(),
    integer("list_id", "Row of `tensor_lists`."),
)
attribute_records = PROJECT.table(
    "attribute_records",
    "Each `node_attr_info` record.",
    *stamp(),
    integer("text_id", "Row of `names`: the attributes."),
)
context_records = PROJECT.table(
    "context_records",
    "The FFTS+ subtasks that `context_id_info` records announce.",
    *stamp(),
    integer("is_communication", "1 for the subtasks of a collective, 0 for those of an operator."),
    integer("first_id", "First context id."),
    integer("last_id", "Last context id, inclusive."),
    integer("name_id", "Row of `names`: the operator.", null=True),
)


def op_description() -> list[Column[Any]]:
    return [
        text("group_id", "Hash of the group's name, in decimal."),
        text("group_name", "The group's name."),
        text("data_type", "Element type."),
        integer("element_count", "Number of elements."),
        integer("bytes", "Size of the message.", null=True),
        text("algorithm", "Phases of the algorithm."),
        integer("relay", "1 if it was relayed."),
        integer("retry", "1 if it was retried."),
    ]


hccl_op_records = PROJECT.table("hccl_op_records", "Each `hccl_op_info` record.", *stamp(), *op_description())
hccl_task_records = PROJECT.table(
    "hccl_task_records",
    "Each `hccl_info` record.",
    *stamp(),
    integer("context_id", "The FFTS+ subtask that it describes.", null=True),
    integer("primitive_id", "Row of `primitives`."),
)
captured_streams = PROJECT.table(
    "captured_streams",
    "Streams on which an aclgraph was captured (`capture_stream_info`).",
    integer("device_id", "The device."),
    integer("stream_id", "The graph's own stream."),
    integer("original_stream_id", "Stream that the program used."),
    integer("model_id", "The graph."),
    integer("time_ns", "When the capture began."),
)
captured_ops = PROJECT.table(
    "captured_ops",
    "Descriptions of operators that have no launch call, as in an aclgraph (`capture_op_info`).",
    *task_ids(),
    integer("time_ns", "When the record was written."),
    integer("model_id", "The graph.", null=True),
    integer("info_id", "Row of `node_infos`."),
    integer("list_id", "Row of `tensor_lists`."),
    integer("text_id", "Row of `names`: the attributes.", null=True),
)
launches = PROJECT.table(
    "launches",
    "Each host task's place among the host calls.",
    given_id("Row of `host_tasks`."),
    integer("batch_id", "Tells apart the uses of one task id on a stream."),
    integer("model_id", "Graph that the task belongs to.", null=True),
    integer("span_id", "The operator's `launch` call, else the innermost call around the task.", null=True),
    integer("hccl_span_id", "The HCCL call around it.", null=True),
    integer("operator_id", "Row of `operators`."),
    ids="given",
)
announced_tasks = PROJECT.table(
    "announced_tasks",
    "The subtasks that an operator announced, and what HCCL said about each task of a collective.",
    integer("span_id", "The operator's `launch` call, or the HCCL call."),
    integer("context_id", "The FFTS+ subtask; NULL for a plain task.", null=True),
    integer("primitive_id", "Row of `primitives`; NULL for an operator's subtask.", null=True),
)
ai_cpu_streams = PROJECT.table(
    "ai_cpu_streams",
    "The streams of groups whose communication the AI CPU drives (`mc2_comm_info`).",
    integer("stream_id", "The stream."),
    integer("runs_kernels", "1 for the stream of the AI CPU's kernels, 0 for one that those kernels queue tasks on."),
    text("group_id", "Hash of the group's name, in decimal."),
    text("group_name", "The group's name."),
    integer("group_size", "Number of ranks in the group.", null=True),
    integer("group_rank", "This rank's number within the group.", null=True),
)
copy_records = PROJECT.table(
    "copy_records",
    "Each `memcpy_info` record. `tasks.attributes` has each task's share.",
    *stamp(),
    integer("bytes", "Size of the whole copy."),
    integer("bytes_per_task", "The most that one task moves; 0 for no limit."),
    text("direction", "Such as `host to device`."),
)
model_names = PROJECT.table(
    "model_names",
    "Names of compiled graphs (`graph_id_map`).",
    integer("model_id", "The graph."),
    text("name", "Its name."),
)
FUSION_SIZES = ("input_bytes", "output_bytes", "weight_bytes", "workspace_bytes", "total_bytes")
fusion_records = PROJECT.table(
    "fusion_records",
    "Each `fusion_op_info` record. `fusions` shows them with their graphs.",
    *stamp(),
    text("op_name", "The fused operator."),
    text("original_ops", "The operators that it replaces, joined by `;`."),
    *(integer(name, f"Its {name.removesuffix('_bytes')} memory.") for name in FUSION_SIZES),
    ids="serial",
)
fusion_models = PROJECT.table(
    "fusion_models",
    "The graph that was being loaded when each fusion was reported.",
    given_id("Row of `fusion_records`."),
    integer("model_id", "The graph.", null=True),
    ids="given",
)
PROJECT.view(
    "fusions",
    "Operators that the graph compiler fused.",
    *fields_of(fusion_models, "m", "model_id"),
    Field("model_name", "(SELECT max(name) FROM model_names n WHERE n.model_id = m.model_id)", "Name of the graph."),
    *fields_of(fusion_records, "f", "op_name", "original_ops", *FUSION_SIZES),
    source="fusion_records f JOIN fusion_models m ON m.id = f.id",
)
