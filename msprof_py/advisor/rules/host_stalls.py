"""Rules on host work that the device should never have to wait for."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.host import HostCalls, stall
from msprof_py.analysis.replay import ScaleSpans
from msprof_py.units import duration

_LOADER = r"DataLoader\)?#.*__next__|dataloader\.py\(\d+\): __next__|^GetNext$"
_ALLOCATOR = (
    r"^(?:cuda|hip)(?:Malloc|Free|HostAlloc|HostMalloc|HostFree|MallocHost|FreeHost|HostRegister)$"
    r"|^cuMem(?:Alloc|Free|Create|Release|Map|Unmap|SetAccess)(?:_v2)?$"
    r"|^acl(?:MallocMemInner|rt(?:Malloc|Free)(?:Align32|Host|Physical)?|rt(?:Map|Unmap)Mem)$"
)
_COMPILING = (
    r"\(dynamo_timed\)$|^_compile\.|^Torch-Compiled Region.*recompile|^cuModuleLoad|^hipModuleLoad|^cuLibraryLoad"
    r"|Module Loading$|^Lazy Function Loading$|^aclopCompile$|^OpCompile$|^aclgrphBuildModel"
)
_CHECKPOINT = r"(?i)save[_ -]?(?:checkpoint|ckpt|pretrained)|checkpoint[_ .-]?sav|serialization\.py\(\d+\): save$"
_LONG_PAUSE_NS = 100_000_000


@rule()
def data_loader(case: Case) -> Iterator[Finding]:
    if calls := HostCalls.named(case, _LOADER):
        if case.replay.spans_named(r"MultiProcessing.*Iter|: _(?:try_)?get_data$").any():
            remedy = (
                "The loader has workers already. Raise num_workers and prefetch_factor, set "
                "pin_memory=True and persistent_workers=True, or make reading and decoding cheaper."
            )
        else:
            remedy = "Load in other processes: DataLoader(num_workers=4, pin_memory=True, persistent_workers=True)."
        text = f"The program waits {duration(calls.time_ns)} {case.a_step} for its data loader"
        yield from stall(case, "data_loader", calls, text, remedy, ScaleSpans(calls.mask, 0))


@rule()
def allocator(case: Case) -> Iterator[Finding]:
    if not (calls := HostCalls.named(case, _ALLOCATOR)):
        return
    setting = f"PYTORCH_{'NPU' if case.platform == 'ascend' else 'CUDA'}_ALLOC_CONF=expandable_segments:True"
    if not case.has_framework:
        remedy = f"Allocate buffers once, and use them again. In PyTorch, avoid empty_cache(), and set {setting}."
    elif any(word in name for name in calls.names for word in ("Free", "Release", "Unmap")):
        remedy = (
            "Memory is given back to the driver and taken again. Remove any empty_cache() from the loop. If memory is "
            f"nearly full, set {setting} or use a smaller batch."
        )
    else:
        remedy = (
            "The allocator's cache is still growing. If this is warm-up, profile later steps. If shapes vary, set "
            f"{setting}."
        )
    text = f"The host spends {duration(calls.time_ns)} {case.a_step} in {calls.in_words()}"
    yield from stall(case, "allocator", calls, text, remedy, ScaleSpans(calls.mask, 0))


@rule()
def garbage_collection(case: Case) -> Iterator[Finding]:
    if calls := HostCalls.named(case, r"^(?:Python )?GC$|^<built-in function collect>$|^gc\.collect$"):
        text = f"Python collects garbage for {duration(calls.time_ns)} {case.a_step}"
        remedy = (
            "Call gc.freeze() after set-up and raise gc.set_threshold, or call gc.disable() and collect every few "
            "hundred steps, on all ranks at once."
        )
        yield from stall(case, "garbage_collection", calls, text, remedy, ScaleSpans(calls.mask, 0))


@rule()
def checkpoint(case: Case) -> Iterator[Finding]:
    if calls := HostCalls.named(case, _CHECKPOINT):
        text = f"The host saves a checkpoint for {duration(calls.time_ns)} {case.a_step}"
        remedy = "Write it in the background (torch.distributed.checkpoint.async_save), or less often."
        yield from stall(case, "checkpoint", calls, text, remedy, ScaleSpans(calls.mask, 0))


@rule()
def compiling(case: Case) -> Iterator[Finding]:
    if calls := HostCalls.named(case, _COMPILING):
        text = f"The host compiles or loads kernels for {duration(calls.time_ns)} {case.a_step}"
        remedy = (
            "If this is warm-up, profile later steps. If it goes on, shapes keep changing: pad them to a few sizes, "
            "or compile for dynamic shapes."
        )
        yield from stall(case, "operator_compiling", calls, text, remedy, ScaleSpans(calls.mask, 0))


@rule()
def compile_and_execute(case: Case) -> Iterator[Finding]:
    """These calls also launch the operator, so a fix leaves the cost of an ordinary launch."""
    if not (calls := HostCalls.named(case, r"^aclopCompileAndExecute")):
        return
    spans = case.replay.spans
    lengths, is_direct = spans.end_ns - spans.start_ns, case.replay.spans_named("^aclnn") & (spans.kind == "acl")
    # Without a prebuilt operator to compare with, the quickest of these calls shows what a launch alone costs.
    launch_ns = np.mean(lengths[is_direct]) if is_direct.any() else lengths[calls.mask].min()
    text = (
        f"{calls.count:,.0f} operators {case.a_step} go through the operator compiler (aclopCompileAndExecute), which "
        f"takes the host {duration(calls.time_ns)}"
    )
    remedy = (
        "Use the prebuilt operators: torch_npu.npu.set_compile_mode(jit_compile=False). Convolutions also need "
        "torch_npu.npu.config.allow_internal_format = False, which may add conversions of layout."
    )
    fix = ScaleSpans(calls.mask, min(float(launch_ns / max(lengths[calls.mask].mean(), 1)), 1))
    yield from stall(case, "operator_compiling", calls, text, remedy, fix)


@rule()
def unexplained_pause(case: Case) -> Iterator[Finding]:
    """A long stop of host and device alike, where nothing shows why. It is often a collection that was not recorded."""
    replay = case.replay
    if not replay.has_host or case.on_host or case.has_lost_work or not (case.job.step and case.job.step.marked):
        return
    spans, tasks = replay.spans, replay.tasks
    for task in np.argsort(-tasks.idle_before_ns)[:1]:
        pause_ns, end_ns = int(tasks.idle_before_ns[task]), tasks.start_ns[task]
        is_own = (spans.rank == tasks.rank[task]) & (spans.start_ns > end_ns - pause_ns) & (spans.start_ns < end_ns)
        edges = np.sort(np.concatenate([[end_ns - pause_ns, end_ns], spans.start_ns[is_own]]))
        quiet_ns, middle = int(np.diff(edges).max()), edges[np.diff(edges).argmax() :][:2].mean()
        around = (spans.rank == tasks.rank[task]) & (spans.start_ns <= middle) & (spans.end_ns > middle)
        if quiet_ns >= _LONG_PAUSE_NS and not (around & ~replay.spans_named("^ProfilerStep")).any():
            option = "gc_detect_threshold" if case.platform == "ascend" else "record_python_gc_info"
            yield Finding(
                "host_pause",
                f"In step {tasks.step[task]} the device stands idle for {duration(pause_ns)}, and for "
                f"{duration(quiet_ns)} of it the host records nothing. That may be garbage collection, a checkpoint, "
                "or Python code; the capture cannot tell which.",
                f"Capture again with with_stack=True, and with {option} in the experimental config.",
                ranks=[int(tasks.rank[task])] * (len(case.job.ranks) > 1),
                section="timeline",
            )
