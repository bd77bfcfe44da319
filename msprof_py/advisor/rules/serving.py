"""Rules for inference, whose steps are marked by an engine or not at all."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.remedies import serving as remedies
from msprof_py.arrays import encode, group_by
from msprof_py.calculators.layers.roles import letter_of
from msprof_py.results.model_time import stage_time
from msprof_py.results.serving import phases
from msprof_py.results.steps import main_phase
from msprof_py.units import counted, duration, listed, percent

_IDLE_SHARE = 0.2
"""A device that is idle for less of the decode time has little to gain from a graph."""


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
                case.remedy(remedies.DECODE_GRAPHS.get(phase.engine, remedies.ANY_DECODE_GRAPHS)),
                evidence={"step_ns": phase.step_ns, "idle_share": phase.idle_share},
                section="serving",
            )


_GROWS_WITH_THE_BATCH = {
    "weights": 0.1,
    "host": 0.1,
    "experts": 0.5,
    "communication": 0.3,
    "attention": 1,
    "other kernels": 0.3,
}
"""By how much each part of a decode step is taken to grow if it serves twice the requests. Weights are read once for
all requests, and each request's KV cache by itself. Twice the tokens reach more experts, but not twice as many."""
_BOUND_BY = {
    "weights": "reading the weights",
    "experts": "reading the experts' weights",
    "attention": "attention, which reads every request's KV cache",
    "communication": "communication",
    "host": "the host",
}
_KV_CACHE = r"(?i)kv_?cache|reshape_?and_?cache|paged_?att|IncreFlashAttention"
_MOST_TOKENS = 128
"""With more tokens than this in a step, matmuls are bound by their arithmetic and no longer by their weights."""


def _decoded_tokens(case: Case) -> float | None:
    """None unless the typical step decodes. With no engine's marks, a KV cache and few tokens show that."""
    table = main_phase(case.job.step_table)
    if table.phase[0]:
        return float(np.median(table.tokens)) if table.phase[0] == "decode" else None
    stage = stage_time([case.rank]) if case.replay.tasks_named(_KV_CACHE).any() else None
    tokens = stage.model.tokens if stage else None
    return tokens if tokens and tokens <= _MOST_TOKENS else None


@rule()
def decode_bound(case: Case) -> Iterator[Finding]:
    step, replay, tasks = case.job.step, case.replay, case.replay.tasks
    if not step or (tokens := _decoded_tokens(case)) is None:
        return
    is_decode = np.isin(tasks.step, main_phase(case.job.step_table).index_id)
    names = group_by(encode(tasks.name))
    letters = np.array([letter_of(name).lower() for name in tasks.name[names.first]])[names.of_row]
    kinds = np.select(
        [letters == "a", np.isin(letters, ("g", "r")), letters == "m"],
        ["attention", "experts", "weights"],
        "other kernels",
    )
    is_kernel = is_decode & (tasks.category == "compute")
    whole_ns = max(int(tasks.work_ns[is_kernel].sum()), 1)
    parts = {
        kind: step.compute_ns * tasks.work_ns[is_kernel & (kinds == kind)].sum() / whole_ns
        for kind in np.unique(kinds).tolist()
    }
    parts["communication"] = step.exposed_communication_ns
    parts["host"] = max(step.free_ns - replay.unexplained_share * step.period_ns, 0) if replay.has_host else 0
    parts = dict(sorted(parts.items(), key=lambda part: -part[1]))
    bound, total_ns = next(kind for kind in parts if kind in _BOUND_BY), sum(parts.values())
    if not total_ns:
        return
    shares = [
        f"{kind.replace('weights', 'matmuls')} {percent(ns, total_ns)}"
        for kind, ns in parts.items()
        if ns > total_ns / 20
    ]
    is_full = tokens > _MOST_TOKENS
    cause = "the matmuls' arithmetic" if is_full and bound == "weights" else _BOUND_BY[bound]
    growth = _GROWS_WITH_THE_BATCH | ({"weights": 1, "other kernels": 1} if is_full else {})
    longer = 1 + sum(growth[kind] * ns for kind, ns in parts.items()) / total_ns
    text = (
        f"Decoding is bound by {cause}. Of the {duration(total_ns)} that the capture explains: "
        f"{listed(shares, 6)}. With "
        f"twice the requests a step would take roughly {longer:.1f} times as long, for {2 / longer:.1f} times the "
        "tokens a second."
    )
    evidence = {f"{kind.replace(' ', '_')}_ns": round(ns) for kind, ns in parts.items() if ns}
    finding = Finding(
        "decode_bound",
        text,
        case.remedy(remedies.DECODE_BOUNDS[bound]),
        evidence=evidence,
        section="serving" if step.phase else "layers",
    )
    if not step.phase:
        finding.doubts.append(f"No mark says that these steps decode. They use a KV cache, for {tokens:,} tokens each.")
    finding.doubts.append(
        "The larger batch is an estimate from how each part usually grows. Capture both sizes to know."
    )
    yield finding
