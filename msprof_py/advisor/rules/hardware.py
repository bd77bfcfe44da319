"""Rules on how well kernels use the chip, for the kernels that the rules before them left unexplained."""

from collections.abc import Iterable, Iterator

import numpy as np

from msprof_py.advisor import Case, Claim, Finding, rule
from msprof_py.advisor.kernels import LONG_KERNEL_NS, Kernels, faster
from msprof_py.advisor.remedies import kernels as remedies
from msprof_py.arrays import Frame, Mask, encode, group_by
from msprof_py.calculators.efficiency.counters import BUSY, SATURATED
from msprof_py.results.efficiency import unblocked_ns
from msprof_py.results.program import core_mhz_at
from msprof_py.store.schema.efficiency import SHORT_KERNEL_NS
from msprof_py.units import listed, percent, rate

_ENOUGH_CORES = 0.75
"""With this share of the cores at work, a better split could gain a quarter at most."""
_NO_WORK = 0.01
"""A pipe that works for a smaller share of the cycles is said to do next to nothing."""
_SLOW, _OUT_OF_REACH = 2, 1.25
"""A product is slow if it takes twice as long as it could, and is expected to come within a quarter of that."""
_FAR_FROM_THE_LIMIT = 0.2
"""Of the bandwidth that a kernel can reach."""
_LOW_FREQUENCY = 0.95
"""Of the rated frequency. The recorded one wavers by a few percent on a healthy device."""
_NOTABLE_SHARE = 0.1
"""Of the kernel time, for a finding that has no saving to show that it matters."""


def _beside_ai_cpu(calls: Frame) -> Mask:
    """Some runtimes, such as PyPTO, run one kernel on both: the AI CPU hands out the work that the cores do."""
    names = group_by(encode(calls.kernel))
    on_both: Mask = (names.max(calls.core == "ai_cpu") & names.max(np.isin(calls.core, ("cube", "vector"))))[
        names.of_row
    ]
    return on_both


@rule()
def ai_cpu(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = (calls.ai_cpu_ns > 0) & ~_beside_ai_cpu(calls) & ~kernels.named("GetNext")  # GetNext waits for data
    # Such operators are seldom as simple as a copy, so allow them a quarter of the bandwidth.
    new_ns = 4 * kernels.by_rank(lambda own, limits: own.bytes / limits.reachable_gbps)
    new_ns = np.maximum(np.where(np.isnan(new_ns), calls.ai_cpu_ns / 10, new_ns), SHORT_KERNEL_NS)
    new_ns += calls.total_ns - calls.ai_cpu_ns

    def describe(chosen: Mask) -> tuple[str, str]:
        text = f"Kernels on the AI CPU take {kernels.time_of(chosen, calls.ai_cpu_ns)}: {kernels.names_of(chosen)}."
        wide = sorted({"fp64", "int64"} & set(calls.data_type[chosen]))
        return text, case.remedy(remedies.AI_CPU_WIDE_TYPES if wide else remedies.AI_CPU, types=listed(wide))

    yield from faster(case, "ai_cpu", chosen, new_ns, describe, always=True)


@rule()
def scalar_bound(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = (calls.bound == "scalar") & (calls.total_ns >= SHORT_KERNEL_NS) & ~kernels.explained
    new_ns = np.maximum(np.fmax(unblocked_ns(calls), kernels.reachable_ns), SHORT_KERNEL_NS / 2)

    def describe(chosen: Mask) -> tuple[str, str]:
        busiest = np.average(calls.busiest_ratio[chosen], weights=calls.total_ns[chosen])
        others = f"no other pipe works for more than {percent(busiest)} of the cycles"
        text = (
            f"The scalar unit bounds {kernels.names_of(chosen)}, for {kernels.time_of(chosen)}: "
            f"{'the other pipes do next to nothing' if busiest < _NO_WORK else others}."
        )
        remedy = remedies.VECTORIZE
        if _beside_ai_cpu(calls)[chosen].all():
            text += " An AI CPU kernel of the same name runs beside it, so the cores are probably waiting for its work."
            remedy = remedies.LESS_SCHEDULING
        elif ((calls.kind == "matmul") & (calls.core == "vector"))[chosen].all():
            text += " By its name it is a matmul, yet it runs on the vector cores and never uses the cube."
            remedy = remedies.USE_THE_CUBE
        return text, case.remedy(remedy)

    # Too few blocks are another cause, so `idle_cores` still looks at the kernels whose blocks are known.
    yield from faster(case, "scalar_bound", chosen, new_ns, describe, explains=~(calls.blocks > 0))


@rule()
def idle_cores(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    present = kernels.by_rank(lambda own, chip: np.where(own.core == "vector", chip.vector_cores, chip.cube_cores))
    blocks = np.where(calls.blocks > 0, calls.blocks, calls.cores)
    is_known = (present > 0) & (blocks > 0) & np.isin(calls.core, ("cube", "vector"))
    used = blocks / np.where(is_known, np.ceil(blocks / present) * present, np.nan)
    # More cores do not help a kernel that has used up the bandwidth, and without its bytes that cannot be told.
    scales = ~np.isin(calls.bound, ("mte2", "mte3")) | ~np.isnan(kernels.reachable_ns)
    chosen = (used < _ENOUGH_CORES) & scales & kernels.is_long & ~kernels.explained
    floor_ns = np.where(calls.bound == "scalar", 0, kernels.reachable_ns)
    new_ns = np.maximum(np.fmax(calls.total_ns * used, floor_ns), SHORT_KERNEL_NS)

    def describe(chosen: Mask) -> tuple[str, str]:
        worst = np.where(chosen, calls.total_ns - new_ns, 0).argmax()
        cores = f"{present[worst]:.0f} {'vector cores' if calls.core[worst] == 'vector' else 'AI Cores'}"
        how = (
            f"has {blocks[worst]} blocks for {cores}" if calls.blocks[worst] > 0 else f"uses {blocks[worst]} of {cores}"
        )
        text = (
            f"Cores stand idle during {kernels.names_of(chosen)}, for {kernels.time_of(chosen)}. "
            f"{calls.name[worst]} {how}{', so its last round is part empty' * bool(blocks[worst] > present[worst])}."
        )
        return text, case.remedy(remedies.FILL_THE_CORES)

    yield from faster(case, "idle_cores", chosen, new_ns, describe)


@rule()
def low_frequency(case: Case) -> Iterator[Claim]:
    if case.platform != "ascend" or not (kernels := Kernels.of(case)):
        return
    calls, mhz = kernels.calls, np.full(kernels.calls.length, np.nan)
    for rank in kernels.ranks:
        own = calls.rank == rank.rank_id
        mhz[own] = core_mhz_at(rank, calls.start_ns[own] + calls.total_ns[own].astype(np.int64) // 2)
    rated = kernels.by_rank(lambda _, limits: limits.core_mhz)
    # The memory has a clock of its own.
    chosen = (mhz < _LOW_FREQUENCY * rated) & ~np.isin(calls.bound, ("mte2", "mte3")) & (calls.core != "ai_cpu")

    def describe(chosen: Mask) -> tuple[str, str]:
        mean = np.average(mhz[chosen], weights=calls.total_ns[chosen])
        text = (
            f"The AI Cores ran at {mean:,.0f} MHz on average, and not at {rated[chosen].max():,.0f} MHz, during "
            f"kernels that take {kernels.time_of(chosen)}."
        )
        return text, case.remedy(remedies.CHECK_COOLING)

    yield from faster(case, "low_frequency", chosen, calls.total_ns * mhz / rated, describe)


@rule()
def slow_products(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls, reachable_ns = kernels.calls, kernels.reachable_ns
    # A product that could be done in less than this is too small to fill the chip.
    chosen = np.isin(calls.kind, ("matmul", "convolution")) & (reachable_ns >= LONG_KERNEL_NS) & ~kernels.explained
    chosen &= calls.bound != "scalar"
    # Go by the fastest rank: what one rank alone does slowly is the fault of that rank.
    shapes = group_by(encode(calls.name), encode(calls.shapes), encode(calls.data_type))
    on_rank = group_by(shapes.of_row, calls.rank)
    best_ns = shapes.min((on_rank.sum(calls.total_ns) / on_rank.sizes())[on_rank.of_row])[shapes.of_row]
    chosen &= best_ns > _SLOW * reachable_ns
    new_ns = calls.total_ns * _OUT_OF_REACH * reachable_ns / np.maximum(best_ns, 1)

    def describe(chosen: Mask) -> tuple[str, str]:
        text = (
            f"Some shapes of {kernels.names_of(chosen)} reach only {kernels.peak_share(chosen)} of the peak, though "
            f"they are large enough for more. They take {kernels.time_of(chosen)}. The capture does not show why, so "
            "the saving is the most to expect."
        )
        is_convolution = (calls.kind[chosen] == "convolution").mean() > 0.5
        return text, case.remedy(remedies.TUNE_CONVOLUTIONS if is_convolution else remedies.TUNE_MATMULS)

    yield from faster(case, "slow_products", chosen, new_ns, describe)


@rule()
def idle_pipes(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = (calls.bound == "none") & kernels.is_long & ~kernels.explained
    # Double buffering can at best halve a kernel's time.
    new_ns = np.fmax(calls.total_ns * np.maximum(calls.busiest_ratio / SATURATED, 0.5), kernels.reachable_ns)

    def describe(chosen: Mask) -> tuple[str, str]:
        text = (
            f"No pipe works for even {BUSY:.0%} of the cycles in {kernels.names_of(chosen)}, for "
            f"{kernels.time_of(chosen)}. Loading, computing and storing seem to wait for each other."
        )
        return text, case.remedy(remedies.DOUBLE_BUFFER)

    yield from faster(case, "idle_pipes", chosen, new_ns, describe)


@rule()
def memory_bound(case: Case) -> Iterator[Finding]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    waiting = np.isin(calls.bound, ("mte2", "mte3")) & ~kernels.is_matrix & ~kernels.explained
    is_far = calls.bytes / calls.total_ns.clip(1) < _FAR_FROM_THE_LIMIT * kernels.by_rank(
        lambda _, chip: chip.reachable_gbps
    )
    for chosen, remedy in ((waiting & ~is_far, remedies.MOVE_LESS), (waiting & is_far, remedies.SLOW_COPIES)):
        if chosen.any() and calls.total_ns[chosen].sum() >= _NOTABLE_SHARE * calls.total_ns.sum():
            text = f"Kernels that wait for memory take {kernels.time_of(chosen)}: {kernels.names_of(chosen)}."
            if not np.isnan(gbps := calls.bytes[chosen].sum() / calls.total_ns[chosen].sum()):
                text += f" They move {rate(gbps)}."
            code = "memory_bound" if remedy is remedies.MOVE_LESS else "slow_access"
            yield Finding(
                code, text, case.remedy(remedy), evidence={"operators": kernels.table(chosen)}, section="roofline"
            )


@rule()
def unseen_kernels(case: Case) -> Iterable[Finding]:
    """Says what the rules on kernels had to do without."""
    if (kernels := Kernels.of(case)) and not kernels.explained.all():
        calls, is_ascend = kernels.calls, case.platform == "ascend"
        own_ns = calls.total_ns * (calls.kind != "random")  # a generator has no inputs, and so no shapes
        if own_ns[calls.shapes.astype(bool)].sum() < own_ns.sum() / 2:
            how = "operators at profiling level 1" if is_ascend else "with record_shapes=True and without graph replay"
            case.cannot_see(f"Most kernels have no shapes on record, which limits the advice on them. Capture {how}.")
        if is_ascend and not calls.bound.astype(bool).any():
            case.cannot_see("To see what bounds each kernel, collect the PipeUtilization counters (--aic-metrics).")
    return ()


@rule()
def dynamic_shapes(case: Case) -> Iterator[Finding]:
    if not (kernels := Kernels.of(case)) or len(case.replay.step_ids) < 3:
        return
    calls = kernels.calls
    shapes = group_by(calls.rank, encode(calls.name), encode(calls.shapes))
    names = group_by(calls.rank, encode(calls.name))
    # An operator that runs in one step only, as an optimizer does after several micro-batches, is another matter.
    is_new = (shapes.min(calls.step) == shapes.max(calls.step))[shapes.of_row]
    chosen = is_new & (names.min(calls.step) < names.max(calls.step))[names.of_row]
    if len(np.unique(calls.step[chosen])) >= 3 and chosen.mean() >= 2 * _NOTABLE_SHARE:
        yield Finding(
            "dynamic_shapes",
            f"{percent(chosen.mean())} of the calls have shapes that come in no other step. The host must choose a "
            "kernel for each anew, and the step cannot be replayed as one graph.",
            case.remedy(remedies.FEW_SHAPES),
            evidence={"operators": kernels.table(chosen)},
            section="roofline",
        )
