"""The latest job of each series in Prometheus's text format."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msprof_py.history.verdicts import Series, SlowHost
from msprof_py.store.files import replacing
from msprof_py.vocabulary.errors import UsageError

_GAUGES: dict[str, tuple[str, Callable[[Series], float | None], float]] = {
    "step_seconds": ("The median step of the latest job.", lambda one: one.jobs[-1].step_ns, 1e9),
    "compute_seconds": ("Compute within that step.", lambda one: one.jobs[-1].compute_ns, 1e9),
    "exposed_communication_seconds": (
        "Communication with no compute, within that step.",
        lambda one: one.jobs[-1].exposed_communication_ns,
        1e9,
    ),
    "idle_seconds": ("Time with neither, within that step.", lambda one: one.jobs[-1].free_ns, 1e9),
    "mfu_ratio": ("Model FLOPs utilisation of the latest job.", lambda one: one.jobs[-1].mfu, 1),
    "memory_peak_bytes": ("The memory peak of the latest job.", lambda one: one.jobs[-1].memory_peak_bytes, 1),
    "job_start_timestamp_seconds": ("When the latest job began.", lambda one: one.jobs[-1].start_ns, 1e9),
    "baseline_step_seconds": ("The step that the latest job is held against.", lambda one: one.baseline_ns, 1e9),
    "noise_seconds": ("How far a job may lie from the baseline by chance.", lambda one: one.noise_ns, 1e9),
    "slowdown_ratio": ("The growth of the step over the baseline.", lambda one: one.slowdown_percent, 100),
    "regression": ("1 if the latest job fails the gate.", lambda one: one.regression, 1),
    "jobs": ("The number of jobs in the series.", lambda one: len(one.jobs), 1),
}
"""Each gauge's help text, its value, and what to divide that by."""


def write_metrics(path: Path, series: Sequence[Series], hosts: Sequence[SlowHost], not_judged: int) -> None:
    if path.suffix != ".prom":
        raise UsageError(f"{path}: a node exporter reads only files whose names end in .prom.")
    try:
        from prometheus_client import CollectorRegistry, Gauge, generate_latest
    except ImportError as error:
        raise UsageError(
            "--prometheus needs its client library. In a clone, run: pip install '.[prometheus]'"
        ) from error
    registry = CollectorRegistry()
    for name, (meaning, read, scale) in _GAUGES.items():
        gauge = Gauge(f"msprof_{name}", meaning, ["series"], registry=registry)
        for one in series:
            if (value := read(one)) is not None:
                gauge.labels(one.name).set(value / scale)
    gauge = Gauge("msprof_straggler_jobs", "In how many jobs the host was a straggler.", ["host"], registry=registry)
    for host in hosts:
        gauge.labels(host.hostname).set(host.jobs)
    Gauge("msprof_runs_not_judged", "The newest runs that have no record.", registry=registry).set(not_judged)
    with replacing(path) as draft:
        draft.write_bytes(generate_latest(registry))
