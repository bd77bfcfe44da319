"""Python's frames as the profilers name them, and whether one is the user's own."""

import re
import sys

FRAME = re.compile(r"(?P<file>.+\.py)\((?P<line>\d+)\): (?P<function>.*)")
_LIBRARIES = {"torch", "torch_npu", "mindspore", "numpy", "triton", "apex", *sys.stdlib_module_names}


def is_library_file(file: str) -> bool:
    path = re.split(r"(?:site|dist)-packages/|lib/python[\d.]+/", file)[-1]
    return path.startswith("<") or path.split("/")[0].removesuffix(".py") in _LIBRARIES


def is_user_frame(name: str) -> bool:
    return (frame := FRAME.fullmatch(name)) is not None and not is_library_file(frame["file"])


def is_library_frame(name: str) -> bool:
    return name.startswith("<built-in") or (FRAME.fullmatch(name) is not None and not is_user_frame(name))


def as_place(name: str) -> str:
    """`train.py:83 (step)`, which editors can open, for `train.py(83): step`."""
    frame = FRAME.fullmatch(name)
    return f"{frame['file']}:{frame['line']} ({frame['function']})" if frame else name
