"""The devices and the communication groups of a trace."""

from msprof_py.parsers.chrome.dialect import objects_in
from msprof_py.parsers.chrome.events import whole
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.store.schema import common, traces
from msprof_py.store.writer import Writer

_PROPERTIES = {
    "multiprocessors": "numSms",
    "memory_bytes": "totalGlobalMem",
    "compute_major": "computeMajor",
    "compute_minor": "computeMinor",
}


def write_devices(meanings: Meanings, out: Writer) -> None:
    """The header lists every device of the machine. Only those that the process used are the capture's."""
    dialect, header = meanings.dialect, meanings.dialect.trace.header
    listed = objects_in(header.get("deviceProperties") or header.get("computeProperties"))
    described = {whole(device.get("id")): device for device in listed}
    # ROCm numbers its GPUs after the CPUs, so their ids may not be the header's. One model leaves no doubt.
    models = {(str(device.get("name")), whole(device.get("numSms"))) for device in listed}
    only_model = listed[0] if len(models) == 1 else {}
    devices, properties = [], []
    for device_id, form in sorted(meanings.task_forms.items()):
        facts = described.get(form.number("device", device_id) if dialect.ranks else device_id, only_model)
        name = str(facts["name"]) if "name" in facts else None
        devices.append({"device_id": device_id, "name": name, "rank_id": dialect.rank_of(form)})
        if facts:
            properties.append(
                {"device_id": device_id} | {key: whole(facts.get(arg)) for key, arg in _PROPERTIES.items()}
            )
    out.write_rows(common.devices, devices)
    out.write_rows(traces.device_properties, properties)


def write_groups(meanings: Meanings, out: Writer) -> None:
    for group_id, ranks in meanings.dialect.group_members().items():
        out.write(traces.group_members, group_id=group_id, group_rank=list(range(len(ranks))), rank_id=list(ranks))
