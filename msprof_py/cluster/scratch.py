import hashlib
import os
from pathlib import Path

from msprof_py.files import SCRATCH_PREFIX, _sweep


def sweep(target: Path) -> None:
    """Remove what killed runs left beside `target`."""
    _sweep(target.parent, SCRATCH_PREFIX + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8])
