"""PMU metrics that the Ascend tools worked out, for sources that no longer hold the counters."""

import re
from collections.abc import Mapping

import numpy as np

from msprof_py.arrays import Array, Frame, group_by
from msprof_py.store.schema import hardware, reported
from msprof_py.store.writer import Writer

METRIC_TABLES = (reported.reported_metric_names, reported.reported_metrics, hardware.operator_metrics)
LARGEST_METRIC = 2.0**64
_IS_MEAN = re.compile("ratio|_rate|_bw|utilization|memory_bound")


def write_metrics(tasks: Frame, metrics: Mapping[str, Array], source: str, out: Writer) -> None:
    """`tasks` has id, device_id and operator_id. Each metric has a value for each task, or NaN."""
    metrics = {name: _where_core_ran(name, metrics) for name in metrics}
    metrics = {name: values for name, values in metrics.items() if not np.isnan(values).all()}
    if not metrics:
        return
    kept = list(metrics)[: len(reported.METRIC_COLUMNS)]
    message = f"A task can keep {len(kept)} PMU metrics. These further ones are in operator_metrics alone."
    out.inform("too_many_metrics", source, len(metrics) - len(kept), message)
    out.write(reported.reported_metric_names, position=np.arange(len(kept)), metric=kept)
    measured = np.flatnonzero(np.any([~np.isnan(metrics[name]) for name in kept], axis=0))
    measured = measured[np.argsort(tasks.id[measured], kind="stable")]
    columns = {column: metrics[name][measured] for column, name in zip(reported.METRIC_COLUMNS, kept, strict=False)}
    out.write(reported.reported_metrics, id=tasks.id[measured], **columns)
    _write_operator_metrics(tasks, metrics, out)


def _cycles(metric: str, metrics: Mapping[str, Array]) -> Array | None:
    """Those of the kind of core that the metric describes."""
    names = ["aiv_total_cycles"] if metric.startswith("aiv") else ["aic_total_cycles", "total_cycles"]
    return next((metrics[name] for name in names if name in metrics), None)


def _where_core_ran(metric: str, metrics: Mapping[str, Array]) -> Array:
    """The tools print zeros for the kind of core that a kernel did not use. A raw dump has no record for it."""
    cycles = _cycles(metric, metrics)
    return metrics[metric] if cycles is None else np.where(cycles == 0, np.nan, metrics[metric])


def _write_operator_metrics(tasks: Frame, metrics: Mapping[str, Array], out: Writer) -> None:
    """Sums for counts and times, and means by cycle for ratios."""
    operators = group_by(tasks.device_id, tasks.operator_id)
    for name, values in metrics.items():
        is_known, cycles = ~np.isnan(values), _cycles(name, metrics)
        is_mean = bool(_IS_MEAN.search(name))
        weight = is_known * (np.fmax(cycles, 1) if is_mean and cycles is not None else 1.0)
        total, weights = operators.sum(np.nan_to_num(values) * weight), operators.sum(weight)
        has_value = weights > 0
        out.write(
            hardware.operator_metrics,
            **tasks.only("device_id", "operator_id").take(operators.first[has_value]),
            metric=name,
            value=total[has_value] / (weights[has_value] if is_mean else 1),
        )
