"""The codes of the checks that run on every source, and of the search for steps."""

from msprof_py.diagnostics import Code

CODES = {
    "launch_without_kernel": Code(
        "The host launched kernels that are not in the capture, so the device looks idler than it was.",
        "Capture fewer steps, so that the profiler's buffers do not fill, and synchronize the device before the "
        "profiler stops. If there is no kernel at all, check that device activity is switched on and that no other "
        "profiler is attached.",
        loses_work=True,
    ),
    "overrunning_task": Code(
        "A task lasts beyond later tasks on its stream, which runs one at a time, so its end is probably wrong.",
        "Leave out the steps in `damaged_steps` with --steps, or capture again.",
        loses_work=True,
    ),
    "less_than_reported": Code(
        "A step holds less work than the vendor's totals beside it say, so the list of tasks is cut or filtered.",
        "Use the file as the profiler wrote it.",
        loses_work=True,
    ),
    "missing_steps": Code(
        "The numbers of the steps have a gap. The step after it is left out of the typical step.",
        "Add the files or rows of the missing steps.",
    ),
    "unclassified_time": Code(
        "Much device time is in tasks of an unknown kind, and counts as free time.",
        "On Ascend, capture at level 1 and start the profiler before the model is loaded or its graphs are captured.",
        loses_work=True,
    ),
    "fused_communication": Code(
        "Kernels that both compute and communicate count as compute, so exposed communication is too low.",
        "Compare these kernels across the ranks: the rank on which they are shortest is the one that the others wait "
        "for. In a PyTorch trace, --communication REGEX counts them as communication.",
    ),
    "steps_found": Code(
        "The capture marks no steps, so they were found from the repetition of its kernels.",
        "If their number is wrong, name a host span with --step-span, or parse with --no-find-steps.",
    ),
    "steps_not_found": Code(
        "--find-steps or --step-span found no steps, so the capture's own marks or its whole run stand for them.",
        "Give --step-span the name of a host span that runs once in each step, or capture more steps.",
    ),
    "steps_already_marked": Code(
        "--find-steps was not needed, since the capture marks its steps.", "Use --step-span to replace the marks."
    ),
}
