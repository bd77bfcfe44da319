"""When memory is worth a finding among those on time: a leak always, and the rest where the device is nearly full."""

from collections.abc import Iterator

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.memory import fullest_device, memory_findings
from msprof_py.advisor.remedies import memory as remedies
from msprof_py.units import percent, size

_NEARLY_FULL = 0.9


@rule(brief=True, needs_steps=False)
def memory(case: Case) -> Iterator[Finding]:
    if not (device := case.once(fullest_device)):
        return
    used = (device.reserved_bytes or device.peak.bytes) + device.outside_bytes
    is_full = device.capacity is not None and used >= _NEARLY_FULL * device.capacity
    if is_full and not device.failures:
        text = (
            f"Memory on {device.peak.where} peaks at {size(used)}, {percent(used, device.capacity or 0)} of "
            "what it has."
        )
        text += f" Tensors take {size(device.peak.bytes)} of that." if used > device.peak.bytes else ""
        yield Finding("memory_peak", text, case.remedy(remedies.NEED_LESS), section="memory")
    # A snapshot has no step, and is taken for the sake of its memory alone.
    if (wants_all := is_full or device.failures or not case.step_ns) or device.leak:
        yield from (each for each in memory_findings(case, device) if wants_all or each.code == "memory_leak")
