"""Remedies for communication that compute does not hide."""

from msprof_py.advisor.remedies import Remedy

_MEGATRON = "Megatron-LM, megatron/training/arguments.py"
_BUCKETS = "(bucket_cap_mb in DistributedDataParallel, --overlap-grad-reduce in Megatron)."
_BUCKETS_SOURCE = f"PyTorch, torch/nn/parallel/distributed.py; {_MEGATRON}"

BY_KIND = {
    "all-reduce": Remedy(
        "Overlap each all-reduce with compute that does not need its result, or keep its group within one machine. If "
        "it comes from tensor parallelism, use less of that."
    ),
    "all-gather": Remedy(
        "Gather the next layer's parameters while this one computes (prefetching in FSDP; in Megatron, "
        "--overlap-param-gather with --use-distributed-optimizer and --overlap-grad-reduce), or shard over "
        "fewer ranks.",
        source=f"{_MEGATRON}, which asserts that the three come together",
    ),
    "reduce-scatter": Remedy(
        "Overlap it with the compute that follows, send a narrower data type, or shard over fewer ranks."
    ),
    "all-to-all": Remedy(
        "Start the all-to-all asynchronously and compute what does not depend on it meanwhile, send a narrower data "
        "type, or keep its group within fewer machines."
    ),
    "across stages": Remedy(
        "Most of it is in groups that span the pipeline's stages, as for the gradient of an embedding that the first "
        "and the last stage share. Untie those weights, or place the two stages on faster links."
    ),
    "send and receive": Remedy(
        "Overlap sends and receives with compute, or place neighbouring stages on faster links."
    ),
    "gradients": Remedy(
        "Send the gradients in a narrower data type, or accumulate them over several batches before reducing."
    ),
}
ANY_KIND = Remedy("Start the collectives asynchronously so that compute hides them, or send less.")
SMALLER_LAST_BUCKET = Remedy(
    f"Make the last bucket smaller, so that less is left to send when the backward pass ends {_BUCKETS}",
    source=_BUCKETS_SOURCE,
)
SEVERAL_BUCKETS = Remedy(
    f"Reduce the gradients in several buckets while the backward pass is still running {_BUCKETS}",
    source=_BUCKETS_SOURCE,
)
NO_SYNC = Remedy(
    "Run all micro-batches but the last, forward and backward, inside `with model.no_sync():`.",
    source="PyTorch, torch/nn/parallel/distributed.py",
)
LOSSLESS_QUEUE = Remedy(
    "Check the switches and network cards on that path for dropped packets, and that HCCL_RDMA_TC and HCCL_RDMA_SL "
    "match the network's lossless queue.",
    source="torch_npu, torch_npu/profiler/analysis/prof_common_func/_utils.py",
)
