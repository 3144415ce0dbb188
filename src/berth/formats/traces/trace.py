"""What every trace is read into."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from berth.formats.documents.sources import read_file
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.model.demand import Demand
from berth.model.gangs import Gang, Membership
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.topology import Topology

MOST_BYTES = 512 << 20
MOST_JOBS = 2_000_000
MOST_PODS_ON_A_NODE = 2**31
"""No trace limits them."""
LARGEST_NUMBER = 10**12


class Job(NamedTuple):
    """One recorded job: its pods, and when and how long it ran."""

    pod: Pod
    size: int
    """In thousandths of the trace's unit."""
    queue: str
    submitted: float = 0.0
    runs_for: float | None = None
    user: str = ""
    ranks: tuple[Demand, ...] = ()
    """Of a gang: what each member takes. Otherwise `pod` is all of the job."""

    def pods(self, attempt: int = 0) -> list[Pod]:
        """A gang that starts again is a new gang."""
        if not self.ranks:
            return [self.pod]
        pod, name = self.pod, f"{self.pod.uid}.{attempt}"
        gang = Gang(pod.namespace, name, len(self.ranks), disruption="All")
        return [
            replace(
                pod,
                uid=f"{name}.{rank}",
                name=f"{pod.name}-{rank}",
                demand=demand,
                membership=Membership(name, declared=gang, rank=rank),
            )
            for rank, demand in enumerate(self.ranks)
        ]


class Trace(NamedTuple):
    """The nodes and jobs of a recording."""

    file: str
    nodes: list[Node]
    jobs: list[Job]
    unit: str
    """What utilisation is a share of: `GPU` or `CPU`."""
    capacity: int
    """In thousandths of that."""
    warnings: list[str]
    topologies: tuple[Topology, ...] = ()


class Lines(NamedTuple):
    """The numbered lines of a trace's file."""

    file: str
    lines: list[str]


def read_lines(path: str | os.PathLike[str]) -> Lines:
    return lines_of(read_file(path, MOST_BYTES))


def lines_of(text: Text) -> Lines:
    if text.data.count(b"\n") > MOST_JOBS:
        raise InputError(text.file, None, f"it has more than the limit of {MOST_JOBS:,} lines")
    return Lines(text.file, text.data.decode().split("\n"))
