"""Not built yet: finds nothing."""

from msprof_py.stages import Source

SOURCE = Source("recording", "recording", lambda path: [], lambda path, options: [])
COMPANION = Source("recording", "recording", lambda path: [], lambda path, options: [])
