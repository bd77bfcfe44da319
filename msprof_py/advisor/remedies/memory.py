"""Remedies for a device whose memory is too full."""

from msprof_py.advisor.remedies import Remedy

RELEASE = Remedy(
    "Find what keeps these tensors: a list of losses or outputs, a hook or a cache. Store .item() or .detach().cpu() "
    "in their place, since a tensor with a graph keeps all its activations too.",
    source="PyTorch, torch/_tensor.py",
)
CHECKPOINT = Remedy(
    "Wrap each layer in torch.utils.checkpoint.checkpoint(..., use_reentrant=False) (in Megatron, "
    "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1), or use a smaller micro-batch.",
    source="PyTorch, torch/utils/checkpoint.py; Megatron-LM, megatron/core/transformer/transformer_config.py",
)
CHUNK_THE_LOSS = Remedy(
    "Compute the head and the loss for a part of the tokens at a time, each part under its own checkpoint, or use a "
    "fused linear cross-entropy."
)
LEAN_UPDATE = Remedy(
    "Create the optimizer with fused=True, or with foreach=False, which is slower.",
    source="PyTorch, torch/optim/adamw.py",
)
SHARD_THE_STATE = Remedy(
    "Shard the optimizer's state over the replicas (ZeroRedundancyOptimizer or FSDP; in Megatron, "
    "--use-distributed-optimizer).",
    source="PyTorch, torch/distributed/optim/zero_redundancy_optimizer.py; Megatron-LM, megatron/training/arguments.py",
)
DEFRAGMENT = Remedy("Let the allocator's segments grow: {segments}. Padding the inputs to a few sizes helps too.")
NEED_LESS = Remedy(
    "The job needs less memory, or more devices. `memory` says what holds it, and what each change would free."
)
