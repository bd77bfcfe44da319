"""Not built yet: finds nothing."""

from msprof_py.stages import Source

COMPANION = Source("torch_npu", "torch_npu", lambda path: [], lambda path, options: [])
