"""What holds a device's memory."""

from msprof_py.store.declare import Field, fields_of, given_id, integer, text
from msprof_py.store.schema.common import PROJECT
from msprof_py.store.schema.layers import LABEL_FIELDS, model_labels
from msprof_py.store.schema.resources import allocations
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, HOLD_NAMES, PARTS, PASS_NAMES

allocation_labels = PROJECT.table(
    "allocation_labels",
    "Where in the model the allocator's blocks were made, and what they hold. `memory_blocks` shows them with names.",
    given_id("The `rowid` of the block in `allocations`."),
    integer("label_id", "Its pass, layer and block as one number, as in `model_labels`."),
    integer("holds", f"The position in this list, from 0: {', '.join(HOLD_NAMES)}."),
    ids="given",
)
model_state = PROJECT.table(
    "model_state",
    "What a device holds throughout. It is worked out from shapes, since it was allocated before the capture.",
    integer("device_id", "The device, or -1 for the host."),
    integer("parameter_bytes", "The parameters.", null=True),
    integer("optimizer_bytes", "The optimizer's state, with any fp32 copy of the parameters.", null=True),
    integer("gradient_bytes", "Gradients that stay allocated from step to step."),
    integer("is_sharded", "1 if the optimizer updates only a part of the parameters here."),
    text("basis", "What the figures rest on, in words."),
)
memory_segments = PROJECT.table(
    "memory_segments",
    "The pieces of memory that the allocator had from the driver when a snapshot was taken.",
    integer("device_id", "The device."),
    integer("bytes", "Size of the segment."),
    integer("used_bytes", "The part in blocks that are in use."),
    integer("largest_free_bytes", "Its largest free block."),
    integer("is_expandable", "1 if it can grow."),
)
memory_failures = PROJECT.table(
    "memory_failures",
    "The out-of-memory events of a snapshot.",
    integer("device_id", "The device."),
    integer("time_ns", "When."),
    integer("asked_bytes", "What was asked for."),
    integer("allocated_bytes", "What tensors held then."),
    integer("reserved_bytes", "What the allocator held then."),
    integer("device_free_bytes", "What the driver still had.", null=True),
    text("place", "The program's own `file:line (function)`.", null=True),
)


def _named(number: str, names: tuple[str, ...]) -> str:
    return f"CASE {number} {' '.join(f'WHEN {at} THEN {name!r}' for at, name in enumerate(names))} END"


_LABELS = (
    _named(f"l.label_id % {PARTS} / 16", PASS_NAMES),
    f"nullif(l.label_id / {PARTS} - 1, -1)",
    _named("l.label_id % 16", BLOCK_NAMES),
)
_HOLDS = Field(
    "holds",
    _named("l.holds", HOLD_NAMES),
    "`activations` live until the backward pass, `gradients` until the optimizer, and `optimizer` state beyond its "
    "step. Any other block that outlives its step is `kept`, and the rest are `temporary`.",
)
PROJECT.view(
    "memory_blocks",
    "The allocator's blocks, each with its place in the model and what it holds.",
    *fields_of(allocations, "a", "device_id", "start_ns", "end_ns", "bytes", "owner", "place"),
    _HOLDS,
    *(Field(name, sql, model_labels.c[name].comment or "") for name, sql in zip(LABEL_FIELDS, _LABELS, strict=True)),
    source="allocation_labels l JOIN allocations a ON a.rowid = l.id",
    start_here=True,
)
PROJECT.view(
    "memory_at_peak",
    "The blocks that were in use at each device's peak, added up. `model_state` has what is older than the capture.",
    *fields_of(allocations, "b", "device_id"),
    _HOLDS._replace(expression="b.holds"),
    *fields_of(model_labels, "b", *LABEL_FIELDS),
    Field("count", "count(*)", "Number of blocks."),
    Field("bytes", "sum(b.bytes)", "Their size."),
    source="""(SELECT device_id, time_ns, max(bytes) FROM memory WHERE kind = 'allocated' GROUP BY 1) p
        JOIN memory_blocks b ON b.device_id = p.device_id AND b.start_ns <= p.time_ns
        AND ifnull(b.end_ns > p.time_ns, 1) GROUP BY 1, 2, 3, 4, 5""",
)
