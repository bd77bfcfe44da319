"""The page of `memory`."""

from collections.abc import Sequence

import msgspec
import numpy as np

from msprof_py.analyses.memory.record import DeviceAccount
from msprof_py.present.charts import stacked
from msprof_py.present.document import Axis, Chart, Findings, Format, Section, Table, Text, section
from msprof_py.units import listed, percent, shortened, size
from msprof_py.vocabulary.findings import Finding

_NO_RECORDS = "The capture has no record of memory. Capture with profile_memory=True, or take a snapshot."
_MEANINGS = {
    "parameters": "",
    "optimizer": "its state",
    "gradients": "",
    "activations": "kept for the backward pass",
    "temporary": "freed within their pass",
    "unknown": "older than the capture, or kept from step to step",
}


def sections(
    devices: Sequence[DeviceAccount],
    findings: Sequence[Finding],
    ranks: int,
    batch_scale: float | None,
    *,
    in_report: bool = False,
) -> list[Section | None]:
    if not devices:
        return [section("memory", "", Text(_NO_RECORDS))]
    fullest = max(devices, key=lambda device: device.peak_bytes)
    where = "the host" if fullest.device_id < 0 else f"device {fullest.device_id}"
    where = f"rank {fullest.rank}, {where}" if ranks > 1 else where
    return [
        section(
            "memory-peak",
            f"What fills {where}",
            *map(Text, _sentences(fullest, batch_scale)),
            _account(fullest),
            _chart(fullest),
            *_notes(fullest),
        ),
        section(
            "memory-findings",
            "What would lower the peak",
            Findings(findings, None, evidence=in_report) if findings else None,
        ),
        section("memory-tensors", "The largest tensors at the peak", _tensors(fullest)),
        section("memory-ranks", "Memory by rank", _ranks(devices) if devices[1:] else None),
    ]


def _sentences(device: DeviceAccount, batch_scale: float | None) -> list[str]:
    place = [
        device.index_id is not None and f"step {device.index_id}",
        device.model_pass != "other" and f"the {device.model_pass} pass",
        device.layer is not None and f"layer {device.layer}",
        device.block != "other" and device.block,
    ]
    when = f", in {', '.join(part for part in place if part)}" if any(place) else ""
    if device.kind != "allocated":
        return [
            f"Its use peaks at {size(device.peak_bytes)} ({device.kind}){when}. The allocator's own records "
            "are missing. Capture with profile_memory=True."
        ]
    found = [f"Tensors take {size(device.peak_bytes)} at the peak{when}."]
    if device.reserved_peak_bytes:
        found[0] += f" The allocator reserves up to {size(device.reserved_peak_bytes)} for them, its cache included."
    if device.outside_bytes:
        parts = [
            f"{name} {size(amount)}" for name, amount in sorted(device.outside_bytes.items(), key=lambda part: -part[1])
        ]
        found[0] += f" Beside that, the process holds {size(sum(device.outside_bytes.values()))} ({listed(parts)})."
    if device.capacity_bytes:
        found[0] += f" The device has {size(device.capacity_bytes)}."
    if batch_scale and device.predicted_peak_bytes:
        found.append(f"With {batch_scale:g} times the batch, the peak would be {size(device.predicted_peak_bytes)}.")
    if device.largest_batch_scale is not None:
        found.append(f"Up to {np.floor(100 * device.largest_batch_scale) / 100:g} times the batch would fit.")
    return found


def _account(device: DeviceAccount) -> Table | None:
    rows = []
    for name, amount in msgspec.structs.asdict(device.at_peak).items() if device.kind == "allocated" else ():
        rows += [(name, amount, _MEANINGS[name])] if amount else []
        blocks = device.activations_by_block if name == "activations" and len(device.activations_by_block) > 1 else {}
        rows += [(f"  {block}", own, "") for block, own in sorted(blocks.items(), key=lambda part: -part[1])]
    columns: dict[str, Format] = {"held by": None, "size": size, "share": percent, "": None}
    return Table.of(
        columns, ((name, amount, amount / (device.peak_bytes or 1), meaning) for name, amount, meaning in rows)
    )


def _notes(device: DeviceAccount) -> list[Text]:
    notes = []
    if layers := [amount for amount in device.activations_by_layer if amount]:
        notes.append(f"Each of {len(layers)} layers holds about {size(float(np.median(layers)))} of activations.")
    if device.basis:
        notes.append(f"Parameters and optimizer state are worked out from {device.basis}.")
    elif device.at_peak.unknown > device.peak_bytes / 10:
        notes.append("To tell the parameters and the optimizer's state apart, profile with record_shapes=True.")
    if abs(device.at_peak.unknown - device.at_peak.parameters) < device.at_peak.parameters / 20:
        notes.append(
            "What is unknown is one more copy of the parameters, as the buckets of DistributedDataParallel are."
        )
    if not vars(device).get("sees_leaks", True):
        notes.append("To see a leak, capture three steps or more.")
    return [Text(note, quiet=True) for note in notes]


def _chart(device: DeviceAccount) -> Chart | None:
    if "shares" not in vars(device) or device.kind != "allocated":
        return None
    axes = Axis("In the step of the peak", "ns"), Axis("", "bytes")
    return stacked("Memory over the step, with its peak", *axes, vars(device)["elapsed_ns"], vars(device)["shares"])


def _tensors(device: DeviceAccount) -> Table | None:
    columns: dict[str, Format] = {"size": size, "holds": None, "pass": None, "layer": str, "block": None}
    rows = (
        (
            *(each.bytes, each.holds, each.model_pass, each.layer, None if each.block == "other" else each.block),
            *(name and shortened(name, 70) for name in (each.operator, each.module, each.line)),
        )
        for each in device.largest
    )
    return Table.of(columns | dict.fromkeys(("operator", "module", "line")), rows)


def _ranks(devices: Sequence[DeviceAccount]) -> Table | None:
    columns: dict[str, Format] = {"rank": str, "stage": str, "device": str}
    columns |= dict.fromkeys(("peak", "reserved", "predicted", *_MEANINGS, "growth a step"), size)
    rows = (
        (
            *(
                each.rank,
                each.stage,
                each.device_id,
                each.peak_bytes,
                each.reserved_peak_bytes,
                each.predicted_peak_bytes,
            ),
            *(*msgspec.structs.astuple(each.at_peak), each.growth_bytes_per_step or None),
        )
        for each in devices
    )
    return Table.of(columns, rows)
