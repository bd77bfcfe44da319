"""The FLOPs and bytes of each described kernel. It needs no steps or labels, so it runs beside the stages for those."""

from msprof_py.calculators.efficiency import ascend_operators
from msprof_py.calculators.efficiency.formulas import costs_of
from msprof_py.stages import PASSING, Calculator
from msprof_py.store.declare import given_id, integer, real, text
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

operator_costs = PASSING.table(
    "operator_costs",
    "The cost of one call of each compute operator.",
    given_id("Row of `operators`."),
    text("kind", "As in `work_classes`.", null=True),
    text("data_type", "Likewise.", null=True),
    *(real(name, "As in `formulas.Cost`.", null=True) for name in ("flops", "bytes", "query_bytes", "key_bytes")),
    integer("certainty", "Likewise."),
    integer("has_shapes", "1 if its inputs are on record."),
    ids="given",
)


class OperatorCosts(Calculator):
    effort = 3
    reads = (common.operators,)
    writes = (operator_costs,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        is_compute = view.column(common.operators, "category") == "compute"
        operators = view.columns(common.operators, "id", *ascend_operators.COLUMNS, mask=is_compute)
        costs = costs_of(ascend_operators.calls_of(operators), operators.length)
        out.write(operator_costs, id=operators.id, has_shapes=operators.input_shapes.astype(bool), **costs)
