from msprof_py.diagnostics import Code

_AGAIN = "Copy the recording again. If it is damaged at its source, record again."

CODES = {
    "recording_damaged": Code("Some bytes of a recording cannot be read, so the scopes in them are lost.", _AGAIN),
    "recording_gap": Code("Whole blocks of a recording are missing, with their scopes and steps.", _AGAIN),
    "recording_empty": Code("A file of a recording holds no whole block, so its process is left out.", _AGAIN),
    "recording_invalid": Code("Some scopes or steps have impossible times, and are left out.", _AGAIN),
    "recording_unfinished": Code(
        "A recording has no end: the program was killed or still runs, or the disk filled.",
        "Parse it again when the program has ended. If it was killed, up to its last second is lost.",
    ),
    "unfinished_scope": Code(
        "Some scopes were still open when their process last wrote. They are shown as ending there.",
        "If the program hung, these scopes say where.",
    ),
    "several_runs": Code(
        "The folder was recorded into more than once, and the figures cover all those runs.",
        "Give each run a folder of its own.",
    ),
    "recording_copy": Code("A file of a recording is there twice. It counts once.", "Delete the copy, if you like."),
    "sampled_scopes": Code(
        "Only a sample of the scopes was recorded, so the breakdown is not that of the whole program.",
        "Read the scaled counts and totals in `summary`, or record with `sample_rate=1`.",
    ),
    "steps_unused": Code(
        "These step marks gave way to those of the project, or of another process.",
        "Nothing, unless you meant these marks to count: then remove the others.",
    ),
    "dump_inside_recording": Code(
        "A dump lies inside a recording's folder, and is not read.",
        "Move the recording's files into the dump's folder, and parse that.",
    ),
}
