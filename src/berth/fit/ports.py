"""Host ports."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from berth.fit.capacity import Capacity, Limit
from berth.fit.columns import Floats, NodeCounts
from berth.fit.ledger import Changed, Draft, Grants, Ledger, Miss, Predicate, Touched
from berth.fit.table import NodeTable
from berth.model.demand import ANY_ADDRESS, HostPort
from berth.model.pod import Pod
from berth.model.refusal import Refusal

Ports = tuple[HostPort, ...]


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = one.address == other.address or ANY_ADDRESS in (one.address, other.address)
    return same_address and (one.port, one.protocol) == (other.port, other.protocol)


def _clashes(wanted: HostPort, pod: Pod, *_: object) -> int:
    return sum(_clash(wanted, port) for port in pod.demand.ports)


class PortLedger(Ledger[Ports, Ports]):
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._users: dict[int, dict[HostPort, NodeCounts]] = {}

    def need(self, pod: Pod) -> Ports | None:
        return pod.demand.ports or None

    def predicates(self, need: Ports) -> Iterable[Predicate]:
        return map(self._predicate, need)

    def limits(self, need: Ports) -> Iterable[Limit]:
        return [
            Limit(port, 1, partial(self._free, port), partial(_clashes, port))
            for port in dict.fromkeys(need)
        ]

    def is_counted(self, need: Ports, column: int) -> bool:
        """A port on one address clashes with the same on all."""
        return False

    def capacity(self, need: Ports, capacity: Capacity) -> None:
        capacity.limits += self.limits(need)

    def propose(self, need: Ports, pod: Pod, draft: Draft) -> Ports:
        return need

    def adopt(self, pod: Pod, granted: Grants, earlier: Ports | None) -> Ports | None:
        return self.need(pod)

    def take(self, grant: Ports, column: int) -> Touched:
        for port in grant:
            self._users.setdefault(port.port, {}).setdefault(port, NodeCounts()).add(column, 1)
        return ()

    def release(self, grant: Ports, column: int) -> Touched:
        for port in grant:
            users = self._users[port.port]
            users[port].add(column, -1)
            if not users[port].nonzero:
                del users[port]
            if not users:
                del self._users[port.port]
        return ()

    def usage(self, column: int) -> dict[HostPort, int]:
        return {
            port: counts.nonzero[column]
            for users in self._users.values()
            for port, counts in users.items()
            if column in counts.nonzero
        }

    def _free(self, wanted: HostPort) -> Floats:
        """1 where it is free, less the ports in use that clash with it."""
        free = np.ones(self._table.width)
        for port, counts in self._users.get(wanted.port, {}).items():
            if _clash(wanted, port):
                free -= counts.array(self._table.width)
        return free

    def _predicate(self, wanted: HostPort) -> Predicate:
        return Predicate(
            passes=self._free(wanted) > 0,
            topics=(Changed.ROOM,),
            refusal=lambda _: Refusal("NodePorts", f"host port {wanted} is in use", curable=True),
            miss=lambda _: Miss(
                f"lacks host port {wanted}",
                "free that port, or use another",
                blame=partial(_clashes, wanted),
            ),
        )
