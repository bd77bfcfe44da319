"""The codes on kernels' rates, and on the output of `msprof op`."""

from msprof_py.diagnostics import Code

CODES = {
    "graph_not_matched": Code(
        "A replayed graph fits none of the captures in `capture_traces/`, or several.",
        "Keep the capture traces of the same run of the engine beside its trace.",
    ),
    "rate_above_peak": Code(
        "By their shapes, some kernels computed or moved more in their time than the chip can.",
        "Their data was in the cache, they skip a part of their tensors, or the peak is too low. "
        "Give the right one with `--peak-tflops` or `--peak-bandwidth`.",
    ),
}
