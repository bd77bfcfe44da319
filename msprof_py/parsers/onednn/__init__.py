"""Not built yet: finds nothing."""

from msprof_py.stages import Source

SOURCE = Source("onednn", "onednn", lambda path: [], lambda path, options: [])
