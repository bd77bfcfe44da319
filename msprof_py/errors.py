"""The errors that users see. Each message names the file and the cause."""

import os


class ProfileError(Exception):
    """The work failed."""

    exit_status = 1


class UsageError(ProfileError):
    """The request itself is wrong."""

    exit_status = 2


class NotAProfileError(UsageError):
    """The input is not a profile that can be read."""


class ProjectChangedError(ProfileError):
    """The project's files changed while they were parsed."""


class WorkerKilledError(ProfileError):
    """A worker process ended without an answer."""


def cannot_write(target: object, cause: object) -> ProfileError:
    return ProfileError(f"{target}: cannot write here ({cause}). Make room, or choose another place with --output.")


def explain(subject: str, error: Exception) -> ProfileError:
    """Any failure as an error for users. With MSPROF_PY_DEBUG set, an unforeseen one keeps its traceback."""
    if isinstance(error, ProfileError):
        return error
    if isinstance(error, OSError):
        return ProfileError(f"{error.filename or subject}: {error.strerror or error}")
    if isinstance(error, MemoryError):
        return ProfileError(f"{subject}: out of memory.")
    if os.environ.get("MSPROF_PY_DEBUG"):
        raise error
    return ProfileError(f"{subject}: internal error ({type(error).__name__}: {error})")
