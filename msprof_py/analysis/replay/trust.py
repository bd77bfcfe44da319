"""How far a replay can be trusted: it is held against the recording, and against itself."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from msprof_py.analysis.replay.changes import Change, Network, ScaleHostTime, ScaleTasks
from msprof_py.analysis.replay.evening import Balance, MendRank
from msprof_py.arrays import pick
from msprof_py.arrays.intervals import Intervals, covered, merge
from msprof_py.units import duration, percent

if TYPE_CHECKING:
    from msprof_py.analysis.replay.replay import Replay

MOST_ERROR = 0.1
"""A replay that is off by more than this share of the step, in any of the ways below, is unreliable."""
_WORTH_A_RANGE = 0.02
_BUSY = 0.85
"""A device that works for this share of the step cannot be indifferent to the speed of its kernels."""
_SILENCE_NS = 200_000


class Reading(NamedTuple):
    """The predicted step if a guess of the model is wrong."""

    step_ns: int
    condition: str
    is_about_absent_ranks: bool = False

    def __str__(self) -> str:
        return f"If {self.condition}, the step would take {duration(self.step_ns)}."


class Trust:
    def __init__(self, replay: "Replay") -> None:
        self._replay = replay

    @property
    def is_reliable(self) -> bool:
        return not self.faults

    @cached_property
    def faults(self) -> list[str]:
        """Each check that fails, as a sentence."""
        replay, found = self._replay, []
        if max(abs(replay.error), replay.unexplained_share) > MOST_ERROR:
            found.append(
                f"Predictions are unreliable: {percent(replay.unexplained_share)} of the step is idle time that "
                f"nothing recorded explains, and without it the replay is {percent(abs(replay.error))} off the "
                "recorded step."
            )
        if self._shadowed_share > 2 * MOST_ERROR:
            found.append(
                f"Predictions are unreliable: for {percent(self._shadowed_share)} of the step the critical path runs "
                "through long host calls while the device is busy. The host may be waiting for the device there."
            )
        elif self._ignores_its_kernels:
            found.append(
                f"Predictions are unreliable: the device is busy for {percent(self._busy_share)} of the step, yet in "
                "the model far faster kernels gain next to nothing. The host may wait for it in a way that was not "
                "recorded."
            )
        if replay.sample.is_damaged:
            found.append("Device records of the replayed steps are lost or damaged. See the `diagnostics` table.")
        return found

    @cached_property
    def limits(self) -> list[str]:
        """What the model had to do without, though it passes its checks."""
        replay, sample = self._replay, self._replay.sample
        sentences = {
            "The capture does not tie its tasks to host calls, so it cannot tell whether the host is the limit. "
            "Capture the CPU's activity too, and keep the timeline or the database.": not replay.has_host,
            "Some collectives lack members, because ranks are absent or could not be matched. A gain is smaller than "
            "predicted if those ranks limit the step. Capture all ranks, and analyse them together.": (
                replay.tasks.lacks_peers.any() and not sample.is_thinned
            ),
            f"The step is too long to replay whole, so the middle {percent(sample.share_of_step)} of it stands for the "
            "rest. Mark the steps, or name a span that begins each with `parse --step-span`.": sample.share_of_step < 1,
            f"The job is large, so {len(replay.rank_ids)} ranks, the slowest among them, stand for the "
            "rest.": sample.is_thinned,
        }
        return [sentence for sentence, applies in sentences.items() if applies]

    def other_readings(self, changes: Sequence[Change]) -> list[Reading]:
        """The predictions under each guess's opposite, where they differ from the model's own."""
        replay = self._replay
        if not changes:
            return []
        condition = "the waits that were inferred from coinciding times are no waits"
        is_comparable = not any(isinstance(change, ScaleHostTime) for change in changes)  # the stretches differ
        readings = [Reading(replay.without_guesses.predict(*changes), condition)] if is_comparable else []
        if (unsure := replay.tasks.may_be_waiting).any():
            condition = "the time in collectives with absent ranks is"
            if any(isinstance(change, Network) for change in changes):
                kept = [_sparing(change, ~unsure, replay) for change in changes]
                readings.append(Reading(replay.predict(*kept), f"{condition} all waiting, and no transfer", True))
            elif self._may_end_their_waits(changes):
                least_ns = replay.predict(*changes, ScaleTasks(unsure, 0))
                readings.append(Reading(least_ns, f"{condition} waiting that the change ends", True))
        if any(change == Balance() for change in changes):
            plain = [part for change in changes for part in _without_transfers(change)]
            readings.append(Reading(replay.predict(*plain), "the transfers stay as uneven as they are"))
        own_ns = replay.predict(*changes)
        return [each for each in readings if abs(each.step_ns - own_ns) > _WORTH_A_RANGE * replay.step_ns]

    def _may_end_their_waits(self, changes: Sequence[Change]) -> bool:
        """Evening out is meant to end the waits, so all count. Otherwise only those that a change uncovers."""
        replay = self._replay
        before_ns = 0 if any(isinstance(each, Balance | MendRank) for each in changes) else replay.unseen_ns()
        return replay.unseen_ns(*changes) - before_ns > MOST_ERROR * replay.step_ns

    @cached_property
    def _busy(self) -> dict[int, Intervals]:
        tasks = self._replay.tasks
        work = tasks.only("rank", "start_ns", "end_ns").take(tasks.category != "other")
        ranks = {rank_id: work.take(work.rank == rank_id) for rank_id in self._replay.rank_ids}
        return {rank_id: merge(Intervals(own.start_ns, own.end_ns)) for rank_id, own in ranks.items()}

    @cached_property
    def _busy_share(self) -> float:
        replay = self._replay
        return replay.per_step(replay.tasks.alone_ns, replay.tasks.category == "compute") / replay.step_ns

    @cached_property
    def _shadowed_share(self) -> float:
        path = self._replay.critical_path()
        is_library = pick(self._replay.spans.layer, path.span, None) == "library"  # those that wait are known by name
        silences, shadowed_ns = path.take((path.kind == "host") & (path.ns > _SILENCE_NS) & ~is_library), 0
        for rank_id in np.unique(silences.rank).tolist():
            own = silences.take(silences.rank == rank_id)
            is_busy = covered(self._busy[rank_id], own.start_ns, own.end_ns) > 0.95 * (own.end_ns - own.start_ns)
            shadowed_ns += int(own.ns[is_busy].sum())
        return shadowed_ns / max(int(path.ns.sum()), 1)

    @cached_property
    def _ignores_its_kernels(self) -> bool:
        replay = self._replay
        if not replay.has_host or replay.on_host or self._busy_share < _BUSY:
            return False
        return replay.saving(ScaleTasks(np.ones(replay.tasks.length, bool), 0.1)) < _WORTH_A_RANGE * replay.step_ns


def _sparing(change: Change, is_sure: np.ndarray, replay: "Replay") -> Change:
    if not isinstance(change, Network):
        return change
    return Network(change.factor, is_sure & replay.tasks_named("" if change.which is None else change.which))


def _without_transfers(change: Change) -> list[Change]:
    return [Balance("batches"), Balance("stages")] if change == Balance() else [change]
