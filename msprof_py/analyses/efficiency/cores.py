"""The sections on a kernel that `msprof op` measured core by core."""

from collections.abc import Iterator, Sequence

from msprof_py.present.charts import bars
from msprof_py.present.document import Axis, Format, Section, Table, Text, section
from msprof_py.results.cores import KernelCores
from msprof_py.units import duration, listed, percent, rate, shortened

_CHANGES = {
    "pipes": "keeping its busiest pipe at work",
    "balance": "even cores",
    "l2": "no L2 misses",
    "conflicts": "no bank conflicts",
}


def sections(kernels: Sequence[KernelCores]) -> Iterator[Section | None]:
    for number, kernel in enumerate(kernels):
        pipes = dict.fromkeys(pipe for cores in kernel.cores for pipe in cores.pipes)
        columns: dict[str, Format] = {"cores": None, "at work": str, "fastest": duration, "slowest": duration}
        columns |= dict.fromkeys((*pipes, "L2 hits", "conflicts"), percent)
        rows = (
            (
                *(cores.kind, f"{cores.working}/{len(cores.times_ns)}", min(cores.times_ns), max(cores.times_ns)),
                *(*map(cores.pipes.get, pipes), cores.l2_hit_rate, cores.conflict_share),
            )
            for cores in kernel.cores
        )
        paths = (
            (cores.kind, path.replace("_", " "), gbps)
            for cores in kernel.cores
            for path, gbps in cores.bandwidth_gbps.items()
        )
        times = (
            bars(
                f"The time of each {cores.kind} core",
                Axis("Core", labels=list(map(str, range(len(cores.times_ns))))),
                Axis("", "ns"),
                {cores.kind: cores.times_ns},
            )
            for cores in kernel.cores
        )
        busy = {f"{pipe}, {cores.kind} cores": ratio for cores in kernel.cores for pipe, ratio in cores.pipes.items()}
        chart = bars(
            "How busy each pipe is",
            Axis(labels=list(busy)),
            Axis("", "share"),
            {"busy": list(busy.values())},
            horizontal=True,
        )
        yield section(
            f"cores-{number}" if number else "cores",
            shortened(kernel.name),
            Text(_verdict(kernel), strong=True),
            Table.of(columns, rows),
            chart,
            *times,
            Table.of({"cores": None, "memory path": None, "bandwidth": rate}, paths),
        )


def _verdict(kernel: KernelCores) -> str:
    text = f"It takes {duration(kernel.duration_ns)}."
    if kernel.bound:
        text += (
            " No pipe is near its limit."
            if kernel.bound == "none"
            else f" It is {kernel.bound}-bound on its {kernel.bound_cores} cores."
        )
    gains = sorted(kernel.savings_ns.items(), key=lambda gain: -gain[1])
    words = [
        f"{duration(saving_ns)} by {_CHANGES[change]}"
        for change, saving_ns in gains
        if 100 * saving_ns >= kernel.duration_ns
    ]
    return f"{text} It could gain about {listed(words, 4)}." if words else text
