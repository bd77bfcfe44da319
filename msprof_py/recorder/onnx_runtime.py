"""Traces of single runs from ONNX Runtime."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msprof_py.recorder.backend import Event, Run
from msprof_py.recorder.callbacks import log

_NODE_SUFFIX = "_kernel_time"


class OnnxRuntimeSession:
    """Takes the arguments of `onnxruntime.InferenceSession`, and keeps that as `session`.

    ONNX Runtime's Python API can profile a session only from its creation, and only once. So the traced run is
    served by a second session, and the other runs pay nothing.
    """

    def __init__(self, model: str | bytes | os.PathLike[str], sess_options: Any = None, *args: Any, **kwargs: Any):
        import onnxruntime

        self._options = options = sess_options or onnxruntime.SessionOptions()
        model = model if isinstance(model, bytes) else Path(model).absolute()
        self._create: Callable[[], Any] = lambda: onnxruntime.InferenceSession(model, options, *args, **kwargs)
        self.session = self._create()
        self._armed: list[tuple[Any, tempfile.TemporaryDirectory[str]]] = []
        self._arming = threading.Lock()

    def trace_next_run(self) -> None:
        """Loads the model a second time, so call it outside the scope that is to be measured."""
        with self._arming:
            if self._armed:
                return
            folder, options = tempfile.TemporaryDirectory(prefix="msprof-py-"), self._options
            before = options.enable_profiling, options.profile_file_prefix
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder.name, "run"))
            try:
                self._armed.append((self._create(), folder))
            finally:
                options.enable_profiling, options.profile_file_prefix = before

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        try:
            traced, folder = self._armed.pop()  # atomic, so one run gets it
        except IndexError:
            traced = None
        if traced is None:
            return self.session.run(output_names, input_feed, run_options)
        run = Run()
        with folder:
            try:
                with run:
                    return traced.run(output_names, input_feed, run_options)
            finally:
                run.report(_node_events(traced))


def _node_events(session: Any) -> list[Event]:
    origin_ns = session.get_profiling_start_time_ns()
    try:
        entries = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
        return [
            _event(entry, origin_ns)
            for entry in entries
            if entry["cat"] == "Node" and entry["name"].endswith(_NODE_SUFFIX)
        ]
    except (OSError, ValueError, KeyError) as error:
        log.warning("ONNX Runtime's profile cannot be read (%r), so the run has no trace.", error)
        return []


def _event(entry: dict[str, Any], origin_ns: int) -> Event:
    args, start_ns = entry["args"], origin_ns + entry["ts"] * 1000
    shapes = [shape for tensor in args.get("input_type_shape", ()) for shape in tensor.values()]
    attributes = {"op_type": args.get("op_name", ""), "provider": args.get("provider", "")}
    name = entry["name"].removesuffix(_NODE_SUFFIX)
    return Event(name, entry["tid"], start_ns, start_ns + entry["dur"] * 1000, attributes, str(shapes))
