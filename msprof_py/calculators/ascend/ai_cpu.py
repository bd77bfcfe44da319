import numpy as np

from msprof_py.arrays import pair_edges
from msprof_py.stages import Calculator
from msprof_py.store.schema import hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_AI_CPU = 1
_RECEIVED, _STARTED, _ENDED = 0, 1, 2


class AiCpuFromTs(Calculator):
    """Turns the task scheduler's states into intervals: on the 910A, AI CPU tasks are not in the task log."""

    reads = (hardware.task_states,)
    writes = (hardware.ai_cpu_tasks,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        states = view.columns(hardware.task_states)
        states = states.take((states.task_type == _AI_CPU) & (states.state <= _ENDED))
        ids = states.only("device_id", "stream_id", "task_id")
        # A task that is received again between a start and an end shows that they belong to two runs.
        starts, ends = pair_edges(list(ids.values()), states.time_ns, states.state == _ENDED)
        is_run = states.state[starts] == _STARTED
        starts, ends = starts[is_run], ends[is_run]
        out.write(
            hardware.ai_cpu_tasks, **ids.take(starts), start_ns=states.time_ns[starts], end_ns=states.time_ns[ends]
        )
        lone = np.count_nonzero(states.state != _RECEIVED) - 2 * len(starts)
        out.warn(
            "unpaired_state",
            "task_states",
            lone,
            "These starts or ends of AI CPU tasks have no partner, and were left out.",
        )
