"""Steps of programs that do not mark them as training does."""

from msprof_py.store.declare import given_id, integer, text
from msprof_py.store.schema.common import PROJECT

step_search = PROJECT.table(
    "step_search",
    "One row if the capture was parsed with `--find-steps`, `--no-find-steps` or `--step-span`, for `recalculate`.",
    text("span_name", "The host span that begins each step; NULL to go by the repetition of kernels.", null=True),
    integer("is_off", "1 for `--no-find-steps`.", null=True),
)
serving_steps = PROJECT.table(
    "serving_steps",
    "What an inference engine said about each of its steps. A count that it did not give is NULL.",
    integer("device_id", "As in `steps`."),
    integer("index_id", "As in `steps`."),
    text("engine", "`vLLM`, `SGLang` or `ATOM`."),
    text("phase", "`prefill`, `decode`, or `mixed` for a step that does both."),
    integer("requests", "Number of requests in the step.", null=True),
    integer("prefill_tokens", "Prompt tokens that the step processed.", null=True),
    integer("decode_tokens", "Tokens that it processed for requests that are generating.", null=True),
    integer("kernels", "Number of kernels that it launched."),
    integer("graph_kernels", "How many of those came from replaying a graph."),
    integer("graph_launches", "Number of graphs that it replayed."),
    integer("span_id", "The engine's annotation, whose name may say more, such as the lengths of the keys."),
)
repetitions = PROJECT.table(
    "repetitions",
    "Devices whose steps were not marked, but found from the repetition of their kernels.",
    integer("device_id", "The device."),
    integer("count", "Number of steps that were found."),
    integer("step_ns", "Their usual length."),
)

captured_launches = PROJECT.table(
    "captured_launches",
    "The launches that went into each graph, in order, from the traces in `capture_traces/`.",
    integer("graph", "Number of the graph."),
    integer("batch_size", "The batch size that it was captured for.", null=True),
    integer("call", "Equal for the launches of one call of an operator.", null=True),
    integer("kind_id", "That operator's row of `span_kinds`.", null=True),
)

graph_calls = PROJECT.table(
    "graph_calls",
    "The operator of each kernel that a graph replayed. `kernels` shows it by name.",
    given_id("Row of `task_records`."),
    integer("call", "Equal for the kernels of one call."),
    integer("kind_id", "Row of `span_kinds`."),
    ids="given",
)
