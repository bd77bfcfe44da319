from msprof_py.errors import UsageError


def command() -> None:
    """Not built yet."""
    raise UsageError("batch is not built yet.")
