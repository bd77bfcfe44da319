"""Steps of programs that do not mark them as training does."""

from msprof_py.store.declare import integer, text
from msprof_py.store.schema.common import PROJECT

step_search = PROJECT.table(
    "step_search",
    "One row if the capture was parsed with `--find-steps` or `--step-span`, so that `recalculate` does the same.",
    text("span_name", "The host span that begins each step; NULL to go by the repetition of kernels.", null=True),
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
    "Devices that have no step marks and whose kernels repeat, so that `parse --find-steps` would find steps.",
    integer("device_id", "The device."),
    integer("count", "Number of steps that it would find."),
    integer("step_ns", "Their usual length."),
)
