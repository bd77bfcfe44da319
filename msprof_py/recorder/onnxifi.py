"""Traces of single runs from an ONNXIFI backend, such as Glow."""

import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import CDLL, addressof, c_char, c_size_t, c_uint64, c_void_p
from typing import Any

from msprof_py.recorder import onnxifi_abi as abi
from msprof_py.recorder.backend import Event, Run
from msprof_py.recorder.callbacks import log

_LOOK_UP = "onnxGetExtensionFunctionAddress"
_RUN = "onnxSetIOAndRunGraphFunction"
_RELEASE = "onnxReleaseTraceEventsFunction"
_MOST_EVENTS = 10_000_000
_CLASS_OF_FORMAT = dict.fromkeys("efd", "f") | dict.fromkeys("bhilq", "i") | dict.fromkeys("BHILQ", "u")


class OnnxifiError(RuntimeError):
    """The library lacks a function, or one of them failed."""


class OnnxifiGraph:
    """A serialised ONNX model, weights included, loaded into one backend of an ONNXIFI library."""

    def __init__(self, library: str | os.PathLike[str], model: bytes, *, backend_index: int = 0) -> None:
        self._path = os.fspath(library)
        self._library = CDLL(self._path)
        self._functions = {
            name: prototype((name, self._library))
            for name, prototype in abi.PROTOTYPES.items()
            if name not in (_RUN, _RELEASE) and hasattr(self._library, name)
        }
        self._is_armed = False
        self._running = threading.RLock()  # inputs and outputs belong to the graph, not to a run
        self._backend, self._graph = c_void_p(), c_void_p()
        with ExitStack() as handles:
            backend_id = self._backend_id(backend_index, handles)
            self._call("onnxInitBackend", backend_id, None, self._backend)
            handles.callback(self._call, "onnxReleaseBackend", self._backend)
            self._call("onnxInitGraph", self._backend, c_uint64(0), len(model), model, 0, None, self._graph, 0, None)
            handles.callback(self._call, "onnxReleaseGraph", self._graph)
            for name in (_RUN, _RELEASE) if _LOOK_UP in self._functions else ():
                address = c_void_p()
                if self._functions[_LOOK_UP](backend_id, name.encode(), address) == abi.SUCCESS and address.value:
                    self._functions[name] = abi.PROTOTYPES[name](address.value)
            self._handles: ExitStack | None = handles.pop_all()

    def trace_next_run(self) -> None:
        if _RUN not in self._functions:
            log.warning("%s has no %s, so its runs cannot be traced.", self._path, _RUN)
            return
        if _RELEASE not in self._functions:
            log.warning("%s has no %s, so the memory of this trace is not given back.", self._path, _RELEASE)
        self._is_armed = True

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Fill `outputs`. Both map names to arrays in host memory: NumPy's, or anything with the buffer protocol."""
        buffers: list[Any] = []
        io = (self._graph, *_describe(inputs, False, buffers), *_describe(outputs, True, buffers))
        with self._running:
            if self._handles is None:
                raise OnnxifiError(f"{self._path}: the graph is closed")
            is_traced, self._is_armed = self._is_armed, False
            if is_traced:
                self._run_traced(io)
            elif _RUN in self._functions:
                self._run_and_wait(_RUN, io, None)
            else:
                self._run_without_extension(io)

    def close(self) -> None:
        with self._running:
            handles, self._handles = self._handles, None
            if handles:
                handles.close()

    def __enter__(self) -> "OnnxifiGraph":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run_traced(self, io: tuple[Any, ...]) -> None:
        trace = abi.TraceEventList()
        try:
            with Run() as run:
                self._run_and_wait(_RUN, io, trace)
            events = _read_events(trace)
        finally:
            if _RELEASE in self._functions and (status := self._functions[_RELEASE](trace)):
                log.warning("%s: %s failed with status %#06x.", self._path, _RELEASE, status)
        run.report(events)

    def _run_without_extension(self, io: tuple[Any, ...]) -> None:
        self._call("onnxSetGraphIO", *io)
        ready = c_void_p()
        self._call("onnxInitEvent", self._backend, ready)
        try:
            self._call("onnxSignalEvent", ready)
            self._run_and_wait("onnxRunGraph", (self._graph, abi.Fence(abi.FENCE_TAG, 0, ready)))
        finally:
            self._call("onnxReleaseEvent", ready)

    def _run_and_wait(self, name: str, before_fence: tuple[Any, ...], *after_fence: Any) -> None:
        done = abi.Fence(abi.FENCE_TAG)
        self._call(name, *before_fence, done, *after_fence)
        try:
            self._call("onnxWaitEvent", done.event)
        finally:
            self._call("onnxReleaseEvent", done.event)

    def _backend_id(self, index: int, handles: ExitStack) -> Any:
        count = c_size_t(0)
        self._call("onnxGetBackendIDs", None, count)
        ids = (c_void_p * count.value)()
        self._call("onnxGetBackendIDs", ids, count)
        for backend_id in ids[: count.value]:
            handles.callback(self._call, "onnxReleaseBackendID", backend_id)
        if not 0 <= index < count.value:
            raise OnnxifiError(f"{self._path}: there is no backend {index}; the library has {count.value}")
        return ids[index]

    def _call(self, name: str, *arguments: Any) -> None:
        if name not in self._functions:
            raise OnnxifiError(f"{self._path}: has no {name}, so it is not an ONNXIFI library")
        status = self._functions[name](*arguments)
        if status not in (abi.SUCCESS, abi.FALLBACK):
            raise OnnxifiError(f"{self._path}: {name} failed with status {status:#06x}")


def _describe(arrays: Mapping[str, Any], is_output: bool, buffers: list[Any]) -> tuple[int, Any]:
    """`buffers` keeps alive the memory that the descriptors point to."""
    tensors = (abi.Tensor * len(arrays))()
    for index, (name, array) in enumerate(arrays.items()):
        view = memoryview(array)
        data_type = abi.DATA_TYPES.get((_CLASS_OF_FORMAT.get(view.format.lstrip("@=<"), ""), view.itemsize))
        if data_type is None:
            raise TypeError(f"{name}: ONNXIFI has no element type for buffer format {view.format!r}")
        is_shared = view.c_contiguous and not view.readonly
        if is_output and not is_shared:
            raise TypeError(f"{name}: an output must be writable and contiguous")
        memory = (c_char * view.nbytes).from_buffer(view if is_shared else bytearray(view))
        buffers.append(memory)
        shape = (c_uint64 * view.ndim)(*view.shape or ())
        tensors[index] = abi.Tensor(
            abi.TENSOR_TAG, name.encode(), data_type, 0, view.ndim, shape, buffer=addressof(memory)
        )
    return len(arrays), tensors


def _read_events(trace: abi.TraceEventList) -> list[Event]:
    """An end closes the latest beginning of its name on its thread. An instant is an event of no length."""
    if trace.count > _MOST_EVENTS or (trace.count and not trace.events):
        log.warning("The backend's list of %d trace events is not believable, and is not read.", trace.count)
        return []
    entries = [trace.events[index].contents for index in range(trace.count) if trace.events[index]]
    events, unused = [], trace.count - len(entries)
    begun: dict[tuple[str, int], list[int]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.timestamp_us):
        name, time_ns = entry.name.decode(errors="replace"), entry.timestamp_us * 1000
        if entry.type == b"B":
            begun[name, entry.tid].append(time_ns)
        elif entry.type == b"E" and begun[name, entry.tid]:
            events.append(Event(name, entry.tid, begun[name, entry.tid].pop(), time_ns, {}))
        elif entry.type in (b"X", b"I"):
            events.append(
                Event(name, entry.tid, time_ns, time_ns + (entry.type == b"X") * entry.duration_us * 1000, {})
            )
        else:
            unused += 1
    if unused := unused + sum(map(len, begun.values())):
        log.warning("%d of the backend's trace events have no partner or an unknown type, and are left out.", unused)
    return events
