"""The rules on communication, on planted Ascend jobs."""

import numpy as np
import pytest

from tests.advisor.planted_job import MB, SPEED, MeshJob
from tests.support import rows

AT_THE_END = ((3, 48 * MB),)


def test_one_bucket_after_the_backward_pass(tmp_path):
    job, mended = MeshJob(2, buckets=AT_THE_END), MeshJob(2)
    found = job.findings(tmp_path)
    mended.write(tmp_path, [])
    assert "several buckets" in found["gradient_buckets"].remedy
    assert found["gradient_buckets"].saving_ns == pytest.approx(np.median(job.step_ns - mended.step_ns), rel=0.15)
    assert found["exposed_communication"].saving_ns < found["gradient_buckets"].saving_ns / 5


def test_inference_hears_nothing_of_gradients(tmp_path):
    found = MeshJob(2, buckets=AT_THE_END, trains=False).findings(tmp_path)
    assert not any("gradient" in f"{code} {finding.text} {finding.remedy}" for code, finding in found.items())
    assert found["exposed_communication"].saving_ns == pytest.approx(48 * MB / SPEED, rel=0.05)


def test_waiting_for_a_peer_is_not_blamed_on_the_buckets(tmp_path):
    found = MeshJob(2, buckets=((3, 8 * MB),), pace=[[1], [1.5]]).findings(tmp_path)
    assert found["straggler"].ranks == [1] and "gradient_buckets" not in found


@pytest.mark.parametrize(("kind", "whole", "bus"), [("allReduce", 1, 2 * 2 / 3), ("allGather", 3, 2 / 3)])
def test_bus_bandwidth_is_that_of_nccl_tests(tmp_path, kind, whole, bus):
    found = MeshJob(3, 2, buckets=AT_THE_END, kind=kind, trains=False).findings(tmp_path)
    expected = pytest.approx(SPEED * whole * bus, rel=0.02)
    assert found["exposed_communication"].evidence["types"][0]["bus_gbps"] == expected
    table = rows(tmp_path / "cluster.db", "SELECT count, bytes, bus_gbps FROM collective_times")
    assert table == [(2, 2 * 48 * MB * whole, expected)]


def test_many_small_messages(tmp_path):
    job, mended = (MeshJob(2, 3, buckets=((3, 40960 // count),) * count) for count in (20, 2))
    found = job.findings(tmp_path)
    mended.write(tmp_path, [])
    assert found["small_messages"].saving_ns == pytest.approx(np.median(job.step_ns - mended.step_ns), rel=0.15)


@pytest.mark.parametrize("drag", [1, 2])
def test_unaligned_messages_are_named_only_if_they_are_slower(tmp_path, drag):
    found = MeshJob(2, 3, buckets=((3, 16 * MB), (3, 16 * MB + 4)), drag=[[1], [drag]]).findings(tmp_path)
    assert ("unaligned_messages" in found) == (drag > 1)
    assert drag == 1 or found["unaligned_messages"].saving_ns == pytest.approx(16 * MB / SPEED, rel=0.1)


def test_copies_that_are_slow_beside_a_kernel(tmp_path):
    found = MeshJob(2, 3, buckets=((2, 16 * MB), (3, 16 * MB)), drag=[[3], [1]]).findings(tmp_path)
    assert "6.5 GB/s while a kernel runs" in found["bandwidth_contention"].text
    assert found["bandwidth_contention"].saving_ns == pytest.approx(3 * 16 * MB / SPEED - 2e6, rel=0.25)


@pytest.mark.parametrize("drag", [1, 5000])
def test_a_retransmission_in_one_step(tmp_path, drag):
    found = MeshJob(2, buckets=((0, 16 * MB),), drag=[[1, 1, 1, drag, 1, 1]], rdma=True).findings(tmp_path)
    assert ("retransmission" in found) == (drag > 1)
    assert drag == 1 or found["retransmission"].evidence == {"steps": [4]}


def test_a_slow_link_gains_what_it_loses(tmp_path):
    job, mended = MeshJob(buckets=AT_THE_END, link_drag=[1, 1, 3, 1]), MeshJob(buckets=AT_THE_END)
    found = job.findings(tmp_path)
    mended.write(tmp_path, [])
    assert found["straggler"].ranks == [2] and "link to rank 3" in found["straggler"].text and "slow_link" not in found
    assert found["straggler"].saving_ns == pytest.approx(np.median(job.step_ns - mended.step_ns), rel=0.05)


def test_a_slow_link_that_compute_hides_gains_nothing(tmp_path):
    found = MeshJob(buckets=((0, 4 * MB),), link_drag=[1, 1, 2, 1]).findings(tmp_path)
    assert (found["slow_link"].ranks, found["slow_link"].severity) == ([2], "minor")
