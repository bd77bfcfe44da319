"""The enumerations, and the small tables that describe the capture."""

from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL
from msprof_py.exporters.msprof_db.tables import Output
from msprof_py.parsers.ascend import enums
from msprof_py.parsers.ascend.layouts import NONE
from msprof_py.parsers.msprof_db.capture import UNFINISHED_SESSION_NS
from msprof_py.parsers.msprof_db.tasks import API_LEVELS
from msprof_py.store.schema import common, hardware
from msprof_py.store.view_model import DatabaseView

NOT_APPLICABLE, INVALID = 65534, 65535
_VERSION = {"": "1.2.0", "_MAJOR": "1", "_MINOR": "2", "_MICRO": "0"}


def _hccl(names: dict[int, str]) -> dict[int, str]:
    return {INVALID if code == NONE else code: name for code, name in names.items()} | {NOT_APPLICABLE: "N/A"}


ENUMS = {
    "API_TYPE": API_LEVELS,
    "HCCL_DATA_TYPE": _hccl(enums.HCCL_DATA_TYPES),
    "HCCL_LINK_TYPE": _hccl(enums.HCCL_LINKS),
    "HCCL_TRANSPORT_TYPE": _hccl(enums.HCCL_TRANSPORTS),
    "HCCL_RDMA_TYPE": _hccl(enums.HCCL_RDMA_TYPES),
    "MSTX_EVENT_TYPE": enums.counted("marker push/pop start/end marker_ex"),
    "OVERLAP_ANALYSIS_TYPE": enums.counted("COMPUTE COMMUNICATION COMM_NOT_OVERLAP_COMP FREE") | {INVALID: "RESERVE"},
    "MEMCPY_OPERATION": enums.COPY_DIRECTIONS | {INVALID: "other"},
    "MODULE": enums.MODULES,
}


def write(view: DatabaseView, capture: SimpleNamespace, out: Output) -> None:
    for name, values in ENUMS.items():
        out.write(f"ENUM_{name}", id=list(values), name=list(values.values()))
    out.write("META_DATA", name=[f"SCHEMA_VERSION{part}" for part in _VERSION], value=list(_VERSION.values()))
    start_ns = max(capture.start_ns, 0)
    end_ns = start_ns + UNFINISHED_SESSION_NS if capture.end_ns == NULL else capture.end_ns
    out.write("SESSION_TIME_INFO", startTimeNs=start_ns, endTimeNs=end_ns)
    out.write("HOST_INFO", hostUid="0", hostName=capture.hostname or "N/A")
    devices = view.columns(common.devices)
    out.write("NPU_INFO", id=devices.device_id, name=[name or "N/A" for name in devices.name])
    rank = np.where(devices.rank_id == NULL, capture.rank_id, devices.rank_id)
    out.write("RANK_DEVICE_MAP", rankId=rank, deviceId=devices.device_id)
    steps = view.columns(common.host_steps)
    out.write("STEP_TIME", id=steps.index_id, startNs=steps.start_ns, endNs=steps.end_ns)
    changes = view.columns(hardware.frequencies)
    changes = changes.take(np.argsort(changes.time_ns, kind="stable"))
    for device in devices.take(devices.core_mhz > 0).rows():
        own = changes.take(changes.device_id == device.device_id)
        time, mhz = np.append(device.start_ns, own.time_ns), np.append(round(device.core_mhz), own.mhz)
        early = np.count_nonzero(own.time_ns < device.start_ns)  # the last of these still holds at the start
        time, mhz = np.maximum(time[early:], device.start_ns), mhz[early:]
        if capture.end_ns != NULL:
            time, mhz = np.append(time, capture.end_ns), np.append(mhz, mhz[-1])
        out.write("AICORE_FREQ", deviceId=device.device_id, timestampNs=time, freq=mhz, dieId=NULL)
