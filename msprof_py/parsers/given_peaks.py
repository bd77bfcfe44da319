from msprof_py.stages import Parser
from msprof_py.store.schema.efficiency import given_peaks
from msprof_py.store.writer import Writer


class GivenPeaks(Parser):
    """Stores `--peak-tflops` and `--peak-bandwidth`, so that calculators see them, now and in `recalculate`."""

    writes = (given_peaks,)

    def __init__(self, tflops: float | None, bandwidth_gbps: float | None) -> None:
        self.tflops, self.bandwidth_gbps = tflops, bandwidth_gbps

    def parse(self, out: Writer) -> None:
        out.write(given_peaks, tflops=self.tflops, bandwidth_gbps=self.bandwidth_gbps)
