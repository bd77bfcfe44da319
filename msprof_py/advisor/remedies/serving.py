"""Remedies for inference engines."""

from msprof_py.advisor.remedies import Remedy

DECODE_GRAPHS = {
    "vLLM": Remedy(
        "Leave out --enforce-eager, and let cudagraph_capture_sizes reach this many requests.",
        source="vLLM, vllm/config/compilation.py",
    ),
    "SGLang": Remedy(
        "Leave out --disable-cuda-graph, and let --cuda-graph-max-bs-decode (in older releases, --cuda-graph-max-bs) "
        "reach this many requests.",
        source="SGLang 0.5.21, python/sglang/srt/server_args.py",
    ),
}
ANY_DECODE_GRAPHS = Remedy("Switch on the engine's graphs for decoding.")

DECODE_BOUNDS = {
    "weights": Remedy("Serve more requests at a time, quantize the weights, or decode speculatively."),
    "experts": Remedy(
        "Serve more requests at a time, quantize the experts' weights, or spread them over more devices."
    ),
    "attention": Remedy("Use shorter contexts, or a narrower data type for the KV cache."),
    "communication": Remedy("Use less tensor parallelism, or keep its group within one machine."),
    "host": Remedy("Decode with graphs, and prepare the next step while this one runs."),
}
