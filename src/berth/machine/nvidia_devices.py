"""The numbers of the device files through which a process reaches a card or a MIG instance."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from berth.machine.files import read_text

DeviceNumber = tuple[int, int]
"""Major and minor, of a character device."""

_MAJOR = 195
"""Of /dev/nvidiaN. Linux reserves it for NVIDIA."""


def of_card(minor: int) -> DeviceNumber:
    return _MAJOR, minor


def of_instance(minor: int, gi: int, ci: int, proc: Path = Path("/proc")) -> list[DeviceNumber]:
    """Its two files in /dev/nvidia-caps: the GPU instance's, and the compute instance's."""
    major = re.search(r"(?m)^ *([0-9]+) nvidia-caps$", read_text(proc / "devices"))
    pattern = rf"(?m)^gpu{minor}/gi{gi}/(?:ci{ci}/)?access ([0-9]+)$"
    minors = re.findall(pattern, read_text(proc / "driver/nvidia-caps/mig-minors"))
    return [(int(major[1]), int(each)) for each in minors] if major else []


def present(dev: Path = Path("/dev")) -> Iterator[tuple[Path, DeviceNumber]]:
    """The cards' files, also of cards that NVML cannot read."""
    for path in sorted(dev.glob("nvidia[0-9]*")):
        with suppress(OSError):
            if os.major(number := path.stat().st_rdev) == _MAJOR:
                yield path, of_card(os.minor(number))
