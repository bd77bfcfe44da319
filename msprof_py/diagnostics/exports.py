"""The codes of the resolver, of the vendor's CSV files and databases, and of torch_npu's own files."""

from msprof_py.diagnostics import Code

_NOTHING = "Nothing needs doing."
_COPY_AGAIN = "Copy the file again from where it was written. If the original is damaged too, capture again."
_ORIGINAL = "Use the file that the profiler wrote, not one that was edited or saved by a spreadsheet."
_BY_ITSELF = "To analyse it, give its path to `parse`."

CODES = {
    # Finding the projects
    "source_fallback": Code(
        "A better source in the folder was incomplete, so a lesser one was read.",
        "Nothing needs doing if the tools deleted the raw data. Otherwise copy the folder again.",
    ),
    "archive_unread": Code(
        "An archive was not opened, because it lies inside another archive or beside a folder of its name.",
        "Unpack it, or give its path to `parse`.",
    ),
    "own_export": Code("A file that `export` wrote was not taken for another rank.", _BY_ITSELF),
    "merged_trace": Code("A trace that merges those beside it was set aside, and they were read.", _BY_ITSELF),
    "part_of_project": Code("One of the vendor's files belongs with another, so it is not a rank.", _NOTHING),
    "repeated_path": Code("A link leads to a place that was already searched, so it was not followed.", _NOTHING),
    "unreadable_path": Code("A file or folder under the root cannot be read.", "Check its permissions and links."),
    # The vendor's text output
    "totals_without_kernels": Code(
        "The capture has the vendor's totals, in the `reported_` tables, but no list of kernels.",
        "Add that rank's kernel_details.csv, op_summary or trace_view.json.",
    ),
    "collectives_unlisted": Code(
        "Only task_time was given. It lists no collectives, so their time counts as free.",
        "Add op_summary, which lies beside it.",
    ),
    "unreadable_kernel_row": Code("Rows of a CSV file of kernels are cut short or have no times.", _ORIGINAL, True),
    "repeated_rows": Code("A CSV file lists the same kernel run more than once. Each was counted once.", _ORIGINAL),
    "rounded_times": Code("A spreadsheet rounded the times in a CSV file of memory records.", _ORIGINAL),
    "kernel_not_in_timeline": Code(
        "The CSV file lists kernels that the timeline beside it lacks. Figures follow the timeline.",
        "Check that both come from one capture. To use the CSV file alone, give its path to `parse`.",
    ),
    "side_file_unread": Code("A file beside the capture cannot be read. The rest was parsed without it.", _ORIGINAL),
    "unread_output": Code(
        "The folder also holds an earlier export, a renamed timeline, or another capture's output.", _BY_ITSELF
    ),
    "missing_output_slice": Code(
        "A slice of a timeline or CSV file, or a 910A's file for an iteration, is missing.", "Copy all its parts.", True
    ),
    "too_many_metrics": Code(
        "There are more PMU metrics than `task_metrics` has room for.", "Read the others from `operator_metrics`."
    ),
    "bad_rows": Code("Rows of a database or a CSV file have missing or impossible values.", _COPY_AGAIN),
    "early_allocation": Code(
        "Blocks of memory were allocated before the capture began, so their owners are not known.",
        "To see them, start the profiler before the model is built.",
    ),
    # The official database
    "undescribed_kernel": Code(
        "Kernels have no description, as in a graph that was built before the capture. They count as compute.",
        "To get their names, start the profiler before the graph is captured.",
    ),
    "operator_without_task": Code("The database describes operators that have no run on the device.", _NOTHING),
    "metric_without_task": Code("PMU metrics in the database belong to no task, and were left out.", _NOTHING),
    "unknown_schema_version": Code(
        "The database has a newer schema than any that is known. It was read as the newest known one.",
        "Upgrade msprof-py, or parse the raw dump.",
    ),
    "missing_column": Code("A table of the database lacks a column, which was read as empty.", "Export it again."),
    "unknown_string": Code("The database refers to names that it does not hold.", "Export it again."),
    "not_a_table": Code("The database holds a view. Views are not run, since their SQL is not ours.", _NOTHING),
    "unread_table": Code("The database has a table that msprof-py does not read.", "Query that database directly."),
    "unread_database": Code("The folder has several official databases, and one was read.", _BY_ITSELF),
    "database_log": Code("The database was left open by its writer. Its log was applied to a copy.", _NOTHING),
    "bad_group_info": Code("The database's note of the parallel groups is not valid JSON.", "Export it again."),
    # torch_npu's FRAMEWORK folder
    "framework_unread": Code("PyTorch's operators cannot be read. The device's work was parsed alone.", _COPY_AGAIN),
    "damaged_timeline": Code("trace_view.json is damaged, so some PyTorch operators may be missing.", _COPY_AGAIN),
    "damaged_bytes": Code("Bytes in a file of FRAMEWORK/ are not whole records, and were skipped.", _COPY_AGAIN),
    "bad_records": Code("Records of the framework have impossible times or sizes.", _COPY_AGAIN),
    "unknown_layout": Code("Memory records have a length that no known torch_npu writes.", "Upgrade msprof-py."),
    "unread_file": Code("The profile holds a file of a kind that is not read.", _NOTHING),
    "host_memory_records": Code("Records of the host's memory were left out, as torch_npu leaves them out.", _NOTHING),
    "unpaired_queue_mark": Code("A call of the task queue began or ended outside the capture.", _NOTHING),
    "dequeue_without_enqueue": Code("Work was queued before the capture began, so it has no operator.", _NOTHING),
    "unnamed_function": Code(
        "Python functions have no name in the capture, and show a number.", "Let the profiler stop normally."
    ),
}
