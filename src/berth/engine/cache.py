"""Who holds what. Every grant is taken and released here, so the ledgers cannot drift apart."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from berth.fit.cluster import Cluster
from berth.fit.hints import Freed, Topic, Touched
from berth.fit.ledger import Allocator, Grant, Grants
from berth.fit.pod_index import ARRIVES, LEAVES
from berth.model.node import Node
from berth.model.objects import Allotment, Fact
from berth.model.pod import Pod
from berth.queues.applications import Applications
from berth.queues.charges import Charge
from berth.queues.quota import Quota


class Booking(NamedTuple):
    pod: Pod
    node: str
    grants: Grants
    charge: Charge | None = None
    """None for a pod that is in no queue, and for room that backfill keeps."""

    def grant(self, ledger: Allocator[Any, Grant]) -> Grant | None:
        grant: Grant
        for owner, grant in self.grants:
            if owner is ledger:
                return grant
        return None

    @property
    def granted(self) -> list[object]:
        return [*[grant for _, grant in self.grants], self.charge]

    @property
    def allotments(self) -> tuple[Allotment, ...]:
        return tuple([grant for _, grant in self.grants if isinstance(grant, Allotment)])


class Books:
    """A booking on a node that is not known counts only toward quota."""

    def __init__(self, cluster: Cluster, applications: Applications | None = None) -> None:
        self.cluster = cluster
        self.quota = Quota(cluster, applications or Applications())
        self.bookings: dict[str, Booking] = {}
        self.facts: dict[tuple[type[Fact], Hashable], Fact] = {}
        self._on_node: dict[str, dict[str, Booking]] = {}
        self.moved: set[str] = set()
        """The nodes whose bookings have changed since the timeline last looked."""

    def on(self, node: str) -> Collection[Booking]:
        return self._on_node.get(node, {}).values()

    def adopted(self, pod: Pod, node: str) -> Booking:
        """What a pod holds that is bound already, whether it fits or not."""
        held = self.bookings.get(pod.uid)
        earlier = dict(held.grants) if held and held.node == node else {}
        grants: Grants = []
        for ledger in self.cluster.allocators:
            if (grant := ledger.adopt(pod, earlier.get(ledger))) is not None:
                grants.append((ledger, grant))
        return Booking(pod, node, grants, self.quota.adopt(pod, grants))

    def take(self, booking: Booking) -> list[Touched]:
        self.record(booking)
        return self._charge(booking)

    def record(self, booking: Booking) -> None:
        """Replace a booking's record without touching any ledger."""
        self.bookings[booking.pod.uid] = booking
        self.moved.add(booking.node)
        self._on_node.setdefault(booking.node, {})[booking.pod.uid] = booking

    def release(self, uid: str) -> list[Touched]:
        booking = self.bookings.pop(uid)
        self.moved.add(booking.node)
        neighbours = self._on_node[booking.node]
        del neighbours[uid]
        if not neighbours:
            del self._on_node[booking.node]
        return self._refund(booking)

    def put_node(self, node: Node) -> list[Touched]:
        is_new = node.name not in self.cluster.table.columns
        bookings = list(self.on(node.name)) if is_new else []
        touched = [each for booking in bookings for each in self._refund(booking)]
        touched.append(self.cluster.put_node(node))
        return touched + [each for booking in bookings for each in self._charge(booking)]

    def remove_node(self, name: str) -> list[Touched]:
        touched = [each for booking in self.on(name) for each in self._refund(booking)]
        touched.append(self.cluster.remove_node(name))
        return touched + [each for booking in self.on(name) for each in self._charge(booking)]

    def learn(self, kind: type[Fact], key: Hashable, fact: Fact | None) -> list[Topic]:
        old = self.facts.pop((kind, key), None)
        if fact is not None:
            self.facts[kind, key] = fact
        return self.cluster.learn(old, fact)

    def _charge(self, booking: Booking) -> list[Touched]:
        touched = [self.quota.take(booking.charge)] if booking.charge else []
        if (column := self.cluster.table.columns.get(booking.node)) is not None:
            touched += [ledger.take(grant, column) for ledger, grant in booking.grants]
            touched.append(self.cluster.census.move(booking.pod, column, ARRIVES))
        return touched

    def _refund(self, booking: Booking) -> list[Touched]:
        touched = [self.quota.release(booking.charge)] if booking.charge else []
        if (column := self.cluster.table.columns.get(booking.node)) is not None:
            touched += [ledger.release(grant, column) for ledger, grant in booking.grants]
            touched += self.cluster.census.move(booking.pod, column, LEAVES), (Freed(column),)
        return touched
