from msprof_py.diagnostics import Code

CODES = {
    "rank_database_missing": Code(
        "`cluster.db` names a rank's database, and that file is not there. Such a rank is missing from the tables of "
        "collectives, framework operators, host spans and memory, and nothing can be replayed.",
        "Copy the whole output folder of `batch`, or run `batch` again.",
    ),
}
