import numpy as np

from msprof_py.arrays import NULL, Array, Frame
from msprof_py.calculators.memory import moments, state
from msprof_py.calculators.memory.moments import Moments, read_moments
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, memory, resources
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.model_parts import Hold, Labels, Pass
from msprof_py.vocabulary.selection import FOREVER


class MemoryLabels(Calculator):
    reads = (resources.allocations, *moments.TABLES, *state.TABLES)
    writes = (memory.allocation_labels, memory.model_state)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        devices = set(view.mapped(resources.allocations, "device_id", np.unique).tolist())
        # Beside a device, the host's own memory is of no interest.
        clocks = {each: read_moments(view, each) for each in sorted(devices - {common.HOST_DEVICE} or devices)}
        steps, first_id = view.columns(analysed.steps, "device_id", "host_end_ns"), 1
        gradients = dict.fromkeys(clocks, np.zeros(0))
        for blocks in view.blocks(resources.allocations, "device_id", "start_ns", "end_ns", "bytes", "kind"):
            blocks["id"], first_id = first_id + np.arange(blocks.length), first_id + blocks.length
            blocks = blocks.take(np.isin(blocks.device_id, list(clocks)) & ~blocks.pop("kind").astype(bool))
            label, holds = np.zeros((2, blocks.length), np.int64)
            for device_id, clock in clocks.items():
                own = blocks.device_id == device_id
                label[own] = clock.label_at(blocks.start_ns[own])
                step_ends = np.sort(steps.host_end_ns[(steps.device_id == device_id) & (steps.host_end_ns != NULL)])
                holds[own] = _holds(blocks.take(own), label[own], clock, step_ends)
                found = blocks.take(own & (holds == Hold.GRADIENTS))
                updates = np.unique(clock.next_start(Pass.OPTIMIZER, found.start_ns), return_inverse=True)[1]
                gradients[device_id] = np.append(gradients[device_id], np.bincount(updates, found.bytes))
            out.write(memory.allocation_labels, id=blocks.id, label_id=label, holds=holds)
        for device_id, sizes in gradients.items():
            if held := state.model_state(view, device_id, int(sizes.max(initial=0))):
                out.write(memory.model_state, device_id=device_id, **held._asdict())


def _holds(blocks: Frame, label: Array, clock: Moments, step_ends: Array) -> Array:
    """By the pass that allocates a block, and the pass that it lives to see."""
    made, start = Labels.of(label), blocks.start_ns
    end = np.where(blocks.end_ns == NULL, FOREVER, blocks.end_ns)
    if len(step_ends):
        step = np.searchsorted(step_ends, start)
        step_end, next_end = (np.append(step_ends, [FOREVER] * 2)[step + ahead] for ahead in (0, 1))
    else:
        step_end = clock.next_end(Pass.OPTIMIZER, start)
        next_end = clock.next_end(Pass.OPTIMIZER, np.minimum(step_end, FOREVER - 1) + 1)
    backward, update = clock.next_start(Pass.BACKWARD, start), clock.next_start(Pass.OPTIMIZER, start)
    if not clock.has(Pass.OPTIMIZER):
        update = np.minimum(step_end, FOREVER - 1)
    is_needed_later = end > backward
    if not clock.has(Pass.BACKWARD):  # such as a KV cache
        is_needed_later = (end == FOREVER) | (abs(Labels.of(clock.label_at(end)).layer - made.layer) > 1)
    cases = {
        Hold.OPTIMIZER: (made.model_pass == Pass.OPTIMIZER)
        & (end > clock.next_end(Pass.OPTIMIZER, start))
        & (end >= next_end),
        Hold.KEPT: (end > next_end) | ((made.model_pass == Pass.OTHER) & (end == FOREVER)),
        Hold.ACTIVATIONS: np.isin(made.model_pass, (Pass.FORWARD, Pass.RECOMPUTE)) & is_needed_later,
        Hold.GRADIENTS: (made.model_pass == Pass.BACKWARD) & (end > update),
    }
    return np.select(list(cases.values()), list(cases), Hold.TEMPORARY)
