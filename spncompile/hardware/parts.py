"""What a design needs, and what an FPGA has."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from spncompile.errors import InputError

DEFAULT_PART = "xcvu13p-flga2577-2-e"
LABELS = "LUTs", "flip-flops", "DSP slices", "18-kbit block RAMs"


class Area(NamedTuple):
    """In the cells of AMD's parts, whose LUTs have six inputs."""

    luts: float = 0
    flip_flops: float = 0
    dsps: float = 0
    block_rams: float = 0

    @classmethod
    def total(cls, parts: list[Area]) -> Area:
        return cls(*map(math.fsum, zip(*parts, strict=True)))

    def times(self, factor: float) -> Area:
        return Area(*(count * factor for count in self))

    def shortages(self, capacity: Area) -> list[str]:
        counts = zip(self, capacity, LABELS, strict=True)
        return [f"{needed:,.0f} {label} of {there:,}" for needed, there, label in counts if round(needed) > there]

    def __str__(self) -> str:
        return ", ".join(f"{count:,.0f} {label}" for count, label in zip(self, LABELS, strict=True))


DEVICES = {
    "xc7a35t": Area(20_800, 41_600, 90, 100),
    "xc7a100t": Area(63_400, 126_800, 240, 270),
    "xc7a200t": Area(134_600, 269_200, 740, 730),
    "xc7k325t": Area(203_800, 407_600, 840, 890),
    "xc7z010": Area(17_600, 35_200, 80, 120),
    "xc7z020": Area(53_200, 106_400, 220, 280),
    "xczu3eg": Area(70_560, 141_120, 360, 432),
    "xczu7ev": Area(230_400, 460_800, 1_728, 624),
    "xczu9eg": Area(274_080, 548_160, 2_520, 1_824),
    "xcvu9p": Area(1_182_240, 2_364_480, 6_840, 4_320),
    "xcvu13p": Area(1_728_000, 3_456_000, 12_288, 5_376),
    "xcu250": Area(1_728_000, 3_456_000, 12_288, 5_376),
}


class Part(NamedTuple):
    name: str
    capacity: Area | None  # None if it is not one of DEVICES

    @classmethod
    def named(cls, name: object) -> Part:
        """The name goes into scripts, so it may hold nothing that they would interpret."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{2,63}", name):
            raise InputError(f"{name!r} is not the name of a part, such as {DEFAULT_PART}")
        return cls(name, next((area for device, area in DEVICES.items() if name.lower().startswith(device)), None))

    def shortages(self, needs: Area) -> list[str]:
        return [] if self.capacity is None else needs.shortages(self.capacity)

    def verdict(self, needs: Area) -> str:
        """On a design with no shortages."""
        if self.capacity is None:
            return f"the size of {self.name} is not known, so the fit was not checked"
        share, label = max(zip((n / c for n, c in zip(needs, self.capacity, strict=True)), LABELS, strict=True))
        doubt = ", which is too close for the estimate to be sure of a fit" * (share > 0.5)
        return f"about {share:.1%} of the {label} of {self.name}{doubt}"
