from msprof_py.arrays import NULL, group_by, pick
from msprof_py.calculators.common.work import WORK_TABLES, step_of, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer


class OperatorTimes(Calculator):
    """Adds up tasks by step and operator, so that summaries of any range of steps need not read the tasks."""

    reads = (*WORK_TABLES, analysed.steps)
    writes = (analysed.operator_times,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        all_steps = view.columns(analysed.steps)
        for work in work_by_device(view):
            tasks = work.tasks.take(~work.is_of("envelope") & (work.tasks.operator_id != NULL))
            steps = all_steps.take(all_steps.device_id == work.device_id)
            step_id = pick(steps.id, step_of(steps, tasks))
            groups, duration = group_by(step_id, tasks.operator_id), tasks.end_ns - tasks.start_ns
            out.write(
                analysed.operator_times,
                device_id=work.device_id,
                step_id=step_id[groups.first],
                operator_id=tasks.operator_id[groups.first],
                count=groups.sizes(),
                total_ns=groups.sum(duration),
                min_ns=groups.min(duration),
                max_ns=groups.max(duration),
            )
