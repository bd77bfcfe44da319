"""Losses that leave no launch call behind, as when rows of a CSV file are cut off or filtered out."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, group_by, match, order_by, pick, run_starts
from msprof_py.store.schema import analysed, reported
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.units import duration

_LEAST_SHARE = 0.95


def less_than_reported(steps: Frame, view: ViewModel, out: Writer) -> Ints:
    """1 for each step that is less busy than the vendor's `step_trace_time.csv` says."""
    totals, ours = view.columns(reported.reported_steps), view.columns(analysed.step_breakdown)
    keys = [steps.device_id, steps.index_id]
    said, found = (
        pick(rows.compute_ns + rows.exposed_communication_ns, match([rows.device_id, rows.index_id], keys))
        for rows in (totals, ours)
    )
    is_short = (found != NULL) & (found < _LEAST_SHARE * said)
    message = (
        f"These steps hold {duration(int(found[is_short].sum()))} of compute and communication, and this file says "
        f"{duration(int(said[is_short].sum()))}. So tasks are missing, and the device looks idler than it was."
    )
    out.warn("less_than_reported", "step_trace_time.csv", np.count_nonzero(is_short), message)
    return np.where(is_short, 1, 0)


def after_missing_steps(steps: Frame, out: Writer) -> Ints:
    """1 for each step that follows a gap in the steps' numbers, so that its period holds the missing steps too."""
    order = order_by(steps.device_id, steps.model_id, steps.index_id)
    ordered, is_after = steps.take(order), np.zeros(steps.length, np.int64)
    is_first = run_starts(ordered.device_id, ordered.model_id)
    jump, series = np.diff(ordered.index_id, prepend=0), group_by(np.cumsum(is_first))
    # A program may well number its steps 10, 20, 30.
    usual = np.where(series.sizes() > 2, series.min(np.where(is_first, jump.max(initial=0), jump)), 1)[series.of_row]
    is_after[order] = ~is_first & (jump > usual) & (ordered.host_start_ns == NULL)
    message = "The steps before these are missing, so their time counts as idle time of these."
    out.warn("missing_steps", "steps", is_after.sum(), message)
    return is_after
