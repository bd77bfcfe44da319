"""Memory and other resources over time."""

from msprof_py.store.declare import fields_of, integer, real, text
from msprof_py.store.schema.common import PROJECT

memory = PROJECT.table(
    "memory",
    "Memory in use over time.",
    integer("device_id", "The device, or -1 for the host."),
    integer("time_ns", "When it was sampled."),
    text("kind", "What is measured, such as the allocator's `allocated` and `reserved`."),
    integer("bytes", "Amount in use."),
)
allocations = PROJECT.table(
    "allocations",
    "Single blocks of memory, and who asked for them.",
    integer("device_id", "The device, or -1 for the host."),
    integer("start_ns", "When the block was allocated."),
    integer("end_ns", "When it was freed; NULL if it outlived the capture.", null=True),
    integer("bytes", "Its size."),
    text("owner", "Operator that allocated it.", null=True),
    text("kind", "The kind in `memory` that it counts towards; NULL for `allocated`.", null=True),
    text("place", "From a snapshot's stack: the program's own `file:line (function)`.", null=True),
    text("stated_pass", "From a snapshot's stack: `forward`, `backward` or `optimizer`.", null=True),
)
counter_kinds = PROJECT.table(
    "counter_kinds",
    "What the system counters measure.",
    text("component", "Part of the system, such as `HBM`, `PCIe` or `AI Core`."),
    text("name", "The quantity, with the channel or core where there are several."),
    text("unit", "Its unit."),
    ids="content",
)
counter_samples = PROJECT.table(
    "counter_samples",
    "Samples of the system counters. `counters` shows them with names.",
    integer("device_id", "The device, or -1 for the host."),
    integer("kind_id", "Row of `counter_kinds`."),
    integer("time_ns", "When it was sampled."),
    real("value", "The value."),
)
PROJECT.view(
    "counters",
    "System counters over time.",
    *fields_of(counter_samples, "s", "device_id", "time_ns"),
    *fields_of(counter_kinds, "k", "component", "name"),
    *fields_of(counter_samples, "s", "value"),
    *fields_of(counter_kinds, "k", "unit"),
    source="counter_samples s JOIN counter_kinds k ON k.id = s.kind_id",
)
