"""Not built yet: finds nothing."""

from msprof_py.stages import Source

SOURCE = Source("ascend", "ascend", lambda path: [], lambda path, options: [])
