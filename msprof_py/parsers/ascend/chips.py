"""The chips that can be read, by `platform_version`."""

from typing import NamedTuple

_FIRST_DRIVER_WITH_FLIPS = 0x072211


class Chip(NamedTuple):
    platform: int
    name: str
    has_flips: bool = True
    has_wide_ids: bool = False
    """Whether task ids have 32 bits and are unique on the device, so that its records name no stream."""

    def logs_flips(self, driver_version: int) -> bool:
        return self.has_flips and driver_version >= _FIRST_DRIVER_WITH_FLIPS


CHIPS = {
    chip.platform: chip
    for chip in (
        Chip(1, "Ascend910A"),
        Chip(2, "Ascend platform 2", has_flips=False),
        Chip(3, "Ascend platform 3"),
        Chip(4, "Ascend310P"),
        Chip(5, "Ascend910B"),
        Chip(7, "Ascend310B"),
        Chip(8, "Ascend platform 8"),
        Chip(11, "Ascend platform 11", has_flips=False),
        Chip(15, "Ascend950", has_flips=False, has_wide_ids=True),
        Chip(16, "Ascend platform 16", has_flips=False, has_wide_ids=True),
    )
}
