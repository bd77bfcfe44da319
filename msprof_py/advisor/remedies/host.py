"""Remedies for a host that keeps the device waiting."""

from msprof_py.advisor.remedies import Remedy

_LARGER_BATCH = "or give each launch more work with a larger batch."
_TORCH_GRAPHS = '(torch.cuda.graph, or torch.compile(mode="reduce-overhead"))'
_LOADER_SOURCE = "PyTorch, torch/utils/data/dataloader.py"

GRAPH = Remedy(
    f"Capture or compile the step as a graph, {_LARGER_BATCH}",
    ascend=f"Capture the step as a graph (torch.npu.NPUGraph, or torch.compile with TorchAir), {_LARGER_BATCH} "
    "CPU_AFFINITY_CONF=1 keeps the host's threads near the device.",
    cuda=f"Capture the step as a CUDA graph {_TORCH_GRAPHS}, {_LARGER_BATCH}",
    rocm=f"Capture the step as a HIP graph {_TORCH_GRAPHS}, {_LARGER_BATCH}",
    source="PyTorch, torch/cuda/graphs.py; torch_npu, NPUAffinityController.cpp and NPUGraph.cpp, which refuses a "
    "capture under TASK_QUEUE_ENABLE=2",
)
FEWER_LAUNCHES = Remedy(
    "Launch fewer and larger kernels, or capture them as a graph. To see what the host does meanwhile, profile from "
    "within the framework."
)
REST_INTO_THE_GRAPH = Remedy(
    "Part of the work runs as a graph already. Move the rest into it, or do it while the graph runs."
)
FUSED_OPTIMIZER = Remedy(
    "Create the optimizer with fused=True.",
    ascend="Create the optimizer with fused=True, which recent releases of torch_npu run as one kernel.",
    source="PyTorch, torch/optim/adamw.py; op-plugin, FusedAdamWKernelNpuOpApi.cpp and FusedSgdKernelOpApi.cpp. "
    "torch_npu.optim's own optimizers raise on bf16 parameters and on set_to_none=True",
)
COMPILE_THE_OPTIMIZER = Remedy(
    "Use a fused version of this optimizer, or compile its step with torch.compile.",
    source="PyTorch, torch/__init__.py",
)
LOADER_WORKERS = Remedy(
    "Load in other processes: DataLoader(num_workers=4, pin_memory=True, persistent_workers=True).",
    source=_LOADER_SOURCE,
)
FASTER_LOADER = Remedy(
    "The loader has workers already. Raise num_workers and prefetch_factor, set pin_memory=True and "
    "persistent_workers=True, or make reading and decoding cheaper.",
    source=_LOADER_SOURCE,
)
EXPANDABLE_SEGMENTS = Remedy(
    "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ascend="set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True, in place of any max_split_size_mb or "
    "garbage_collection_threshold",
    source="PyTorch, torch/cuda/memory.py; torch_npu's allocator, which raises on either of those beside it",
)
REUSE_BUFFERS = Remedy(
    "Allocate buffers once, and use them again. In PyTorch, avoid empty_cache(), and {segments}.",
    source="PyTorch, torch/cuda/memory.py",
)
KEEP_THE_CACHE = Remedy(
    "Memory is given back to the driver and taken again. Remove any empty_cache() from the loop. If memory is nearly "
    "full, use a smaller batch or {segments}.",
    source="PyTorch, torch/cuda/memory.py",
)
GROWING_CACHE = Remedy(
    "The allocator's cache is still growing. If this is warm-up, profile later steps. If shapes vary, {segments}."
)
PIN_ONCE = Remedy(
    "Pinned memory is slow to allocate. Allocate those buffers once and copy into them, or let the DataLoader pin each "
    "batch in its own thread (pin_memory=True).",
    source=_LOADER_SOURCE,
)
COLLECT_LESS = Remedy(
    "Call gc.freeze() after set-up and raise gc.set_threshold, or call gc.disable() and collect every few hundred "
    "steps, on all ranks at once.",
    source="Python, the gc module",
)
COLLECT_TOGETHER = Remedy(
    "Call gc.disable(), and gc.collect() on all ranks in the same step, such as every hundredth. If the pauses stay, "
    "see what the host does in one with `advise --ranks {rank} --steps {step}`.",
    source="Python, the gc module",
)
SAVE_IN_THE_BACKGROUND = Remedy(
    "Write it in the background (torch.distributed.checkpoint.async_save), or less often.",
    source="PyTorch, torch/distributed/checkpoint/state_dict_saver.py",
)
FEWER_COMPILATIONS = Remedy(
    "If this is warm-up, profile later steps. If it goes on, shapes keep changing: pad them to a few sizes, or compile "
    "for dynamic shapes."
)
FEWER_RECOMPILATIONS = Remedy(
    "Run with TORCH_LOGS=recompiles to see which guard fails. If shapes change, pad them to a few sizes, or use "
    "torch.compile(dynamic=True).",
    source="PyTorch, torch/_logging/_registrations.py and torch/__init__.py",
)
PREBUILT_OPERATORS = Remedy(
    "Use the prebuilt operators: torch_npu.npu.set_compile_mode(jit_compile=False). Convolutions also need "
    "torch_npu.npu.config.allow_internal_format = False, which may add conversions of layout.",
    source="torch_npu, torch_npu/npu/npu_config.py",
)
TUNE_ONCE = Remedy(
    "A tuner runs again whenever its key changes. Take sizes that vary, such as the number of tokens, out of the key "
    "of triton.autotune, or pad them to a few values. With changing shapes, also leave "
    "torch.backends.cudnn.benchmark off.",
    source="Triton, python/triton/runtime/autotuner.py; PyTorch, torch/backends/cudnn/__init__.py",
)
STAY_ON_THE_DEVICE = Remedy(
    "Replace it with operators that the device has, or install a package that implements it there. If it must stay "
    "on the CPU, call it once for the whole batch, or in a thread of its own."
)
COMPUTE_ON_THE_DEVICE = Remedy(
    "Keep these tensors on the device, and compute there. Work on a batch's inputs can go into the data loader's "
    "workers, and what is the same in every step can be made once."
)
FAST_PATH = Remedy(
    "PyTorch takes this slow path where the device's library is switched off, or has no kernel for the data type, "
    "layout or size. Try another data type, the channels-last layout or a newer release."
)
BATCH_THE_CALL = Remedy("See whether another data type or layout, or a batched operator, does it in a few kernels.")
OUT_OF_THE_STEP = Remedy(
    "No rule knows this cause. If the step does not need its result, do it less often, or beside the step."
)
BIND_CORES = Remedy(
    "Bind each rank to CPU cores of its own (numactl or taskset), keep other processes off them, and lower "
    "OMP_NUM_THREADS. Then compare the two captures.",
    ascend="Bind each rank to CPU cores of its own (CPU_AFFINITY_CONF=1, or taskset), keep other processes off them, "
    "and lower OMP_NUM_THREADS. Then compare the two captures.",
    source="torch_npu, NPUAffinityController.cpp",
)
SEE_THE_PAUSE = Remedy(
    "Capture again with with_stack=True, which shows Python's functions, and record_python_gc_info in the "
    "experimental config, which then shows garbage collection too.",
    ascend="Capture again from within the framework, with with_stack=True, and with gc_detect_threshold in the "
    "experimental config.",
    source="PyTorch, torch/_C/_profiler.pyi; torch_npu, torch_npu/profiler/experimental_config.py",
)
PREFETCH = Remedy(
    "Pin the source (pin_memory=True), copy with non_blocking=True, and fetch the next input on a second stream while "
    "this step runs.",
    source=_LOADER_SOURCE,
)
SMALL_COPIES = Remedy(
    "The transfers are small, but each first waits for all queued work. Create such tensors on the device once, or pin "
    "them and copy with non_blocking=True.",
    source="PyTorch, torch/_tensor_docs.py",
)
FETCH_LESS = Remedy(
    "Reduce the data on the device and fetch only the result, or fetch it less often. Otherwise copy into a pinned "
    "buffer with non_blocking=True on a second stream, and read it a step later.",
    source="PyTorch, torch/_tensor_docs.py",
)
WAITING_OPERATOR = Remedy(
    "This operator reads values from the device by itself. Call it less often, once for a whole batch, or replace it "
    "with operators that do not wait."
)
BLOCKING_LAUNCHES = Remedy(
    "Most launches are followed by a wait. Unset CUDA_LAUNCH_BLOCKING if it is set.",
    ascend="Most launches are followed by a wait. Unset ASCEND_LAUNCH_BLOCKING if it is set.",
    rocm="Most launches are followed by a wait. Unset HIP_LAUNCH_BLOCKING if it is set.",
    source="torch_npu, OptionsManager.cpp; the environment variables of CUDA and HIP",
)
NO_BOOLEAN_MASKS = Remedy(
    "Indexing or assigning through a boolean mask, as in x[mask] = y, makes the host wait to learn how many elements "
    "it has. Use torch.where or masked_fill, whose result has a fixed shape.",
    source="PyTorch, torch/_torch_docs.py",
)
KEEP_VALUES_ON_THE_DEVICE = Remedy(
    "Keep values on the device. Take .item(), .cpu(), printing and `if tensor:` out of the loop, and read what you "
    "need once, at the end of the step.",
    source="PyTorch, torch/_tensor_docs.py",
)
READ_METRICS_LATER = Remedy("Read the loss and other metrics only every so many steps, or one step late.")
OVERLAP_SCHEDULING = Remedy(
    "If the next step needs the value, as with a sampled token, prepare that step while this one runs (asynchronous or "
    "overlapped scheduling). If not, read it later."
)
