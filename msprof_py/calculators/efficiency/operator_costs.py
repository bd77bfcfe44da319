"""The FLOPs and bytes of each described kernel. It needs no steps or labels, so it runs beside the stages for those."""

from itertools import chain

import numpy as np

from msprof_py.arrays import NULL, find, pick
from msprof_py.calculators.common.shapes import SHAPE_TABLES, dimensions_in_use, spell_out
from msprof_py.calculators.efficiency import ascend_operators
from msprof_py.calculators.efficiency.formulas import costs_of
from msprof_py.stages import PASSING, Calculator
from msprof_py.store.declare import given_id, integer, real, text
from msprof_py.store.schema import common
from msprof_py.store.schema.shapes import tensor_dimensions, tensor_outlines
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
    reads = (common.operators, *SHAPE_TABLES)
    writes = (operator_costs,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        is_compute = view.column(common.operators, "category") == "compute"
        operators = view.columns(common.operators, "id", "list_id", "name", "op_type", mask=is_compute)
        outlines = view.columns(tensor_outlines)
        lists = view.lookup(tensor_dimensions, operators.list_id, "outline_id", *dimensions_in_use(outlines))
        operators["outline"] = find(outlines.id, lists.outline_id)
        in_words = np.flatnonzero((lists.input_1 == NULL) & (lists.output_1 == NULL))
        operators.outline[in_words] = NULL
        texts = spell_out(
            view.lookup(common.operators, operators.id[in_words], "list_id", *ascend_operators.COLUMNS), view
        )
        calls = chain(
            ascend_operators.calls_by_outline(operators, outlines, lists),
            ((entry, in_words[rows], call) for entry, rows, call in ascend_operators.calls_of(texts)),
        )
        has_shapes = pick(outlines.input_shapes.astype(bool), operators.outline, False)
        has_shapes[in_words] = texts.input_shapes.astype(bool)
        out.write(operator_costs, id=operators.id, has_shapes=has_shapes, **costs_of(calls, operators.length))
