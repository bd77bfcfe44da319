"""The part of ONNXIFI that the adapter uses, laid out as in foxi, the fork that Glow implements."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)

SUCCESS, FALLBACK = 0, 1
TENSOR_TAG, FENCE_TAG = 0x43DFBF69, 0x23E08AAB
DATA_TYPES = {
    ("f", 2): 10,
    ("f", 4): 1,
    ("f", 8): 11,
    ("i", 1): 3,
    ("i", 2): 5,
    ("i", 4): 6,
    ("i", 8): 7,
    ("u", 1): 2,
    ("u", 2): 4,
    ("u", 4): 12,
    ("u", 8): 13,
}
"""By class (float, signed, unsigned) and size in bytes."""


class TraceEvent(Structure):
    _fields_ = (
        ("name", c_char * 33),
        ("type", c_char),
        ("timestamp_us", c_uint64),
        ("tid", c_uint32),
        ("duration_us", c_uint64),
    )


class TraceEventList(Structure):
    _fields_ = (("count", c_uint64), ("events", POINTER(POINTER(TraceEvent))))


class Tensor(Structure):
    _fields_ = (
        ("tag", c_int32),
        ("name", c_char_p),
        ("data_type", c_uint64),
        ("memory_type", c_uint64),
        ("dimensions", c_uint32),
        ("shape", POINTER(c_uint64)),
        ("quantization_axis", c_uint32),
        ("quantization_params", c_uint64),
        ("scales", c_void_p),
        ("biases", c_void_p),
        ("is_offline", c_uint8),
        ("buffer", c_uint64),
    )


class Fence(Structure):
    """A type of 0 is an event."""

    _fields_ = (("tag", c_int32), ("type", c_uint64), ("event", c_void_p))


_HANDLE, _OUT = c_void_p, POINTER(c_void_p)
_GRAPH_IO = (_HANDLE, c_uint32, POINTER(Tensor), c_uint32, POINTER(Tensor))
_ARGUMENTS = {
    "onnxGetBackendIDs": (_OUT, POINTER(c_size_t)),
    "onnxReleaseBackendID": (_HANDLE,),
    "onnxInitBackend": (_HANDLE, c_void_p, _OUT),
    "onnxReleaseBackend": (_HANDLE,),
    "onnxInitGraph": (_HANDLE, POINTER(c_uint64), c_size_t, c_char_p, c_uint32, c_void_p, _OUT, c_uint32, c_void_p),
    "onnxReleaseGraph": (_HANDLE,),
    "onnxInitEvent": (_HANDLE, _OUT),
    "onnxSignalEvent": (_HANDLE,),
    "onnxWaitEvent": (_HANDLE,),
    "onnxReleaseEvent": (_HANDLE,),
    "onnxSetGraphIO": _GRAPH_IO,
    "onnxRunGraph": (_HANDLE, POINTER(Fence), POINTER(Fence)),
    "onnxGetExtensionFunctionAddress": (_HANDLE, c_char_p, _OUT),
    "onnxSetIOAndRunGraphFunction": (*_GRAPH_IO, POINTER(Fence), POINTER(TraceEventList)),
    "onnxReleaseTraceEventsFunction": (POINTER(TraceEventList),),
}
PROTOTYPES = {name: CFUNCTYPE(c_int32, *arguments) for name, arguments in _ARGUMENTS.items()}
