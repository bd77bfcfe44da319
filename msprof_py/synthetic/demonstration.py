"""A small made-up cluster dump, run through the whole pipeline."""

import os
from pathlib import Path

from msprof_py.history.batch import batch
from msprof_py.store.schema.cluster import CLUSTER_DATABASE_NAME
from msprof_py.synthetic.training import TrainingJob
from msprof_py.vocabulary.errors import UsageError

JOB = TrainingJob(ranks=4, steps=6, slow_rank=2)


def demo(folder: str | os.PathLike[str] = "msprof-py-demo", *, progress: bool = False) -> Path:
    """Write the dumps of a four-rank job in which rank 2 is slow, parse them, and return the cluster database.

    Args:
        folder: Where to write them: a new or empty folder, or that of an earlier demo.
        progress: Show a progress bar, if stderr is a terminal.
    """
    root = Path(folder)
    if root.exists() and not root.is_dir():
        raise UsageError(f"{root}: is not a folder.")
    if root.exists() and any(root.iterdir()) and not any(root.glob("PROF_*DEMO")):
        raise UsageError(f"{root}: is not empty. Name a new folder for the demo.")
    JOB.write(root)
    batch(root, progress=progress)
    return root / CLUSTER_DATABASE_NAME
