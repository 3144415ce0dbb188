"""This machine's NVIDIA cards, and what runs on them. Without a driver there are none.

Which calls a card answers depends on its model, its mode and the caller's rights. So each card is
read alone, and a refused call costs only what it would have told.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import psutil
import pynvml  # type: ignore[import-untyped]

from berth.machine import nvidia_devices
from berth.machine.gpus import Gpu, Process, Reading
from berth.machine.nvml_links import address_of, ask, read_links
from berth.machine.sysfs import SYSFS
from berth.model.links import Links

_MIB = 1 << 20
_LINK_SECONDS = 60
"""Links take hundreds of calls to read, and seldom change."""
_SAMPLED_SECONDS = 2


class _Card(NamedTuple):
    address: str
    """Empty if it is not known."""
    handle: Any
    gpus: list[Gpu]
    """Itself, or its MIG instances."""


class Nvml:
    """Reads the cards through NVIDIA's management library, which it starts on first use."""

    def __init__(self, sysfs: Path = SYSFS) -> None:
        self._sysfs, self._started = sysfs, False
        self._last_seen: dict[int, _Card] = {}
        self._links: Links | None = None
        self._links_of: object = None

    def read(self) -> Reading:
        """It can take seconds, on a card that is waking up."""
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            driver = f"NVIDIA driver {pynvml.nvmlSystemGetDriverVersion()}"
            cards = self._cards(pynvml.nvmlDeviceGetCount())
        except pynvml.NVMLError as error:
            self.close()
            driver, cards = f"no NVIDIA driver ({error})", []
        found = [gpu for card in cards for gpu in card.gpus]
        gpus = tuple(gpu._replace(position=place) for place, gpu in enumerate(found))
        files = {number for gpu in gpus for number in gpu.files}
        files.update(map(nvidia_devices.of_card, range(len(cards))))
        files.update(number for _, number in nvidia_devices.present())
        return Reading(driver, gpus, self._links_between(cards), frozenset(files))

    def close(self) -> None:
        """While NVML is open, no card can be reset or change its MIG mode, nor the driver go."""
        if self._started:
            self._started = False
            ask(pynvml.nvmlShutdown)

    def _cards(self, count: int) -> list[_Card]:
        silent: dict[int, str] = {}
        for index in range(count):
            try:
                self._last_seen[index] = self._card(pynvml.nvmlDeviceGetHandleByIndex(index))
            except pynvml.NVMLError as error:
                silent[index] = f"it does not answer ({error})"
        cards = [self._last_seen[index] for index in range(count) if index not in silent]
        if all(card.address for card in cards):
            cards.sort(key=lambda card: card.address)
        listed = {gpu.uuid for card in cards for gpu in card.gpus}
        for index, fault in silent.items():
            # It keeps its name and its place, for the job that holds it and for its cordon.
            last = self._last_seen.get(index)
            if not last or any(gpu.uuid in listed for gpu in last.gpus):
                last = _Card("", None, [Gpu(f"unknown-{index}", 0, "unknown", 0)])
            gpus = [it._replace(fault=fault, processes=None, utilisation=None) for it in last.gpus]
            place = sum(card.address < last.address for card in cards) if last.address else index
            cards.insert(place, _Card(last.address, None, gpus))
        return cards

    def _card(self, handle: Any) -> _Card:
        info, numa = ask(pynvml.nvmlDeviceGetPciInfo, handle), -1
        address = "" if info is None else address_of(info)
        with suppress(OSError, ValueError):
            numa = int((self._sysfs / "bus/pci/devices" / address / "numa_node").read_text())
        minor = ask(pynvml.nvmlDeviceGetMinorNumber, handle)
        gpu = Gpu(
            pynvml.nvmlDeviceGetUUID(handle),
            0,
            ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
            0,
            numa if numa >= 0 else None,
            files=() if minor is None else (nvidia_devices.of_card(minor),),
        )
        if (ask(pynvml.nvmlDeviceGetMigMode, handle) or [False])[0]:
            empty = gpu._replace(fault="it is in MIG mode, and has no instance that can be read")
            return _Card(address, handle, list(_instances(handle, gpu, minor)) or [empty])
        return _Card(address, handle, [_with_state(handle, gpu)])

    def _links_between(self, cards: list[_Card]) -> Links | None:
        each = [(card.address, card.handle) for card in cards for _ in card.gpus]
        uuids = [gpu.uuid for card in cards for gpu in card.gpus]
        key = [address for address, _ in each], uuids, time.monotonic() // _LINK_SECONDS
        if key != self._links_of:
            self._links, self._links_of = read_links(each, self._sysfs) if each else None, key
        return self._links


def _instances(card: Any, parent: Gpu, minor: int | None) -> Iterator[Gpu]:
    found = []
    for index in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
        with suppress(pynvml.NVMLError):  # There are gaps.
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
            gi = ask(pynvml.nvmlDeviceGetGpuInstanceId, handle)
            ci = ask(pynvml.nvmlDeviceGetComputeInstanceId, handle)
            name = ask(pynvml.nvmlDeviceGetName, handle) or parent.model
            own = [] if minor is None else nvidia_devices.of_instance(minor, gi, ci)
            gpu = parent._replace(
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                model=name if " MIG" in name else f"{name} MIG",
                is_instance=True,
                files=(*parent.files, *own),
            )
            found.append((gi, _with_state(handle, gpu)))
    sharing = Counter(gi for gi, _ in found if gi is not None)
    for gi, gpu in found:
        if (count := sharing[gi]) > 1:  # The compute instances of a GPU instance have one memory.
            gpu = gpu._replace(memory=gpu.memory // count, used=_listed_memory(gpu), reserved=0)
        yield gpu


def _with_state(handle: Any, gpu: Gpu) -> Gpu:
    mode = ask(pynvml.nvmlDeviceGetComputeMode, handle)
    rates = ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    is_prohibited = mode == pynvml.NVML_COMPUTEMODE_PROHIBITED
    gpu = gpu._replace(
        fault="its compute mode is prohibited" if is_prohibited else "",
        processes=_processes(handle),
        utilisation=None if rates is None else rates.gpu / 100,
        is_exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError_GpuIsLost:
        raise
    except pynvml.NVMLError as error:
        if gpu.is_instance or not isinstance(error, pynvml.NVMLError_NotSupported):
            return gpu._replace(fault=f"its memory cannot be read ({error})")
        memory = None
    if memory is None or not memory.total:
        total = psutil.virtual_memory().total // _MIB
        return gpu._replace(memory=total, used=_listed_memory(gpu), is_unified=True)
    # Only the second version, which older drivers lack, tells reserved memory from used.
    split = ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    used, reserved = (memory.used, 0) if split is None else (split.used, split.reserved)
    return gpu._replace(memory=memory.total // _MIB, used=used // _MIB, reserved=reserved // _MIB)


def _listed_memory(gpu: Gpu) -> int:
    return sum(each.memory or 0 for each in gpu.processes or ())


def _processes(handle: Any) -> tuple[Process, ...] | None:
    if (compute := ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)) is None:
        return None
    lists = (
        compute,
        ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or (),
        ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or (),
    )
    computing, drawing, clients = ({each.pid for each in listed} for listed in lists)
    # Each list gives all of a process's memory.
    sizes = {each.pid: each.usedGpuMemory for listed in reversed(lists) for each in listed}
    busy = _utilisation_by_process(handle) if computing or clients else None
    return tuple(
        Process(
            pid,
            None if size is None else size // _MIB,
            pid in computing or pid in clients,
            pid in drawing,
            pid in clients,
            None if busy is None else busy.get(pid, 0),
        )
        for pid, size in sorted(sizes.items())
    )


def _utilisation_by_process(handle: Any) -> dict[int, float] | None:
    """A process that was idle has no sample."""
    since, samples = int((time.time() - _SAMPLED_SECONDS) * 1e6), defaultdict(list)
    try:
        for sample in pynvml.nvmlDeviceGetProcessUtilization(handle, since):
            samples[sample.pid].append(sample.smUtil / 100)
    except pynvml.NVMLError_NotFound:
        pass
    except pynvml.NVMLError:
        return None
    return {pid: fmean(each) for pid, each in samples.items()}
