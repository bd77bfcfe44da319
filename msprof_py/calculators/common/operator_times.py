import numpy as np

from msprof_py.arrays import Frame, Ints, encode, find, group_by, pick, run_starts
from msprof_py.calculators.common.work import WORK_TABLES, step_of, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer


class OperatorTimes(Calculator):
    """Finds each task's step, and adds up tasks by step and operator, so that summaries need not read the tasks."""

    reads = (*WORK_TABLES, analysed.steps)
    writes = (analysed.task_steps, analysed.operator_times, analysed.name_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        all_steps, namesakes = view.columns(analysed.steps), _namesakes(view)
        ranges = []
        for work in work_by_device(view):
            if work.device_id == common.HOST_DEVICE:
                continue
            steps = all_steps.take(all_steps.device_id == work.device_id)
            step = step_of(steps, work.tasks)
            ranges.append(_ranges(work.device_id, work.tasks.id, step, steps))
            duration = work.tasks.end_ns - work.tasks.start_ns
            tasks = Frame(step_id=pick(steps.id, step), operator_id=work.tasks.operator_id)
            tasks.update(count=np.ones_like(duration), total_ns=duration, min_ns=duration, max_ns=duration)
            times = _added_up(tasks.take(~work.is_of("envelope")))
            out.write(analysed.operator_times, device_id=work.device_id, **times)
            times["operator_id"] = namesakes.first_id[find(namesakes.id, times.operator_id)]
            out.write(analysed.name_times, device_id=work.device_id, **_added_up(times))
        if ranges:
            joined = Frame.concatenate(ranges)
            out.write(analysed.task_steps, **joined.take(np.argsort(joined.id)))


def _namesakes(view: ViewModel) -> Frame:
    """For each operator, the first one that differs from it only in details such as shapes."""
    operators = view.columns(common.operators, "id", "is_operator", "name", "op_type", "task_type", "category")
    ids = operators.pop("id")
    groups = group_by(operators.pop("is_operator"), *map(encode, operators.values()))
    return Frame(id=ids, first_id=ids[groups.first][groups.of_row])


def _ranges(device_id: int, ids: Ints, step: Ints, steps: Frame) -> Frame:
    """A range ends where the step changes, and where the next id is another device's."""
    starts = run_starts(step, ids - np.arange(len(ids)))
    step = step[starts]
    return Frame(
        id=ids[np.roll(starts, -1)],
        first_id=ids[starts],
        device_id=np.full(len(step), device_id),
        step_id=pick(steps.id, step),
        index_id=pick(steps.index_id, step),
    )


def _added_up(times: Frame) -> Frame:
    groups = group_by(times.step_id, times.operator_id)
    return Frame(
        times.only("step_id", "operator_id").take(groups.first),
        count=groups.sum(times["count"]),
        total_ns=groups.sum(times.total_ns),
        min_ns=groups.min(times.min_ns),
        max_ns=groups.max(times.max_ns),
    )
