"""Not built yet: finds nothing."""

from msprof_py.stages import Source

SOURCE = Source("chrome", "chrome", lambda path: [], lambda path, options: [])
