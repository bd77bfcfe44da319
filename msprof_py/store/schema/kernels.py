"""One wide row for each kernel, for the `sqlite3` prompt."""

from msprof_py.store.declare import Field
from msprof_py.store.schema import framework, views  # noqa: F401 - `kernels` is made of their views
from msprof_py.store.schema.common import PROJECT
from msprof_py.store.schema.hardware import COUNTERS, WEIGHTS
from msprof_py.store.schema.layers import LABEL_FIELDS, label_of_task, model_labels
from msprof_py.store.schema.reported import METRIC_COLUMNS

_PIPES = {
    "mac": "the cube unit multiplied",
    "vec": "the vector unit computed",
    "scalar": "the scalar unit worked",
    "mte1": "data moved from L1 into the cube",
    "mte2": "data was loaded from memory",
    "mte3": "data was stored to memory",
    "fixpipe": "the cube's results were stored",
}
_OF_TASKS = ("id", "device_id", "index_id", "stream_id", "name", "op_type", "task_type", "start_ns", "duration_ns")
_TASK_FIELDS = {field.name: field for view in PROJECT.views if view.name == "tasks" for field in view.fields}
_BUSY_CYCLES = " + ".join(f"f.{weight} * r.{counter}" for weight, counter in zip(WEIGHTS, COUNTERS, strict=True))
_REPORTED = " ".join(f"WHEN {position} THEN v.{name}" for position, name in enumerate(METRIC_COLUMNS))


def _of_task(name: str) -> Field:
    return Field(name, f"t.{name}", _TASK_FIELDS[name].doc)


def _of_caller(role: str, column: str) -> str:
    return f"(SELECT k.{column} FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.{role}_span)"


def _of_replayed(column: str) -> str:
    return f"(SELECT k.{column} FROM graph_calls c JOIN span_kinds k ON k.id = c.kind_id WHERE c.id = t.id)"


def _ratio(pipe: str) -> str:
    """`task_metrics` has the same figures, but looking one task up in it reads every record."""
    names = (f"{pipe}_ratio", f"{pipe}_exe_ratio", f"aic_{pipe}_ratio", f"aiv_{pipe}_ratio")
    return (
        f"coalesce((SELECT max(({_BUSY_CYCLES}) / r.cycles) FROM pmu_records r JOIN pmu_formulas f\n"
        f"\t\tUSING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN {names}),\n"
        f"\t\t(SELECT max(CASE n.position {_REPORTED} END)\n"
        f"\t\tFROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN {names}))"
    )


PROJECT.view(
    "kernels",
    "One row for each compute kernel, with its step, shapes, caller, place in the model and how busy each pipe was.",
    *map(_of_task, (*_OF_TASKS, "block_num")),
    Field(
        "input_shapes",
        f"coalesce(t.input_shapes, {_of_replayed('shape')}, {_of_caller('operator', 'shape')})",
        "Its input shapes or, if it has none, those of the framework operator.",
    ),
    *map(_of_task, ("input_data_types", "output_shapes")),
    Field(
        "operator",
        f"coalesce({_of_replayed('name')}, {_of_caller('operator', 'name')})",
        "The framework operator that launched it.",
    ),
    Field("module", _of_caller("module", "name"), "The `nn.Module` that launched it."),
    Field("is_backward", "g.is_backward", "1 if it belongs to the backward pass."),
    *(Field(name, label_of_task(name, "t.id"), model_labels.c[name].comment or "") for name in LABEL_FIELDS),
    *(
        Field(f"{pipe}_ratio", _ratio(pipe), f"Share of the cycles in which {words}, on the busier kind of core.")
        for pipe, words in _PIPES.items()
    ),
    source="tasks t LEFT JOIN span_origins g ON g.id = t.span_id\n"
    "LEFT JOIN (SELECT task, min(id) AS one, max(id) AS other FROM task_pmu GROUP BY task) p ON p.task = t.id\n"
    "WHERE t.category = 'compute'",
    start_here=True,
)
