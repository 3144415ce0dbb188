"""What kubelet may hand out, from its podresources API."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import grpc

from berth.model.cpus import ByNuma, by_numa
from berth.model.cpusets import CpuSet, NumaSet, set_of
from berth.model.frozen import FrozenMap
from berth.model.protobuf import GRPC_OPTIONS, POD_RESOURCES, Message

SOCKET = "pod-resources/kubelet.sock"

_METHOD = "/v1.PodResourcesLister/GetAllocatableResources"
_TIMEOUT = 5


class Allocatable(NamedTuple):
    """The CPUs, devices and memory that kubelet may give to pods."""

    cpus: CpuSet
    """None unless the CPU manager is static."""
    stock: FrozenMap[ByNuma]
    """Healthy devices; and memory, if its manager is static."""


def read_allocatable(root: Path) -> Allocatable:
    """Raises OSError."""
    path = (root / SOCKET).absolute()
    try:
        with grpc.insecure_channel(f"unix://{path}", GRPC_OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHOD)
            return decode(call(b"", timeout=_TIMEOUT))
    except grpc.RpcError as error:
        raise OSError(f"{path}: {error.details()}") from None
    except ValueError:
        raise OSError(f"{path}: the reply is not one that Berth knows") from None


def decode(reply: bytes) -> Allocatable:
    """Raises ValueError."""
    message = POD_RESOURCES.decode("AllocatableResourcesResponse", reply)
    stock: defaultdict[str, Counter[NumaSet]] = defaultdict(Counter)
    nodes_of: defaultdict[tuple[str, str], NumaSet] = defaultdict(int)
    for entry in message.devices:
        for device in entry.device_ids:  # It is listed once for each of its NUMA nodes.
            nodes_of[entry.resource_name, device] |= _numa(entry)
    for (resource, _), nodes in nodes_of.items():
        stock[resource][nodes] += 1
    for entry in message.memory:
        stock[entry.memory_type][_numa(entry)] += entry.size
    if "" in stock:
        raise ValueError("a resource has no name")
    return Allocatable(set_of(message.cpu_ids), by_numa(stock))


def _numa(entry: Message) -> NumaSet:
    """A plugin gives -1 for no NUMA node."""
    return set_of(node.ID for node in entry.topology.nodes if node.ID >= 0)
