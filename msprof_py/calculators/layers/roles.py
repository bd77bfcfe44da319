"""A letter for what a kernel or an operator does in a model. A capital says that it belongs to the backward pass."""

import re
from functools import lru_cache

from msprof_py.vocabulary.kernel_names import function_name

OTHER, HAND_OVER = "x", "p"
"""The second stands for a send or a receive, and is no kernel."""

_ROLES = {
    "o": r"adam|sgd(?!ot)|lamb(?!da)|adagrad|rmsprop|applymomentum|multi_tensor|foreach|lpnorm|lerp|addc(mul|div)"
    r"|clip_?by_?norm",
    "l": r"nll_?loss|cross_?entropy|log_?softmax|xentropy|mse_?loss|mse_kernel|kl_?div",
    "x": r"(?<!paged)(?<!ragged)kv_?cache|append_?paged|_cache_|reshape_and_cache|kv_indices|page_indices|rotary"
    r"|rope(?!rt)|transpose|transdata"
    r"|tensorop(?!_)|attn_(mask|metadata)|prepare_|dot_do_o|convert_dq|splitk_?reduce|_quant_kernel_strided",
    "a": r"attention|attn|flash(?!infer)|fmha|sdpa|\bmla|_mla|mha_|batch(prefill|decode)|gated_?delta"
    r"|fused_recurrent|selective_scan|causal_?conv1d|chunk_(kda|gla)|^sage_|^_fwd(_grouped)?_kernel|^_bwd_kernel",
    "g": r"group(ed)?_?(gemm|mat_?mul|mm)|(?<![a-z])gmm|fused_?moe|moe_?(gemm|stage|matmul|mlp)|fmoe|mega_?moe"
    r"|matmul_ogs|dispatch_?ffn|^bmm_\w*mx|expert_?(gemm|ffn)",
    "r": r"moe|routing|router|expert|top_?k(?!_?top_?p)|dispatch_layout|token_?(un)?permute"
    r"|finalize_?(kernel|matmul|routing)|bitmatrix",
    "c": r"conv(?!ert|ers)|fprop|igemm_|implicit_gemm|winograd|[dw]grad(?!ient)",
    "m": r"gemm|gemv|mat_?mul|cijk_|nvjet|xmma|wvsplitk|marlin|(?<![a-z])(add|b|badd|baddb)?mm(?![a-z])"
    r"|(?<![a-z])linear(?![a-z])",
    "n": r"(rms|layer|batch|group)_?norm|(?<![a-z])(ln|bn)_?(fwd|bwd|fw|bw|training|infer)|gammabeta|rsqrt"
    r"|rowwisemoments",
    "s": r"softmax",
    "v": r"silu|swish|glu|gelu|relu|act_and_mul|threshold|clamp_min",
    "e": r"embedding|gatherv\d|index_?select|vectorized_gather|^gather$",
    "z": r"argmax|(?<!up)(?<!grid_)sampl|multinomial|top_?p|exponential",
    "f": r"fill|ones_?like",
}
"""The first that is found in the name counts: optimizer, loss, helpers whose names would mislead, attention, experts,
routing, convolution, matmul, norm, softmax, activation, embedding, sampling and filling."""
_PATTERNS = {letter: re.compile(pattern) for letter, pattern in _ROLES.items()}
_BACKWARD = re.compile(r"backward|bwd|bprop|backprop|grad(?!ient)|_wrw|_bw_|dot_do_o|convert_dq")
_WRAPPER = re.compile(
    r"elementwise|kentry|device_kernel|^kernel\d?$|reduce_kernel|enable_if|^_ZN|^$|^Kernel|trampoline"
)
"""Functions whose template arguments say what they do."""
_FUSED_ATTENTION = re.compile(r"^(?!triton_).{0,80}(fmha|flashattn)(?!.*(dot_?do_?o|convert_?d?q))")
_FUSED_FIRST = ("n", "v", "l", "e")
_LONGEST = 400


@lru_cache(maxsize=2**16)
def letter_of(name: str) -> str:
    function = function_name(name.removeprefix("void ")).rpartition("/")[2]
    words = (name[:_LONGEST] if _WRAPPER.search(function) else function).lower()
    # A compiler names a fused kernel after the operators around it too, so only the cheap ones count there.
    letters = _FUSED_FIRST if re.match(r"triton_(poi|red|per)", words) else _PATTERNS
    letter = next((letter for letter in letters if _PATTERNS[letter].search(words)), OTHER)
    if _FUSED_ATTENTION.search(words):  # its template arguments name much else
        letter = "a"
    if letter == "s" and "logsoftmax" in name[:_LONGEST].lower():
        letter = "l"
    if letter == "x" and re.search("rms_?norm", words):
        letter = "n"
    if letter == "f" and "mask" in words:
        letter = OTHER
    return letter.upper() if letter != "o" and _BACKWARD.search(words) else letter


def with_operator(kernel: str, operator: str) -> str:
    """A kernel's letter, given that of the operator that launched it."""
    is_part = kernel.lower() == OTHER and operator.lower() not in "mc"  # a matmul's helpers are no further matmuls
    return (
        operator if is_part or operator.lower() in "ag" or (operator.lower(), kernel.lower()) == ("c", "m") else kernel
    )
