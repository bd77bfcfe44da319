"""One run at a time writes to an output folder, and tidies up after the one before it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msprof_py.cluster.paths import decoded, encoded
from msprof_py.store.files import locked, sweep
from msprof_py.vocabulary.errors import ProfileError

_LOCK_NAME, _PENDING_NAME = ".msprof-py-batch.lock", ".msprof-py-batch.pending"
_log = logging.getLogger("msprof_py")


@contextmanager
def turn(output: Path) -> Iterator[bool]:
    """Wait until no other run writes to `output`. Yields whether this one had to wait."""
    waits = []

    def announce() -> None:
        waits.append(True)
        _log.warning("Another run is writing to %s. Waiting for it to finish.", output)

    with ExitStack() as stack:
        try:
            output.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(output / _LOCK_NAME, announce))
        except OSError as error:
            cause = f"cannot write here ({error.strerror}). Name a folder with --output."
            raise ProfileError(f"{output}: {cause}") from error
        with suppress(OSError):
            for line in (output / _PENDING_NAME).read_text(errors="replace").split():
                sweep(output / decoded(line))
            (output / _PENDING_NAME).unlink()
        yield bool(waits)


@contextmanager
def pending(output: Path, databases: Iterable[Path]) -> Iterator[None]:
    """List the databases that are about to be written.

    If this run is killed, the next one clears their scratch folders, even where the project has since been deleted.
    """
    with suppress(OSError):  # where nothing can be written, each project will say so itself
        (output / _PENDING_NAME).write_text("\n".join(encoded(path.relative_to(output)) for path in databases))
    try:
        yield
    finally:
        (output / _PENDING_NAME).unlink(missing_ok=True)
