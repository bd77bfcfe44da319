"""Rules on what the program was started with, and on how full its memory is."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msprof_py.advisor import Case, Finding, rule
from msprof_py.results.capture import device_memory, environment
from msprof_py.results.memory import memory_peaks
from msprof_py.units import listed, percent, shortened, size


class Variable(NamedTuple):
    is_harmful: Callable[[str], bool]
    effect: str
    remedy: str
    matters_with: str | None = None
    """Where the default is the fault, the variable is named only beside this finding."""


def _below(limit: int) -> Callable[[str], bool]:
    return lambda value: not value.isdigit() or int(value) < limit


_VARIABLES = {
    "ASCEND_LAUNCH_BLOCKING": Variable(lambda value: value == "1", "makes each launch wait for its kernel", "unset it"),
    "TASK_QUEUE_ENABLE": Variable(lambda value: value == "0", "launches from the Python thread", "set it to 1 or 2"),
    "ASCEND_GLOBAL_LOG_LEVEL": Variable(lambda value: value in ("0", "1"), "logs every call", "set it to 3"),
    "ACLNN_CACHE_LIMIT": Variable(
        lambda value: bool(value) and _below(10_000)(value), "caches few operator plans", "raise it to 10000 or more"
    ),
    "HOST_CACHE_CAPACITY": Variable(_below(1), "caches no dynamic-shape plans", "set it to 20", "operator_compiling"),
    "PYTORCH_NPU_ALLOC_CONF": Variable(
        lambda value: "expandable_segments:True" not in value,
        "does not let segments grow",
        "add expandable_segments:True",
        "allocator",
    ),
    "HCCL_ALGO": Variable(bool, "overrides HCCL's own choice of algorithm", "unset it", "exposed_communication"),
    **dict.fromkeys(
        ("HCCL_RDMA_TC", "HCCL_RDMA_SL"),
        Variable(bool, "must match the switches' settings", "check it against them", "slow_link"),
    ),
}
_NEARLY_FULL = 0.9


@rule(general=True)
def harmful_environment(case: Case) -> Iterator[Finding]:
    found = {finding.code for finding in case.findings if finding.saving_ns != 0}
    harmful = {
        name: (value, variable)
        for name, value in environment(case.rank).items()
        if (variable := _VARIABLES.get(name)) and variable.is_harmful(value) and variable.matters_with in {None, *found}
    }
    if harmful:
        facts = [
            f"{name}={shortened(value, 40)} {variable.effect}" if value else f"with {name} unset, it {variable.effect}"
            for name, (value, variable) in harmful.items()
        ]
        yield Finding(
            "environment",
            f"The job's environment may slow it: {listed(facts, len(facts))}.",
            " ".join(f"{name}: {variable.remedy}." for name, (_, variable) in harmful.items()),
            evidence={name: value or None for name, (value, _) in harmful.items()},
        )


@rule()
def memory_nearly_full(case: Case) -> Iterator[Finding]:
    capacity = device_memory(case.rank)
    for peak in memory_peaks(case.rank, 3)[:1] if capacity else ():
        used = max(peak.peaks.values())
        if capacity and peak.device_id >= 0 and used >= _NEARLY_FULL * capacity:
            held = listed([f"{shortened(held.owner)} ({size(held.bytes)})" for held in peak.holders if held.owner])
            yield Finding(
                "memory_peak",
                f"Memory on {peak.where} peaks at {size(used)}, {percent(used, capacity)} of what it has."
                + f" The largest recorded holders are {held}." * bool(held),
                "Leave room, or the allocator will free and retry: checkpoint activations, or use a smaller batch.",
                section="memory",
            )
