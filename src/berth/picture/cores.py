"""The CPUs of a node that hands them out one by one."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from berth.engine.api import Assignment
from berth.fit.cluster import Cluster
from berth.model.cpus import Pinning, Report, Topology
from berth.model.cpusets import CpuSet, members, union
from berth.model.frozen import of_type
from berth.model.node import Node
from berth.picture.values import Layout


class Pinned(NamedTuple):
    """A node's topology, and the holder of each exclusive CPU."""

    topology: Topology
    reserved: CpuSet
    holders: Iterable[tuple[str, CpuSet]]
    """By UID."""


def by_kubelet(cluster: Cluster, node: Node, held: Sequence[Assignment]) -> Pinned | None:
    column = cluster.table.columns.get(node.name)
    kubelet = None if column is None else cluster.cpus.kubelet(column)
    if kubelet is None or kubelet.static is None:
        return None
    pinnings = [
        (each.pod.uid, grant) for each in held for _, grant in each.grants if type(grant) is Pinning
    ]
    if report := of_type(Report, node.details):
        pinnings += [(uid, report.pods[uid]) for uid in report.strays]
    holders = [(uid, union(pinning.cpus.values())) for uid, pinning in pinnings if pinning.cpus]
    return Pinned(kubelet.machine.topology, kubelet.static.reserved, holders)


@lru_cache(maxsize=256)
def layout(topology: Topology) -> Layout:
    return tuple(
        tuple(tuple(members(core & cpus)) for core in topology.cores if core & cpus)
        for _, cpus in topology.numa or [(0, topology.cpus)]
        if cpus
    )
