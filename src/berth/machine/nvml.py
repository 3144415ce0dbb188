"""This machine's NVIDIA cards, and what computes on them. Without a driver there are none."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pynvml  # type: ignore[import-untyped]

from berth.machine.sysfs import SYSFS

_MIB = 1 << 20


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


class Nvml:
    """Reads the cards through NVIDIA's management library, which it starts on first use."""

    def __init__(self, sysfs: Path = SYSFS) -> None:
        self._sysfs, self._started = sysfs, False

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
        found = []
        for index in range(count):
            try:
                found.append(self._describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
            except pynvml.NVMLError as error:
                # Whether CUDA still counts it is unknown, and so is every later card's index.
                driver += f"; card {index} does not answer ({error}), so those after it are unused"
                break
        ordered = (gpu._replace(position=place) for place, (_, gpu) in enumerate(sorted(found)))
        return Reading(driver, tuple(ordered))

    def _describe(self, handle: Any) -> tuple[str, Gpu]:
        pci = pynvml.nvmlDeviceGetPciInfo(handle)
        address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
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
