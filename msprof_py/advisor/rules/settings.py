"""Rules on what the program was started with."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msprof_py.advisor import Case, Finding, rule
from msprof_py.results.capture import environment
from msprof_py.units import listed, shortened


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
    "TASK_QUEUE_ENABLE": Variable(lambda value: value == "0", "launches from the Python thread", "set it to 1"),
    "ASCEND_GLOBAL_LOG_LEVEL": Variable(lambda value: value in ("0", "1"), "logs every call", "set it to 3"),
    "ACLNN_CACHE_LIMIT": Variable(
        lambda value: bool(value) and _below(10_000)(value), "caches few operator plans", "raise it to 10000 or more"
    ),
    "HOST_CACHE_CAPACITY": Variable(_below(1), "caches no dynamic-shape plans", "set it to 20", "operator_compiling"),
    "PYTORCH_NPU_ALLOC_CONF": Variable(
        lambda value: "expandable_segments:True" not in value,
        "does not let segments grow",
        "set it to expandable_segments:True, with no max_split_size_mb or garbage_collection_threshold",
        "allocator",
    ),
    "HCCL_ALGO": Variable(bool, "overrides HCCL's own choice of algorithm", "unset it", "exposed_communication"),
    **dict.fromkeys(
        ("HCCL_RDMA_TC", "HCCL_RDMA_SL"),
        Variable(bool, "must match the switches' settings", "check it against them", "slow_link"),
    ),
}


@rule()
def harmful_environment(case: Case) -> Iterator[Finding]:
    found = {finding.code for finding in case.earlier.findings if finding.saving_ns != 0}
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
