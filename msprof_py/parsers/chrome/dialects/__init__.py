"""The programs that write Chrome trace JSON."""

from msprof_py.parsers.chrome.dialect import Dialect
from msprof_py.parsers.chrome.dialects.ascend import Ascend
from msprof_py.parsers.chrome.dialects.glow import Glow
from msprof_py.parsers.chrome.dialects.kineto import Kineto
from msprof_py.parsers.chrome.dialects.legacy import Legacy
from msprof_py.parsers.chrome.dialects.onnx_runtime import OnnxRuntime
from msprof_py.parsers.chrome.dialects.own import Own
from msprof_py.parsers.chrome.dialects.unknown import Unknown

DIALECTS: tuple[type[Dialect], ...] = (Own, Ascend, Legacy, OnnxRuntime, Glow, Kineto, Unknown)
"""The first that recognises a trace reads it."""
