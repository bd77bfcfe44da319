"""Rules for inference, whose steps are marked by an engine or not at all."""

from collections.abc import Iterator

from msprof_py.advisor import Case, Finding, rule
from msprof_py.results.serving import phases, unmarked_repeats
from msprof_py.units import counted, duration, percent

_IDLE_SHARE = 0.2
_GRAPH_SWITCHES = {
    "vLLM": "Leave out --enforce-eager, and let cudagraph_capture_sizes reach this many requests.",
    "SGLang": "Leave out --disable-cuda-graph, and let --cuda-graph-max-bs reach this many requests.",
}


@rule()
def unmarked_steps(case: Case) -> Iterator[Finding]:
    if repeats := unmarked_repeats(case.job):
        count, step_ns = repeats
        yield Finding(
            "unmarked_steps",
            f"The capture marks no steps, but its kernels repeat {count:,} times, every {duration(step_ns)}. "
            "So every figure here is for the whole run.",
            "Run `parse` or `batch` again with --find-steps to get figures for a step.",
            evidence={"steps": count, "step_ns": step_ns},
            section="step",
        )


@rule()
def eager_decode(case: Case) -> Iterator[Finding]:
    """The gain is that of `launch_bound`. This names the engine's own switch."""
    for phase in phases(case.job):
        if phase.phase == "decode" and phase.mode == "eager" and phase.idle_share > _IDLE_SHARE:
            size = "" if phase.requests is None else f" A step has {phase.requests:,.0f} requests on average."
            yield Finding(
                "eager_decode",
                f"{phase.engine} ran {phase.eager_steps:,} of {counted(phase.steps, 'decode step')} without a graph, "
                f"and the device was idle for {percent(phase.idle_share)} of the decode time.{size}",
                _GRAPH_SWITCHES.get(phase.engine, "Switch on the engine's graphs for decoding."),
                evidence={"step_ns": phase.step_ns, "idle_share": phase.idle_share},
                section="serving",
            )
