"""The findings on one device's memory. `memory` shows them all, and `advise` those that matter."""

from collections.abc import Iterator

from msprof_py.advisor.case import Case
from msprof_py.advisor.remedies import memory as remedies
from msprof_py.advisor.remedies.host import EXPANDABLE_SEGMENTS
from msprof_py.analysis.memory import LOSS_CHUNKS, DeviceMemory
from msprof_py.results import memory_blocks
from msprof_py.results.memory import memory_peaks
from msprof_py.results.model_time import stage_time
from msprof_py.units import counted, duration, percent, shortened, size
from msprof_py.vocabulary.findings import Finding, Instance

_WORTH_NAMING = 0.05
"""Of the peak."""
_FRAGMENTED, _USUAL_OVERHEAD = 0.2, 0.05
_RANKS_ASKED = 8
_ALWAYS_FIRST = ("out_of_memory", "memory_leak")


def memory_findings(case: Case, device: DeviceMemory) -> list[Finding]:
    """A failure and a leak come first, and then the largest saving."""
    rules = (_failure, _leak, _activations, _logits, _optimizer, _fragmentation)
    found = [finding for rule in rules for finding in rule(case, device)]
    found = [
        each
        for each in found
        if each.code in _ALWAYS_FIRST or (each.saving_bytes or 0) >= _WORTH_NAMING * device.peak.bytes
    ]
    for finding in found:
        finding.section, finding.ranks = "memory", [device.rank.rank_id] if len(case.job.ranks) > 1 else []
        finding.instance = Instance(device.rank.rank_id, int(device.times[0]), int(device.times[-1]))
    return sorted(found, key=by_urgency)


def by_urgency(finding: Finding) -> tuple[bool, bool, int]:
    return finding.code != _ALWAYS_FIRST[0], finding.code != _ALWAYS_FIRST[1], -(finding.saving_bytes or 0)


def _with_peak(code: str, text: str, remedy: str, device: DeviceMemory, peak_bytes: int) -> Finding:
    text = f"{text} the peak would be {size(peak_bytes)} in place of {size(device.peak.bytes)}."
    return Finding(
        code, text, remedy, saving_bytes=device.peak.bytes - peak_bytes, evidence={"predicted_peak_bytes": peak_bytes}
    )


def _failure(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    for failure in device.failures[-1:]:
        cached = failure.reserved_bytes - failure.allocated_bytes
        text = (
            f"An allocation of {size(failure.asked_bytes)} failed on {device.peak.where}. Tensors held "
            f"{size(failure.allocated_bytes)}, the allocator had another {size(cached)} reserved, and the driver had "
            f"{size(failure.device_free_bytes)} left. "
        )
        remedy = case.remedy(remedies.NEED_LESS)
        if cached + (failure.device_free_bytes or 0) >= failure.asked_bytes:
            largest = memory_blocks.largest_free_block(device.rank, device.device_id)
            text += "That would have been enough, but the free memory is fragmented"
            text += f": its largest piece in the snapshot has {size(largest)}." if largest else "."
            remedy = case.remedy(remedies.DEFRAGMENT, segments=case.remedy(EXPANDABLE_SEGMENTS))
        else:
            text += "It would not have fitted even with no fragmentation."
        yield Finding(
            "out_of_memory",
            text,
            remedy,
            severity="problem",
            where=failure.place,
            evidence={"asked_bytes": failure.asked_bytes},
        )


def _leak(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    if not (leak := device.leak):
        return
    owners = memory_blocks.kept_by(device.rank, device.device_id, leak.window)
    text = (
        f"Memory on {device.peak.where} grows by {size(leak.bytes_per_step)} a step, over "
        f"{counted(leak.steps, 'step')}."
    )
    evidence: dict[str, object] = {"growth_bytes": leak.bytes_per_step}
    if owners and owners[0][0]:
        text += f" Most of what is never freed comes from {shortened(owners[0][0])}."
    if device.capacity:
        evidence["steps_left"] = left = (
            max(device.capacity - device.outside_bytes - device.peak.bytes, 0) // leak.bytes_per_step
        )
        text += f" The device is full in about {counted(left, 'step')}."
    saving = leak.bytes_per_step * int(device.step_ends.searchsorted(device.peak.time_ns))
    finding = Finding(
        "memory_leak", text, case.remedy(remedies.RELEASE), None, "problem", evidence=evidence, saving_bytes=saving
    )
    finding.where = owners[0][1] or owners[0][0] if owners else None
    if not device.has_backward_pass:
        finding.doubts.append("A KV cache grows like this too, until its requests end.")
    yield finding


def _activations(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    if device.recomputed_bytes() or not device.has_backward_pass:
        return
    text = f"Activations hold {size(device.at_peak['activations'])} at the peak. With each layer recomputed,"
    finding = _with_peak(
        "activation_memory", text, case.remedy(remedies.CHECKPOINT), device, device.peak_with_recomputation()
    )
    if case.step_ns and (stage := stage_time([device.rank])):
        parts = [
            part
            for part in stage.blocks
            if part.model_pass == "forward" and part.block not in ("head", "loss", "embedding")
        ]
        if cost_ns := sum(part.total_ns for part in parts):
            finding.text += f" That costs about {duration(cost_ns)} {case.a_step} ({case.share(cost_ns)})."
            finding.evidence["cost_ns"] = cost_ns
    yield finding


def _logits(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    if device.logits.length and device.has_backward_pass:
        text = (
            f"The head and the loss make tensors of up to {size(int(device.logits.bytes.max()))}, with a value "
            "for each "
            f"token and each word of the vocabulary. With them done in {LOSS_CHUNKS} chunks,"
        )
        yield _with_peak(
            "logits_memory", text, case.remedy(remedies.CHUNK_THE_LOSS), device, device.peak_with_chunked_loss()
        )


def _optimizer(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    peak_bytes, facts, fixes = device.peak_with_a_lean_update(), [], []
    if device.peak.bytes - peak_bytes >= _WORTH_NAMING * device.peak.bytes:
        facts.append(
            f"The optimizer updates all its tensors at once, with {size(device.at_peak['temporary'])} of temporaries."
        )
        fixes.append(case.remedy(remedies.LEAN_UPDATE))
    replicas, state = case.job.world_size or len(case.job.all_ranks), device.state
    if (
        replicas > 1
        and case.job.parallel_mode == "data_parallel"
        and state
        and not state.is_sharded
        and device.at_peak["optimizer"]
    ):
        facts.append(
            f"Each of the {replicas:,} replicas keeps all {size(device.at_peak['optimizer'])} of the optimizer's state."
        )
        fixes.append(case.remedy(remedies.SHARD_THE_STATE))
        peak_bytes -= device.at_peak["optimizer"] * (replicas - 1) // replicas
    if facts:
        yield _with_peak("optimizer_memory", f"{' '.join(facts)} Without that,", " ".join(fixes), device, peak_bytes)


def _fragmentation(case: Case, device: DeviceMemory) -> Iterator[Finding]:
    reserved, allocated = device.reserved_bytes or 0, device.peak.bytes
    if device.peak.kind == "allocated" and reserved - allocated >= _FRAGMENTED * reserved:
        text = (
            f"The allocator reserves {size(reserved)}, yet tensors never take more than {size(allocated)} of it. The "
            f"other {size(reserved - allocated)} ({percent(reserved - allocated, reserved)}) are cached pieces "
            "that did "
            "not fit what was asked for."
        )
        remedy = case.remedy(remedies.DEFRAGMENT, segments=case.remedy(EXPANDABLE_SEGMENTS))
        finding = Finding(
            "fragmentation", text, remedy, saving_bytes=reserved - round((1 + _USUAL_OVERHEAD) * allocated)
        )
        finding.doubts.append(
            "The saving is of reserved memory, which may also be left from a higher peak before the capture."
        )
        yield finding


def fullest_device(case: Case) -> DeviceMemory | None:
    ranks = {rank.rank_id: rank for rank in ([] if case.brief else case.job.sampled(_RANKS_ASKED).readable_ranks)}
    peaks = [peak for rank in ranks.values() for peak in memory_peaks(rank, 0)[:1]]
    peak = max(peaks, key=lambda peak: (peak.device_id >= 0, peak.bytes), default=None)
    return DeviceMemory(ranks[peak.rank_id or 0], peak) if peak else None
