"""The account of one device's memory."""

import msgspec
import numpy as np

from msprof_py.analysis.memory import DeviceMemory
from msprof_py.arrays import group_by, order_by, run_starts
from msprof_py.results import memory_blocks
from msprof_py.results.memory_blocks import Tensor
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, NO_LAYER, Hold, Labels

_POINTS = 120


class AtPeak(msgspec.Struct):
    """Bytes, which add up to the peak."""

    parameters: int
    optimizer: int
    gradients: int
    activations: int
    temporary: int
    unknown: int


class DeviceAccount(msgspec.Struct, kw_only=True, dict=True):
    rank: int
    device_id: int
    """-1 is the host."""
    stage: int | None
    kind: str
    """`allocated`, which is what tensors hold. Where the capture lacks that, `app` or `device`, with no account."""
    peak_bytes: int
    reserved_peak_bytes: int | None
    """What the allocator has taken from the driver, its cache included."""
    outside_bytes: dict[str, int]
    """What the process holds on the device beside that, by component."""
    capacity_bytes: int | None
    growth_bytes_per_step: int | None
    """0 if nothing leaks; None if the capture has too few steps to tell."""
    predicted_peak_bytes: int | None
    largest_batch_scale: float | None
    """The largest `batch_scale` that fits, where the device's size is known."""
    at_peak: AtPeak
    basis: str | None
    """What the parameters and the optimizer's state were worked out from."""
    time_ns: int
    index_id: int | None
    model_pass: str
    layer: int | None
    block: str
    activations_by_block: dict[str, int]
    activations_by_layer: list[int]
    largest: list[Tensor]
    """The largest blocks in use at the peak."""


def account_of(device: DeviceMemory, batch_scale: float | None, top: int) -> DeviceAccount:
    peak, live = device.peak, device.blocks.take(device.is_at_peak)
    model_pass, layer, block = Labels.of(live.label_id[live.start_ns.argmax()] if live.length else 0).names()
    activations = live.take(live.holds == Hold.ACTIVATIONS)
    made, largest = (
        Labels.of(activations.label_id),
        live.id[np.argsort(-live.bytes, kind="stable")[: top if top >= 0 else None]],
    )
    blocks, in_layers = group_by(made.block), made.layer != NO_LAYER
    outside = {
        kind.removeprefix("module "): amount for kind, amount in peak.peaks.items() if kind.startswith("module ")
    }
    outside.pop("APP", None)
    account = DeviceAccount(
        rank=device.rank.rank_id,
        device_id=device.device_id,
        stage=device.rank.stage,
        kind=peak.kind,
        peak_bytes=peak.bytes,
        reserved_peak_bytes=device.reserved_bytes,
        outside_bytes=outside or ({"other": device.outside_bytes} if device.outside_bytes else {}),
        capacity_bytes=device.capacity,
        growth_bytes_per_step=device.leak.bytes_per_step if device.leak else 0 if len(device.step_ends) > 1 else None,
        predicted_peak_bytes=device.peak_at_batch(batch_scale) if batch_scale and device.blocks.length else None,
        largest_batch_scale=device.largest_batch(),
        at_peak=AtPeak(**device.at_peak),
        basis=device.state and device.state.basis,
        time_ns=peak.time_ns,
        index_id=peak.index_id,
        model_pass=model_pass,
        layer=layer,
        block=block,
        activations_by_block=dict(
            zip(
                [BLOCK_NAMES[at] for at in made.block[blocks.first]],
                blocks.sum(activations.bytes).tolist(),
                strict=True,
            )
        ),
        activations_by_layer=np.bincount(made.layer[in_layers], activations.bytes[in_layers]).astype(np.int64).tolist(),
        largest=memory_blocks.tensors(device.rank, largest.tolist()),
    )
    # The chart's figures are for the page, and no part of the JSON.
    elapsed = device.times - device.times[0]
    stretch = elapsed // (elapsed[-1] // _POINTS + 1)
    highest = order_by(stretch, then=device.totals)[np.roll(run_starts(stretch), -1)]
    vars(account).update(
        elapsed_ns=elapsed[highest],
        shares=device.shares(device.times[highest], device.totals[highest]),
        sees_leaks=device.can_see_a_leak,
    )
    return account
