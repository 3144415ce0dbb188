"""This machine's NVIDIA cards, and what computes on them. Without a driver there are none."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pynvml  # type: ignore[import-untyped]

from berth.machine.nvml_links import address_of, read_links
from berth.machine.sysfs import SYSFS
from berth.model.links import Links

_MIB = 1 << 20
_LINK_SECONDS = 60
"""Links take hundreds of calls to read, and seldom change."""


class Process(NamedTuple):
    """A process that computes on a card."""

    pid: int
    memory: int
    """MiB; 0 where the driver does not say."""


class Gpu(NamedTuple):
    """One card, as the driver reports it."""

    uuid: str
    position: int
    """In order of PCI address, which is CUDA's under `CUDA_DEVICE_ORDER=PCI_BUS_ID`."""
    model: str
    memory: int
    numa: int | None
    fault: str
    """Why it cannot be used, if it cannot."""
    processes: tuple[Process, ...]
    """Compute processes alone. A display server is a graphics process."""


class Reading(NamedTuple):
    """The driver and all cards at one moment."""

    driver: str
    """Its version, or why there is none."""
    gpus: tuple[Gpu, ...] = ()
    links: Links | None = None


class Nvml:
    """Reads the cards through NVIDIA's management library, which it starts on first use."""

    def __init__(self, sysfs: Path = SYSFS) -> None:
        self._sysfs, self._started = sysfs, False
        self._links: Links | None = None
        self._links_of: object = None

    def read(self) -> Reading:
        """It can take seconds, on a card that is waking up."""
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            driver = f"NVIDIA driver {pynvml.nvmlSystemGetDriverVersion()}"
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return Reading(f"no NVIDIA driver ({error})")
        found, handles = [], {}
        for index in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                found.append(self._describe(handle))
                handles[found[-1][0]] = handle
            except pynvml.NVMLError as error:
                # Whether CUDA still counts it is unknown, and so is every later card's index.
                driver += f"; card {index} does not answer ({error}), so those after it are unused"
                break
        found.sort()
        gpus = tuple(gpu._replace(position=place) for place, (_, gpu) in enumerate(found))
        key = [(address, gpu.uuid) for address, gpu in found], time.monotonic() // _LINK_SECONDS
        if key != self._links_of:
            ordered = {address: handles[address] for address, _ in found}
            is_sound = 0 < len(found) == len(ordered)  # Links go by address, so none may repeat.
            self._links = read_links(ordered, self._sysfs) if is_sound else None
            self._links_of = key
        return Reading(driver, gpus, self._links)

    def _describe(self, handle: Any) -> tuple[str, Gpu]:
        address = address_of(pynvml.nvmlDeviceGetPciInfo(handle))
        fault, running, numa = "", [], -1
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
            if pynvml.nvmlDeviceGetMigMode(handle)[0]:
                fault = "it is in MIG mode"
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        with suppress(OSError, ValueError):
            numa = int((self._sysfs / "bus/pci/devices" / address / "numa_node").read_text())
        return address, Gpu(
            pynvml.nvmlDeviceGetUUID(handle),
            0,
            pynvml.nvmlDeviceGetName(handle),
            pynvml.nvmlDeviceGetMemoryInfo(handle).total // _MIB,
            numa if numa >= 0 else None,
            fault,
            tuple(Process(each.pid, (each.usedGpuMemory or 0) // _MIB) for each in running),
        )
