"""Rules on how well kernels use the chip, for the kernels that the rules before them left unexplained."""

from collections.abc import Iterable, Iterator

import numpy as np

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.kernels import LONG_KERNEL_NS, Kernels, faster
from msprof_py.arrays import Array, Frame, Mask, encode, group_by, pick
from msprof_py.calculators.efficiency.counters import BUSY, SATURATED
from msprof_py.results import Rank
from msprof_py.results.efficiency import unblocked_ns
from msprof_py.store.schema.efficiency import SHORT_KERNEL_NS
from msprof_py.units import listed, percent

_IF_CANNS = "If it is one of CANN's, try a newer CANN, another shape or data type, or tune it with AOE."
_ENOUGH_CORES = 0.75
_NO_WORK = 0.01
_SLOW, _OUT_OF_REACH = 2, 1.25
"""A product is slow if it takes twice as long as it could, and is expected to come within a quarter of that."""
_LOW_FREQUENCY = 0.95
_NOTABLE_SHARE = 0.1


def _beside_ai_cpu(calls: Frame) -> Mask:
    """Some runtimes, such as PyPTO, run one kernel on both: the AI CPU hands out the work that the cores do."""
    names = group_by(encode(calls.kernel))
    on_both: Mask = (names.max(calls.core == "ai_cpu") & names.max(np.isin(calls.core, ("cube", "vector"))))[
        names.of_row
    ]
    return on_both


@rule()
def ai_cpu(case: Case) -> Iterator[Finding]:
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
        remedy = "The AI Cores have no kernel for such an operator with these types or shapes. "
        if wide := sorted({"fp64", "int64"} & set(calls.data_type[chosen])):
            remedy += f"Use 32-bit tensors in place of {listed(wide)}. Otherwise write it with other operators"
        else:
            remedy += "Try another data type, or write it with other operators"
        return text, f"{remedy}, such as a mask and a product in place of indexing."

    yield from faster(case, "ai_cpu", chosen, new_ns, describe, always=True)


@rule()
def scalar_bound(case: Case) -> Iterator[Finding]:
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
        remedy = (
            "In your own kernel, replace loops over elements (GetValue, SetValue) with vector instructions, and use "
            f"larger tiles, so that each instruction does more. {_IF_CANNS}"
        )
        if _beside_ai_cpu(calls)[chosen].all():
            text += " An AI CPU kernel of the same name runs beside it, so the cores are probably waiting for its work."
            remedy = "Give each launch more work, or larger tiles, so that less of its time goes on scheduling."
        elif ((calls.kind == "matmul") & (calls.core == "vector"))[chosen].all():
            text += " By its name it is a matrix product, yet it runs on the vector cores and never uses the cube."
            remedy = "Multiply on the cube unit, with Ascend C's Matmul interface, in place of a loop over elements."
        return text, remedy

    explained = kernels.explained.copy()
    yield from faster(case, "scalar_bound", chosen, new_ns, describe)
    kernels.explained = explained | (kernels.explained & ~(calls.blocks > 0))  # too few blocks are another cause


@rule()
def idle_cores(case: Case) -> Iterator[Finding]:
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
        return text, f"In your own kernel, make the number of blocks a multiple of the number of cores. {_IF_CANNS}"

    yield from faster(case, "idle_cores", chosen, new_ns, describe)
    kernels.explained |= calls.bound == "scalar"


@rule()
def low_frequency(case: Case) -> Iterator[Finding]:
    if case.platform != "ascend" or not (kernels := Kernels.of(case)):
        return
    calls, mhz = kernels.calls, np.full(kernels.calls.length, np.nan)
    for rank in kernels.ranks:
        own = calls.rank == rank.rank_id
        mhz[own] = _frequency_at(rank, calls.start_ns[own] + calls.total_ns[own].astype(np.int64) // 2)
    rated = kernels.by_rank(lambda _, limits: limits.core_mhz)
    # The memory has a clock of its own.
    chosen = (mhz < _LOW_FREQUENCY * rated) & ~np.isin(calls.bound, ("mte2", "mte3")) & (calls.core != "ai_cpu")

    def describe(chosen: Mask) -> tuple[str, str]:
        mean = np.average(mhz[chosen], weights=calls.total_ns[chosen])
        text = (
            f"The AI Cores ran at {mean:,.0f} MHz on average, and not at {rated[chosen].max():,.0f} MHz, during "
            f"kernels that take {kernels.time_of(chosen)}."
        )
        return text, "Check the device's temperature and power limit with npu-smi, and the machine's cooling."

    yield from faster(case, "low_frequency", chosen, calls.total_ns * mhz / rated, describe)


def _frequency_at(rank: Rank, times: Array) -> Array:
    rows = rank.query(
        """SELECT time_ns, value FROM counter_samples WHERE device_id = :device AND value > 0 AND kind_id IN
               (SELECT id FROM counter_kinds WHERE component = 'AI Core' AND name = 'freq') ORDER BY time_ns"""
    )
    changes = np.array([row["time_ns"] for row in rows], np.int64)
    return pick(np.array([row["value"] for row in rows], float), np.searchsorted(changes, times, "right") - 1, np.nan)


@rule()
def slow_products(case: Case) -> Iterator[Finding]:
    if not (kernels := Kernels.of(case)):
        return
    calls, reachable_ns = kernels.calls, kernels.reachable_ns
    # A product that could be done in less than this is too small to fill the chip.
    chosen = np.isin(calls.kind, ("matmul", "convolution")) & (reachable_ns >= LONG_KERNEL_NS) & ~kernels.explained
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
        tuner = "AOE" if case.platform == "ascend" else "PYTORCH_TUNABLEOP_ENABLED=1"
        if case.platform != "ascend" and (calls.kind[chosen] == "convolution").mean() > 0.5:
            tuner = "torch.backends.cudnn.benchmark = True"
        return (
            text,
            f"Let {tuner} choose other kernels for them, or try them transposed or split along the longest side.",
        )

    yield from faster(case, "slow_products", chosen, new_ns, describe)


@rule()
def idle_pipes(case: Case) -> Iterator[Finding]:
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
        return text, f"In your own kernel, overlap them with double buffering, and use larger tiles. {_IF_CANNS}"

    yield from faster(case, "idle_pipes", chosen, new_ns, describe)


@rule()
def memory_bound(case: Case) -> Iterator[Finding]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = np.isin(calls.bound, ("mte2", "mte3")) & ~kernels.is_matrix & ~kernels.explained
    if chosen.any() and calls.total_ns[chosen].sum() >= _NOTABLE_SHARE * calls.total_ns.sum():
        yield Finding(
            "memory_bound",
            f"Kernels that wait for memory take {kernels.time_of(chosen)}: {kernels.names_of(chosen)}.",
            "Only moving less data makes them faster: use narrower data types, or fuse them with their neighbours.",
            evidence={"operators": kernels.table(chosen)},
            section="roofline",
        )


@rule()
def unseen_kernels(case: Case) -> Iterable[Finding]:
    """Says what the rules on kernels had to do without."""
    if kernels := Kernels.of(case):
        calls, is_ascend = kernels.calls, case.platform == "ascend"
        if calls.total_ns[calls.shapes.astype(bool)].sum() < calls.total_ns.sum() / 2:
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
        remedy = "If the host is the limit, pad the inputs to a few fixed sizes."
        if case.platform == "ascend":
            remedy += " Keep torch.npu.set_compile_mode(jit_compile=False), so that no new shape is compiled."
        yield Finding(
            "dynamic_shapes",
            f"{percent(chosen.mean())} of the calls have shapes that come in no other step. The host must choose a "
            "kernel for each anew, and the step cannot be replayed as one graph.",
            remedy,
            evidence={"operators": kernels.table(chosen)},
            section="roofline",
        )
