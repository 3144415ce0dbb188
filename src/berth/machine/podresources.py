"""What kubelet may hand out, from its podresources API.

One call is made, and its reply has five fields that matter. They are read straight off the wire,
which spares the protobuf runtime and generated code.
"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import grpc

from berth.model import wire
from berth.model.cpus import ByNuma, by_numa
from berth.model.cpusets import CpuSet, NumaSet, set_of
from berth.model.frozen import FrozenMap

SOCKET = "pod-resources/kubelet.sock"

_METHOD = "/v1.PodResourcesLister/GetAllocatableResources"
_TIMEOUT = 5
_DEVICES, _CPUS, _MEMORY = 1, 2, 3
_NAME, _AMOUNT, _TOPOLOGY = 1, 2, 3
"""The fields of a device entry and of a memory entry alike."""


class Allocatable(NamedTuple):
    cpus: CpuSet
    """None unless the CPU manager is static."""
    stock: FrozenMap[ByNuma]
    """Healthy devices; and memory, if its manager is static."""


def read_allocatable(root: Path) -> Allocatable:
    """Raises OSError."""
    path = (root / SOCKET).absolute()
    try:
        with grpc.insecure_channel(f"unix://{path}", wire.GRPC_OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHOD)
            return decode(call(b"", timeout=_TIMEOUT))
    except grpc.RpcError as error:
        raise OSError(f"{path}: {error.details()}") from None
    except wire.MALFORMED:
        raise OSError(f"{path}: the reply is not one that Berth knows") from None


def decode(reply: bytes) -> Allocatable:
    message = wire.fields(reply)
    stock: defaultdict[str, Counter[NumaSet]] = defaultdict(Counter)
    nodes_of: defaultdict[tuple[bytes, bytes], NumaSet] = defaultdict(int)
    for entry in map(wire.fields, message[_DEVICES]):
        for device in entry[_AMOUNT]:  # It is listed once for each of its NUMA nodes.
            nodes_of[entry[_NAME][0], device] |= _numa(entry)
    for (resource, _), nodes in nodes_of.items():
        stock[resource.decode()][nodes] += 1
    for entry in map(wire.fields, message[_MEMORY]):
        stock[entry[_NAME][0].decode()][_numa(entry)] += sum(wire.numbers(entry[_AMOUNT]))
    return Allocatable(set_of(wire.numbers(message[_CPUS])), by_numa(stock))


def _numa(entry: wire.Message) -> NumaSet:
    """A zero is left off the wire. A plugin's -1, for no NUMA node, arrives as a huge number."""
    nodes = [node for topology in entry[_TOPOLOGY] for node in wire.fields(topology)[1]]
    numbers = [sum(wire.numbers(wire.fields(node)[1])) for node in nodes]
    return set_of(number for number in numbers if number < 2**63)
