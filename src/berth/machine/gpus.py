"""This machine's cards at one moment, as values. Memory is in MiB, and utilisation from 0 to 1."""

from typing import NamedTuple, Protocol

from berth.machine.nvidia_devices import DeviceNumber
from berth.model.links import Links

MOST_DISPLAY_MEMORY = 2048
"""A process that both draws and computes is a desktop up to here, and a simulator beyond."""


class Process(NamedTuple):
    """A process that has a context on a card."""

    pid: int
    memory: int | None
    """None where the driver does not say."""
    computes: bool = True
    draws: bool = False
    is_mps_client: bool = False
    utilisation: float | None = None

    @property
    def is_display(self) -> bool:
        return self.draws and (not self.computes or (self.memory or 0) <= MOST_DISPLAY_MEMORY)


class Gpu(NamedTuple):
    """What is handed out: a card, or one MIG instance of a card."""

    uuid: str
    position: int
    """In order of PCI address, which is CUDA's under `CUDA_DEVICE_ORDER=PCI_BUS_ID`."""
    model: str
    memory: int
    numa: int | None = None
    fault: str = ""
    """Why it cannot be used, if it cannot."""
    processes: tuple[Process, ...] | None = ()
    """None where the driver does not list them."""
    used: int = 0
    """By all processes, listed or not."""
    reserved: int = 0
    """By the driver, for good."""
    utilisation: float | None = None
    is_exclusive: bool = False
    """Its compute mode allows one process."""
    is_unified: bool = False
    """Its memory is the machine's."""
    is_instance: bool = False
    files: tuple[DeviceNumber, ...] = ()
    """What a process must be able to open to use it."""

    @property
    def unlisted(self) -> int:
        """The memory of processes that this one cannot see, as from inside a container."""
        if self.processes is None or any(each.memory is None for each in self.processes):
            return 0
        return max(self.used - sum(each.memory or 0 for each in self.processes), 0)


class Reading(NamedTuple):
    """The driver and all cards."""

    driver: str
    """Its version, or why there is none."""
    gpus: tuple[Gpu, ...] = ()
    links: Links | None = None
    files: frozenset[DeviceNumber] = frozenset()
    """Those of every card and instance, usable or not."""


class GpuSource(Protocol):
    """NVML, or pretended cards."""

    def read(self) -> Reading: ...

    def close(self) -> None:
        """Let go of the driver until the next reading."""
