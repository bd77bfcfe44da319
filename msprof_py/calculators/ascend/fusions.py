from msprof_py.arrays import pick
from msprof_py.calculators.ascend.calls import CallLevels
from msprof_py.calculators.ascend.launches import model_numbers
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer


class FusionModels(Calculator):
    """A fusion record names no graph, but lies within the call that loads one."""

    reads = (ascend.fusion_records, common.span_records, common.span_kinds)
    writes = (ascend.fusion_models,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        records = view.columns(ascend.fusion_records, "id", "thread_id", "time_ns")
        if records.length:
            models = CallLevels(view).of("model")
            model_id = pick(model_numbers(models, view), models.around(records))
            out.write(ascend.fusion_models, id=records.id, model_id=model_id)
