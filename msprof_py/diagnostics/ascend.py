"""The codes of the Ascend dump's parsers and calculators."""

from msprof_py.diagnostics import Code

_COPY_AGAIN = "Copy the dump again from the machine that wrote it, after the job has ended."
_CAPTURE_AGAIN = "If the count is large, copy the dump again, or capture fewer steps so that no buffer overflows."
_AT_THE_EDGES = "A few are normal at the start and end of a capture. " + _CAPTURE_AGAIN
_NOTHING = "Nothing needs doing."

CODES = {
    # Files
    "aged_out": Code(
        "The collector deleted the oldest slices of a file to stay within its storage limit.",
        "Capture fewer steps, or raise msprof's --storage-limit.",
        loses_work=True,
    ),
    "missing_slice": Code("A numbered slice of a data file is missing.", _COPY_AGAIN, loses_work=True),
    "size_mismatch": Code("A file is not the size that its .done file states.", _COPY_AGAIN, loses_work=True),
    "empty_file": Code("A data file has no bytes.", _COPY_AGAIN),
    "partial_record": Code("A file ends, or begins, in the middle of a record.", _COPY_AGAIN),
    "bad_record": Code("Records or lines are damaged, and were skipped.", _COPY_AGAIN, loses_work=True),
    "bad_metadata": Code("A file that describes the capture is missing or damaged.", _COPY_AGAIN),
    "partial_capture": Code(
        "The capture was not closed properly, as when the job was killed.",
        "Stop the profiler before the job exits. Until then, distrust the last step.",
    ),
    "skipped_folder": Code("A folder within the project was not read.", "If it is a dump, parse it by itself."),
    "not_parsed": Code(
        "The input holds files or records of a kind that msprof-py does not read.",
        "The message says which figures, if any, this affects. The vendor's tools can show that data.",
    ),
    "missing_dictionary": Code("The file that names operators and calls is missing.", _COPY_AGAIN),
    "unknown_name": Code("Some names are not in the dump's dictionary, and show as numbers.", _COPY_AGAIN),
    "missing_records": Code(
        "The rest of the capture implies records that are not there, such as shapes, counters or step marks.",
        "For shapes and communication details, capture at level 1; for counters, set aic_metrics. Otherwise copy the "
        "dump again.",
    ),
    # The host's records
    "call_before_start": Code("Host calls began before the profiler did, and were skipped.", _NOTHING),
    "unpaired_event": Code("A long host call has a start and no end, or an end and no start.", _AT_THE_EDGES),
    "record_without_call": Code("Descriptions of operators lie within no launch call.", _AT_THE_EDGES),
    "record_without_task": Code("The host described a copy, and queued no task for it.", _NOTHING),
    "operator_without_description": Code("Kernels have a name, but no type, shapes or block count.", _AT_THE_EDGES),
    "release_without_allocation": Code("Memory was freed that was allocated before the capture began.", _NOTHING),
    # The device's records
    "start_without_end": Code("Tasks started and have no end, so they are left out.", _AT_THE_EDGES, loses_work=True),
    "end_without_start": Code("Tasks ended and have no start, so they are left out.", _AT_THE_EDGES, loses_work=True),
    "unpaired_state": Code("AI CPU tasks lack a start or an end, and are left out.", _AT_THE_EDGES, loses_work=True),
    "unpaired_mark": Code("A mark of a step or a range has no partner, so it gives no interval.", _AT_THE_EDGES),
    "repeated_mark": Code("Step marks were logged twice, and count once.", _NOTHING),
    "task_before_start": Code(
        "Tasks ended before collection began, and are left out.",
        "A few are normal. If all tasks are affected, the dump's clock files are damaged: copy the dump again.",
    ),
    "task_after_end": Code("Tasks end over a minute after collection did.", _COPY_AGAIN, loses_work=True),
    # Joining the two
    "task_before_launch": Code(
        "Tasks seem to start before the host launched them, so the two clocks disagree.",
        "Device times are sound. Do not trust the figures that compare host and device, such as the wait for launches.",
    ),
    "joined_by_time": Code("Task ids wrapped around and the record of it is lost, so times were used.", _NOTHING),
    "launch_without_run": Code(
        "The host queued tasks that the device's log does not show.",
        "Synchronize the device before stopping the profiler. " + _CAPTURE_AGAIN,
        loses_work=True,
    ),
    "task_without_launch": Code(
        "The device ran tasks of which the host has no record, so they have no name.",
        "Start the profiler before a graph is captured or loaded, and synchronize the device before starting it.",
    ),
    # Communication
    "task_without_op": Code("Communication tasks belong to no communication op.", _AT_THE_EDGES, loses_work=True),
    "op_without_master": Code(
        "None of the tasks that mark a communication op's start and end ran, so the op is left out.",
        _AT_THE_EDGES,
        loses_work=True,
    ),
    "unfinished_op": Code(
        "Communication ops were launched and did not finish.",
        "If the job hung, compare `unfinished_ops` across the ranks. Otherwise synchronize before the profiler stops.",
    ),
    # Performance counters
    "pmu_overflow": Code("A kernel's hardware counters overflowed.", "Use the counters of shorter kernels."),
    "pmu_unmatched": Code("Hardware counters belong to no task in the device's log.", _AT_THE_EDGES),
    "pmu_without_blocks": Code(
        "A kernel ran on both kinds of core, and the block count of the second kind is unknown.",
        "Capture at level 1, which records block counts.",
    ),
    "implausible_counter": Code(
        "A kernel reports far more cycles than it had time for.", "Ignore its PMU figures, or capture again."
    ),
}
