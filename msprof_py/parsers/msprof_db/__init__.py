"""Not built yet: finds nothing."""

from msprof_py.stages import Source

SOURCE = Source("msprof_db", "msprof_db", lambda path: [], lambda path, options: [])
