"""How a job is laid out over its ranks, and how late each of them was."""

from msprof_py.arrays import Frame, group_by
from msprof_py.results.model import Job, LeftOut
from msprof_py.store.schema import cluster


def stages(job: Job) -> dict[int, int | None]:
    """The pipeline stage of every rank, chosen or not."""
    return {rank.rank_id: rank.row["stage"] for rank in job.all_ranks}


def peer_sets(job: Job) -> dict[int, int | None]:
    """For each chosen rank, a number that it shares with the ranks that do the same work."""
    return {rank.rank_id: rank.row["peer_set"] for rank in job.ranks}


def is_size_stated(job: Job) -> bool:
    """If not, `job.world_size` is only the least that the ranks' numbers allow."""
    return bool(job.row["world_size_stated"])


def unusable_projects(job: Job) -> list[LeftOut]:
    """Those that were left out against the user's will."""
    return [project for project in job.left_out if project.status != "ignored"]


def step_delays(job: Job) -> Frame:
    """The rows of `step_delays` for the chosen steps of all ranks, with `step` numbering the steps from 0."""
    names = ("rank_id", "model_id", "index_id", "period_ns", "delay_ns", "kernels_ns", "idle_ns")
    delays = job.columns(cluster.step_delays, *names, of_all_ranks=True)
    return Frame(delays, step=group_by(delays.model_id, delays.index_id).of_row)
