"""What PyTorch traces record beyond spans and tasks."""

from msprof_py.store.declare import integer, text
from msprof_py.store.schema.common import PROJECT

device_syncs = PROJECT.table(
    "device_syncs",
    "What each wait for a GPU waited for. Only traces captured with `enable_cuda_sync_events` have these.",
    text(
        "kind", "`Stream Wait Event` if a stream waits; `Event Sync`, `Stream Sync` or `Context Sync` if the host does."
    ),
    integer("device_id", "The device."),
    integer("span_id", "The host call that asked for the wait, such as `cudaStreamWaitEvent`.", null=True),
    integer("waiting_stream_id", "The stream that waits; NULL if the host waits.", null=True),
    integer("awaited_stream_id", "The stream that is waited for; NULL for all streams, or if not recorded.", null=True),
    integer("record_span_id", "The host call that recorded the awaited event, if the trace names it.", null=True),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
)
device_properties = PROJECT.table(
    "device_properties",
    "The GPUs of `devices`, as the header of a PyTorch trace describes them.",
    integer("device_id", "The device."),
    integer("multiprocessors", "Number of streaming multiprocessors, or of compute units on AMD.", null=True),
    integer("memory_bytes", "Size of its memory.", null=True),
    integer("compute_major", "Compute capability: 9 for 9.0.", null=True),
    integer("compute_minor", "Compute capability: 0 for 9.0.", null=True),
)
group_members = PROJECT.table(
    "group_members",
    "The ranks of each communication group, where a PyTorch trace lists them.",
    text("group_id", "As in `communication_ops`."),
    integer("group_rank", "Number of the member within the group."),
    integer("rank_id", "Its rank in the job."),
)
op_peers = PROJECT.table(
    "op_peers",
    "The sends and receives inside the communication ops of a PyTorch trace. A batched op has several.",
    integer("op_id", "Row of `communication_ops`."),
    text("direction", "`send` or `recv`."),
    integer("rank_id", "The other side, as a rank of the job.", null=True),
    integer("bytes", "Size of the message.", null=True),
)
thread_ranks = PROJECT.table(
    "thread_ranks",
    "Which rank each host thread belongs to. Only a trace that merges several ranks has rows.",
    integer("thread_id", "As in `spans`."),
    integer("rank_id", "As in `devices`."),
)
