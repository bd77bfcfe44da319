"""What the name of a kernel tells about its work, whichever profiler recorded it."""

import re

COMMUNICATION_KERNELS = {
    "NCCL and RCCL": r"^(?:void )?[nr]ccl|[nr]ccl(?:Dev|Sym\w*)?Kernel|\bmscclKernel",
    "HCCL": r"^(?:[Hh]ccl|hcom_)",
    "oneCCL": r"\boneccl_",
    "MSCCL++ and NVSHMEM": r"\bmscclpp::|\bnvshmemi?_(?!init)",
    "symmetric memory": r"\bmultimem_(?:one_shot_)?(?:all_|reduce)|\b(?:one|two)_shot_all_reduce",
    "vLLM, SGLang and AITER": r"cross_device_(?:reduce|store)|quickreduce|\b(?:ag|ar|ar_ll|rs)_gfx\d",
    "FlashInfer and TensorRT-LLM": r"moeA2A(?:Dispatch|Combine)|ulysses_a2a|flashinfer::comm::[\w:]*(?:ipc|push)_",
    "Transformer Engine": r"\buserbuffers_|\bkuserbuffers_(?:push|pull)",
    "DeepEP": r"\b(?:deep_ep|dpsk::ep)::(?:\w+::)*\w*(?:dispatch|combine|notify|barrier)(?<!get_dispatch)",
}
"""A kernel is communication if one of these is found in its name, or if its function is named after a collective."""
_KNOWN = re.compile("|".join(COMMUNICATION_KERNELS.values()))
_COLLECTIVE = re.compile(r"(?:(?<![a-zA-Z])all|All)_?(?i:reduce|gather|to_?all)|(?i:reduce_?scatter)")
_PRODUCT = re.compile(r"gemm|matmul|(?<![a-z])b?mm(?![a-z])", re.IGNORECASE)
_GENERATED = re.compile(r"triton_\w{0,3}_?fused")
"""Inductor names a kernel after the operators around it, collectives included."""
_EXPERT_EXCHANGE = re.compile(
    r"Moe_?Distribute_?(?:Dispatch|Combine)|Dispatch_?(?:FFN|Gmm)_?Combine|Mega_?Moe", re.IGNORECASE
)
_OP_TYPE = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|reduce"
    r"|notify_dispatch|cached_notify|dispatch|combine",
    re.IGNORECASE,
)
_ALL_REDUCE = re.compile(r"cross_device_reduce|quickreduce")
_COPY = re.compile(r"mem(?:cpy|set)(?![a-z])|Mem(?:cpy|set)|dma_|__amd_rocclr_(?:copy|fill)")
_WAIT = re.compile(r"(?:event|stream)_(?:wait|record|sync)\w*$|__amd_rocclr_streamOps")
_MAKES_INPUTS = re.compile(
    r"Random|Inplace(?:Normal|Uniform|Zero|One|Fill)|ZerosLike|OnesLike|TensorMove|^Fill|FillFunctor|^MemSet"
    r"|distribution_elementwise|^Range$|arange"
)
_CLUES = (
    *("ccl", "hcom_", "shmem", "multimem", "userbuffers", "ep::", "::comm::", "cross_device", "quickreduce", "_gfx"),
    *("a2a", "all", "scatter", "distribute", "combine", "mega"),
)
"""A word of each pattern above, in lower case. It spares most names the slower patterns."""


def function_name(kernel: str) -> str:
    """`void a::f<T>(int)` is `f`. Template arguments often name things that the kernel does not do."""
    head = re.split(r"[<(]", kernel.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return head.rpartition("::")[2]


def category_of(kernel: str) -> str:
    """The category of something that a profiler drew as a kernel, going by its name alone."""
    if _COPY.match(kernel):
        return "memory"
    if _WAIT.match(kernel):
        return "other"
    if not _has_clue(kernel):
        return "compute"
    function = function_name(kernel)
    is_communication = _KNOWN.search(kernel) or (_is_named_collective(function) and not _PRODUCT.search(function))
    return "communication" if is_communication else "compute"


def hides_communication(kernel: str) -> bool:
    """Whether a kernel that counts as compute also exchanges data with other ranks, as `MatmulAllReduce` does."""
    if not _has_clue(kernel):
        return False
    function = function_name(kernel).rpartition("/")[2]  # an Ascend graph prefixes the scopes around an operator
    if _COLLECTIVE.fullmatch(function):  # a 910A collective does its sums in such kernels, within a communication op
        return False
    return _is_named_collective(function) or exchanges_tokens(function)


def exchanges_tokens(kernel: str) -> bool:
    """Whether it sends tokens to the experts of other ranks, or fetches them back."""
    return _EXPERT_EXCHANGE.search(kernel) is not None


def op_type_in(name: str) -> str | None:
    """The kind of collective, as the name of a kernel or an operator spells it."""
    if _ALL_REDUCE.search(name):
        return "allreduce"
    found = _OP_TYPE.search(function_name(name)) or _OP_TYPE.search(name)
    return found[0] if found else None


def _is_named_collective(function: str) -> bool:
    return _COLLECTIVE.search(function) is not None and not _GENERATED.search(function)


def _has_clue(kernel: str) -> bool:
    lowered = kernel.lower()
    for clue in _CLUES:  # noqa: SIM110  # `any` is half as slow again, and a trace may have 100,000 names
        if clue in lowered:
            return True
    return False


def makes_inputs(kernel: str) -> bool:
    """Whether it only makes up a tensor, as a benchmark does before it calls the kernel that it is about."""
    return _MAKES_INPUTS.search(kernel[:400]) is not None
