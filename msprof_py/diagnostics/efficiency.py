from msprof_py.diagnostics import Code

CODES = {
    "unexpected_shapes": Code(
        "The shapes or arguments of some operators do not fit the formula for their kind, so they give no FLOP count.",
        "On Ascend, collect the `PipeUtilization` counters, which give a count without shapes. On a GPU, use "
        "PyTorch 2.1 or later, which records the arguments.",
    ),
    "flops_from_counters": Code(
        "The FLOPs of some kernels come from the cube's busy cycles. That is an upper bound: it includes padding.",
        "Nothing is needed. For the exact count, capture at level 1 and have torch_npu write its `mfu_flops` marks.",
    ),
    "above_peak": Code(
        "Some operators did more FLOPs a second than the device's peak allows, so they have no share of the peak. "
        "Either the peak is too low, or the kernel skips work that its shapes imply, as Winograd convolutions do.",
        "Check the peak in `device_peaks`, and give the right one with `--peak-tflops`.",
    ),
}
