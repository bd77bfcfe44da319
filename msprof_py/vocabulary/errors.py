"""The errors that users see. Each message names the file and the cause."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SCRATCH_PREFIX = ".msprof-py-"
"""Begins the name of a folder in which an output is drafted, beside its final place."""
TEMPORARY_PREFIX = "msprof-py-tmp-"
"""Begins the name of a folder of ours in the system's temporary folder."""
UNGUARDED_STATUS = 78
"""How a worker exits when importing the user's script starts the work again. Its parent explains that."""


class ProfileError(Exception):
    """The work failed."""

    exit_status = 1
    code = "failed"

    def as_json(self, given: Iterable[str] = ()) -> dict[str, Any]:
        """The file is what the message begins with, if that exists or is one of the `given` paths."""
        message, known = str(self), {os.path.abspath(path) for path in given}  # noqa: PTH100
        heads = (message[: colon.start()] for colon in re.finditer(": ", message))
        file = next((head for head in heads if os.path.lexists(head) or os.path.abspath(head) in known), None)  # noqa: PTH100
        cause = message.removeprefix(f"{file}: ")
        return {"error": {"code": self.code, "file": file, "cause": cause, "exit_status": self.exit_status}}


class UsageError(ProfileError):
    """The request itself is wrong."""

    exit_status = 2
    code = "usage"


class NotAProfileError(UsageError):
    """The input is not a profile that can be read."""

    code = "not_a_profile"


class ProjectChangedError(ProfileError):
    """The project's files changed while they were parsed."""

    code = "input_changed"


class WorkerKilledError(ProfileError):
    """A worker process ended without an answer."""

    code = "worker_killed"


def cannot_write(target: object, cause: object) -> ProfileError:
    """Names the place that the user knows, rather than a scratch folder that is gone by the time they look."""
    for folder in (target, *target.parents) if isinstance(target, Path) else ():
        if folder.name.startswith(TEMPORARY_PREFIX):
            return ProfileError(
                f"{folder.parent}: cannot write to this temporary folder ({cause}). "
                "Make room, or name another one in the environment variable TMPDIR."
            )
    if isinstance(target, Path) and target.name.startswith(SCRATCH_PREFIX):
        target = target.parent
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
