"""PyTorch's host events, which Kineto, the legacy profiler and torch_npu all write."""

import math
import re
from typing import Any

from msprof_py.parsers.chrome.dialect import Columns, Span, span
from msprof_py.parsers.chrome.events import SCALAR_ARGS, Form, whole
from msprof_py.vocabulary.kernel_names import op_type_in

ARGS = ("Input Dims", "Input dims", "Input type")
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_BACKEND_CALL = re.compile(r"(nccl|rccl|hccl|xccl|gloo|ucc|mpi):(\w.*)")
_HAND_OVER = re.compile(r"(send|recv) (\d{1,9})(?:->|<-)(\d{1,9})")
_COLLECTIVE_OPERATOR = re.compile(
    r"record_param_comms$|c10d::(?:\w*(?:reduce|gather|scatter|alltoall|broadcast)|send|recv)"
    r"|(?!aten|_?c10d)\w+::(?!\w*(?:matmul|mm_|_mm|gemm|norm|quant|fused))\w*(?:all_?reduce|all_?gather|reduce_scatter|all_?to_?all)"
)
"""Operators that launch nothing but a collective's kernels: c10d's, and others such as `_C_custom_ar::all_reduce`."""
_NOT_COMPUTE = re.compile(r"c10d::|_?c10d_functional::|record_param_comms|profiler::")
TELLING_NAME = re.compile(
    "|".join(
        [
            r"nn\.Module: |symm_mem::",
            *(name.pattern for name in (_STEP, _BACKEND_CALL, _COLLECTIVE_OPERATOR, _NOT_COMPUTE)),
        ]
    )
)
"""Matches every name that `host_span` treats specially, where annotations have a category of their own."""
_ELEMENT_BYTES = {
    1: "bool byte char signedchar unsignedchar int8 uint8",
    2: "half bfloat16 short shortint float16 fp16 bfp16 int16 uint16",
    4: "int float unsignedint float32 fp32 int32 uint32",
    8: "long longint longlong double complexfloat float64 fp64 int64 uint64",
    16: "complexdouble",
}
_BYTES_OF = {name: size for size, names in _ELEMENT_BYTES.items() for name in names.split()}


def host_span(form: Form, marks_annotations: bool = True) -> Span:
    """Without `marks_annotations`, operators and annotations share a category, and only their names differ."""
    if form.category == "python_function":
        return span(form, "model" if form.name.startswith("nn.Module: ") else "python")
    shape = form.shape or form.text("Input Dims") or form.text("Input dims")
    facts = {"shape": shape, "attributes": form.attributes(["Input type", *SCALAR_ARGS])}
    if step := _STEP.fullmatch(form.name):
        return span(form, "model")._replace(step=int(step[1]))
    if call := _BACKEND_CALL.fullmatch(form.name):
        category = "communication" if call[1] == "gloo" else None
        return span(form, "library", category, **facts)._replace(collective=_backend_op(call[2]) | _input_size(form))
    looks_annotated = "#" in form.name or ("::" not in form.name and any(mark in form.name for mark in " ./"))
    if form.category == "user_annotation" or (looks_annotated and not marks_annotations):
        return span(form, "model", **facts)
    if _COLLECTIVE_OPERATOR.match(form.name):
        size = {} if _NOT_COMPUTE.match(form.name) else _input_size(form)
        return span(form, "framework", **facts)._replace(collective={"named_type": op_type_in(form.name)} | size)
    if form.name.startswith("symm_mem::"):
        return span(form, "framework", **facts)
    return span(form, "framework", None if _NOT_COMPUTE.match(form.name) else "compute", **facts)


def _backend_op(title: str) -> Columns:
    """`send 0->1` has this rank's number within the group, and then its peer's."""
    if found := _HAND_OVER.fullmatch(title):
        return {"op_type": found[1], "group_rank": int(found[2]), "peer_rank": int(found[3])}
    return {"op_type": title}


def message_size(data_type: str | None, element_count: int) -> Columns:
    """Those columns of `communication_ops` that follow from the two."""
    name = re.sub(r"c10::|\W", "", (data_type or "").lower())
    width = 1 if name.startswith("float8") else _BYTES_OF.get(name)
    if not 0 <= element_count < 2**56:
        return {}
    return {"data_type": data_type, "element_count": element_count, "bytes": width and width * element_count}


def _input_size(form: Form) -> Columns:
    dimensions, data_type = _first(form.args.get("Input Dims")), _first(form.args.get("Input type"))
    if not isinstance(dimensions, list) or not isinstance(data_type, str) or len(dimensions) > 64:
        return {}
    return message_size(data_type, math.prod(map(whole, dimensions))) if data_type else {}


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None
