"""What `batch` and the analysis across ranks can report."""

from msprof_py.diagnostics import Code

_NOTHING = "Nothing needs doing."
_SAME_STEPS = "Profile the same steps on every rank."

CODES = {
    "missing_ranks": Code(
        "The job has more ranks than there are profiles.",
        "Put the other ranks' profiles in the same folder. If they lie in a folder for each node, use --job-depth.",
    ),
    "folders_joined": Code(
        "Several folders hold different ranks from the same time, so they were taken as one job.",
        "If they are separate jobs, say with --job-depth how deep a job's folder lies.",
    ),
    "rank_conflict": Code(
        "Two projects claim the same rank at the same time, so neither is analysed.",
        "Delete the copy, or give each job a folder of its own.",
    ),
    "no_usable_rank": Code(
        "Every project of a job failed or conflicts with another.", "See `message` in the table `ranks` for each cause."
    ),
    "not_a_rank": Code(
        "A project is no rank of its job: a process that used no device, or a second copy of a rank's capture.",
        _NOTHING,
    ),
    "default_rank": Code(
        "A project names no rank, so it was given its device's number or the lowest free one.",
        "To choose the number, put it in the project's name, as in `rank3`.",
    ),
    "replicas_renumbered": Code(
        "Each replica numbers its ranks from 0, so the replicas in the file names were numbered one after another.",
        "The table `ranks` shows which file has which number.",
    ),
    "devices_without_rank": Code(
        "A project used several devices as one rank. Only the busiest is compared with other ranks.",
        "Run `summary` on the project itself to see all its devices.",
    ),
    "ranks_without_kernels": Code(
        "Some ranks have the totals of their steps but no kernels, so they are in no table of operators.",
        "Fetch `kernel_details.csv` or `trace_view.json` for those ranks too.",
    ),
    "mixed_parallel_modes": Code(
        "The ranks state different parallel modes.", "Check that the folder holds the profiles of only one job."
    ),
    "job_without_communication": Code(
        "The job has several ranks, but no communication was recognised in its profiles.",
        "If some of its kernels communicate, name them with --communication REGEX.",
    ),
    "matched_by_order": Code("Collectives that name no group were matched across the ranks by their order.", _NOTHING),
    "collectives_without_group": Code(
        "Collectives name no group in a job that has several, so they were not matched.",
        "Profile with a newer PyTorch and with CPU activity on, which records the group of each collective.",
    ),
    "anonymous_send_recv": Code(
        "SendRecv kernels name no group and no peer, so what they do is unknown and they were not matched.",
        "Profile with a newer PyTorch and with CPU activity on, which records each op's type, group and peer.",
    ),
    "ambiguous_group": Code(
        "More ranks claim a group than it holds, so its collectives were not matched.",
        "Check that the folder holds the profiles of only one job.",
    ),
    "collective_mismatch": Code(
        "Collectives differ in type or size from those that they should match, and were left out.", _SAME_STEPS
    ),
    "capture_shifted": Code("A capture begins at another collective than its peers', and was lined up.", _NOTHING),
    "unmatched_collective": Code("Collectives have no counterpart in another rank's capture.", _SAME_STEPS),
    "unpaired_transfer": Code("Sends or receives have no counterpart in their peer's capture.", _SAME_STEPS),
    "damaged_steps_left_out": Code(
        "Steps with lost or absurd records were left out of the search for stragglers.",
        "See that rank's own warnings for the cause, or capture again.",
    ),
}
