"""The tensors of a raw dump's operators. With dynamic shapes every launch has its own, so they are kept as numbers."""

from sqlalchemy import MetaData

from msprof_py.store.declare import Field, fields_of, integer, text
from msprof_py.store.schema.common import PROJECT, operators

DIMENSIONS = {
    side: [f"{side}_{number}" for number in range(1, most + 1)] for side, most in (("input", 20), ("output", 12))
}
"""The columns that hold each side's dimensions. A list that has more is spelled out in its outline."""
TENSOR_COLUMNS = tuple(f"{side}_{what}" for side in DIMENSIONS for what in ("shapes", "data_types", "formats"))
EMPTY_LIST = 0
"""The id of the list that has no tensors."""
_PATTERN = "The shapes, with `%d` for each dimension that is in `tensor_dimensions`."

tensor_outlines = PROJECT.table(
    "tensor_outlines",
    "What is left of operators' inputs and outputs without their dimensions.",
    *(text(n, _PATTERN if "shapes" in n else operators.c[n].comment or "", null=True) for n in TENSOR_COLUMNS),
    ids="content",
)
tensor_dimensions = PROJECT.table(
    "tensor_dimensions",
    "The dimensions of operators' inputs and outputs, tensor after tensor. `tensor_lists` shows them as shapes.",
    integer("outline_id", "Row of `tensor_outlines`."),
    *(integer(name, "A dimension.", null=True) for names in DIMENSIONS.values() for name in names),
    ids="content",
)


def _listed(name: str) -> Field:
    """SQLite's printf gives NULL for the empty pattern of a lone scalar."""
    side, _, what = name.partition("_")
    spelled = f"coalesce(printf(p.{name}, {', '.join(DIMENSIONS[side])}), p.{name})"
    return Field(name, spelled if what == "shapes" else f"p.{name}", operators.c[name].comment or "")


def _of_operator(field: Field) -> Field:
    """A subquery, where a join would cost every query, and could not be folded into a LEFT JOIN on this view."""
    listed = f"(SELECT l.{field.name} FROM tensor_lists l WHERE l.id = o.list_id)"
    spelled = f"CASE WHEN o.list_id IS NULL THEN {field.expression} ELSE {listed} END"
    return field._replace(expression=spelled) if field.name in TENSOR_COLUMNS else field


PROJECT.view(
    "tensor_lists",
    "Inputs and outputs of operators, each list once.",
    *fields_of(tensor_dimensions, "d", "id"),
    *map(_listed, TENSOR_COLUMNS),
    source="tensor_dimensions d JOIN tensor_outlines p ON p.id = d.outline_id",
)
spelled_operators = operators.to_metadata(MetaData(), name="operators")
"""The view below, for a view model to read from a database."""
PROJECT.view(
    spelled_operators.name,
    "What device tasks have in common, each description once.",
    *map(_of_operator, fields_of(spelled_operators, "o", *spelled_operators.c.keys())),
    source="operator_records o",
)
