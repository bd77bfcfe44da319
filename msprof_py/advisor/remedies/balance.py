"""Remedies for work that is spread unevenly over stages and replicas."""

from msprof_py.advisor.remedies import Remedy

_EVEN_BATCHES = (
    "each replica and micro-batch about the same cost: group samples by length, or pack sequences by the sum of their "
    "squared lengths, which is what attention costs. In a mixture of experts, even out their load."
)

MOVE_LAYERS = Remedy("Move about {share} of its work ({time}) to {target}, by giving it fewer layers.")
MOVE_SO_MANY_LAYERS = Remedy("Move {layers} of its {own} to {target}.")
SHORTER_LAST_STAGE = Remedy(
    "In Megatron, --decoder-last-pipeline-num-layers gives the last stage fewer layers.",
    source="Megatron-LM, megatron/training/arguments.py",
)
EVEN_EXPERTS = Remedy(
    "Even out the experts' load. In training, use a load-balancing loss or an expert bias (in Megatron, "
    "--moe-router-load-balancing-type aux_loss with a --moe-aux-loss-coeff above 0). In serving, place the experts "
    "anew for each layer, with copies of the hot ones (EPLB).",
    source="Megatron-LM, megatron/core/transformer/transformer_config.py",
)
EVEN_BATCHES = Remedy(f"Give {_EVEN_BATCHES}")
DATA_OR_DEVICE = Remedy(
    "Look at five steps or more. If the same ranks are the busiest in each, check their devices. "
    f"If not, give {_EVEN_BATCHES}"
)
SMALLER_BUBBLE = Remedy(
    "Split the batch into more micro-batches, or interleave the stages (in Megatron, "
    "--num-layers-per-virtual-pipeline-stage). The bubble is (stages - 1) / micro-batches of the work.",
    source="Megatron-LM, megatron/training/arguments.py",
)
