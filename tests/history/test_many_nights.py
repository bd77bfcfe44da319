"""Nights of a two-rank job, with all that can happen to their files in between."""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import msprof_py
from msprof_py.history import recording
from msprof_py.scheduling import run
from tests.history.nights import DAY_US, EPOCH_US, KERNELS, write_night
from tests.support import rows

ZONE_US = 8 * 3600 * 10**6
KILLED_IN = [(run, "writing_cluster"), (run, "write_inputs"), (recording, "measure"), (recording, "keep")]


class Nights(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.root, self.night, self.late = Path(tempfile.mkdtemp()), 0, None
        self.finished, self.kept, self.is_slow = set(), [], False
        self.no_replay = patch.object(recording, "_JOBS_ADVISED", 0)
        self.no_replay.start()
        for _ in range(5):
            self.a_night(is_reused=False, is_late=False, clock_days=0, skew_us=0, fault=None, killed_in=None)

    def teardown(self):
        self.no_replay.stop()
        shutil.rmtree(self.root)

    @rule(
        is_reused=st.booleans(),
        is_late=st.booleans(),
        clock_days=st.sampled_from([0, 0, 0, 5000, -1000]),
        skew_us=st.sampled_from([0, 0, 200 * 10**6, ZONE_US]),
        fault=st.sampled_from([None, None, "slower", "new operator"]),
        killed_in=st.sampled_from([None, None, *KILLED_IN]),
    )
    def a_night(self, is_reused, is_late, clock_days, skew_us, fault, killed_in):
        if self.late:
            self.the_late_rank_arrives()
        fault = None if self.is_slow else fault  # a slowdown that stays becomes the baseline in the end
        self.night, self.is_slow = self.night + 1, fault is not None
        folder = self.root / ("latest" if is_reused else f"night-{self.night}")
        kernels = {name: length * (2 if fault == "slower" else 1) for name, length in KERNELS.items()}
        kernels |= {"new": 10_000} if fault == "new operator" and not is_reused else {}
        self.is_slow = kernels != KERNELS
        day, epoch_us = self.night, EPOCH_US + clock_days * DAY_US

        def write(rank):
            write_night(folder, day, world=2, ranks=[rank], kernels=kernels, epoch_us=epoch_us + rank * skew_us)

        write(0)
        self.late, self.tonight = lambda: write(1), day + clock_days
        if not is_late:
            self.the_late_rank_arrives(killed_in)
        if not is_reused:
            self.kept.append(folder)

    @precondition(lambda self: self.late)
    @rule()
    def the_late_rank_arrives(self, killed_in=None):
        self.late()
        self.late = None
        self.finished.add(self.tonight)
        if killed_in:
            with patch.object(*killed_in, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
                msprof_py.batch(self.root, workers=1)
        else:
            msprof_py.batch(self.root, workers=1)
        self.judge()

    @precondition(lambda self: len(self.kept) > 2)
    @rule(how=st.sampled_from(["move", "pack", "delete", "delete a rank"]))
    def tidy_up(self, how):
        folder = self.kept.pop(0)
        if how == "delete a rank":
            (folder / "rank0.json").unlink()
            return
        if how == "move":
            shutil.copytree(folder, self.root / "old" / folder.name)
        elif how == "pack":
            shutil.make_archive(self.root / "packed" / folder.name, "gztar", folder)
        shutil.rmtree(folder)

    @invariant()
    def judge(self):
        failure = msprof_py.trend(self.root, fail_over=5).failure()
        assert failure or not self.is_slow
        sql = "SELECT (start_ns / 1000 - ? + 1000) / ? - 2000, rank_count FROM jobs"
        records = rows(self.root / "history.db", sql, EPOCH_US - 2000 * DAY_US, DAY_US)
        assert sorted(record for record in records if record[0] in self.finished) == [
            (day, 2) for day in sorted(self.finished)
        ]
        assert len(records) == len(self.finished) + bool(self.late)


@pytest.mark.heavy
class TestNights(Nights.TestCase):
    settings = settings(max_examples=6, stateful_step_count=10, phases=[Phase.generate])  # shrinking takes minutes
