"""PMU metrics that the Ascend tools worked out, for sources that no longer hold the counters."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from msprof_py.arrays import Array, Frame, group_by
from msprof_py.store.schema import hardware, reported
from msprof_py.store.writer import Writer

METRIC_TABLES = (reported.reported_metric_names, reported.reported_metrics, hardware.operator_metrics)
LARGEST_METRIC = 2.0**64
_IS_MEAN = re.compile("ratio|_rate|_bw|utilization|memory_bound")


def write_metrics(tasks: Frame, metrics: Mapping[str, Array], source: str, out: Writer) -> None:
    """`tasks` has id, device_id and operator_id. Each metric has a value for each task, or NaN."""
    metrics = {name: values for name, values in _where_cores_ran(metrics) if not np.isnan(values).all()}
    if not metrics:
        return
    kept = list(metrics)[: len(reported.METRIC_COLUMNS)]
    message = f"A task can keep {len(kept)} PMU metrics. These further ones are in operator_metrics alone."
    out.inform("too_many_metrics", source, len(metrics) - len(kept), message)
    out.write(reported.reported_metric_names, position=np.arange(len(kept)), metric=kept)
    measured = np.flatnonzero(np.any([~np.isnan(metrics[name]) for name in kept], axis=0))
    measured = measured[np.argsort(tasks.id[measured], kind="stable")]
    columns = {
        column: metrics[name].take(measured) for column, name in zip(reported.METRIC_COLUMNS, kept, strict=False)
    }
    out.write(reported.reported_metrics, id=tasks.id[measured], **columns)
    _write_operator_metrics(tasks, metrics, out)


def _by_core(metrics: Mapping[str, Array]) -> dict[bool, Array | None]:
    """The cycles of the vector cores, under True, and those of the others."""
    return {True: metrics.get("aiv_total_cycles"), False: metrics.get("aic_total_cycles", metrics.get("total_cycles"))}


def _where_cores_ran(metrics: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """The tools print zeros for the kind of core that a kernel did not use. A raw dump has no record for it."""
    factors = {side: 1.0 if own is None else np.where(own == 0, np.nan, 1) for side, own in _by_core(metrics).items()}
    return ((name, values * factors[name.startswith("aiv")]) for name, values in metrics.items())


def _write_operator_metrics(tasks: Frame, metrics: Mapping[str, Array], out: Writer) -> None:
    """Sums for counts and times, and means by cycle for ratios."""
    operators = group_by(tasks.device_id, tasks.operator_id)
    cycles = {side: 1.0 if own is None else np.fmax(own, 1) for side, own in _by_core(metrics).items()}
    for name, values in metrics.items():
        is_mean, is_known = bool(_IS_MEAN.search(name)), ~np.isnan(values)
        weight = is_known * (cycles[name.startswith("aiv")] if is_mean else 1.0)
        total, weights = operators.sum(np.where(is_known, values, 0) * weight), operators.sum(weight)
        has_value = weights > 0
        out.write(
            hardware.operator_metrics,
            **tasks.only("device_id", "operator_id").take(operators.first[has_value]),
            metric=name,
            value=total[has_value] / (weights[has_value] if is_mean else 1),
        )
