"""Memory and counters."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, pair_edges, pick
from msprof_py.parsers.chrome.dialect import Allocation, Counter, MemorySample
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.parsers.chrome.spans import enclosing, outermost
from msprof_py.store.schema import resources
from msprof_py.store.writer import Writer


class Resources:
    """Writes samples block by block. Allocations wait for their frees."""

    def __init__(self, meanings: Meanings, out: Writer) -> None:
        self._meanings, self._out = meanings, out
        self._is_allocation, self._is_sample, self._is_counter = map(meanings.mask, (Allocation, MemorySample, Counter))
        self._device_id = meanings.field("device_id")
        self._counter_id = meanings.column(Counter, lambda counter: out.intern(resources.counter_kinds, **counter.kind))
        self._changes: list[Frame] = []

    def write(self, events: Frame) -> None:
        changes = events.take(self._is_allocation[events.form])
        self._changes.append(changes.only("form", "start_ns", "address", "change").take(changes.address != NULL))
        for kind in ("allocated", "reserved"):
            known = changes.take(changes[kind] != NULL)
            self._out.write(resources.memory, **self._place(known), kind=kind, bytes=known[kind])

        has_value = ~np.isnan(events.value)
        samples, counters = (events.take(mask[events.form] & has_value) for mask in (self._is_sample, self._is_counter))
        roles = [self._meanings.roles[form] for form in samples.form.tolist()]
        size = np.clip(samples.value * [role.unit_bytes for role in roles], 0, 2**62).astype(np.int64)
        self._out.write(resources.memory, **self._place(samples), kind=[role.kind for role in roles], bytes=size)
        kind_id = self._counter_id[counters.form]
        self._out.write(resources.counter_samples, **self._place(counters), kind_id=kind_id, value=counters.value)
        valueless = (self._is_sample | self._is_counter)[events.form] & ~has_value
        message = "These counter events hold no number, and were left out."
        self._out.inform("counter_without_value", "counters", np.count_nonzero(valueless), message)

    def _place(self, events: Frame) -> dict[str, Array]:
        return {"device_id": self._device_id[events.form], "time_ns": events.start_ns}

    def finish(self, operators: Frame) -> None:
        changes = Frame.concatenate(self._changes)
        changes = changes.take(np.argsort(changes.start_ns, kind="stable"))
        changes.update(device_id=self._device_id[changes.form], end_ns=np.full(changes.length, NULL))
        taken, freed = pair_edges([changes.device_id, changes.address], changes.start_ns, changes.change < 0)
        changes.end_ns[taken] = changes.start_ns[freed]
        blocks = changes.take(changes.change > 0)
        # The innermost operator around an allocation is nearly always `aten::empty`, which tells nobody anything.
        owners = outermost(operators if blocks.length else operators.take(slice(0)))
        owner = pick(owners.form, enclosing(owners, self._meanings.thread_id[blocks.form], blocks.start_ns))
        names = np.array([form.name for form in self._meanings.forms] if blocks.length else [], object)
        lifetimes = blocks.only("device_id", "start_ns", "end_ns")
        self._out.write(resources.allocations, **lifetimes, bytes=blocks.change, owner=pick(names, owner, None))
