"""The whole of a step's critical path in the program's own terms, before any fault is looked for."""

from collections import Counter

import msgspec
import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.arrays import NULL, pick
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, PASS_NAMES
from msprof_py.vocabulary.rows import Rows

_KINDS = {
    "transfer": "communication",
    "wait": "waiting for other ranks",
    "copy": "copies",
    "host": "the host",
    "other": "other tasks",
    "margin": "start-up and tear-down",
    "unexplained": "idle for no recorded reason",
}


class Share(msgspec.Struct):
    name: str
    """A block of the model, a pass, `kernels`, or another kind of time such as `the host`."""
    ns: int


def account(case: Case) -> Rows[Share]:
    """Largest first. It adds up to the typical step."""
    if not case.step_ns or not case.can_replay:
        return Rows()
    path, tasks = case.replay.critical_path(), case.replay.tasks
    task = np.where(path.kind == "compute", path.task, NULL)
    totals = Counter[str]()
    for kind, model_pass, block, ns in zip(
        path.kind,
        pick(tasks.model_pass, task, 0).tolist(),
        pick(tasks.block, task, 0).tolist(),
        path.ns.tolist(),
        strict=True,
    ):
        in_model = BLOCK_NAMES[block] if block else f"{PASS_NAMES[model_pass]} kernels" if model_pass else "kernels"
        totals[_KINDS.get(kind, in_model)] += ns
    return Rows(Share(*part) for part in totals.most_common())
