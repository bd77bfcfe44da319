from msprof_py.errors import UsageError


def command() -> None:
    """Not built yet."""
    raise UsageError("report is not built yet.")
