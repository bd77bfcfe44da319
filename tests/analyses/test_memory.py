"""`memory` against the allocator's own figures for real runs, before and after each fix, and on snapshots."""

import csv
import gzip
import json
import os
import pickle
import random

import msgspec
import numpy as np
import pytest

import msprof_py
from msprof_py.arrays import Frame
from msprof_py.results.memory_blocks import in_use
from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed
from tests.support import CAPTURES, CORPUS, copy_of, needs_corpus, rows, run

FIXES = {
    "activations": ("activation_memory", "recompute"),
    "logits": ("logits_memory", "chunked-loss"),
    "optimizer": ("optimizer_memory", "no-foreach"),
    "leak": ("memory_leak", None),
}


@needs_corpus
@pytest.mark.parametrize("case", FIXES)
def test_a_measured_run(tmp_path, case):
    runs, (code, fix) = json.loads((CORPUS / "memory/measured.json").read_text())[case], FIXES[case]
    trace, truth = copy_of(CORPUS / "memory" / case / "before.json.gz", tmp_path), runs["before"]
    [job] = msprof_py.memory(trace).jobs
    [device] = job.devices
    assert device.peak_bytes == truth["peak_bytes"] == sum(msgspec.structs.astuple(device.at_peak))
    assert (device.device_id, device.growth_bytes_per_step) == (-1, truth["growth_bytes_per_step"])
    assert device.at_peak.parameters == pytest.approx(truth["parameter_bytes"], rel=0.01)
    assert device.at_peak.optimizer == pytest.approx(truth["optimizer_bytes"], rel=0.01)
    assert job.findings[0].code == code
    if fix:
        saved = truth["peak_bytes"] - runs[fix]["peak_bytes"]
        assert job.findings[0].saving_bytes == pytest.approx(saved, abs=0.05 * truth["peak_bytes"])
        for factor, name in ((0.5, "batch-halved"), (2, "batch-doubled")):
            [scaled] = msprof_py.memory(trace, batch_scale=factor).jobs[0].devices
            assert scaled.predicted_peak_bytes == pytest.approx(runs[name]["peak_bytes"], rel=0.01)
    [held] = msprof_py.query(trace, "SELECT total(bytes) AS bytes FROM memory_at_peak WHERE holds = 'activations'")
    assert held["bytes"] == device.at_peak.activations


@pytest.mark.parametrize("model", ["gpt2", "vit"])
def test_other_models_and_optimizers(tmp_path, model):
    truth = json.loads((CAPTURES / "cpu-models/measured.json").read_text())[model]
    [job] = msprof_py.memory(copy_of(CAPTURES / f"cpu-models/{model}.json.gz", tmp_path), batch_scale=2).jobs
    [device], recomputing = job.devices, job.findings[0]
    assert (device.peak_bytes, recomputing.code) == (truth["peak_bytes"], "activation_memory")
    assert truth == pytest.approx(
        {
            "peak_bytes": device.peak_bytes,
            "parameter_bytes": device.at_peak.parameters,
            "optimizer_bytes": device.at_peak.optimizer,
            "peak_at_twice_the_batch": device.predicted_peak_bytes,
            "peak_with_recomputation": device.peak_bytes - recomputing.saving_bytes,
        },
        rel=0.03,
    )


@needs_corpus
def test_the_largest_batch_fills_the_device_and_diff_says_what_shrank(tmp_path):
    before, after = (
        copy_of(CORPUS / "memory/activations" / name, tmp_path) for name in ("before.json.gz", "recompute.json.gz")
    )
    assert msprof_py.memory(before, device_memory=0.108).jobs[0].devices[0].largest_batch_scale == pytest.approx(
        2, rel=0.01
    )
    kinds = msprof_py.diff(before, after).memory_at_peak
    assert max(kinds, key=lambda kind: kinds[kind].a - kinds[kind].b) == "activations"
    assert "activation_memory" not in [finding.code for finding in msprof_py.memory(after).jobs[0].findings]


@needs_corpus
def test_advise_always_shows_a_leak(tmp_path):
    [finding] = msprof_py.advise(copy_of(CORPUS / "faults/memory-leak", tmp_path)).findings
    assert (finding.code, finding.where, finding.evidence["growth_bytes"]) == ("memory_leak", "aten::exp", 2**30)
    assert finding.evidence["steps_left"] == pytest.approx(43, abs=1)


@needs_corpus
@pytest.mark.parametrize(("name", "reserved"), [("empty-cache", 662_700_032), ("empty-cache-expandable", 643_825_664)])
def test_a_real_snapshot(tmp_path, name, reserved):
    snapshot = copy_of(CORPUS / f"memory/snapshots/{name}.pkl.gz", tmp_path)
    [device] = msprof_py.memory(snapshot).jobs[0].devices
    assert (device.peak_bytes, device.reserved_peak_bytes) == (597_327_488, reserved)
    assert (
        msprof_py.query(snapshot, "SELECT bytes FROM memory WHERE kind = 'allocated' LIMIT 1")[0]["bytes"] == 94_326_992
    )
    assert "memory_leaks_demo.py:11" in msprof_py.advise(snapshot).findings[0].where


@needs_corpus
@pytest.mark.parametrize(("archive", "rank", "parameters"), [("llm-4rank", 2, 751.6e6), ("text-level1", 0, 244.4e6)])
def test_the_account_of_an_ascend_job_agrees_with_the_vendors_files(tmp_path, archive, rank, parameters):
    """The parameters are those of 14 layers and a head of Qwen3-0.6B in bf16, and of AlexNet in fp32."""
    devices = msprof_py.memory(copy_of(CORPUS / f"ascend-exports/{archive}.tar.gz", tmp_path)).jobs[0].devices
    [device] = (each for each in devices if each.rank == rank)
    [record] = tmp_path.rglob(f"rank*{rank}_ascend_pt/*/memory_record.csv")
    totals = [float(row["Total Allocated(MB)"]) for row in csv.DictReader(record.open()) if row["Component"] == "PTA"]
    assert device.peak_bytes == pytest.approx(max(totals) * 2**20, abs=2)
    live = 0
    for row in csv.DictReader(record.with_name("operator_memory.csv").open()):
        start, end = (float(row[f"{edge} Time(us)"].strip() or "inf") for edge in ("Allocation", "Release"))
        live += (
            float(row["Size(KB)"]) * 1024 * (start <= device.time_ns / 1000 + 1 < end and "cann::" not in row["Name"])
        )
    held = device.at_peak
    assert held.activations + held.temporary + held.gradients * (archive != "llm-4rank") == pytest.approx(
        live, rel=0.01
    )
    assert held.parameters == pytest.approx(parameters, rel=0.001) and device.outside_bytes["HCCL"] > 4e8


def snapshot_with_a_failure():
    frames = [{"filename": "/app/train.py", "line": 7, "name": "step"}]
    blocks = [{"size": 100, "state": state, "frames": frames} for state in ("active_allocated", "inactive") * 5]
    oom = {"action": "oom", "size": 300, "device_free": 50, "frames": frames}
    return {
        "segments": [{"device": 0, "address": 4096, "total_size": 1000, "blocks": blocks}],
        "device_traces": [[oom]],
    }


def test_a_failure_says_why_it_did_not_fit(tmp_path):
    for rank in (0, 1):
        (tmp_path / f"rank{rank}.pickle").write_bytes(pickle.dumps(snapshot_with_a_failure()))
    [job] = msprof_py.memory(tmp_path).jobs
    failure, fragmentation = job.findings
    assert (failure.code, failure.where, failure.ranks) == ("out_of_memory", "/app/train.py:7 (step)", [0, 1])
    assert "300 B failed" in failure.text and "largest piece in the snapshot has 100 B" in failure.text
    assert fragmentation.code == "fragmentation" and [device.capacity_bytes for device in job.devices] == [1050] * 2
    for command in ("summary", "advise", "layers", "report"):
        run(command, tmp_path / "rank0.pickle")


class Planted:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("key", ["segments", "other"])
def test_a_pickle_that_would_call_a_function_is_refused(tmp_path, pack, key):
    (tmp_path / "snapshot.pkl").write_bytes(pack(pickle.dumps({key: [Planted(tmp_path / "ran")]})))
    error = run("memory", tmp_path / "snapshot.pkl", status=1 if key == "segments" else 2).stderr
    assert ("mkdir" if key == "segments" else "not a memory snapshot") in error and not (tmp_path / "ran").exists()


def test_a_damaged_snapshot_gets_an_error_or_a_result(tmp_path):
    content, chance = pickle.dumps(snapshot_with_a_failure()), random.Random(1)
    errors = []
    for number in range(30):
        damaged = bytearray(content[: None if number % 3 else chance.randrange(20, len(content))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        (tmp_path / f"{number}.pkl").write_bytes(damaged)
        try:
            msprof_py.memory(tmp_path / f"{number}.pkl")
        except msprof_py.ProfileError as error:
            errors.append(str(error))
    assert errors and all(".pkl" in error and "internal" not in error for error in errors)


def test_a_byte_array_is_refused_since_its_claimed_length_would_be_filled(tmp_path):
    (tmp_path / "snapshot.pkl").write_bytes(pickle.dumps({"segments": [], "more": bytearray(9)}, protocol=5))
    assert "no memory snapshot" in run("memory", tmp_path / "snapshot.pkl", status=1).stderr


def test_msmemscope_is_refused_by_name(tmp_path):
    (tmp_path / "dump.csv").write_text("ID,Event,Event Type,Name,Timestamp(ns),Process Id\n")
    assert "msMemScope" in run("memory", tmp_path / "dump.csv", status=2).stderr


@pytest.mark.parametrize(
    ("growths", "leaks"),
    [([9] * 6, True), ([9, 9, 9, 0, 0, 0], False), ([9, 0, 0, 0, 0, 0], False), ([9, -8, 9, -8, 9, 9], False)],
)
def test_only_growth_that_goes_on_is_a_leak(tmp_path, growths, leaks):
    events, total = [], 10**8
    for step, megabytes in enumerate(growths):
        total += megabytes * 10**6
        args = {
            "Device Type": 1,
            "Device Id": 1,
            "Addr": step + 1,
            "Bytes": megabytes * 10**6,
            "Total Allocated": total,
        }
        events += [host(f"ProfilerStep#{step}", 100 * step, 99, "user_annotation"), launch(100 * step + 1, step + 1)]
        events += [
            kernel("k", 100 * step + 5, 50, step + 1),
            host("[memory]", 100 * step + 2, 0) | {"ph": "i", "args": args},
        ]
    database = parsed(tmp_path, kineto(events))
    assert msprof_py.memory(database).jobs[0].devices[0].growth_bytes_per_step == 9 * 10**6 * leaks
    assert rows(database, "SELECT count(*) FROM memory_blocks") == [(sum(each > 0 for each in growths),)]


def test_bytes_in_use_against_brute_force():
    chance = np.random.default_rng(1)
    start, length, size = chance.integers(0, 50, (3, 200))
    times = np.sort(chance.integers(0, 100, 40))
    expected = [size[(start <= time) & (time < start + length)].sum() for time in times]
    assert in_use(Frame(start_ns=start, end_ns=start + length, bytes=size), times).tolist() == expected
