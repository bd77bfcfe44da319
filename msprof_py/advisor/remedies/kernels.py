"""Remedies for the findings on kernels."""

from msprof_py.advisor.remedies import Remedy

_IF_CANNS = "If it is one of CANN's, try a newer CANN, another shape or data type, or tune it with AOE."

FUSED_ATTENTION = Remedy(
    "Call torch.nn.functional.scaled_dot_product_attention on 16-bit tensors, with is_causal=True in place of a causal "
    "mask. If you do already, torch.nn.attention.sdpa_kernel shows why it fell back.",
    ascend="Call torch_npu.npu_fusion_attention (npu_fused_infer_attention_score for inference), or "
    "torch.nn.functional.scaled_dot_product_attention.",
    source="PyTorch, torch/nn/attention/__init__.py; op-plugin, op_plugin/config/derivatives.yaml",
)
AUTOCAST = Remedy(
    'Run the model under torch.autocast("cuda", dtype=torch.{dtype}), and check its accuracy.',
    ascend='Run the model under torch.autocast("npu", dtype=torch.{dtype}), and check its accuracy.',
    source="PyTorch, torch/amp/autocast_mode.py",
)
NARROW_THE_REST = Remedy("The other matmuls use fewer bits. Convert these too, unless they need the precision.")
FAST_FP32 = Remedy(
    "If the tensors must stay in fp32, torch.backends.cuda.matmul.allow_tf32 = True gains a part of this.",
    ascend="If the tensors must stay in fp32, torch.npu.matmul.allow_hf32 = True gains a part of this.",
    source="PyTorch, torch/backends/cuda/__init__.py; torch_npu, torch_npu/npu/npu_config.py",
)
PAD = Remedy("Pad the vocabulary or the layer that has this size: {pads}.")
PAD_TOKENS = Remedy(
    "That size is a sequence length or a number of tokens, which comes with the input. Pad the sequences ({pads}), "
    "and mask what is added."
)
PAD_UNKNOWN_SIZE = Remedy("Pad the vocabulary, layer or batch to a multiple of 64.")
FUSE_RUNS = Remedy(
    "Replace each run with a fused operator. Where there is none, use torch.compile.",
    ascend="Replace each run with a fused operator. Where there is none, use torch.compile with TorchAir, or an "
    "Ascend C kernel.",
    source="PyTorch, torch/__init__.py; torch_npu, torch_npu/dynamo/__init__.py",
)
CHANNELS_LAST = Remedy(
    "Convert the model and its inputs once, with .to(memory_format=torch.channels_last).",
    source="PyTorch, torch/nn/modules/module.py",
)
AVOID_TRANSPOSES = Remedy("Arrange the tensors so that a permute or transpose need not be followed by a copy.")
KEEP_INTERNAL_FORMAT = Remedy(
    "CANN converts to the cube's own layout and back around a matmul or convolution. In PyTorch, let tensors stay in "
    "it with torch.npu.config.allow_internal_format = True, and convert weights once with torch_npu.npu_format_cast.",
    source="torch_npu, torch_npu/npu/npu_config.py and torch_npu/npu/_format.py",
)
KEEP_ONE_TYPE = Remedy("Keep weights and activations in the type that they are computed in, where the accuracy allows.")
COPY_LESS = Remedy(
    "Remove each .contiguous() and .clone() that the next operator does not need. In place of joining tensors again "
    "and again, as a growing cache does, allocate the whole once and write into it."
)
AI_CPU = Remedy(
    "The AI Cores have no kernel for such an operator with these types or shapes. Try another data type, or write it "
    "with other operators, such as a mask and a multiplication in place of indexing."
)
AI_CPU_WIDE_TYPES = Remedy(
    "The AI Cores have no kernel for such an operator with these types or shapes. Use 32-bit tensors in place of "
    "{types}. Otherwise write it with other operators, such as a mask and a multiplication in place of indexing."
)
VECTORIZE = Remedy(
    "In your own kernel, replace loops over elements (GetValue, SetValue) with vector instructions, and use larger "
    f"tiles, so that each instruction does more. {_IF_CANNS}"
)
LESS_SCHEDULING = Remedy("Give each launch more work, or larger tiles, so that less of its time goes on scheduling.")
USE_THE_CUBE = Remedy("Multiply on the cube unit, with Ascend C's Matmul interface, in place of a loop over elements.")
FILL_THE_CORES = Remedy(f"In your own kernel, make the number of blocks a multiple of the number of cores. {_IF_CANNS}")
CHECK_COOLING = Remedy("Check the device's temperature and power limit with npu-smi, and the machine's cooling.")
TUNE_MATMULS = Remedy(
    "Let PYTORCH_TUNABLEOP_ENABLED=1 choose other kernels for them, or try them transposed or split along the longest "
    "side.",
    ascend="Let AOE choose other kernels for them, or try them transposed or split along the longest side.",
    source="PyTorch, torch/cuda/tunable.py",
)
TUNE_CONVOLUTIONS = Remedy(
    "Let torch.backends.cudnn.benchmark = True choose other kernels for them.",
    ascend="Let AOE choose other kernels for them.",
    source="PyTorch, torch/backends/cudnn/__init__.py",
)
DOUBLE_BUFFER = Remedy(f"In your own kernel, overlap them with double buffering, and use larger tiles. {_IF_CANNS}")
MOVE_LESS = Remedy(
    "Only moving less data makes them faster: use narrower data types, or fuse them with their neighbours."
)
FEW_SHAPES = Remedy(
    "If the host is the limit, pad the inputs to a few fixed sizes.",
    ascend="If the host is the limit, pad the inputs to a few fixed sizes. Keep "
    "torch.npu.set_compile_mode(jit_compile=False), so that no new shape is compiled.",
    source="torch_npu, torch_npu/npu/npu_config.py",
)

FUSED_LOSS = Remedy(
    "Use a fused cross-entropy (in Megatron, --cross-entropy-loss-fusion), or compile the loss with torch.compile.",
    ascend="Use a fused cross-entropy: torch_npu.npu_cross_entropy_loss, if the vocabulary is not split over ranks.",
    source="Megatron-LM, megatron/core/model_parallel_config.py; op-plugin, op_plugin/config/derivatives.yaml",
)
RECOMPUTE_LESS = Remedy(
    "If the memory allows, checkpoint fewer layers or only their cheap parts (in Megatron, --recompute-granularity "
    "selective in place of full). `memory` says how much room there is.",
    source="Megatron-LM, megatron/core/transformer/transformer_config.py",
)
SLOW_COPIES = Remedy(
    "They are far from the limit of memory, so the pattern of access is the cost: small, short or strided pieces, or "
    "few cores. Keep the data so that it is read in long runs, or replace them by a view or one gather."
)
UNKNOWN_OPERATOR = Remedy("No rule knows this operator's cause. See its shapes and rates with `efficiency`.")

COMPUTE_LESS = Remedy(
    "Only less work on that pipe makes it faster: a narrower data type, or fewer passes over the data."
)
EVEN_OUT_THE_CORES = Remedy(
    "Cut the work into more and smaller pieces, whose number is a multiple of the number of cores."
)
REUSE_L2 = Remedy("Order the tiles so that the cores use the same data at about the same time, and keep it within L2.")
AVOID_CONFLICTS = Remedy(
    "Shift or pad the buffers in UB, so that an instruction's operands lie in different bank groups."
)
