"""Device time whose category may mislead: tasks that are none of the known kinds, and compute that communicates."""

import re
from collections import Counter

import numpy as np

from msprof_py.arrays import Frame, find
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, checks, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.units import duration, listed, shortened
from msprof_py.vocabulary.kernel_names import exchanges_tokens, function_name, hides_communication

_CONTROL = re.compile(
    r"wait|record|notify|event|sync|barrier|profil|model_|stream_|label_|place_?holder|end_?graph|timeout|mainten|mstx",
    re.IGNORECASE,
)
"""Tasks that are known to be no work."""
_DRIVER = "AicpuKernel"
_NOTABLE_SHARE, _FUSED_SHARE = 0.05, 0.01


class Classification(Calculator):
    reads = (analysed.name_times, analysed.run_breakdown, common.operators)
    writes = (checks.fused_communication,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        times = view.columns(analysed.name_times, "device_id", "operator_id", "count", "total_ns")
        operators = view.columns(common.operators, "id", "name", "op_type", "task_type", "category")
        described = operators.take(find(operators.id, times.operator_id))
        # Where an AI CPU kernel of the same name drives the communication, that is an op by itself.
        driven = {name.removesuffix(_DRIVER) for name in described.name.tolist() if name.endswith(_DRIVER)}
        described["name"] = np.where(described.op_type.astype(bool), described.op_type, described.name)
        hides = {name: hides_communication(name) for name in set(described.name[described.category == "compute"])}
        is_fused = (described.category == "compute") & np.array([hides.get(name) for name in described.name], bool)
        exchanges = [exchanges_tokens(name) and name not in driven for name in described.name[is_fused]]
        out.write(checks.fused_communication, **times.take(is_fused), exchanges_tokens=np.array(exchanges, np.int64))
        is_unknown = described.category == "other"
        others = zip(described.name[is_unknown], described.task_type[is_unknown], strict=True)
        is_unknown[is_unknown] = [not _CONTROL.search(f"{name} {task_type}") for name, task_type in others]
        times["name"] = described.name
        for run in view.columns(analysed.run_breakdown).rows():
            own = times.device_id == run.device_id
            _note_fused(times.take(own & is_fused), run.device_id, run.compute_ns, driven, out)
            unknown = times.take(own & is_unknown)
            # Only what ran while nothing else did can have been counted as free time.
            missed_ns = min(int(unknown.total_ns.sum()), run.free_ns - run.memory_ns)
            if missed_ns > _NOTABLE_SHARE * max(run.compute_ns + run.exposed_communication_ns, run.span_ns // 5):
                message = (
                    f"Tasks of an unknown kind take {duration(int(unknown.total_ns.sum()))} on device {run.device_id} "
                    f"and count as free time. The longest: {_longest(unknown)}."
                )
                out.warn("unclassified_time", "tasks", unknown["count"].sum(), message)


def _note_fused(times: Frame, device_id: int, compute_ns: int, driven: set[str], out: Writer) -> None:
    if not times.length:
        return
    total_ns = int(times.total_ns.sum())
    message = (
        f"On device {device_id}, {duration(total_ns)} of {duration(compute_ns)} of compute is in kernels that also "
        f"communicate ({_longest(times)}). That compute includes communication, and waiting for other ranks."
    )
    hidden_ns = times.total_ns[[not any(base in name for base in driven) for name in times.name.tolist()]].sum()
    note = out.warn if hidden_ns > _FUSED_SHARE * compute_ns else out.inform
    note("fused_communication", "tasks", times["count"].sum(), message)


def _longest(times: Frame) -> str:
    totals: Counter[str] = Counter()
    for name, total_ns in zip(times.name.tolist(), times.total_ns.tolist(), strict=True):
        totals[shortened(function_name(name) or name)] += total_ns
    return listed([name for name, _ in totals.most_common(3)])
