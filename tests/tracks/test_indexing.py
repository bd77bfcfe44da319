"""The tracks of a capture against its tables."""

import json

import numpy as np
import pytest

import msprof_py
from msprof_py.tracks import slices
from msprof_py.tracks.clocks import clock_offsets
from msprof_py.tracks.job_tracks import JobTracks
from msprof_py.vocabulary.selection import FOREVER, Window
from tests.exporters.pages import write_job
from tests.support import rows


def indexed(database, folder):
    with msprof_py.open(database) as result:
        [job] = result.jobs
        tracks = JobTracks(job, job.ranks, folder)
        tracks.index(job.ranks[0].rank_id)
        return tracks.bar_tracks(job.ranks[0].rank_id)


def total(tracks, kind, figure):
    return sum(getattr(lane, figure) for track in tracks if track.kind == kind for lane in track.lanes)


@pytest.mark.parametrize("rows_in_a_slice", [10**6, 50])
def test_every_record_is_a_bar_and_the_lost_time_is_that_of_the_breakdown(
    training_database, tmp_path, monkeypatch, rows_in_a_slice
):
    monkeypatch.setattr(slices, "ROWS_IN_A_SLICE", rows_in_a_slice)
    tracks = indexed(training_database, tmp_path)
    for kind, table in (("task", "tasks"), ("span", "spans"), ("op", "communication_ops")):
        [expected] = rows(training_database, f"SELECT count(*), sum(end_ns - start_ns) FROM {table}")
        assert (total(tracks, kind, "length"), total(tracks, kind, "busy_ns")) == expected
    sql = "SELECT sum(free_ns), sum(exposed_communication_ns) FROM period_breakdown"
    assert [(total(tracks, "idle", "busy_ns"), total(tracks, "exposed", "busy_ns"))] == rows(training_database, sql)


def test_each_kernel_of_a_real_model_begins_under_its_layer_and_block(mended, tmp_path):
    database = mended("sync", "before")
    layers, blocks = (track for track in indexed(database, tmp_path) if track.kind == "layers")
    kernels = rows(database, "SELECT start_ns, layer, model_pass, block FROM kernels WHERE layer NOT NULL")
    assert len(kernels) > 100
    for start_ns, layer, model_pass, block in kernels:
        above = [track.names[track.lanes[0].around(start_ns)[0]["name"]].text for track in (layers, blocks)]
        assert above == [f"layer {layer}, {model_pass}", block]
    assert (layers.lanes[0].shown(Window(-FOREVER, FOREVER), 10**4)["count"] == 1).all()


def test_ranks_are_lined_up_by_their_collectives(tmp_path):
    skews_us = [0, 700, -40_000, 3]
    for path, skew_us in zip(sorted(write_job(tmp_path).iterdir()), skews_us, strict=True):
        trace = json.loads(path.read_text())
        for event in trace["traceEvents"]:
            event["ts"] += skew_us
        path.write_text(json.dumps(trace))
    with msprof_py.open(tmp_path) as result:
        offsets = clock_offsets(result.jobs[0], result.jobs[0].ranks)
    assert list(offsets.values()) == pytest.approx(1000 * np.array(skews_us), abs=500)
