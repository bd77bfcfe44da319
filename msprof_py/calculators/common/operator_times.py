import numpy as np

from msprof_py.arrays import Frame, Ints, encode, find, group_by, pick, run_starts
from msprof_py.calculators.common.totals import add_up_times, single_times
from msprof_py.calculators.common.work import WORK_TABLES, step_of, work_in_windows
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_KEYS = ("device_id", "step_id", "operator_id")


class OperatorTimes(Calculator):
    """Finds each task's step, and adds up tasks by step and operator, so that summaries need not read the tasks."""

    reads = (*WORK_TABLES, analysed.steps)
    writes = (analysed.task_steps, analysed.operator_times, analysed.name_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        all_steps, ranges, parts = view.columns(analysed.steps), [], []
        for work in work_in_windows(view):
            if work.device_id == common.HOST_DEVICE:
                continue
            steps = all_steps.take(all_steps.device_id == work.device_id)
            step = step_of(steps, work.tasks)
            ranges.append(_ranges(work.device_id, work.tasks.id, step, steps))
            tasks = Frame(single_times(work.tasks.end_ns - work.tasks.start_ns), operator_id=work.tasks.operator_id)
            tasks.update(device_id=np.full(len(step), work.device_id), step_id=pick(steps.id, step))
            parts.append(add_up_times(tasks.take(~work.is_of("envelope")), *_KEYS))
        if not parts:
            return
        joined = Frame.concatenate(ranges)
        out.write(analysed.task_steps, **joined.take(np.argsort(joined.id)))
        times, namesakes = add_up_times(Frame.concatenate(parts), *_KEYS), _namesakes(view)
        out.write(analysed.operator_times, **times)
        times["operator_id"] = namesakes.first_id[find(namesakes.id, times.operator_id)]
        out.write(analysed.name_times, **add_up_times(times, *_KEYS))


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
