"""The codes of the calculators that run on every source."""

from msprof_py.diagnostics import Code

_RDMA = "The times of the ops are sound. Read the bytes in `links` as a lower bound."

CODES = {
    "no_communication": Code("The capture holds no communication.", "That is normal for a job on one device."),
    "empty_step": Code("A step launched nothing on a device, so that device has no such step.", "Nothing needs doing."),
    "steps_overlap": Code(
        "The windows of some steps overlap on the device, as when the next step's input is copied ahead.",
        "Use `period_ns` and `period_breakdown`, which count each moment once.",
    ),
    "op_outside_steps": Code(
        "Communication ops ran outside every step, so only the figures of the whole run include them.",
        "Nothing needs doing, unless the step marks were meant to cover them.",
    ),
    "deep_nesting": Code(
        "Host calls nest so deep that the outermost ones were not credited with all their device time.",
        "Use `self_ns`, or capture without Python stacks.",
    ),
    "overlapping_rdma_run": Code("RDMA sends overlap so that their bytes cannot be given to a transfer.", _RDMA),
    "unclosed_rdma_run": Code("RDMA sends have no acknowledgement in the capture, so their time is unknown.", _RDMA),
}
