"""The codes of Chrome traces and oneDNN logs."""

from msprof_py.diagnostics import Code

_NOTHING = "Nothing needs doing."
_COPY_AGAIN = "Copy the file again from where it was written. If the original is damaged too, capture again."
_OWN_FILES = "Run `batch` on the folder with each rank's own trace."

CODES = {
    "truncated_trace": Code(
        "The trace ends before its last event. The events before the cut were used.",
        "Let the profiler finish writing before the process exits or the file is copied.",
        loses_work=True,
    ),
    "damaged_gzip": Code("The gzip stream is cut short or corrupt. The text before that was used.", _COPY_AGAIN, True),
    "damaged_header": Code(
        "The JSON around the events is not valid, so the rank or the clock may be missing.", _COPY_AGAIN
    ),
    "repaired_event": Code(
        "Events were not valid JSON, as when PyTorch does not escape a quote in a name. They were repaired and kept.",
        "Nothing needs doing, unless a name looks wrong.",
    ),
    "unreadable_event": Code("Parts of the trace are zeros or garbage, and their events are lost.", _COPY_AGAIN, True),
    "untimed_event": Code("Events have no number for their start, and were left out.", "Capture again.", True),
    "zero_timestamp": Code(
        "Events start at time 0 or before. If all others are far from 0, the profiler failed to time these.",
        "If many kernels are affected, capture again with a newer PyTorch.",
    ),
    "stray_timestamp": Code(
        "Events start more than 13 days from the rest of the trace, and were left out.",
        "If many are affected, check whether the clock was set during the capture.",
    ),
    "negative_duration": Code(
        "Events have a duration that is negative, over 13 days or no number. They were kept with no length.",
        "Nothing needs doing if these are calls that were still running when the capture ended.",
    ),
    "no_events": Code(
        "The file holds no event that can be read.", "Check that the profiler was active while work ran."
    ),
    "unknown_dialect": Code(
        "The program that wrote the trace is not known, so none of its spans counts as compute.",
        "Read the host times in `span_statistics`.",
    ),
    "events_left_out": Code(
        "Events that are not work, such as annotations drawn on a stream, were left out.", _NOTHING
    ),
    "counter_without_value": Code("Counter events hold no number, and were left out.", _NOTHING),
    "relative_times": Code(
        "The file's times do not say when it was captured.", "Give --start-time to put it on the wall clock."
    ),
    "start_time_unused": Code("The file has wall-clock times of its own.", "Leave out --start-time."),
    "merged_ranks_numbered": Code(
        "The trace merges several processes without naming their ranks, so they were numbered in the file's order.",
        _OWN_FILES,
    ),
    "merged_ranks_mixed": Code(
        "The trace merges several processes, and their kernels cannot be told apart.", _OWN_FILES, loses_work=True
    ),
    "unreadable_line": Code(
        "Lines of a oneDNN log are cut short or garbled, and were left out.",
        "Give each process a log of its own, so that their output does not mix.",
        loses_work=True,
    ),
    "zeroed_bytes": Code("Part of a oneDNN log is zeros, and its lines are lost.", _COPY_AGAIN, loses_work=True),
    "unended_line": Code("The last line of a oneDNN log has no line end, so its time may lack digits.", _NOTHING),
    "untimed_line": Code("Lines of a oneDNN log are checks, notes or errors, which have no time.", _NOTHING),
    "laid_end_to_end": Code(
        "A oneDNN log has no timestamps, so its lines were laid end to end and it shows no idle time.",
        "Set ONEDNN_VERBOSE_TIMESTAMP=1 for a true timeline.",
    ),
    "mixed_timestamps": Code(
        "Only some lines of a oneDNN log have timestamps. Each of the others was put after the lines before it.",
        "Give each run a log of its own.",
    ),
    "reorder_share": Code(
        "How much of oneDNN's time went to converting memory layouts.",
        "If it is large, keep tensors in one layout, such as channels last, from operator to operator.",
    ),
    "create_time": Code(
        "How long oneDNN took to create primitives, which is not compute.",
        "If it recurs in each step, raise ONEDNN_PRIMITIVE_CACHE_CAPACITY or use fewer shapes.",
    ),
}
