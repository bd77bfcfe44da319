"""Rules on a kernel that `msprof op` measured core by core."""

from collections.abc import Iterator

from msprof_py.advisor import MINOR_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.remedies import Remedy
from msprof_py.advisor.remedies import kernels as remedies
from msprof_py.results.cores import Cores, KernelCores, kernels_by_core
from msprof_py.units import duration, listed, percent, shortened

_DOUBTS = {"scalar_bound": "The gain may be far larger, since such a loop also gives the other pipes tiny pieces."}


@rule()
def kernel_cores(case: Case) -> Iterator[Claim]:
    for kernel in kernels_by_core(case.job):
        for cores in (cores for cores in kernel.cores if cores.kind == kernel.bound_cores):
            for code, change, text, remedy in _faults(kernel, cores):
                saving_ns = kernel.savings_ns.get(change)
                if saving_ns is None or saving_ns >= MINOR_SHARE * kernel.duration_ns:
                    finding = Finding(
                        code, f"In {shortened(kernel.name)}, {text}.", case.remedy(remedy), saving_ns, section="cores"
                    )
                    finding.doubts = [_DOUBTS.get(code, "This is the most to expect.")] if saving_ns else []
                    yield Claim(finding, tasks=case.replay.tasks.name == kernel.name)


def _faults(kernel: KernelCores, cores: Cores) -> Iterator[tuple[str, str, str, Remedy]]:
    """The code, the key of its saving, the text and the remedy."""
    by_load = sorted(cores.pipes.items(), key=lambda pipe: -pipe[1])[:3]
    pipes = (
        f"on the {cores.kind} cores, the busiest pipes are "
        f"{listed([f'{pipe} ({percent(ratio)})' for pipe, ratio in by_load])}"
    )
    if kernel.bound == "scalar":
        yield "scalar_bound", "pipes", f"the scalar unit keeps the other pipes waiting: {pipes}", remedies.VECTORIZE
    elif kernel.bound == "none":
        yield "idle_pipes", "pipes", f"no pipe is near its limit: {pipes}", remedies.DOUBLE_BUFFER
    elif kernel.bound:
        remedy = remedies.MOVE_LESS if kernel.bound.startswith("mte") else remedies.COMPUTE_LESS
        yield "pipe_bound", "", f"the {kernel.bound} pipe is the limit: {pipes}", remedy
    times = sorted(cores.times_ns)
    load = f"{len(times) - cores.working} of the {len(times)} {cores.kind} cores get no work"
    if cores.working == len(times):
        load = (
            f"the {cores.kind} cores are loaded unevenly: they take from {duration(times[0])} to {duration(times[-1])}"
        )
    yield "idle_cores", "balance", load, remedies.EVEN_OUT_THE_CORES
    yield (
        "l2_misses",
        "l2",
        f"only {percent(cores.l2_hit_rate or 0)} of the accesses hit the L2 cache",
        remedies.REUSE_L2,
    )
    conflicts = f"the vector unit loses {percent(cores.conflict_share or 0)} of its time to bank conflicts"
    yield "bank_conflicts", "conflicts", conflicts, remedies.AVOID_CONFLICTS
