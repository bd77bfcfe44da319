"""Advice on how a job is split. The tests and their thresholds are those of the official tool."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

import msgspec

from msprof_py.ranks import RankList
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import percent

_EXPOSED_LIMIT, _GAP_LIMIT, _SHARE_LIMIT, _IMBALANCE_LIMIT = 0.4, 0.3, 0.1, 0.2


class Advice(msgspec.Struct):
    """`value` is the figure that was tested against `threshold`; both are None for `well_split`."""

    code: str
    message: str
    value: float | None = None
    threshold: float | None = None


class _Job:
    def __init__(self, view: DatabaseView, job_id: int, steps: StepRange | None) -> None:
        self.ranks: list[Any] = view.query(
            f"""SELECT rank_id, sum(step_time) AS step, sum(computation_time) AS compute, max(hccl_op_num) AS ops,
                   sum(pure_communication_time) AS exposed, sum(communication_time) AS communication,
                   sum(max(interval_of_communication_time, 0)) AS gaps, sum(receive_time) AS receiving
                FROM step_communication WHERE job_id = :job AND {condition(steps)} GROUP BY rank_id""",
            job=job_id,
        )
        stated = view.query("SELECT * FROM ClusterParallelStrategy WHERE job_id = :job LIMIT 1", job=job_id)
        self.is_automatic = bool(stated) and stated[0]["paralleltype"] == "auto_parallel"
        self._is_mindspore = bool(stated) and (stated[0]["ai_frame_type"] or "").lower() == "mindspore"

    def ratio(self, parts: Callable[[Any], tuple[int, int]]) -> float:
        """Each rank's ratio of sums, averaged over the ranks."""
        ratios = [part / whole for part, whole in map(parts, self.ranks) if whole]
        return fmean(ratios) if ratios else 0.0

    def busy_share(self, part: Callable[[Any], int]) -> float:
        return self.ratio(lambda rank: (part(rank), rank["exposed"] + rank["compute"]))

    def setting(self, names: str) -> str:
        return f" (in MindSpore: {names})" if self._is_mindspore else ""


def advise(view: DatabaseView, job_id: int, mode: str, steps: StepRange | None) -> list[Advice]:
    job, rules = _Job(view, job_id, steps), _RULES.get(mode)
    if not job.ranks or rules is None:
        return []
    tested = list(rules(job))
    if fired := [advice for advice, fires, _ in tested if fires]:
        return fired
    return [Advice("well_split", f"The split needs no change: {'; '.join(figure for *_, figure in tested)}.")]


_Test = tuple[Advice, bool, str]
"""The advice, whether it applies, and its figure in words."""


def _test(code: str, value: float, limit: float, figure: str, remedy: str) -> _Test:
    figure = figure.format(percent(value))
    message = f"{figure[0].upper()}{figure[1:]}, over the limit of {limit:.0%}. {remedy}"
    return Advice(code, message, value, limit), value > limit, figure


def _data_parallel(job: _Job) -> Iterator[_Test]:
    setting = job.setting("all_reduce_fusion_config")
    exposed = job.ratio(lambda rank: (rank["exposed"], rank["communication"]))
    if all(rank["ops"] == 1 for rank in job.ranks):
        message = (
            f"Each step sends its gradients in one op, {percent(exposed)} of which is exposed. Send them in several "
            f"buckets, so that the first travel during the backward pass{setting}."
        )
        yield Advice("single_bucket", message, 1, 1), True, ""
        return
    remedy = f"Make the last gradient bucket smaller, or start the first sooner{setting}."
    yield _test("exposed_gradients", exposed, _EXPOSED_LIMIT, "{} of communication is not hidden by compute", remedy)
    gaps = job.ratio(lambda rank: (rank["gaps"], rank["gaps"] + rank["communication"]))
    figure = "{} of the time from a step's first collective to its last has none running"
    yield _test("gaps_between_buckets", gaps, _GAP_LIMIT, figure, f"Even out the gradient buckets{setting}.")


def _model_parallel(job: _Job) -> Iterator[_Test]:
    remedy = f"Shard so that fewer tensors are redistributed, or use all-to-all{job.setting('enable_alltoall')}."
    if job.is_automatic:
        settings = job.setting("enable_alltoall, search_mode")
        remedy = f"Allow all-to-all or try another search for the sharding{settings}; failing that, shard by hand."
    share = job.busy_share(lambda rank: rank["exposed"])
    yield _test("costly_sharding", share, _SHARE_LIMIT, "{} of busy time is exposed communication", remedy)


def _pipeline_parallel(job: _Job) -> Iterator[_Test]:
    remedy = f"Shard so that fewer tensors are redistributed, or use all-to-all{job.setting('enable_alltoall')}."
    share = job.busy_share(lambda rank: rank["exposed"] - rank["receiving"])
    figure = "{} of busy time is exposed communication other than receives"
    yield _test("costly_sharding", share, _SHARE_LIMIT, figure, remedy)

    remedy = f"Use more micro-batches, or fewer or more even stages{job.setting('micro_size, pipeline_stages')}."
    share = job.busy_share(lambda rank: rank["receiving"])
    yield _test("pipeline_bubbles", share, _SHARE_LIMIT, "{} of busy time is bubbles, spent in receives", remedy)

    work = {rank["rank_id"]: rank["step"] - rank["exposed"] for rank in job.ranks}
    mean = fmean(work.values())
    off = {rank: time / mean - 1 if mean else 0.0 for rank, time in work.items()}
    heavy = RankList.of(rank for rank, by in off.items() if by > _IMBALANCE_LIMIT)
    light = RankList.of(rank for rank, by in off.items() if by < -_IMBALANCE_LIMIT)
    moves = (f" away from {heavy.in_words()}" if heavy else "") + (f" to {light.in_words()}" if light else "")
    remedy = f"Move layers{moves}{job.setting('pipeline_stage')}."
    figure = "stage times lie up to {} from their mean"
    yield _test("uneven_stages", max(map(abs, off.values())), _IMBALANCE_LIMIT, figure, remedy)


_RULES = {"data_parallel": _data_parallel, "model_parallel": _model_parallel, "pipeline_parallel": _pipeline_parallel}
