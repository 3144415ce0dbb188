"""What kubelet has handed out, from its three checkpoints. They are only ever read.

The podresources API lists holders too, but without their UIDs and without init containers,
whose CPUs stay held. Checksums are not verified: they hash Go's own types, which change between
releases. What matters here, a state caught between two writes, has a valid one anyway.
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from berth.machine.files import stamp as file_stamp
from berth.model.cpus import Report, by_numa
from berth.model.cpusets import MOST_CPUS, CpuSet, NumaSet, parse_set, set_of, union
from berth.model.frozen import FrozenMap

T = TypeVar("T")
_Numa = Annotated[int, msgspec.Meta(ge=0, lt=MOST_CPUS)]
_NumaOrNone = Annotated[int, msgspec.Meta(lt=MOST_CPUS)]


class Files(NamedTuple):
    """The paths of kubelet's three checkpoints."""

    cpus: Path
    memory: Path
    devices: Path

    @classmethod
    def under(cls, root: Path, device_plugins: Path | None = None) -> "Files":
        devices = (device_plugins or root / "device-plugins") / "kubelet_internal_checkpoint"
        return cls(root / "cpu_manager_state", root / "memory_manager_state", devices)


class CheckpointUnreadable(Exception):
    """A checkpoint is being written, or cannot be read. Reading it again may help."""


class Checkpoints(NamedTuple):
    """What kubelet's CPU, memory and device managers have recorded."""

    cpu_policy: str
    accounted: CpuSet
    """The shared and the held CPUs. Between kubelet's two writes some are in neither."""
    report: Report
    free_memory: dict[str, dict[NumaSet, int]]
    """By resource and NUMA node, as the memory manager counts it."""


class _Cpus(msgspec.Struct, rename="camel"):
    policy_name: str
    default_cpu_set: str
    entries: dict[str, dict[str, str]] = {}


class _Block(msgspec.Struct, rename="camel"):
    numa_affinity: list[_Numa]
    type: str
    size: int


class _Table(msgspec.Struct):
    free: int


class _NumaNode(msgspec.Struct, rename="camel"):
    memory_map: dict[str, _Table]
    cells: list[int]
    """The NUMA nodes that it serves with."""


class _Memory(msgspec.Struct, rename="camel"):
    machine_state: dict[_Numa, _NumaNode] | None = None
    entries: dict[str, dict[str, list[_Block]]] = {}


class _DeviceEntry(msgspec.Struct):
    uid: str = msgspec.field(name="PodUID")
    resource: str = msgspec.field(name="ResourceName")
    devices: dict[_NumaOrNone, list[str]] = msgspec.field(name="DeviceIDs")
    """By NUMA node; -1 for none."""


class _DeviceData(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_DeviceEntry] | None = None


class _Devices(msgspec.Struct, rename="pascal"):
    data: _DeviceData


def stamp(files: Files) -> tuple[object, ...]:
    """Differs after any write, and costs next to nothing."""

    return tuple(map(file_stamp, files))


def read_checkpoints(files: Files) -> Checkpoints:
    before = stamp(files)
    cpus = _decode(files.cpus, _Cpus)
    memory = _decode(files.memory, _Memory, absent=_Memory())
    devices = _decode(files.devices, _Devices, absent=_Devices(_DeviceData()))
    if stamp(files) != before:
        raise CheckpointUnreadable("kubelet is writing its checkpoints")
    try:
        shared = parse_set(cpus.default_cpu_set)
        held = {
            uid: FrozenMap({name: parse_set(text) for name, text in containers.items()})
            for uid, containers in cpus.entries.items()
        }
    except ValueError as error:
        raise CheckpointUnreadable(f"{files.cpus}: {error}") from None
    accounted = shared | union(each for pod in held.values() for each in pod.values())
    numa = {uid: by_numa(amounts) for uid, amounts in _counted(memory, devices).items()}
    free: defaultdict[str, dict[NumaSet, int]] = defaultdict(dict)
    for number, node in (memory.machine_state or {}).items():
        for resource, table in node.memory_map.items():
            free[resource][1 << number] = table.free
    return Checkpoints(cpus.policy_name, accounted, Report.of(held, numa), dict(free))


def _decode(path: Path, shape: type[T], absent: T | None = None) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (OSError, ValueError, RecursionError) as error:
        if absent is not None and isinstance(error, FileNotFoundError):
            return absent
        raise CheckpointUnreadable(f"{path}: {getattr(error, 'strerror', error)}") from None


def _counted(memory: _Memory, devices: _Devices) -> dict[str, dict[str, Counter[NumaSet]]]:
    counts: dict[str, dict[str, Counter[NumaSet]]] = defaultdict(lambda: defaultdict(Counter))
    alone = {n for n, node in (memory.machine_state or {}).items() if len(node.cells) == 1}
    for uid, containers in memory.entries.items():
        for block in (block for blocks in containers.values() for block in blocks):
            counts[uid][block.type][set_of(block.numa_affinity)] += block.size
            # Under best-effort a newcomer can take one node out of a group. It stays out until the
            # group's own pods have gone, so they are shown with an empty block on it.
            for number in alone.intersection(block.numa_affinity):
                counts[uid][block.type][1 << number] += 0
    # A device appears once for each of its NUMA nodes, and each container that reuses it.
    nodes_of: defaultdict[tuple[str, str, str], NumaSet] = defaultdict(int)
    for entry in devices.data.pod_device_entries or ():
        for number, names in entry.devices.items():
            for name in names:
                nodes_of[entry.uid, entry.resource, name] |= 1 << number if number >= 0 else 0
    for (uid, resource, _), nodes in nodes_of.items():
        counts[uid][resource][nodes] += 1
    return counts
